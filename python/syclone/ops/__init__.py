"""The operations of a function that `syclone.trace` calls.

Beside those below, each operator of ONNX's opset 22 is here under its own name and in lower case:
`ops.Conv(x, w, pads=[1, 1, 1, 1])`, `ops.relu(x)`, `ops.top_k(x, [3], outputs=2)`. Operands may be
arrays or numbers, which become constants.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from syclone import _core
from syclone.ops.linalg import (
    cholesky,
    diagonal,
    invert_triangular,
    matvec,
    sampled_matmul,
    solve,
    solve_triangular,
    sparse,
    to_dense,
    values,
)
from syclone.ops.recurrent import RecurrentLayer, gru, lstm, rnn
from syclone.pattern import split_sparse
from syclone.tensor import numpy_dtype, share
from syclone.tracing.values import Value, as_value, call, call_all, convert, current_builder

__all__ = [
    "RecurrentLayer",
    "Value",
    "cast",
    "cholesky",
    "concat",
    "constant",
    "diagonal",
    "gru",
    "invert_triangular",
    "lstm",
    "matvec",
    "max",
    "mean",
    "min",
    "rnn",
    "sampled_matmul",
    "solve",
    "solve_triangular",
    "sparse",
    "sum",
    "to_dense",
    "transpose",
    "values",
    "weight",
]

Axes = int | Sequence[int] | None


def weight(name: str, value: Any) -> Value:
    """An array of floats that can be trained, differentiated and replaced.

    Of a sparse matrix, the weight is the vector of values.
    """
    if parts := split_sparse(value):
        return sparse(parts[0], weight(name, parts[1]))
    return Value(current_builder().weight(name, share(value)))


def constant(value: Any) -> Value:
    return as_value(value)


def cast(x: Any, dtype: Any) -> Value:
    like = numpy_dtype(dtype) if isinstance(dtype, str) else dtype
    return call("CastLike", x, np.zeros((), like))


def concat(parts: Sequence[Any], axis: int = 0) -> Value:
    return call("Concat", *parts, axis=axis)


def transpose(x: Any, perm: Sequence[int] | None = None) -> Value:
    return call("Transpose", x, perm=perm)


def _reduction(name: str, widen: Callable[[str], str]) -> Callable[..., Value]:
    def reduce(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
        """Reduces as NumPy does, also in the type of the result."""
        axes = [axis] if isinstance(axis, int | np.integer) else axis
        x = as_value(x)
        wide = x if "float" in x.dtype else convert(x, widen(x.dtype))
        return call(name, wide, axes, keepdims=keepdims, noop_with_empty_axes=axes is not None)

    return reduce


sum = _reduction("ReduceSum", lambda dtype: "uint64" if dtype.startswith("uint") else "int64")
mean = _reduction("ReduceMean", lambda _: "float64")
max, min = (_reduction(name, lambda dtype: dtype) for name in ("ReduceMax", "ReduceMin"))


@functools.cache
def _operators() -> dict[str, str]:
    names = {name.lower(): name for name in _core.supported_operators() if "." not in name}
    return names | {"maximum": "Max", "minimum": "Min", "multiply": "Mul"}


def __getattr__(name: str) -> Callable[..., Any]:
    operator = None if name.startswith("_") else _operators().get(name.replace("_", "").lower())
    if operator is None:
        raise AttributeError(f"module 'syclone.ops' has no operator '{name}'")

    def add_node(*operands: Any, outputs: int = 1, **attributes: Any) -> Value | list[Value]:
        results = call_all(operator, operands, outputs, **attributes)
        return results[0] if outputs == 1 else results

    return add_node
