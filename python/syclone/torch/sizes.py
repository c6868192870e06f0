"""Dynamo's symbolic sizes, as values of the graph that is being traced."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
import torch

from syclone import ops
from syclone._core import Error, ModelError
from syclone.tracing.values import Value, call

_OPERATORS = {
    "Add": "Add",
    "Mul": "Mul",
    "Max": "Max",
    "Min": "Min",
    "Mod": "Mod",
    "PythonMod": "Mod",
}


def expression_of(size: Any) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def hint_of(size: Any) -> int:
    """Its value in the call that was captured, without making the graph depend on that."""
    return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)


def floor_divide(a: Any, b: Any) -> Value:
    """ONNX's Div rounds integers towards zero."""
    quotient = call("Div", a, b)
    return call("Where", call("Mod", a, b) == a - quotient * b, quotient, quotient - 1)


class Sizes:
    def __init__(self, given: dict[sympy.Expr, Value]) -> None:
        self._known = given

    def learn(self, example: torch.Tensor, value: Value) -> None:
        for axis, size in enumerate(map(expression_of, example.shape)):
            if not size.is_number and size not in self._known:
                self._known[size] = call("Shape", value)[axis]

    def number(self, size: Any) -> Value:
        """A formula that has no lowering is fixed at its value, which Dynamo then guards."""
        try:
            return self._evaluate(expression_of(size))
        except Error:
            if size.node.hint is None:
                raise
            return ops.constant(int(size))

    def vector(self, sizes: Sequence[Any]) -> Value:
        if all(expression_of(size).is_number for size in sizes):
            return ops.constant(np.array([int(size) for size in sizes], np.int64))
        return ops.concat([self.number(size)[None] for size in sizes])

    def _evaluate(self, size: sympy.Expr) -> Value:
        if size not in self._known:
            self._known[size] = self._derive(size)
        return self._known[size]

    def _derive(self, size: sympy.Expr) -> Value:
        kind = type(size).__name__
        if size.is_Integer:
            return ops.constant(int(size))
        if kind in _OPERATORS:
            return functools.reduce(
                functools.partial(call, _OPERATORS[kind]), map(self._evaluate, size.args)
            )
        if kind in ("FloorDiv", "CleanDiv"):
            divide = (
                functools.partial(call, "Div")
                if size.args[0].is_nonnegative and size.args[1].is_positive
                else floor_divide
            )
            return divide(*map(self._evaluate, size.args))
        if kind in ("Pow", "PowByNatural") and size.args[1].is_Integer and size.args[1] > 0:
            return functools.reduce(
                functools.partial(call, "Mul"), [self._evaluate(size.args[0])] * int(size.args[1])
            )
        raise ModelError(f"the size {size} is not supported")
