"""Functions of any mix of sparse and dense tensors, with autograd."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from syclone._core import InputError
from syclone.ops.callbacks import is_from_scipy, is_operator
from syclone.sparse import solving
from syclone.torch.sparse import COO, CSR, TorchArray
from syclone.torch.sparse_engine import TorchEngine


def _adopt(x: Any) -> Any:
    """Makes one of Syclone's of a sparse tensor of PyTorch's."""
    if not isinstance(x, torch.Tensor) or x.layout == torch.strided:
        return x
    if not x.is_sparse:
        return CSR(x)
    if x.dense_dim():
        raise InputError("the tensor has dense axes: expected one that is sparse along all")
    if not x.requires_grad:
        return COO(x._indices(), x._values(), x.shape)
    x = x.coalesce()  # Only its values have a gradient.
    return COO(x.indices(), x.values(), x.shape)


def _engine_for(*operands: Any) -> TorchEngine:
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    first = next((x for x in operands if isinstance(x, TorchArray)), None)
    if first is None and not tensors:
        raise InputError("no operand is a tensor")
    return first or TorchEngine(max(tensors, key=lambda x: (x.ndim > 0, x.element_size())))


def einsum(equation: str, *operands: Any) -> Any:
    """Products and sums by an equation such as "ijk,jr,kr->ir". Any operand may be sparse."""
    adopted = [_adopt(x) for x in operands]
    return _engine_for(*adopted)._einsum(equation, adopted)


class _Implicit(torch.autograd.Function):
    """Gives a solution the gradient that follows from its residual's staying zero."""

    @staticmethod
    def forward(ctx: Any, residual: Any, x: Any, solve_adjoint: Callable[[Any], Any]) -> Any:
        ctx.solve_adjoint = solve_adjoint
        return x.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        return ctx.solve_adjoint(seed), None, None


def _times(operator: Any, x: torch.Tensor) -> torch.Tensor:
    if x.ndim == 2 and not hasattr(operator, "matmat"):
        return torch.stack([_times(operator, column) for column in x.unbind(1)], 1)
    product: torch.Tensor = getattr(operator, "matvec" if x.ndim == 1 else "matmat", operator)(x)
    return product.reshape(x.shape)


def solve(a: Any, b: torch.Tensor, method: str = "direct", **options: Any) -> solving.Solution:
    """Solves as `CSR.solve_and_report` does. `a` may also be a linear function of tensors.

    First derivatives then reach `b`, and whatever tensors the function uses.
    """
    a = _adopt(a)
    engine = _engine_for(a, b)
    if not is_operator(a):
        return solving.report(engine, a, b, method, **options)
    with torch.no_grad():
        found = solving.report(engine, a, b, method, **options)
    if not torch.is_grad_enabled() or not found.x.numel():
        return found

    def solve_adjoint(seed: torch.Tensor) -> Any:
        turns, helper = method != "cg", options.get("preconditioner")
        if is_operator(helper):
            helper = engine._callback(helper, is_preconditioner=True, is_adjoint=turns)
        elif isinstance(helper, TorchArray):
            helper = helper.conj().T
        adjoint = engine._callback(a, is_preconditioner=False, is_adjoint=turns)
        return solving.report(
            engine, adjoint, seed, method, **options | {"preconditioner": helper, "x0": None}
        ).x

    residual = b if is_from_scipy(a) else b - _times(a, found.x)
    x = _Implicit.apply(residual.to(found.x.dtype), found.x, solve_adjoint)  # type: ignore[no-untyped-call]
    return dataclasses.replace(found, x=x)
