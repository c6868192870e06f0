"""The algebra of sparse matrices that compute at once, whichever library holds their values.

Each operation is a function that is traced and compiled once for its operands' patterns and shapes.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, Self

from syclone import ops
from syclone._core import InputError
from syclone.graph import Graph
from syclone.ops.linalg import BlockJacobi, solve_parts
from syclone.pattern import Pattern, Structured, check_count
from syclone.tracing.values import trace

Function = Callable[..., Any]

#: Takes each operand's values or elements, and gives each result's.
Program = Callable[[Sequence[Any]], Sequence[Any]]

FORMATS = ("float16", "float32 in 16", "float64 in 16", "float32", "float64 in 32", "float64")

_MAX_PROGRAMS = 64


@dataclass(frozen=True)
class Solution:
    """A linear system's solution `x`, and what it took."""

    x: Any
    iterations: int  #: The most that a right side took. Zero for the direct method.
    formats: dict[str, int]  #: How many of block-Jacobi's blocks are stored in each.


def type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


class Matrix(Structured, ABC):
    """What the sparse matrices of NumPy and of PyTorch have in common."""

    __array_ufunc__ = None  # An array on the left leaves the operator to this class.

    @abstractmethod
    def _dense(self, x: Any) -> Any:
        """An operand as this library's array."""

    @abstractmethod
    def _is_complex(self, operands: Sequence[Any]) -> bool: ...

    @abstractmethod
    def _split(self, x: Any) -> tuple[Any, Any]:
        """An array's real and imaginary part."""

    @abstractmethod
    def _join(self, real: Any, imaginary: Any) -> Any: ...

    @abstractmethod
    def _setting(self, arrays: Sequence[Any]) -> Hashable:
        """All that `_compile` depends on besides the graph."""

    @abstractmethod
    def _compile(self, graph: Graph, arrays: Sequence[Any]) -> Program: ...

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.pattern.shape

    @property
    def nnz(self) -> int:
        """The number of stored entries, explicit zeros included."""
        return self.pattern.nnz

    @property
    def dtype(self) -> Any:
        """The type of the values."""
        return self.values.dtype

    def with_values(self, values: Any) -> Self:
        """A matrix of the same pattern, which shares all work on that."""
        other = self._sibling(self.pattern, self._dense(values))
        check_count(other.values, self.nnz)
        return other

    def map(self, function: Function) -> Self:
        """Applies a function of arrays to the stored values. The other elements stay zero."""
        return self.with_values(function(self.values))

    def _operand(self, x: Any) -> Any:
        return x if isinstance(x, type(self)) else self._dense(x)

    def _prepare(
        self, name: Hashable, function: Function, operands: Sequence[Any]
    ) -> tuple[Program, list[Pattern | None]]:
        """Also gives each result's pattern. `name` must be equal only for equal functions."""
        patterns = [x.pattern if isinstance(x, Structured) else None for x in operands]
        arrays = [x.values if isinstance(x, Structured) else x for x in operands]
        pairs = list(zip(patterns, arrays, strict=True))
        key = name, self._setting(arrays), *[(p._id if p else x.shape, x.dtype) for p, x in pairs]
        # The newest pattern is likely to go first, and then takes the program with it.
        owner = max(filter(None, patterns), key=lambda pattern: pattern._id)
        known = owner._programs.get(key)
        if known is None:
            specs = {
                f"x{place}": (type_name(x), p or x.shape) for place, (p, x) in enumerate(pairs)
            }
            graph = trace(lambda **given: function(*given.values()), **specs)
            for old in list(owner._programs)[:-_MAX_PROGRAMS]:
                owner._programs.pop(old, None)
            # A pattern that held itself would wait for the garbage collector.
            results = [info.pattern is owner or info.pattern for info in graph.outputs]
            known = owner._programs[key] = self._compile(graph, arrays), results
        return known[0], [owner if pattern is True else pattern for pattern in known[1]]

    def _apply(self, name: Hashable, function: Function, operands: Sequence[Any]) -> list[Any]:
        program, patterns = self._prepare(name, function, operands)
        results = program([x.values if isinstance(x, Structured) else x for x in operands])
        return [self._sibling(p, x) if p else x for p, x in zip(patterns, results, strict=True)]

    def _sibling(self, pattern: Pattern, values: Any) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, pattern=pattern, values=values)
        return other

    def _parts(self, x: Any) -> tuple[Any, ...]:
        if isinstance(x, Structured):
            return tuple(self._sibling(x.pattern, part) for part in self._split(x.values))
        return self._split(x)

    def _whole(self, real: Any, imaginary: Any) -> Any:
        if isinstance(real, Structured):
            return self._sibling(real.pattern, self._join(real.values, imaginary.values))
        return self._join(real, imaginary)

    def _linear(self, name: Hashable, function: Function, *given: Any) -> Any:
        operands = [self._operand(x) for x in given]
        if not self._is_complex(operands):
            return self._apply(name, function, operands)[0]
        parts = zip(*map(self._parts, operands), strict=True)
        return self._whole(*(self._apply(name, function, part)[0] for part in parts))

    def _bilinear(self, name: Hashable, times: Function, left: Any, right: Any, *more: Any) -> Any:
        operands = self._operand(left), self._operand(right)
        if not self._is_complex(operands):
            return self._apply(name, times, (*operands, *more))[0]

        def multiply(a: Any, b: Any, c: Any, d: Any, *rest: Any) -> Any:
            return times(a, c, *rest) - times(b, d, *rest), times(a, d, *rest) + times(b, c, *rest)

        parts = *self._parts(operands[0]), *self._parts(operands[1])
        return self._whole(*self._apply(("complex", name), multiply, (*parts, *more)))

    def __matmul__(self, other: Any) -> Any:
        return self._bilinear("@", operator.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._bilinear("@", operator.matmul, other, self)

    def __mul__(self, other: Any) -> Self:
        """Element by element, with a number, a sparse matrix or an array that broadcasts."""
        product: Self = self._bilinear("*", operator.mul, self, other)
        return product

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Self:
        divisor = self._dense(other)
        quotient: Self = (
            self * (1 / divisor)
            if self._is_complex([self, divisor])
            else self._apply("/", operator.truediv, (self, divisor))[0]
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
        """The transpose."""
        return self._linear("T", ops.transpose, self)

    def tril(self, offset: int = 0) -> Any:
        """The entries on and below the diagonal `offset`. The main diagonal is 0."""
        return self._linear(("tril", offset), lambda a: ops.Trilu(a, offset, upper=False), self)

    def triu(self, offset: int = 0) -> Any:
        """The entries on and above the diagonal `offset`. The main diagonal is 0."""
        return self._linear(("triu", offset), lambda a: ops.Trilu(a, offset, upper=True), self)

    def diagonal(self, offset: int = 0) -> Any:
        """A diagonal as a dense vector. A positive `offset` lies above the main one."""
        return self._linear(("diagonal", offset), lambda a: ops.diagonal(a, offset), self)

    def sum(self, axis: int | None = None) -> Any:
        """The sum of all entries. Axis 0 gives that of each column, and 1 of each row."""
        return self._linear(("sum", axis), lambda a: ops.sum(a, axis), self)

    def to_dense(self) -> Any:
        """A dense array, with zeros where the matrix has no entry."""
        return self._linear("dense", ops.to_dense, self)

    def sample(self, u: Any, v: Any) -> Any:
        """The entries of `u @ v` that this matrix has. Its own values play no part."""
        like = self._parts(self)[0] if self._is_complex([self]) else self
        return self._bilinear("sample", ops.sampled_matmul, u, v, like)

    def matvec(self, x: Any, arithmetic: str = "storage") -> Any:
        """`self @ x`. With "float64", float32 is multiplied and summed in that type."""
        return self._bilinear(
            ("matvec", arithmetic), lambda a, b: ops.matvec(a, b, arithmetic), self, x
        )

    def solve_triangular(self, b: Any, lower: bool = True, unit_diagonal: bool = False) -> Any:
        """Solves with the lower, or the upper, triangle. A zero on the diagonal is an error."""
        operands = self, self._operand(b)
        if self._is_complex(operands):
            raise InputError("solve_triangular takes no complex numbers: use solve")
        return self._apply(
            ("triangular", lower, unit_diagonal),
            lambda a, side: ops.solve_triangular(a, side, lower, unit_diagonal),
            operands,
        )[0]

    def _solve(self, b: Any, preconditioner: Any, **options: Any) -> list[Any]:
        blocks = preconditioner if isinstance(preconditioner, BlockJacobi) else None
        given = (self, b) if blocks or preconditioner is None else (self, b, preconditioner)
        operands = [self._operand(x) for x in given]
        is_complex, count = self._is_complex(operands), len(operands)
        if is_complex:
            operands = [x for part in zip(*map(self._parts, operands), strict=True) for x in part]

        def function(*values: Any) -> Any:
            groups = (values[:count], values[count:]) if is_complex else (values,)
            return solve_parts(
                [x for group in groups for x in (*group, None)[:3]], blocks, **options
            )

        x, iterations, formats, *rest = self._apply(
            (blocks, count, *options.items()), function, operands
        )
        return [self._join(x, *rest) if is_complex else x, iterations, formats]

    def solve(
        self,
        b: Any,
        method: str = "direct",
        *,
        preconditioner: "BlockJacobi | Self | None" = None,
        tolerance: float | None = None,
        max_iterations: int | None = None,
        restart: int | None = None,
    ) -> Any:
        """Solves `self @ x = b` as `syclone.ops.solve` does, also for complex numbers."""
        return self._solve(
            b,
            preconditioner,
            method=method,
            tolerance=tolerance,
            max_iterations=max_iterations,
            restart=restart,
        )[0]

    def solve_and_report(
        self, b: Any, method: str = "direct", *, preconditioner: Any = None, **options: Any
    ) -> Solution:
        """Solves as `solve` does, and reports the iterations and the preconditioner's formats."""
        x, iterations, formats = self._solve(b, preconditioner, method=method, **options)
        counts = zip(FORMATS, formats.tolist(), strict=True)
        return Solution(x, int(iterations), {name: count for name, count in counts if count})

    def __repr__(self) -> str:
        return f"CSR(shape={self.shape}, nnz={self.nnz}, dtype={type_name(self.values)})"
