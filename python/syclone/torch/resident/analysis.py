"""Making patterns on a GPU. The host waits only to hear of faults, and how many entries there are.

Where a function gives None, the host has to do the work.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch

from syclone.torch.differentiation import is_transformed
from syclone.torch.resident import graphs
from syclone.torch.resident.pattern import ResidentPattern, integers

T = TypeVar("T")

#: A pattern, and a matrix with a row for each of its entries that names what the entry sums.
Assembly = tuple[ResidentPattern, ResidentPattern]

DEVICE_TYPES = ("cuda",)

_MAX_SIZE = 2**31 - 2
_MAX_TERMS = 2**26  # Sorting them takes about 50 bytes each.


def is_eager() -> bool:
    return not (torch.compiler.is_dynamo_compiling() or is_transformed())


def _remembered(function: Callable[..., T]) -> Callable[[ResidentPattern, ResidentPattern], T]:
    """Keeps a result for as long as both patterns live."""
    results = WeakKeyDictionary[ResidentPattern, Any]()

    @functools.wraps(function)
    def recall(a: ResidentPattern, b: ResidentPattern) -> T:
        known = results.setdefault(a, WeakKeyDictionary())
        if b not in known:
            known[b] = function(a, b)
        return cast(T, known[b])

    return recall


def _coalesce(
    shape: tuple[int, int],
    rows: torch.Tensor,
    columns: torch.Tensor,
    sources: torch.Tensor,
    bound: int,
) -> Assembly:
    """Joins an ordered list's entries at equal positions. `sources` lie below `bound`."""
    numbers = torch.empty_like(rows)
    graphs.run(graphs.number, [rows, columns], numbers)
    count = int(numbers[-1]) + 1
    starts, *arrays = integers(rows, count + 1, shape[0] + 1, count, count)
    graphs.run(graphs.coalesce, [rows, columns, numbers, count, shape[0]], starts, *arrays)
    return ResidentPattern(shape, *arrays), ResidentPattern(
        (count, bound), starts, numbers, sources
    )


def _is_index_vector(x: Any, size: int, device: torch.device) -> bool:
    return (
        isinstance(x, torch.Tensor)
        and x.dtype in (torch.int32, torch.int64)
        and (x.shape, x.device) == ((size,), device)
    )


def read(
    shape: Any, rows: Any, columns: Any, values: Any, *, compressed: bool
) -> tuple[Any, torch.Tensor] | None:
    """Gives an `Assembly` and its values. Only duplicates need its sums."""
    if not (
        isinstance(values, torch.Tensor)
        and values.device.type in DEVICE_TYPES
        and values.ndim == 1
        and isinstance(shape, tuple | list)
        and len(shape) == 2
        and all(isinstance(size, int) and 0 < size < _MAX_SIZE for size in (*shape, len(values)))
        and _is_index_vector(rows, shape[0] + 1 if compressed else len(values), values.device)
        and _is_index_vector(columns, len(values), values.device)
        and is_eager()
    ):
        return None
    count, shape = len(values), tuple(shape)
    *arrays, faults = integers(values, shape[0] + 1, count, count, 2)
    graphs.run(
        graphs.read_rows if compressed else graphs.read_list,
        [rows, columns, *shape],
        *arrays,
        faults,
    )
    is_invalid, is_unordered = faults.tolist()
    if is_invalid:
        return None
    if is_unordered:
        listed, (*arrays, order) = arrays[1:], integers(values, shape[0] + 1, count, count, count)
        graphs.run(graphs.sort, [*listed, *shape], *arrays, faults, order)
        if faults.tolist()[1]:
            return _coalesce(shape, arrays[1], arrays[2], order, count), values
        values = values.index_select(0, order)
    return (ResidentPattern(shape, *arrays), None), values


@_remembered
def union(a: ResidentPattern, b: ResidentPattern) -> Assembly | None:
    """Its entries sum the values of `a` and of `b`, one after the other."""
    count = a.nnz + b.nnz
    if count >= _MAX_SIZE:
        return None
    rows, columns, sources = integers(a.row_indices, count, count, count)
    graphs.run(graphs.merge, [*a.arrays, *b.arrays], rows, columns, sources)
    return _coalesce(a.shape, rows, columns, sources, count)


@_remembered
def product(a: ResidentPattern, b: ResidentPattern) -> tuple[Assembly, ResidentPattern] | None:
    """Its entries sum the values of `b`, weighted by those of `a` that the last pattern selects."""
    starts = a.row_indices.new_empty(a.nnz + 1, dtype=torch.int64)
    graphs.run(graphs.count_terms, [a.indices, b.offsets], starts)
    count, shape = int(starts[-1]), (a.shape[0], b.shape[1])
    if not 0 < count <= _MAX_TERMS:
        return None
    rows, columns, left, right = terms = integers(starts, count, count, count, count)
    graphs.run(
        graphs.list_terms,
        [starts, a.row_indices, a.indices, b.offsets, b.indices, count, *shape],
        *terms,
    )
    return _coalesce(shape, rows, columns, right, b.nnz), ResidentPattern.selecting(left, a.nnz)
