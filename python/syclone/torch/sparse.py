"""Sparse matrices whose values are PyTorch's tensors, with autograd."""

import operator
from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any, Self

import numpy as np
import torch

from syclone import sparse
from syclone._core import InputError
from syclone.graph import Graph
from syclone.pattern import Pattern, assemble, check_count
from syclone.sparse.matrix import Matrix, Program
from syclone.torch.differentiation import Operation
from syclone.torch.exchange import stream_of
from syclone.torch.settings import Settings

_TYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)

Patterns = tuple[Pattern, Pattern | None]


def _on_host(indices: Any) -> Any:
    return indices.cpu() if isinstance(indices, torch.Tensor) else indices


def _read_torch(matrix: torch.Tensor) -> tuple[Patterns, torch.Tensor]:
    if matrix.layout == torch.sparse_csr:
        offsets, indices = matrix.crow_indices().cpu(), matrix.col_indices().cpu()
        return assemble(matrix.shape, offsets, indices, compressed=True), matrix.values()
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
    patterns = assemble(matrix.shape, *matrix._indices().cpu(), compressed=False)
    if not matrix.requires_grad:
        return patterns, matrix._values()
    return (patterns[0], None), matrix.coalesce().values()  # Only these have a gradient.


class CSR(Matrix):
    """A sparse matrix in compressed sparse row form, whose values are a tensor with autograd.

    `matrix` is one of torch.sparse, a dense tensor, or what `syclone.sparse.CSR` takes.

    With `requires_grad`, `values` is a new leaf, whose gradient lies on the same pattern. `device`
    is PyTorch's; with "sycl", the values stay on the host and that device computes.
    """

    values: torch.Tensor

    def __init__(
        self,
        matrix: Any,
        requires_grad: bool = False,
        *,
        dtype: torch.dtype | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if isinstance(matrix, CSR):
            patterns, values = (matrix.pattern, None), matrix.values
            device = device or matrix._computes_on
        elif isinstance(matrix, torch.Tensor):
            patterns, values = _read_torch(matrix)  # type: ignore[assignment]
        else:
            read = sparse.CSR(matrix)
            patterns, values = (read.pattern, None), torch.from_numpy(read.values)
        self._fill(patterns, values, requires_grad, dtype, device)

    def _fill(
        self,
        patterns: Patterns,
        values: Any,
        requires_grad: bool = False,
        dtype: torch.dtype | None = None,
        device: str | torch.device | None = None,
    ) -> Self:
        self.pattern, sources = patterns
        self._computes_on = str(device) if str(device).startswith("sycl") else None
        values = torch.as_tensor(values, device="cpu" if self._computes_on else device)
        is_whole = not (values.is_floating_point() or values.is_complex())
        dtype = dtype or (torch.float64 if is_whole else values.dtype)
        if dtype not in _TYPES or not torch.can_cast(values.dtype, dtype):
            raise InputError(
                f"cannot hold {values.dtype} values as {dtype}: expected one of {list(_TYPES)}"
            )
        check_count(values, (sources or self.pattern).nnz)
        self.values = values.to(dtype)
        if sources:
            ones = self.values.real.new_ones(()).expand(sources.nnz)
            self.values = self._sibling(sources, ones) @ self.values
        if requires_grad:
            self.values = self.values.detach().clone().requires_grad_()
        return self

    @classmethod
    def from_pattern(cls, pattern: Pattern, values: Any, **options: Any) -> Self:
        """Takes a value for each entry of `pattern`. Gradients reach `values`."""
        return object.__new__(cls)._fill((pattern, None), values, **options)

    @classmethod
    def from_coo(cls, rows: Any, columns: Any, values: Any, shape: Any, **options: Any) -> Self:
        """Takes each entry's row, column and value, in any order. Gradients reach `values`."""
        patterns = assemble(shape, _on_host(rows), _on_host(columns), compressed=False)
        return object.__new__(cls)._fill(patterns, values, **options)

    @classmethod
    def from_arrays(
        cls, offsets: Any, indices: Any, values: Any, shape: Any, **options: Any
    ) -> Self:
        """Takes CSR's own three arrays. Gradients reach `values`."""
        patterns = assemble(shape, _on_host(offsets), _on_host(indices), compressed=True)
        return object.__new__(cls)._fill(patterns, values, **options)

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
        """Moves or converts the values, as `torch.Tensor.to` does."""
        return self.with_values(self.values.to(*arguments, **options))

    def numpy(self) -> sparse.CSR:
        """A copy on the host, with NumPy values."""
        return sparse.CSR.from_pattern(self.pattern, self.values.numpy(force=True))

    def to_scipy(self, index_dtype: Any = np.int32) -> Any:
        """A `csr_array` with copies of the arrays."""
        return self.numpy().to_scipy(index_dtype)

    def _indices(self, *arrays: Any, dtype: torch.dtype) -> list[torch.Tensor]:
        return [torch.tensor(x, dtype=dtype, device=self.device) for x in arrays]

    def to_coo(self) -> tuple[torch.Tensor, ...]:
        """Each entry's row, column and value, as three tensors."""
        coordinates = self.pattern.row_indices, self.pattern.indices
        return *self._indices(*coordinates, dtype=torch.int64), self.values

    def to_torch(self, index_dtype: torch.dtype = torch.int64) -> torch.Tensor:
        """A tensor of PyTorch's own `sparse_csr` layout."""
        offsets, indices = self._indices(
            self.pattern.offsets, self.pattern.indices, dtype=index_dtype
        )
        return torch.sparse_csr_tensor(
            offsets, indices, self.values.contiguous(), self.shape, check_invariants=False
        )

    def __matmul__(self, other: Any) -> Any:
        """Finds a product with a tensor by a shorter way, as a GPU takes less time than Python."""
        if type(other) is not torch.Tensor or torch.compiler.is_dynamo_compiling():
            return super().__matmul__(other)
        values, programs = self.values, self.pattern._programs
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
            if self._is_complex((self, self._dense(other))):
                return super().__matmul__(other)
            program = programs[key] = self._prepare("@", operator.matmul, (self, other))[0]
        return program((values, other))[0]

    def _dense(self, x: Any) -> torch.Tensor:
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.ndim > 0:
            return x
        if isinstance(x, Number) or (isinstance(x, torch.Tensor) and x.ndim == 0):
            is_complex = x.is_complex() if isinstance(x, torch.Tensor) else isinstance(x, complex)
            dtype = self.dtype.to_complex() if is_complex else self.dtype.to_real()
            return (
                x.to(dtype)
                if isinstance(x, torch.Tensor)
                else torch.tensor(x, dtype=dtype, device="cpu")
            )
        kind = "sparse tensor" if isinstance(x, torch.Tensor) else type(x).__name__
        raise InputError(f"an operand is a {kind}: expected a dense tensor or a syclone.torch.CSR")

    def _is_complex(self, operands: Sequence[Any]) -> bool:
        return any(x.dtype.is_complex for x in operands)

    def _split(self, x: Any) -> tuple[Any, Any]:
        return (x.real, x.imag) if x.is_complex() else (x, x.new_zeros(()).expand(x.shape))

    def _join(self, real: Any, imaginary: Any) -> Any:
        return torch.complex(real, imaginary)

    def _setting(self, arrays: Sequence[Any]) -> Hashable:
        return self._computes_on, torch.get_num_threads(), *(x.device for x in arrays)

    def _compile(self, graph: Graph, arrays: Sequence[Any]) -> Program:
        devices = {x.device for x in arrays if x.ndim > 0}
        if len(devices) > 1 or self.device.type not in ("cpu", "cuda"):
            raise InputError(
                f"the operands are on {sorted(map(str, devices))}: expected the CPU or one GPU"
            )
        device = self.device
        operation = Operation(
            graph._handle, Settings(self._computes_on).options_for(device), device
        )
        return lambda given: operation(given, stream_of(device))

    _apply = torch.compiler.disable(Matrix._apply)  # type: ignore[no-untyped-call]
