"""Linear systems in traced functions, and their preconditioners."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from syclone.ops.callbacks import Callback, is_operator
from syclone.tracing.values import Value, call_all, current_builder

__all__ = ["solve"]


@dataclass(frozen=True)
class Preconditioner:
    """One that is built from the matrix's entries."""


@dataclass(frozen=True)
class BlockJacobi(Preconditioner):
    """Preconditions with the inverses of the diagonal blocks of up to 32 rows.

    If `adaptive`, each is stored in the smallest format that serves it, and else in float64.
    """

    block_size: int = 16
    adaptive: bool = True


@dataclass(frozen=True)
class Multigrid(Preconditioner):
    """Algebraic multigrid by smoothed aggregation, for diffusion and graph Laplacians.

    Unknowns are grouped along the entries that pass `strength` times the largest of their row.
    """

    strength: float = 0.25


@dataclass(frozen=True)
class IncompleteCholesky(Preconditioner):
    """For a positive definite matrix. The factor has as many entries as its lower triangle."""


@dataclass(frozen=True)
class IncompleteLU(Preconditioner):
    """Drops entries under `drop_tol` times their row, and past `fill_factor` times the matrix's."""

    drop_tol: float = 1e-4
    fill_factor: int = 10


def _as_operand(x: Any, *, is_preconditioner: bool) -> Any:
    if not is_operator(x):
        return x
    callback = x if isinstance(x, Callback) else Callback(x, is_preconditioner=is_preconditioner)
    return Value(current_builder().linear_operator(callback))


def solve_parts(real: Sequence[Any], imaginary: Sequence[Any], **options: Any) -> list[Value]:
    """Both have the matrix, the right side, a preconditioner and x0, unless `imaginary` is empty.

    Gives the solution, any imaginary part of that, the iterations, the residuals and some counts.
    """
    a, b, helper, guess = real
    if isinstance(helper, Preconditioner):
        options |= asdict(helper) | {"preconditioner": type(helper).__name__}
        options |= {
            name: float(options[name]) for name in ("strength", "drop_tol") if name in options
        }
        helper = None
    operands = (
        _as_operand(a, is_preconditioner=False),
        b,
        _as_operand(helper, is_preconditioner=True),
        guess,
    )
    return call_all("syclone.Solve", [*operands, *imaginary], 5 if imaginary else 4, **options)


def solve(
    a: Any,
    b: Any,
    method: str = "direct",
    *,
    preconditioner: Any = None,
    x0: Any = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    restart: int | None = None,
) -> Value:
    """Solves `a @ x = b` by "direct", "cg", "bicgstab" or "gmres". `b` is a vector, or columns.

    `a` is sparse, or dense for the first method, or a function of NumPy's vectors for the others.
    `preconditioner` is one of `syclone.sparse`, or a sparse matrix or a function near the inverse.
    The run fails if `a` is singular, or if the residual stays above `tolerance` times `b`.
    """
    is_dense = not (is_operator(a) or hasattr(a, "tocoo") or getattr(a, "pattern", None))
    options = {
        "method": method,
        "tolerance": tolerance,
        "max_iterations": max_iterations,
        "restart": restart,
    }
    if is_dense and preconditioner is None and x0 is None:
        return call_all("syclone.Solve", [a, b], 1, **options)[0]
    return solve_parts([a, b, preconditioner, x0], [], **options)[0]
