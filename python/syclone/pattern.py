"""Where a sparse matrix has entries, and reading that from other libraries' matrices."""

import operator
import threading
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone import _core
from syclone._core import InputError
from syclone.tensor import share

_lock = threading.Lock()
_alive: "weakref.WeakValueDictionary[int, Pattern]" = weakref.WeakValueDictionary()


def _read_only(indices: _core.Tensor) -> NDArray[np.int32]:
    return np.asarray(memoryview(indices.to_numpy()).toreadonly())


class Pattern:
    """Entries row by row, in rising columns, each once. Equal patterns are one object."""

    def __init__(self, handle: _core.Pattern) -> None:
        self._handle = handle
        self._id = handle.id
        self._programs: dict[Hashable, Any] = {}
        self.shape = handle.rows, handle.columns
        self.nnz = handle.size

    @property
    def offsets(self) -> NDArray[np.int32]:
        """Where each row's entries begin, and then `nnz`."""
        return _read_only(self._handle.offsets)

    @property
    def indices(self) -> NDArray[np.int32]:
        """Each entry's column."""
        return _read_only(self._handle.indices)

    @property
    def row_indices(self) -> NDArray[np.int32]:
        """Each entry's row."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.offsets))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.shape, self.offsets, self.indices)

    def __repr__(self) -> str:
        return f"syclone.sparse.Pattern(shape={self.shape}, nnz={self.nnz})"


def wrap_pattern(handle: _core.Pattern) -> Pattern:
    with _lock:
        return _alive.setdefault(handle.id, Pattern(handle))


def _restore(shape: Any, offsets: Any, indices: Any) -> Pattern:
    return assemble(shape, offsets, indices, compressed=True)[0]


class Structured:
    """A pattern, and the values of its entries."""

    pattern: Pattern
    values: Any


def assemble(
    shape: Any, rows: Any, columns: Any, *, compressed: bool
) -> tuple[Pattern, Pattern | None]:
    """`rows` are offsets if `compressed`, and else each entry's row.

    Unless the entries are in order, row i of the second pattern lists those that sum to entry i.
    """
    make = _core.Pattern.of_rows if compressed else _core.Pattern.of_coordinates
    arrays = [np.asarray(given) for given in (rows, columns)]
    for array in arrays:
        if array.size and array.dtype.kind not in "iu":
            raise InputError(f"a sparse matrix's indices are {array.dtype}: expected integers")
    try:
        height, width = map(operator.index, shape)
        found = make(height, width, *(share(x if x.size else x.astype(int)) for x in arrays))
    except (TypeError, ValueError):
        raise InputError(f"a sparse matrix has the shape {shape!r}: expected two sizes") from None
    return wrap_pattern(found.pattern), wrap_pattern(found.sources) if found.sources else None


def check_count(values: Any, count: int) -> None:
    if tuple(values.shape) != (count,):
        raise InputError(f"the values have the shape {list(values.shape)}: expected [{count}]")


def put_in_order(values: NDArray[Any], pattern: Pattern, sources: Pattern | None) -> NDArray[Any]:
    check_count(values, (sources or pattern).nnz)
    return np.add.reduceat(values[sources.indices], sources.offsets[:-1]) if sources else values


def _read_scipy(matrix: Any) -> tuple[Pattern, NDArray[Any]]:
    # SciPy's own conversions trust the indices, so these three formats do not pass through them.
    if matrix.format not in ("csr", "csc", "coo"):
        matrix = matrix.tocoo()
    if matrix.format == "coo":
        pattern, sources = assemble(matrix.shape, matrix.row, matrix.col, compressed=False)
    elif matrix.format == "csr":
        pattern, sources = assemble(matrix.shape, matrix.indptr, matrix.indices, compressed=True)
    else:
        assemble(matrix.shape[::-1], matrix.indptr, matrix.indices, compressed=True)
        return _read_scipy(matrix.tocoo())
    values = matrix.data if matrix.dtype.kind in "fc" else matrix.data.astype(np.float64)
    return pattern, put_in_order(values, pattern, sources)


def split_sparse(matrix: Any) -> tuple[Pattern, Any] | None:
    """The pattern and the values of a CSR or of one of SciPy's matrices. None for anything else."""
    if isinstance(matrix, Structured):
        return matrix.pattern, matrix.values
    return _read_scipy(matrix) if hasattr(matrix, "tocoo") else None
