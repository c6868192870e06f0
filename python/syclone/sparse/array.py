"""The algebra of sparse tensors that compute at once, whichever library holds their values."""

import operator
from abc import abstractmethod
from collections.abc import Sequence
from numbers import Number
from typing import Any, Self

import numpy as np

from syclone import ops
from syclone._core import InputError
from syclone.pattern import Structured, check_count
from syclone.sparse import indexing, solving
from syclone.sparse.engine import Engine, Function, is_complex, type_name


class SparseArray(Engine, Structured):
    """What `CSR` and `COO` have in common, with NumPy's values or PyTorch's."""

    __array_ufunc__ = None  # An array on the left leaves the operator to this class.

    @abstractmethod
    def astype(self, dtype: Any) -> Self:
        """The same with values of another type."""

    @abstractmethod
    def _zeros(self, *shape: int) -> Any: ...

    @abstractmethod
    def _promoted(self, x: Any) -> tuple[Self, Any]:
        """This and an array, in the greater of their precisions."""

    @property
    def _layout(self) -> Any:
        """The pattern, or something cheaper that has its shape and its count."""
        return self.pattern

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._layout.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def nnz(self) -> int:
        """The number of stored entries, explicit zeros included."""
        return self._layout.nnz  # type: ignore[no-any-return]

    @property
    def dtype(self) -> Any:
        """The type of the values."""
        return self.values.dtype

    def with_values(self, values: Any) -> Self:
        """A tensor of the same pattern, which shares all work on that."""
        other: Self = self._sibling(self._layout, self._dense(values))
        check_count(other.values, self.nnz)
        return other

    def map(self, function: Function) -> Self:
        """Applies a function of arrays to the stored values. The other elements stay zero."""
        return self.with_values(function(self.values))

    def conj(self) -> Self:
        """The complex conjugate of each element."""
        return self.with_values(self.values.conj())

    conjugate = conj

    def tocsr(self) -> Any:
        """A matrix as a `CSR`, with the same values."""
        return self._sibling(self.pattern.compressed(), self.values)

    def tocoo(self) -> Any:
        """The same as a `COO`, with the same values."""
        return self._sibling(self.pattern.listed(), self.values)

    def __getitem__(self, key: Any) -> Any:
        """As in SciPy: a slice or one vector gives a sparse tensor, and elements an array."""
        pattern, entries = indexing.find_entries(self.pattern, key)
        if pattern:
            return self._sibling(pattern, self.values[entries])
        elements, (stored,) = self._zeros(entries.size), np.nonzero(entries.ravel() >= 0)
        elements[stored] = self.values[entries.ravel()[stored]]
        return elements.reshape(entries.shape)[()]

    def __matmul__(self, other: Any) -> Any:
        return self._multilinear("@", operator.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._multilinear("@", operator.matmul, other, self)

    def __mul__(self, other: Any) -> Self:
        """Element by element, with a number, a sparse matrix or an array that broadcasts."""
        product: Self = self._multilinear("*", operator.mul, self, other)
        return product

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Self:
        divisor = self._dense(other)
        quotient: Self = (
            self * (1 / divisor)
            if is_complex(self, divisor)
            else self._run("/", operator.truediv, (self, divisor))[0]
        )
        return quotient

    def __neg__(self) -> Self:
        return self * -1

    def _add(self, name: str, function: Function, left: Any, right: Any) -> Any:
        for x in (left, right):
            if isinstance(x, Number):
                if x:
                    raise InputError(
                        "adding a number would make the matrix dense: use map or to_dense"
                    )
                return -self if name == "-" and x is left else self
        return self._linear(name, function, left, right)

    def __add__(self, other: Any) -> Any:
        return self._add("+", operator.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._add("-", operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._add("-", operator.sub, other, self)

    @property
    def T(self) -> Any:  # noqa: N802
        """The same with its axes reversed."""
        return self._linear("T", ops.transpose, self)

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """Axis `i` of the result is `axes[i]` of this. By default they are reversed."""
        if axes is None:
            return self.T
        order = [axis + self.ndim if axis < 0 else axis for axis in axes]
        return self._linear(("T", *order), lambda a: ops.Transpose(a, perm=order), self)

    def tril(self, offset: int = 0) -> Any:
        """The entries on and below the diagonal `offset`. The main diagonal is 0."""
        return self._linear(("tril", offset), lambda a: ops.Trilu(a, offset, upper=False), self)

    def triu(self, offset: int = 0) -> Any:
        """The entries on and above the diagonal `offset`. The main diagonal is 0."""
        return self._linear(("triu", offset), lambda a: ops.Trilu(a, offset, upper=True), self)

    def diagonal(self, offset: int = 0) -> Any:
        """A diagonal as a dense vector. A positive `offset` lies above the main one."""
        return self._linear(("diagonal", offset), lambda a: ops.diagonal(a, offset), self)

    def sum(self, axis: int | tuple[int, ...] | None = None) -> Any:
        """The sums along these axes, or of all. It stays sparse if two axes remain."""
        return self._linear(("sum", axis), lambda a: ops.sum(a, axis), self)

    def to_dense(self) -> Any:
        """A dense array, with zeros where this has no entry."""
        return self._linear("dense", ops.to_dense, self)

    toarray = to_dense

    def sample(self, u: Any, v: Any) -> Any:
        """The entries of `u @ v` that this matrix has. Its own values play no part."""
        like = self._parts(self)[0] if is_complex(self) else self
        return self._multilinear("sample", ops.sampled_matmul, u, v, like)

    def matvec(self, x: Any, arithmetic: str = "storage") -> Any:
        """`self @ x`, in the greater of their precisions, as SciPy's solvers expect.

        With "float64", float32 is multiplied and summed in that type.
        """
        a, x = self._promoted(self._dense(x))
        if x.ndim == 2 and arithmetic == "storage":
            return a @ x
        return a._multilinear(
            ("matvec", arithmetic), lambda a, b: ops.matvec(a, b, arithmetic), a, x
        )

    def rmatvec(self, x: Any) -> Any:
        """The conjugate transpose times a vector or columns, in the greater of their precisions."""
        a, x = self._promoted(self._dense(x))
        return a._multilinear("T @", lambda a, b: a.T @ b, a.conj() if is_complex(a) else a, x)

    rmatmat = rmatvec

    def solve_triangular(self, b: Any, lower: bool = True, unit_diagonal: bool = False) -> Any:
        """Solves with the lower, or the upper, triangle. A zero on the diagonal is an error."""
        operands = self, self._operand(b)
        if is_complex(*operands):
            raise InputError("solve_triangular takes no complex numbers: use solve")
        return self._run(
            ("triangular", lower, unit_diagonal),
            lambda a, side: ops.solve_triangular(a, side, lower, unit_diagonal),
            operands,
        )[0]

    def solve(
        self,
        b: Any,
        method: str = "direct",
        *,
        preconditioner: Any = None,
        x0: Any = None,
        tolerance: float | None = None,
        max_iterations: int | None = None,
        restart: int | None = None,
    ) -> Any:
        """Solves `self @ x = b` as `syclone.ops.solve` does, also for complex numbers."""
        return solving.run_solve(
            self,
            self,
            b,
            reports=False,
            method=method,
            preconditioner=preconditioner,
            x0=x0,
            tolerance=tolerance,
            max_iterations=max_iterations,
            restart=restart,
        )[0]

    def solve_and_report(self, b: Any, method: str = "direct", **options: Any) -> solving.Solution:
        """Solves as `solve` does, and reports the iterations and the residuals."""
        return solving.report(self, self, b, method, **options)

    def factorized(self) -> solving.Factor:
        """The factors of the direct method, to solve with again and again."""
        return solving.Factor(self)

    def __repr__(self) -> str:
        fields = f"shape={self.shape}, nnz={self.nnz}, dtype={type_name(self.values)}"
        return f"{type(self).__name__}({fields})"
