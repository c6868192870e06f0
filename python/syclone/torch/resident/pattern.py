"""A pattern on a GPU, and its products with dense tensors. Each one's gradients are the others."""

import functools
from typing import Any

import torch

from syclone.pattern import Pattern, assemble
from syclone.tensor import Tensor
from syclone.torch.exchange import share
from syclone.torch.resident import graphs


def integers(like: torch.Tensor, *sizes: int) -> list[torch.Tensor]:
    return [torch.empty(size, dtype=torch.int32, device=like.device) for size in sizes]


class ResidentPattern:
    """Valid indices in row-major order, in tensors that nothing writes to."""

    is_compressed = True

    def __init__(
        self,
        shape: tuple[int, int],
        offsets: torch.Tensor,
        rows: torch.Tensor,
        columns: torch.Tensor,
    ) -> None:
        self.shape, self.nnz, self.device = shape, len(columns), columns.device
        self.offsets, self.row_indices, self.indices = offsets, rows, columns
        self._shared = [Tensor(share(x)) for x in (offsets, columns)]  # torch.func hides tensors.

    @classmethod
    def selecting(cls, columns: torch.Tensor, width: int) -> "ResidentPattern":
        """With one entry in each row, a product is `values * x[columns]`."""
        steps = torch.arange(len(columns) + 1, dtype=torch.int32, device=columns.device)
        return cls((len(columns), width), steps, steps[:-1], columns)

    @property
    def arrays(self) -> tuple[torch.Tensor, ...]:
        return self.offsets, self.row_indices, self.indices

    @functools.cached_property
    def on_host(self) -> Pattern:
        """For all other operations."""
        return assemble(self.shape, *(x.numpy() for x in self._shared), compressed=True)[0]

    @functools.cached_property
    def transposed(self) -> tuple["ResidentPattern", torch.Tensor]:
        """Also gives the entry that each of its own is."""
        height, width = self.shape
        *arrays, order = integers(self.row_indices, width + 1, self.nnz, self.nnz, self.nnz)
        graphs.run(
            graphs.transpose, [self.row_indices, self.indices, height, width], *arrays, order
        )
        return ResidentPattern((width, height), *arrays), order

    def takes(self, values: torch.Tensor, *dense: tuple[torch.Tensor, int]) -> bool:
        """Whether each dense operand fits these values, and the size of the axis that it names."""
        return (
            values.device == self.device
            and not values.is_complex()
            and all(
                type(x) in (torch.Tensor, torch.nn.Parameter)
                and (x.dtype, x.device, x.layout) == (values.dtype, self.device, torch.strided)
                and x.ndim in (1, 2)
                and x.shape[0] == self.shape[axis]
                and x.numel() > 0
                for x, axis in dense
            )
        )

    def multiply(self, values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() and (values.requires_grad or x.requires_grad):
            return _Product.apply(self, values, x)  # type: ignore[no-untyped-call, no-any-return]
        result = x.new_empty((self.shape[0], *x.shape[1:]))
        graphs.run(graphs.multiply, [self.offsets, self.indices, values, x], result)
        return result

    def multiply_transposed(self, values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        other, order = self.transposed
        return other.multiply(values.index_select(0, order), x)

    def sample(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """Its entries of `u @ v.T`."""
        if torch.is_grad_enabled() and (u.requires_grad or v.requires_grad):
            return _Sample.apply(self, u, v)  # type: ignore[no-untyped-call, no-any-return]
        result = u.new_empty(self.nnz)
        graphs.run(graphs.sample, [self.row_indices, self.indices, u, v], result)
        return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: ResidentPattern, values: torch.Tensor, x: torch.Tensor) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(
            values if ctx.needs_input_grad[2] else None, x if ctx.needs_input_grad[1] else None
        )
        return pattern.multiply(values, x)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        values, x = ctx.saved_tensors
        return (
            None,
            None if x is None else ctx.pattern.sample(seed, x),
            None if values is None else ctx.pattern.multiply_transposed(values, seed),
        )


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: ResidentPattern, u: torch.Tensor, v: torch.Tensor) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(
            u if ctx.needs_input_grad[2] else None, v if ctx.needs_input_grad[1] else None
        )
        return pattern.sample(u, v)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        u, v = ctx.saved_tensors
        return (
            None,
            None if v is None else ctx.pattern.multiply(seed, v),
            None if u is None else ctx.pattern.multiply_transposed(seed, u),
        )
