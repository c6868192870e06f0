"""Traced functions that are called like any other."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import syclone
from syclone import ops, ranks
from syclone.ops import Value

Array = NDArray[Any]


class Program:
    """Takes a function's arguments by name, and gives its result, or a list of several.

    `inputs` are those of `syclone.trace`. It is compiled at its first call, for this rank's share
    of the machine. Results stay on the device if an argument lies there.
    """

    def __init__(self, function: Callable[..., Any], device: str, /, **inputs: Any) -> None:
        self._function, self._device, self._inputs = function, device, inputs

    def _trace(self) -> syclone.Graph:
        return syclone.trace(self._function, **self._inputs)

    @functools.cached_property
    def session(self) -> syclone.Session:
        return ranks.session(self._trace(), self._device)

    def __call__(self, **feeds: Any) -> Any:
        results = self.session.run(None, feeds)
        return results[0] if len(results) == 1 else results


class Gradient(Program):
    """Gives a scalar function's value, and its gradient for the argument `wrt`."""

    def __init__(
        self, function: Callable[..., Any], wrt: str, device: str, /, **inputs: Any
    ) -> None:
        super().__init__(function, device, **inputs)
        self._wrt = wrt

    def _trace(self) -> syclone.Graph:
        return syclone.grad(super()._trace(), "y", self._wrt)

    def __call__(self, **feeds: Any) -> Any:
        return super().__call__(**feeds, y_grad=np.ones((), self._inputs[self._wrt][0]))


def run_once(function: Callable[..., Any], device: str, /, **feeds: Any) -> Any:
    program = Program(function, device, **feeds)
    with program.session:
        return program(**feeds)


def add_to_diagonal(a: Value, shift: Any) -> Value:
    """`shift` is a number or a vector."""
    places = ops.range(0, ops.shape(a)[-1], 1)
    return ops.where(places[:, None] == places, a + shift, a)


def solve_with(factor: Value, b: Value) -> Value:
    """Solves with the matrix whose Cholesky factor this is."""
    return ops.solve_triangular(factor.T, ops.solve_triangular(factor, b), lower=False)


def agreed(x: Any) -> Array:
    """The first rank's. Others may round differently, and must not decide differently."""
    return ranks.sum(np.asarray(x, np.float64) if ranks.rank() == 0 else np.zeros(np.shape(x)))
