"""The operations of `syclone.ops` for sparse matrices and linear systems."""

from dataclasses import dataclass
from typing import Any

from syclone._core import ModelError
from syclone.pattern import Pattern
from syclone.tracing.values import Value, as_value, call, call_all, with_pattern

__all__ = [
    "cholesky",
    "diagonal",
    "invert_triangular",
    "matvec",
    "sampled_matmul",
    "solve",
    "solve_triangular",
    "sparse",
    "to_dense",
    "values",
]


@dataclass(frozen=True)
class BlockJacobi:
    """Preconditions with the inverses of the diagonal blocks of up to 32 rows.

    If `adaptive`, each is stored in the smallest format that serves it, and else in float64.
    """

    block_size: int = 16
    adaptive: bool = True


def sparse(pattern: Pattern, values: Any) -> Value:
    """The matrix that has the vector `values` as its entries."""
    if not isinstance(pattern, Pattern):
        raise ModelError(
            f"the pattern is of type {type(pattern).__name__}: expected a matrix's pattern"
        )
    return with_pattern(pattern, as_value(values))


def values(a: Any) -> Value:
    """A sparse matrix's entries, in the order of its pattern."""
    return call("syclone.Values", a)


def to_dense(a: Any) -> Value:
    """A sparse matrix as a dense one, with zeros where it has no entry."""
    return call("syclone.ToDense", a)


def diagonal(a: Any, offset: int = 0) -> Value:
    """A diagonal of a sparse matrix, as a dense vector. The main diagonal is 0."""
    return call("syclone.Diagonal", a, offset=offset)


def sampled_matmul(u: Any, v: Any, like: Any) -> Value:
    """The entries of `u @ v` that the sparse matrix `like` has."""
    return call("syclone.SampledMatMul", u, v, like)


def matvec(a: Any, x: Any, arithmetic: str = "storage") -> Value:
    """`a @ x` for a vector `x`. With "float64", float32 is multiplied and summed in that type."""
    return call("syclone.MatVec", a, x, arithmetic=arithmetic)


def solve_triangular(a: Any, b: Any, lower: bool = True, unit_diagonal: bool = False) -> Value:
    """Solves `a @ x = b`, and reads only the lower, or the upper, triangle of `a`.

    `a` is a sparse matrix or a stack of dense ones. `b` may be a vector.
    """
    return call("syclone.SolveTriangular", a, b, lower=lower, unit_diagonal=unit_diagonal)


def cholesky(a: Any) -> Value:
    """The lower `l` with `l @ l.T == a`, for dense matrices of which it reads the lower triangle.

    The run fails unless they are positive definite.
    """
    return call("syclone.Cholesky", a)


def invert_triangular(x: Any, lower: bool = True) -> Value:
    """The inverses of dense triangular matrices of a fixed size. The other triangle is unread."""
    return call("syclone.InvertTriangular", x, lower=lower)


def solve_parts(operands: list[Any], blocks: BlockJacobi | None, **options: Any) -> list[Value]:
    """Takes the matrix, the right side and a preconditioner, and then any imaginary parts.

    Gives the solution, the iterations, the counts of block formats, and any imaginary part.
    """
    if blocks:
        options |= {"block_size": blocks.block_size, "adaptive": blocks.adaptive}
    return call_all("syclone.Solve", operands, 3 if len(operands) == 3 else 4, **options)


def solve(
    a: Any,
    b: Any,
    method: str = "direct",
    *,
    preconditioner: Any = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    restart: int | None = None,
) -> Value:
    """Solves `a @ x = b` for a sparse `a`, by "direct", "cg", "bicgstab" or "gmres".

    `preconditioner` is a `BlockJacobi`, or a sparse matrix near the inverse. The run fails if the
    matrix is singular, or if the residual's norm stays above `tolerance` times that of `b`.
    """
    blocks = preconditioner if isinstance(preconditioner, BlockJacobi) else None
    return solve_parts(
        [a, b, None if blocks else preconditioner],
        blocks,
        method=method,
        tolerance=tolerance,
        max_iterations=max_iterations,
        restart=restart,
    )[0]
