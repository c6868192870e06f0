"""The operations of `syclone.ops` for sparse tensors and linear algebra."""

from typing import Any

from syclone._core import ModelError
from syclone.pattern import Pattern
from syclone.tracing.values import Value, as_value, call, call_all, with_pattern

__all__ = [
    "cholesky",
    "diagonal",
    "einsum",
    "invert_triangular",
    "lu",
    "matvec",
    "sampled_matmul",
    "solve_triangular",
    "sparse",
    "to_dense",
    "values",
]


def sparse(pattern: Pattern, values: Any) -> Value:
    """The sparse tensor that has the vector `values` as its entries."""
    if not isinstance(pattern, Pattern):
        raise ModelError(
            f"the pattern is of type {type(pattern).__name__}: expected a sparse tensor's pattern"
        )
    return with_pattern(pattern, as_value(values))


def values(a: Any) -> Value:
    """A sparse tensor's entries, in the order of its pattern."""
    return call("syclone.Values", a)


def to_dense(a: Any) -> Value:
    """A sparse tensor as a dense one, with zeros where it has no entry."""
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


def lu(a: Any) -> tuple[Value, Value, Value]:
    """`p, l, u` with `l[p] @ u == a`, for dense square matrices, by partial pivoting."""
    p, lower, upper = call_all("syclone.LU", [a], 3)
    return p, lower, upper


def einsum(*operands: Any, equation: str | None = None) -> Value:
    """Products and sums by an equation such as "ij,jk->ik", which may also come first.

    Any operand may be sparse.
    """
    if equation is None:
        if not operands or not isinstance(operands[0], str):
            raise ModelError("einsum needs an equation, such as 'ij,jk->ik', before its operands")
        equation, operands = operands[0], operands[1:]
    return call("Einsum", *operands, equation=equation)
