"""Functions of any mix of sparse tensors and NumPy's arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from syclone import ops
from syclone.device import Device
from syclone.pattern import Structured, split_sparse
from syclone.sparse import solving
from syclone.sparse.csr import COO, CSR, NumpyArray, NumpyEngine
from syclone.sparse.engine import Engine


def _adopt(x: Any) -> Any:
    """Makes one of Syclone's of a sparse tensor of SciPy's."""
    parts = None if isinstance(x, Structured) else split_sparse(x)
    if parts is None:
        return x
    return (CSR if parts[0].is_compressed else COO).from_pattern(*parts)


def _engine_for(
    operands: Sequence[Any], device: str | Device | None, threads: int | None
) -> Engine:
    first = next((x for x in operands if isinstance(x, Engine)), None)
    if isinstance(first, NumpyArray):
        return NumpyEngine(first.values, device or first._device, threads or first._threads)
    floats = (x for x in operands if isinstance(x, np.ndarray) and x.dtype.kind in "fc")
    return first or NumpyEngine(next(floats, np.zeros(0)), device or "cpu", threads)


def einsum(
    equation: str, *operands: Any, device: str | Device | None = None, threads: int | None = None
) -> Any:
    """Products and sums by an equation such as "ijk,jr,kr->ir". Any operand may be sparse.

    It runs on `device`, and by default where the first sparse operand does, or else on the CPU.
    """
    if not operands or any(isinstance(x, ops.Value) for x in operands):
        return ops.einsum(equation, *operands)
    adopted = [_adopt(x) for x in operands]
    return _engine_for(adopted, device, threads)._einsum(equation, adopted)


def solve(
    a: Any,
    b: Any,
    method: str = "direct",
    *,
    device: str | Device | None = None,
    threads: int | None = None,
    **options: Any,
) -> solving.Solution:
    """Solves as `CSR.solve_and_report` does. `a` may also be a function or a `LinearOperator`."""
    a = _adopt(a)
    return solving.report(_engine_for([a, b], device, threads), a, b, method, **options)
