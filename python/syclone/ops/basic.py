"""Weights, constants, and the operations whose arguments follow NumPy rather than ONNX."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from syclone import _core
from syclone.ops.linalg import sparse
from syclone.pattern import split_sparse
from syclone.tensor import numpy_dtype, share
from syclone.tracing.values import Value, as_value, call, convert, current_builder, real_type

__all__ = ["cast", "concat", "constant", "max", "mean", "min", "sum", "transpose", "weight"]

Axes = int | Sequence[int] | None


def weight(name: str, value: Any) -> Value:
    """An array of floats that can be trained, differentiated and replaced.

    Of a sparse matrix, the weight is the vector of values.
    """
    if parts := split_sparse(value):
        return sparse(parts[0], weight(name, parts[1]))
    return Value(current_builder().weight(name, _core.Weight(share(value))))


def constant(value: Any) -> Value:
    """An array, a number or a sparse matrix as a value that never changes."""
    return as_value(value)


def cast(x: Any, dtype: Any) -> Value:
    """Converts to a NumPy type, or to the type of that name."""
    like = numpy_dtype(dtype) if isinstance(dtype, str) else dtype
    return call("CastLike", x, np.zeros((), like))


def concat(parts: Sequence[Any], axis: int = 0) -> Value:
    """Joins tensors along an axis that they already have."""
    return call("Concat", *parts, axis=axis)


def transpose(x: Any, perm: Sequence[int] | None = None) -> Value:
    """Puts the axes in the order `perm`, or reverses them."""
    return call("Transpose", x, perm=perm)


def _reduce(name: str, x: Any, axis: Axes, keepdims: bool, widen: Callable[[str], str]) -> Value:
    """`widen` gives the type in which NumPy reduces a type of integers or bools."""
    axes = [axis] if isinstance(axis, int | np.integer) else axis
    x = as_value(x)
    wide = x if "float" in real_type(x.dtype) else convert(x, widen(x.dtype))
    return call(name, wide, axes, keepdims=keepdims, noop_with_empty_axes=axes is not None)


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    """The sum over some axes, or over all. As in NumPy, integers are added in 64 bits."""
    return _reduce(
        "ReduceSum", x, axis, keepdims, lambda dtype: "uint64" if "uint" in dtype else "int64"
    )


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    """The average over some axes, or over all. As in NumPy, integers give float64."""
    return _reduce("ReduceMean", x, axis, keepdims, lambda _: "float64")


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    """The largest element over some axes, or over all. `maximum` compares tensors instead."""
    return _reduce("ReduceMax", x, axis, keepdims, lambda dtype: dtype)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    """The smallest element over some axes, or over all. `minimum` compares tensors instead."""
    return _reduce("ReduceMin", x, axis, keepdims, lambda dtype: dtype)
