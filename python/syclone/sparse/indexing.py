"""Which entries of a pattern an index takes. The work grows with the rows that it names."""

import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone.pattern import Pattern, assemble_list

Integers = NDArray[np.int64]

#: What is taken along one axis.
Choice = int | range | Integers


def _choose(item: Any, size: int) -> Choice:
    if isinstance(item, slice):
        return range(size)[item]
    array = np.asarray(item.cpu() if hasattr(item, "cpu") else item)
    if array.dtype == bool and array.shape == (size,):
        return np.flatnonzero(array)
    if array.size and array.dtype.kind not in "iu":
        raise IndexError(
            f"an index is {array.dtype}{list(array.shape)}: "
            f"expected integers, a slice, or {size} bools"
        )
    if (outside := (array < -size) | (array >= size)).any():
        raise IndexError(f"the index {array[outside][0]} is out of range for the size {size}")
    places = array.astype(np.int64) % max(size, 1)
    return places if array.ndim else operator.index(places)


def _read_key(key: Any, shape: tuple[int, ...]) -> list[Choice]:
    items = list(key) if isinstance(key, tuple) else [key]
    gaps = [place for place, item in enumerate(items) if item is ...]
    missing = len(shape) - len(items) + len(gaps)
    if missing < 0 or len(gaps) > 1:
        raise IndexError(f"too many indices for a sparse tensor of {len(shape)} axes")
    gap = gaps[0] if gaps else len(items)
    items[gap : gap + 1] = [slice(None)] * missing
    return list(map(_choose, items, shape))


def _spread(starts: Any, ends: Any) -> tuple[Integers, Integers]:
    """For each number in these ranges, which range it is in, and the number."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) + (ends - np.cumsum(lengths))[owners]


def _bisect(numbers: Any, wanted: Any, low: Any, high: Any) -> Any:
    """Where each wanted number would go within a sorted range of its own."""
    while (is_open := low < high).any():
        middle = (low + high) // 2
        is_below = numbers[np.where(is_open, middle, 0)] < wanted
        low, high = (
            np.where(is_open & is_below, middle + 1, low),
            np.where(is_open & ~is_below, middle, high),
        )
    return low


def _find_elements(pattern: Pattern, choices: list[Choice]) -> Integers:
    try:
        wanted = np.broadcast_arrays(*choices)
    except ValueError:
        raise IndexError("the arrays of an index do not broadcast") from None
    low, high = np.zeros_like(wanted[0]), np.full_like(wanted[0], pattern.nnz)
    for numbers, places in zip(pattern.coords, wanted, strict=True):
        low, high = _bisect(numbers, places, low, high), _bisect(numbers, places + 1, low, high)
    return np.where(low < high, low, -1)


def _narrow(numbers: Any, choice: Choice) -> tuple[Integers, Integers]:
    """Which of these coordinates are taken, perhaps several times, and where they go."""
    if isinstance(choice, np.ndarray):
        order = np.argsort(choice, kind="stable")
        ordered = choice[order]
        kept, at = _spread(ordered.searchsorted(numbers), ordered.searchsorted(numbers, "right"))
        return kept, order[at]
    span = range(choice, choice + 1) if isinstance(choice, int) else choice
    places, rest = np.divmod(
        numbers.astype(np.int64) - span.start, span.step if len(span) > 1 else 1
    )
    kept = np.flatnonzero((rest == 0) & (places >= 0) & (places < len(span)))
    return kept, places[kept]


def _find_block(pattern: Pattern, choices: list[Choice]) -> tuple[Pattern, Integers]:
    first, coords = choices[0], pattern.coords
    if isinstance(first, np.ndarray):
        rows = first.astype(np.int32)
        places, entries = _spread(
            np.searchsorted(coords[0], rows), np.searchsorted(coords[0], rows + 1)
        )
    else:
        ends = [first] if isinstance(first, int) else [*first[:1], *first[-1:]]
        low, high = np.searchsorted(
            coords[0], np.array([min(ends, default=0), max(ends, default=-1) + 1], np.int32)
        )
        kept, places = _narrow(coords[0][low:high], first)
        entries = kept + low
    found = [places]
    for numbers, choice in zip(coords[1:], choices[1:], strict=True):
        kept, places = _narrow(numbers[entries], choice)
        entries, found = entries[kept], [*(earlier[kept] for earlier in found), places]
    axes = [(len(x), at) for x, at in zip(choices, found, strict=True) if not isinstance(x, int)]
    result, sources = assemble_list(*zip(*axes, strict=True))
    result = result.compressed() if pattern.is_compressed and len(axes) == 2 else result
    return result, entries[sources.indices] if sources else entries


def find_entries(pattern: Pattern, key: Any) -> tuple[Pattern | None, Integers]:
    """Gives a sparse result's pattern, and the entry that each of its own comes from.

    For single elements it gives None, and the entry of each or -1.
    """
    choices = _read_key(key, pattern.shape)
    arrays = [x for x in choices if isinstance(x, np.ndarray)]
    # One vector, or those of `numpy.ix_`.
    is_block = all(
        x.ndim == len(arrays) and x.size == x.shape[axis] for axis, x in enumerate(arrays)
    )
    has_slices = any(isinstance(x, range) for x in choices)
    if is_block and (arrays or has_slices):
        return _find_block(
            pattern, [x.ravel() if isinstance(x, np.ndarray) else x for x in choices]
        )
    if has_slices:
        raise IndexError("beside a slice, an index may have one vector, or those of numpy.ix_")
    return None, _find_elements(pattern, choices)
