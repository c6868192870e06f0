"""Graphs that take indices as inputs, and so are compiled once for all patterns.

A pattern is three arrays: where each row begins, each entry's row, and each entry's column.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from syclone import _core, ops
from syclone.ops import Value
from syclone.torch.exchange import share, stream_of
from syclone.torch.settings import Settings
from syclone.tracing.values import call, call_all, trace

Values = tuple[Value, ...]


@functools.cache
def _compile(function: Callable[..., Any], device: torch.device, *kinds: tuple[Any, int]) -> Any:
    inputs = {
        f"x{place}": (
            str(dtype).removeprefix("torch."),
            [f"x{place}_{axis}" for axis in range(rank)],
        )
        for place, (dtype, rank) in enumerate(kinds)
    }
    graph = trace(lambda **given: function(*given.values()), **inputs)
    session = _core.Session(graph._handle, Settings(None).options_for(device))
    return session, list(inputs), [info.name for info in graph.outputs]


def run(
    function: Callable[..., Any], inputs: list[torch.Tensor | int], *results: torch.Tensor
) -> None:
    """A number becomes a tensor with that many rows and no elements, as a plan needs to know it."""
    device = results[0].device
    given = [
        torch.empty((x, 0), dtype=torch.int32, device=device) if isinstance(x, int) else x
        for x in inputs
    ]
    session, names, outputs = _compile(function, device, *((x.dtype, x.ndim) for x in given))
    feeds, out = (
        dict(zip(keys, map(share, x), strict=True))
        for keys, x in ((names, given), (outputs, results))
    )
    session.run(outputs, feeds, out, stream_of(device), None)


def read_rows(offsets: Value, columns: Value, height: Value, width: Value) -> Values:
    """Gives a pattern, and whether it is invalid and whether it is unordered."""
    return tuple(
        call_all("syclone.UncheckedRead", [offsets, columns, height, width], 4, compressed=True)
    )


def read_list(rows: Value, columns: Value, height: Value, width: Value) -> Values:
    """The same, from each entry's row."""
    return tuple(call_all("syclone.UncheckedRead", [rows, columns, height, width], 4))


def transpose(rows: Value, columns: Value, height: Value, width: Value) -> Values:
    """The sort is stable, so ordered rows stay so within each column. Also gives the order."""
    order = call("syclone.UncheckedOrder", columns, width)
    return *read_list(columns[order], rows[order], width, height)[:3], order


def _row_major_order(rows: Value, columns: Value, height: Value, width: Value) -> Any:
    by_column = call("syclone.UncheckedOrder", columns, width)
    return by_column[call("syclone.UncheckedOrder", rows[by_column], height)]


def sort(rows: Value, columns: Value, height: Value, width: Value) -> Values:
    """Gives what `read_list` does, and the order."""
    order = _row_major_order(rows, columns, height, width)
    return *read_list(rows[order], columns[order], height, width), order


def number(rows: Value, columns: Value) -> Any:
    """For each entry of an ordered list, how many different positions precede its own."""
    is_new = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
    return ops.pad(ops.CumSum(ops.cast(is_new, "int32"), 0), [1, 0])


def coalesce(rows: Value, columns: Value, numbers: Value, count: Value, height: Value) -> Values:
    """Gives where each of the `count` positions begins in the list, and their pattern."""
    *kept, starts, offsets = call_all(
        "syclone.UncheckedCoalesce", [rows, columns, numbers, count, height], 4
    )
    return starts, offsets, *kept


def merge(*patterns: Value) -> Values:
    """Lists two patterns' rows and columns in order, and each entry's place in their values."""
    return tuple(call_all("syclone.UncheckedMerge", list(patterns), 3))


def count_terms(columns: Value, offsets: Value) -> Any:
    """Where the terms of each entry of a product's left factor begin, and then their number."""
    lengths = (offsets[1:] - offsets[:-1])[columns]
    return ops.pad(ops.CumSum(ops.cast(lengths, "int64"), 0), [1, 0])


def list_terms(
    starts: Value,
    rows: Value,
    middles: Value,
    offsets: Value,
    columns: Value,
    count: Value,
    height: Value,
    width: Value,
) -> Values:
    """Each term's row and column, in order, and the two entries that it multiplies."""
    left, right = call_all("syclone.UncheckedTerms", [starts, middles, offsets, count], 2)
    rows, columns = rows[left], columns[right]
    order = _row_major_order(rows, columns, height, width)
    return tuple(x[order] for x in (rows, columns, left, right))


def multiply(offsets: Value, columns: Value, values: Value, x: Value) -> Value:
    if x.ndim == 1:
        return multiply(offsets, columns, values, x[:, None])[:, 0]
    return call("syclone.UncheckedProduct", offsets, columns, values, x)


def sample(rows: Value, columns: Value, u: Value, v: Value) -> Value:
    u, v = (x[:, None] if x.ndim == 1 else x for x in (u, v))
    return call("syclone.UncheckedSample", rows, columns, u, v)
