"""Sparse tensors with NumPy values: `CSR` for matrices, and `COO` for any number of axes."""

import os
from collections.abc import Hashable, Sequence
from numbers import Number
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from syclone._core import Error, InputError
from syclone.device import Device
from syclone.graph import Graph
from syclone.ops.callbacks import Callback
from syclone.pattern import (
    Assembly,
    Pattern,
    Structured,
    assemble,
    assemble_list,
    put_in_order,
    split_sparse,
)
from syclone.session import Session
from syclone.sparse import matrix_market
from syclone.sparse.array import SparseArray
from syclone.sparse.engine import Engine, Program

_TYPES = ("float32", "float64", "complex64", "complex128")


def _scipy() -> Any:
    try:
        import scipy.io
        import scipy.sparse
    except ImportError:
        raise Error("this needs SciPy: pip install 'syclone[sparse]'") from None
    return scipy


def _as_numbers(values: Any, dtype: DTypeLike | None) -> NDArray[Any]:
    """A copy. Integers and bools become float64."""
    array = np.asarray(values)
    wanted = np.dtype(dtype or (np.float64 if array.dtype.kind in "biu" else array.dtype))
    if wanted.name not in _TYPES or not np.can_cast(array.dtype, wanted, "same_kind"):
        raise InputError(
            f"cannot hold {array.dtype} values as {wanted}: expected one of {list(_TYPES)}"
        )
    return array.astype(wanted.name)


class NumpyEngine(Engine):
    def __init__(
        self, values: Any, device: str | Device = "cpu", threads: int | None = None
    ) -> None:
        self.values, self._device, self._threads = values, str(device), threads

    def _dense(self, x: Any) -> NDArray[Any]:
        if isinstance(x, Structured) or hasattr(x, "tocoo"):
            raise InputError(
                f"an operand is a {type(x).__name__}: expected an array or this kind of CSR"
            )
        array = np.asarray(x)
        if isinstance(x, Number) or array.dtype.kind in "biu":
            weak = 1j if array.dtype.kind == "c" else 1.0
            return array.astype(np.result_type(self.values.real.dtype, weak))
        return array

    def _operand(self, x: Any) -> Any:
        return x if isinstance(x, NumpyArray) else self._dense(x)

    def _sibling(self, pattern: Pattern, values: Any) -> Any:
        other = object.__new__(CSR if pattern.is_compressed else COO)
        other.__dict__.update(self.__dict__, pattern=pattern, values=values)
        return other

    def _split(self, x: Any) -> tuple[Any, Any]:
        return x.real, x.imag

    def _join(self, real: Any, imaginary: Any) -> Any:
        whole = real.astype(np.result_type(real.dtype, 1j))
        whole.imag = imaginary
        return whole

    def _from_numpy(self, array: Any) -> Any:
        return array

    def _callback(self, operator: Any, *, is_preconditioner: bool) -> Callback:
        return Callback(operator, is_preconditioner=is_preconditioner)

    def _setting(self, arrays: Sequence[Any]) -> Hashable:
        return self._device, self._threads

    def _compile(self, graph: Graph, arrays: Sequence[Any]) -> Program:
        names = [info.name for info in graph.inputs]
        session = Session(Graph(graph._handle), self._device, self._threads)
        return lambda given: session.run(None, dict(zip(names, given, strict=True)))


class NumpyArray(NumpyEngine, SparseArray):
    values: NDArray[Any]

    def _fill(
        self,
        assembly: Assembly,
        values: Any,
        dtype: DTypeLike | None = None,
        device: str | Device = "cpu",
        threads: int | None = None,
    ) -> Self:
        pattern = assembly[0]
        self.pattern = pattern.compressed() if isinstance(self, CSR) else pattern.listed()
        NumpyEngine.__init__(
            self, put_in_order(_as_numbers(values, dtype), *assembly), device, threads
        )
        return self

    @classmethod
    def from_pattern(cls, pattern: Pattern, values: Any, **options: Any) -> Self:
        """Takes a value for each entry of `pattern`. `options` are those of the constructor."""
        return object.__new__(cls)._fill((pattern, None), values, **options)

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy with values of another type."""
        return self.with_values(_as_numbers(self.values, dtype))

    def _zeros(self, *shape: int) -> Any:
        return np.zeros(shape, self.dtype)

    def _promoted(self, x: Any) -> tuple[Self, Any]:
        precision = np.result_type(self.values.real, x.real)
        values, x = (y.astype(np.result_type(y, precision), copy=False) for y in (self.values, x))
        return self.with_values(values), x


class COO(NumpyArray):
    """A sparse tensor with any number of axes, as a list of coordinates, with NumPy values.

    `indices` has a row for each axis and a column for each of the `values`, in any order.
    Duplicate entries are summed, and explicit zeros kept. Operations run on `device`.
    """

    def __init__(
        self,
        indices: Any,
        values: Any,
        shape: Any,
        *,
        dtype: DTypeLike | None = None,
        device: str | Device = "cpu",
        threads: int | None = None,
    ) -> None:
        self._fill(assemble_list(shape, indices), values, dtype, device, threads)

    @property
    def coords(self) -> tuple[NDArray[np.int32], ...]:
        """For each axis, each entry's position along it."""
        return self.pattern.coords

    def to_scipy(self) -> Any:
        """A `coo_array` with copies of the arrays."""
        return _scipy().sparse.coo_array((self.values, self.coords), shape=self.shape, copy=True)


class CSR(NumpyArray):
    """A sparse matrix in compressed sparse row form, with NumPy values.

    `matrix` is one of SciPy's, a dense array, one of Syclone's, or a Matrix Market file's path.

    Duplicate entries are summed, and explicit zeros kept. Operations run on `device`.
    """

    def __init__(
        self,
        matrix: Any,
        *,
        dtype: DTypeLike | None = None,
        device: str | Device = "cpu",
        threads: int | None = None,
    ) -> None:
        if isinstance(matrix, str | os.PathLike):
            read = matrix_market.read(Path(matrix))
            matrix = CSR.from_coo(read.rows, read.columns, read.values, read.shape)
        parts = split_sparse(matrix)
        if parts is None:
            dense = _as_numbers(matrix, None)
            if dense.ndim != 2:
                raise InputError(f"the array has the shape {list(dense.shape)}: expected a matrix")
            places = dense.nonzero()
            parts = assemble(dense.shape, *places, compressed=False)[0], dense[places]
        self._fill((parts[0], None), parts[1], dtype, device, threads)

    @classmethod
    def from_coo(cls, rows: Any, columns: Any, values: Any, shape: Any, **options: Any) -> Self:
        """Takes each entry's row, column and value, in any order. Duplicates are summed."""
        return object.__new__(cls)._fill(
            assemble(shape, rows, columns, compressed=False), values, **options
        )

    @classmethod
    def from_arrays(
        cls, offsets: Any, indices: Any, values: Any, shape: Any, **options: Any
    ) -> Self:
        """Takes where each row's entries begin, and each entry's column and value."""
        return object.__new__(cls)._fill(
            assemble(shape, offsets, indices, compressed=True), values, **options
        )

    def to_coo(self) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[Any]]:
        """Each entry's row, column and value, as three arrays."""
        return self.pattern.row_indices, self.pattern.indices, self.values

    def to_scipy(self, index_dtype: DTypeLike = np.int32) -> Any:
        """A `csr_array` with copies of the arrays."""
        indices = (x.astype(index_dtype) for x in (self.pattern.indices, self.pattern.offsets))
        return _scipy().sparse.csr_array((self.values.copy(), *indices), shape=self.shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Matrix Market file, whole or not at all. A name in .gz or .bz2 compresses it."""
        with matrix_market.writing(Path(path)) as stream:
            _scipy().io.mmwrite(stream, self.to_scipy(), symmetry="general")
