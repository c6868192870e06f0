"""Where a sparse tensor has entries, and reading that from other libraries' matrices."""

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
    """Entries in row-major order, each once. Equal patterns of one form are one object.

    A matrix's pattern may have compressed rows (CSR). Any other lists its coordinates (COO).
    """

    def __init__(self, handle: _core.Pattern) -> None:
        self._handle = handle
        self._id = handle.id
        self._programs: dict[Hashable, Any] = {}
        self.shape = tuple(handle.shape)
        self.is_compressed = handle.is_compressed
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
        return _read_only(self._handle.coordinates(0))

    @property
    def coords(self) -> tuple[NDArray[np.int32], ...]:
        """For each axis, each entry's position along it."""
        return tuple(_read_only(self._handle.coordinates(axis)) for axis in range(len(self.shape)))

    def compressed(self) -> "Pattern":
        """A matrix's entries in compressed rows."""
        return self if self.is_compressed else wrap_pattern(self._handle.compressed())

    def listed(self) -> "Pattern":
        """The same entries as a list of coordinates."""
        return wrap_pattern(self._handle.listed()) if self.is_compressed else self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_compressed:
            return _restore, (self.shape, self.offsets, self.indices)
        return _restore_list, (self.shape, self.coords)

    def __repr__(self) -> str:
        return f"syclone.sparse.Pattern(shape={self.shape}, nnz={self.nnz})"


def wrap_pattern(handle: _core.Pattern) -> Pattern:
    with _lock:
        return _alive.setdefault(handle.id, Pattern(handle))


def _restore(shape: Any, offsets: Any, indices: Any) -> Pattern:
    return assemble(shape, offsets, indices, compressed=True)[0]


def _restore_list(shape: Any, coords: Any) -> Pattern:
    return assemble_list(shape, coords)[0]


class Structured:
    """A pattern, and the values of its entries."""

    pattern: Pattern
    values: Any


#: Unless the given entries are in order, row i of the second lists those that sum to entry i.
Assembly = tuple[Pattern, Pattern | None]


def _share_indices(given: Any) -> _core.Tensor:
    array = np.asarray(given)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"a sparse tensor's indices are {array.dtype}: expected integers")
    return share(array if array.size else array.astype(int))


def _wrap_assembly(found: _core.Assembly) -> Assembly:
    return wrap_pattern(found.pattern), wrap_pattern(found.sources) if found.sources else None


def assemble(shape: Any, rows: Any, columns: Any, *, compressed: bool) -> Assembly:
    """Gives compressed rows. `rows` are offsets if `compressed`, and else each entry's row."""
    make = _core.Pattern.of_rows if compressed else _core.Pattern.of_coordinates
    arrays = [_share_indices(given) for given in (rows, columns)]
    try:
        height, width = map(operator.index, shape)
        return _wrap_assembly(make(height, width, *arrays))
    except (TypeError, ValueError):
        raise InputError(f"a sparse matrix has the shape {shape!r}: expected two sizes") from None


def assemble_list(shape: Any, coords: Any) -> Assembly:
    """Gives a list of coordinates. `coords` has a vector for each axis."""
    try:
        arrays = [_share_indices(given) for given in coords]
    except (TypeError, ValueError):
        raise InputError("a sparse tensor's indices must be a vector for each axis") from None
    try:
        return _wrap_assembly(_core.Pattern.of_list(list(map(operator.index, shape)), arrays))
    except TypeError:
        raise InputError(f"a sparse tensor has the shape {shape!r}: expected sizes") from None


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
    if len(matrix.shape) != 2:
        matrix = matrix.tocoo()
        pattern, sources = assemble_list(matrix.shape, matrix.coords)
    elif matrix.format == "coo":
        pattern, sources = assemble(matrix.shape, matrix.row, matrix.col, compressed=False)
    elif matrix.format == "csr":
        pattern, sources = assemble(matrix.shape, matrix.indptr, matrix.indices, compressed=True)
    else:
        assemble(matrix.shape[::-1], matrix.indptr, matrix.indices, compressed=True)
        return _read_scipy(matrix.tocoo())
    values = matrix.data if matrix.dtype.kind in "fc" else matrix.data.astype(np.float64)
    return pattern, put_in_order(values, pattern, sources)


def split_sparse(matrix: Any) -> tuple[Pattern, Any] | None:
    """The pattern and the values of a sparse tensor, Syclone's or SciPy's. Otherwise None."""
    if isinstance(matrix, Structured):
        return matrix.pattern, matrix.values
    return _read_scipy(matrix) if hasattr(matrix, "tocoo") else None
