"""A resident matrix's operations, as products with patterns that select and sum.

Each gives None for operands that it does not take, and the host then analyses the pattern.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch

from syclone.torch.resident import analysis
from syclone.torch.resident.pattern import ResidentPattern


def _is_resident(a: Any) -> bool:
    return getattr(a, "_resident", None) is not None and a._resident.takes(a.values)


def _are_alike(a: Any, b: Any) -> bool:
    return _is_resident(a) and _is_resident(b) and (a.dtype, a.device) == (b.dtype, b.device)


def _apply(pattern: ResidentPattern, x: torch.Tensor) -> torch.Tensor:
    """The product with a matrix of ones."""
    return pattern.multiply(x.new_ones(pattern.nnz), x)


def _multiply(a: Any, b: Any) -> Any:
    if _are_alike(a, b) and a.shape[1] == b.shape[0]:
        if found := analysis.product(a._resident, b._resident):
            (pattern, sums), left = found
            return a._sibling(pattern, sums.multiply(_apply(left, a.values), b.values))
    elif _is_resident(a) and a._resident.takes(a.values, (b, 1)):
        return a._resident.multiply(a.values, b)
    elif (
        _is_resident(b)
        and isinstance(a, torch.Tensor)
        and a.ndim in (1, 2)
        and b._resident.takes(b.values, (a.t(), 0))
    ):
        return b._resident.multiply_transposed(b.values, a.t()).t()
    return None


def _sample(u: Any, v: Any, a: Any) -> Any:
    fit = all(isinstance(x, torch.Tensor) and x.ndim == 2 for x in (u, v)) and u.shape[1] == len(v)
    if fit and _is_resident(a) and a._resident.takes(a.values, (u, 0), (v.T, 1)):
        return a.with_values(a._resident.sample(u, v.T))
    return None


def _scale(a: Any, factors: Any) -> Any:
    """By a number, by one for each row, or by one for each column."""
    if not (_is_resident(a) and isinstance(factors, torch.Tensor) and factors.dtype == a.dtype):
        return None
    pattern, (height, width) = a._resident, a.shape
    if factors.ndim == 0:
        factors, places = factors.to(a.device), torch.zeros_like(pattern.row_indices)
    elif factors.device == a.device and factors.shape in ((height, 1), (1, width), (width,)):
        places = pattern.row_indices if factors.shape == (height, 1) else pattern.indices
    else:
        return None
    selection = ResidentPattern.selecting(places, factors.numel())
    return a.with_values(selection.multiply(a.values, factors.flatten()))


def _add(a: Any, b: Any, *, subtracts: bool = False) -> Any:
    found = _are_alike(a, b) and a.shape == b.shape and analysis.union(a._resident, b._resident)
    if not found:
        return None
    return a._sibling(
        found[0], _apply(found[1], torch.cat([a.values, (-b if subtracts else b).values]))
    )


def _transpose(a: Any) -> Any:
    if not _is_resident(a):
        return None
    pattern, order = a._resident.transposed
    return a._sibling(pattern, a.values.index_select(0, order))


def _sum(a: Any, axis: int) -> Any:
    if not _is_resident(a):
        return None
    multiply = a._resident.multiply if axis % 2 else a._resident.multiply_transposed
    return multiply(a.values, a.values.new_ones(a.shape[axis]))


#: By the names that `SparseArray` gives them.
OPERATIONS: dict[Hashable, Callable[..., Any]] = {
    "@": _multiply,
    "sample": _sample,
    "*": _scale,
    "+": _add,
    "-": partial(_add, subtracts=True),
    "T": _transpose,
    **{("sum", axis): partial(_sum, axis=axis) for axis in range(-2, 2)},
}
