"""NumPy's indexing for traced values."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from syclone._core import ModelError
from syclone.tracing.values import Value, as_value, call, convert

_END = 2**63 - 1


@dataclass(frozen=True)
class _Advanced:
    """An integer, an array of them or a mask."""

    array: Any

    @property
    def is_mask(self) -> bool:
        return str(self.array.dtype) == "bool"

    @property
    def axes(self) -> int:
        """How many axes of the indexed value it uses up."""
        return int(self.array.ndim) if self.is_mask else 1


def _read_key(key: Any) -> Any:
    if key is None or key is ... or isinstance(key, slice):
        return key
    try:
        array = key if isinstance(key, Value) else np.asarray(key)
    except ValueError:
        raise ModelError(f"the index {key!r} is no array") from None
    if isinstance(key, list | tuple | range) and array.size == 0:  # type: ignore[union-attr]
        array = np.zeros(np.shape(key), np.int64)
    if "int" not in str(array.dtype) and str(array.dtype) != "bool":
        raise ModelError(f"the index {key!r} is neither integers nor a mask")
    return _Advanced(array)


def _bound(bound: Any) -> Any:
    if isinstance(bound, Value) and bound.ndim == 0 and "int" in bound.dtype:
        return convert(bound, "int64")
    try:
        return None if bound is None else max(-_END, min(operator.index(bound), _END - 1))
    except TypeError:
        raise ModelError(f"a slice has {bound!r}: expected an integer") from None


def _slice(x: Value, axis: int, key: slice) -> Value:
    start, stop, step = map(_bound, (key.start, key.stop, key.step))
    if isinstance(step, Value) or step == 0:
        raise ModelError(f"a slice has the step {step!r}: expected a number other than zero")
    step = step or 1
    if step < 0 and (isinstance(start, Value) or (start or 0) < -1):
        # Going back from before the first element gives nothing, but in ONNX it gives that one.
        mirrored = slice(-1 - start, None if stop is None else -1 - stop, -step)
        return _slice(_slice(x, axis, slice(None, None, -1)), axis, mirrored)
    if start is None and stop is None and step == 1:
        return x
    start = start if start is not None else 0 if step > 0 else -1
    stop = stop if stop is not None else _END if step > 0 else -_END
    bounds = [end[None] if isinstance(end, Value) else [end] for end in (start, stop)]
    return call("Slice", x, *bounds, [axis], [step])


def _positions(mask: Any, x: Value, axis: int) -> list[Any]:
    """For each of a mask's axes, where it is true."""
    sizes = x.shape[axis : axis + mask.ndim]
    pairs = list(zip(mask.shape, sizes, strict=True))
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        raise ModelError(
            f"a mask of the shape {list(mask.shape)} does not fit the axes {list(sizes)}"
        )
    if not all(a is not None and a == b for a, b in pairs):  # Then the run must check it.
        shape = call("Shape", x, start=axis, end=axis + mask.ndim)
        mask = call("Reshape", mask, shape, allowzero=1)
    return list(call("NonZero", mask) if isinstance(mask, Value) else mask.nonzero())


def _as_indices(array: Any, size: Any) -> Value:
    if isinstance(array, Value):
        return array if array.dtype == "int32" else convert(array, "int64")
    limit = size if isinstance(size, int) else _END
    if array.size and not -limit <= int(array.min()) <= int(array.max()) < limit:
        raise ModelError(f"an index is out of range for an axis of the size {size}: {array}")
    return as_value(array if array.dtype == np.int32 else array.astype(np.int64))


def _move_axes(x: Value, axes: list[int], to: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis not in axes]
    order[to:to] = axes
    return x if order == sorted(order) else call("Transpose", x, perm=order)


def _gather(x: Value, indices: dict[int, Value], to: int) -> Value:
    """Looks up the axes together. Those of the indices, broadcast, come to lie at `to`."""
    if len(indices) == 1:
        ((axis, found),) = indices.items()
        result = call("Gather", x, found, axis=axis)
        return _move_axes(result, list(range(axis, axis + found.ndim)), to)
    parts = [convert(found, "int64") for found in indices.values()]
    shape = call("Shape", functools.reduce(operator.add, parts))
    tuples = call("Concat", *(call("Expand", part, shape)[..., None] for part in parts), axis=-1)
    result = call("GatherND", _move_axes(x, list(indices), 0), tuples)
    return _move_axes(result, list(range(tuples.ndim - 1)), to)


def index(x: Value, key: Any) -> Value:
    keys = [_read_key(each) for each in (key if isinstance(key, tuple) else [key])]
    named = sum(k.axes if isinstance(k, _Advanced) else isinstance(k, slice) for k in keys)
    if named > x.ndim or sum(each is ... for each in keys) > 1:
        raise ModelError(f"cannot index the shape {list(x.shape)} with {key!r}")

    # Integers, slices and new axes come first, and leave the axes that arrays then look up.
    result, axis = x, 0
    indices: dict[int, Value] = {}
    for each in keys:
        if each is ...:
            axis += x.ndim - named
        elif each is None:
            result, axis = call("Unsqueeze", result, [axis]), axis + 1
        elif isinstance(each, slice):
            result, axis = _slice(result, axis, each), axis + 1
        elif each.is_mask:
            if each.axes == 0:
                result = call("Unsqueeze", result, [axis])
            for found in _positions(each.array if each.axes else each.array[None], result, axis):
                indices[axis], axis = _as_indices(found, None), axis + 1
        elif each.array.ndim == 0:
            result = call("Gather", result, _as_indices(each.array, result.shape[axis]), axis=axis)
        else:
            indices[axis], axis = _as_indices(each.array, result.shape[axis]), axis + 1
    if not indices:
        return result
    # Their axes go to the front if anything parts two of the arrays and integers.
    places = [place for place, each in enumerate(keys) if isinstance(each, _Advanced)]
    are_adjacent = places[-1] - places[0] == len(places) - 1
    return _gather(result, indices, min(indices) if are_adjacent else 0)
