"""Sparse tensors whose values are PyTorch's, with autograd."""

import functools
import operator
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import torch

from syclone import sparse
from syclone._core import InputError
from syclone.pattern import Assembly, Pattern, assemble, assemble_list, check_count
from syclone.sparse.array import SparseArray
from syclone.sparse.engine import Function
from syclone.torch.resident import algebra, analysis
from syclone.torch.resident.pattern import ResidentPattern
from syclone.torch.sparse_engine import TorchEngine

_TYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


def _as_numbers(values: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    """Integers and bools become float64. Under autocast, 16 bits become float32."""
    if dtype is None:
        dtype = values.dtype if values.is_floating_point() or values.is_complex() else torch.float64
        if torch.is_autocast_enabled(values.device.type):
            dtype = torch.promote_types(dtype, torch.float32)
    if dtype not in _TYPES or not torch.can_cast(values.dtype, dtype):
        raise InputError(
            f"cannot hold {values.dtype} values as {dtype}: expected one of {list(_TYPES)}"
        )
    return values.to(dtype)


def _on_host(indices: Any) -> Any:
    return indices.cpu() if isinstance(indices, torch.Tensor) else indices


def _read(shape: Any, rows: Any, columns: Any, values: Any, *, compressed: bool) -> tuple[Any, Any]:
    """Gives an `Assembly`, whose pattern may be resident, and the values that go with it."""
    if found := analysis.read(shape, rows, columns, values, compressed=compressed):
        return found
    return assemble(shape, _on_host(rows), _on_host(columns), compressed=compressed), values


def _read_torch(matrix: torch.Tensor) -> tuple[Any, torch.Tensor]:
    if matrix.layout == torch.sparse_csr:
        return _read(
            matrix.shape,
            matrix.crow_indices(),
            matrix.col_indices(),
            matrix.values(),
            compressed=True,
        )
    if matrix.ndim != 2:
        raise InputError(f"the tensor has the shape {list(matrix.shape)}: expected a matrix")
    if matrix.layout == torch.sparse_csc:
        rows = matrix.ccol_indices().cpu(), matrix.row_indices().cpu()
        assemble(matrix.shape[::-1], *rows, compressed=True)  # PyTorch would trust them.
    matrix = matrix if matrix.is_sparse else matrix.to_sparse()
    if matrix.sparse_dim() != 2:
        raise InputError(
            "the tensor's rows are dense: expected a matrix that is sparse along both axes"
        )
    rows, columns = matrix._indices()
    patterns, values = _read(matrix.shape, rows, columns, matrix._values(), compressed=False)
    if not matrix.requires_grad:
        return patterns, values
    return (patterns[0], None), matrix.coalesce().values()  # Only these have a gradient.


class TorchArray(TorchEngine, SparseArray, torch.nn.Module):
    """It moves with a module that holds it. Values that are a parameter train and are saved."""

    values: torch.Tensor
    _resident: ResidentPattern | None = None

    @functools.cached_property
    def pattern(self) -> Pattern:  # type: ignore[override]
        """Where it has entries. This brings indices that lay only on a GPU to the host."""
        assert self._resident
        return self._resident.on_host

    @property
    def _layout(self) -> Any:
        return self._resident or self.pattern

    def __getstate__(self) -> dict[str, Any]:
        return {"pattern": self.pattern, "values": self.values, "_computes_on": self._computes_on}

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__init__(self)
        name = "_resident" if isinstance(state["pattern"], ResidentPattern) else "pattern"
        self.__dict__.update({name: state["pattern"]}, _computes_on=state["_computes_on"])
        self.values = state["values"]

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "values":
            return super().__setattr__(name, value)
        self._parameters.pop(name, None)
        self._buffers.pop(name, None)
        self._non_persistent_buffers_set.add(name)
        (self._parameters if isinstance(value, torch.nn.Parameter) else self._buffers)[name] = value
        return None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._parameters:
            destination[prefix + "indices"] = torch.from_numpy(np.stack(self.pattern.coords))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        """Values that were saved with another pattern would mean something else."""
        saved = state_dict.pop(prefix + "indices", None) if self._parameters else None
        if saved is not None and not np.array_equal(saved.cpu(), self.pattern.coords):
            arguments[-1].append(f"{prefix}values were saved with another pattern")
        else:
            super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _fill(
        self,
        assembly: Assembly,
        values: Any,
        requires_grad: bool = False,
        dtype: torch.dtype | None = None,
        device: str | torch.device | None = None,
    ) -> Self:
        pattern, sources = assembly
        if isinstance(pattern, Pattern):
            pattern = pattern.compressed() if isinstance(self, CSR) else pattern.listed()
        computes_on = str(device) if str(device).startswith("sycl") else None
        values = _as_numbers(
            torch.as_tensor(values, device="cpu" if computes_on else device), dtype
        )
        check_count(values, (sources or pattern).nnz)
        if sources:
            ones = values.real.new_ones(()).expand(sources.nnz)
            values = TorchEngine(values, computes_on)._sibling(sources, ones) @ values
        if requires_grad:
            values = torch.nn.Parameter(values.detach().clone())
        self.__setstate__({"pattern": pattern, "values": values, "_computes_on": computes_on})
        return self

    @classmethod
    def from_pattern(cls, pattern: Pattern, values: Any, **options: Any) -> Self:
        """Takes a value for each entry of `pattern`. Gradients reach `values`."""
        return object.__new__(cls)._fill((pattern, None), values, **options)

    @property
    def device(self) -> torch.device:
        """The device that holds the values."""
        return self.values.device

    @property
    def requires_grad(self) -> bool:
        """Whether autograd tracks the values."""
        return self.values.requires_grad

    @property
    def grad(self) -> Self | None:
        """The gradient of the values as a matrix of this pattern, or None if they have none."""
        return None if self.values.grad is None else self.with_values(self.values.grad)

    def detach(self) -> Self:
        """A matrix with the same values, which autograd does not track."""
        return self.with_values(self.values.detach())

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Gives another with its values moved or converted, as `torch.Tensor.to` does."""
        return self.with_values(self.values.to(*arguments, **options))

    def astype(self, dtype: Any) -> Self:
        """The same with values of another type, PyTorch's or NumPy's."""
        if not isinstance(dtype, torch.dtype):
            dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        return self.with_values(_as_numbers(self.values, dtype))

    def numpy(self) -> Any:
        """A copy on the host, with NumPy values."""
        kind = sparse.CSR if self.pattern.is_compressed else sparse.COO
        return kind.from_pattern(self.pattern, self.values.numpy(force=True))

    def _indices(self, *arrays: Any, dtype: torch.dtype) -> list[torch.Tensor]:
        return [torch.asarray(x, dtype=dtype, device=self.device, copy=True) for x in arrays]

    def _zeros(self, *shape: int) -> Any:
        return self.values.new_zeros(shape)

    def _promoted(self, x: Any) -> tuple[Self, Any]:
        precision = torch.promote_types(self.dtype.to_real(), x.dtype.to_real())
        values, x = (y.to(torch.promote_types(y.dtype, precision)) for y in (self.values, x))
        return self.with_values(values), x

    def _on_device(self, name: Hashable, *operands: Any) -> Any:
        """The result, if it can do without the indices on the host."""
        if self._resident and analysis.is_eager() and name in algebra.OPERATIONS:
            return algebra.OPERATIONS[name](*map(self._operand, operands))
        return None

    def _linear(self, name: Hashable, function: Function, *given: Any) -> Any:
        found = self._on_device(name, *given)
        return super()._linear(name, function, *given) if found is None else found

    def _multilinear(self, name: Hashable, times: Function, *given: Any) -> Any:
        found = self._on_device(name, *given)
        return super()._multilinear(name, times, *given) if found is None else found

    def forward(self, x: Any) -> Any:
        """`self @ x`."""
        return self @ x

    def __matmul__(self, other: Any) -> Any:
        """Finds a product with a tensor by a shorter way, as a GPU takes less time than Python."""
        if (
            self._resident
            or type(other) is not torch.Tensor
            or torch.compiler.is_dynamo_compiling()
        ):
            return super().__matmul__(other)
        values = self._parameters.get("values", self._buffers.get("values"))
        programs = self.pattern._programs
        assert values is not None
        key = (
            other.shape,
            other.dtype,
            other.device,
            other.layout,
            values.dtype,
            values.device,
            self._computes_on,
            torch.get_num_threads(),
        )
        program = programs.get(key)
        if program is None:
            if self._dense(other) is not other or values.is_complex() or other.is_complex():
                return super().__matmul__(other)
            program = programs[key] = self._prepare("@", operator.matmul, (self, other))[0]
        return program((values, other))[0]


class COO(TorchArray):
    """A sparse tensor with any number of axes, whose values are a tensor with autograd.

    `indices` has a row for each axis and a column for each of the `values`, which gradients reach.
    The other arguments are those of `CSR`.
    """

    def __init__(
        self,
        indices: Any,
        values: Any,
        shape: Any,
        requires_grad: bool = False,
        *,
        dtype: torch.dtype | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        on_host = (
            list(map(_on_host, indices)) if isinstance(indices, list | tuple) else _on_host(indices)
        )
        self._fill(assemble_list(shape, on_host), values, requires_grad, dtype, device)

    @property
    def coords(self) -> torch.Tensor:
        """The entries' positions, with a row for each axis."""
        return torch.stack(self._indices(*self.pattern.coords, dtype=torch.int64))

    def to_scipy(self) -> Any:
        """A `coo_array` with copies of the arrays."""
        return self.numpy().to_scipy()

    def to_torch(self) -> torch.Tensor:
        """A tensor of PyTorch's own `sparse_coo` layout."""
        return torch.sparse_coo_tensor(
            self.coords, self.values, self.shape, is_coalesced=True, check_invariants=False
        )


class CSR(TorchArray):
    """A sparse matrix in compressed sparse row form, whose values are a tensor with autograd.

    `matrix` is one of torch.sparse, a dense tensor, or what `syclone.sparse.CSR` takes.

    With `requires_grad`, `values` is a new parameter, whose gradient lies on the same pattern.
    `device` is PyTorch's; with "sycl", the values stay on the host and that device computes.
    """

    def __init__(
        self,
        matrix: Any,
        requires_grad: bool = False,
        *,
        dtype: torch.dtype | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if isinstance(matrix, TorchArray):
            patterns, values = (matrix._layout, None), matrix.values
            device = device or matrix._computes_on
        elif isinstance(matrix, torch.Tensor):
            patterns, values = _read_torch(matrix)
        else:
            read = sparse.CSR(matrix)
            patterns, values = (read.pattern, None), torch.from_numpy(read.values)
        self._fill(patterns, values, requires_grad, dtype, device)

    @classmethod
    def from_coo(cls, rows: Any, columns: Any, values: Any, shape: Any, **options: Any) -> Self:
        """Takes each entry's row, column and value, in any order. Gradients reach `values`."""
        return object.__new__(cls)._fill(
            *_read(shape, rows, columns, values, compressed=False), **options
        )

    @classmethod
    def from_arrays(
        cls, offsets: Any, indices: Any, values: Any, shape: Any, **options: Any
    ) -> Self:
        """Takes CSR's own three arrays. Gradients reach `values`."""
        return object.__new__(cls)._fill(
            *_read(shape, offsets, indices, values, compressed=True), **options
        )

    def to_scipy(self, index_dtype: Any = np.int32) -> Any:
        """A `csr_array` with copies of the arrays."""
        return self.numpy().to_scipy(index_dtype)

    def to_coo(self) -> tuple[torch.Tensor, ...]:
        """Each entry's row, column and value, as three tensors."""
        coordinates = self._layout.row_indices, self._layout.indices
        return *self._indices(*coordinates, dtype=torch.int64), self.values

    def to_torch(self, index_dtype: torch.dtype = torch.int64) -> torch.Tensor:
        """A tensor of PyTorch's own `sparse_csr` layout."""
        offsets, indices = self._indices(
            self._layout.offsets, self._layout.indices, dtype=index_dtype
        )
        return torch.sparse_csr_tensor(
            offsets, indices, self.values.contiguous(), self.shape, check_invariants=False
        )
