"""Operators as sums of terms, each a number times a matrix at each of some sites."""

import itertools
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

from syclone.science.programs import Array
from syclone.science.quantum.elements import Elements, Term
from syclone.science.quantum.spaces import Space


class Operator:
    """A space's methods make these. They add and multiply, with each other and with numbers."""

    __array_ufunc__ = None  # One of NumPy's numbers on the left leaves the operator to this class.

    def __init__(self, space: Space, terms: Iterable[Term]) -> None:
        self.space = space
        self.terms = [(factor, matrices) for factor, matrices in terms if factor != 0]
        if not np.isfinite([factor for factor, _ in self.terms]).all():
            raise ValueError("an operator has a coefficient that is not finite")

    @classmethod
    def local(cls, space: Space, matrix: Any, *sites: int) -> "Operator":
        """A matrix over the levels of some sites, of which the last counts fastest."""
        given, levels = np.asarray(matrix, complex), space.levels
        if len(set(sites)) != len(sites) or not all(site in range(space.sites) for site in sites):
            raise ValueError(
                f"the sites are {list(sites)}: expected different ones below {space.sites}"
            )
        if given.shape != (levels ** len(sites),) * 2 or not np.isfinite(given).all():
            raise ValueError(
                f"the matrix has the shape {list(given.shape)}: "
                f"expected {levels ** len(sites)} rows and columns of finite numbers"
            )

        def in_basis(site: int, factor: Array) -> tuple[int, Array]:
            signs = (-1) ** (np.arange(levels) * (site in space.turned))
            return int(site), signs[:, None] * factor * signs

        if len(sites) == 1:
            return cls(space, [(1, dict([in_basis(sites[0], given)]))])
        units, terms = np.eye(levels), []
        for place in zip(*given.nonzero(), strict=True):
            rows, columns = (np.unravel_index(index, [levels] * len(sites)) for index in place)
            factors = map(np.outer, units[list(rows)], units[list(columns)])
            terms.append((given[place], dict(map(in_basis, sites, factors))))
        return cls(space, terms)

    def adjoint(self) -> "Operator":
        """The Hermitian conjugate."""
        return Operator(
            self.space,
            (
                (np.conj(factor), {site: x.conj().T for site, x in matrices.items()})
                for factor, matrices in self.terms
            ),
        )

    def to_sparse(self) -> Any:
        """SciPy's matrix over `space.states()`."""
        return Elements(self.space, self.terms).to_sparse()

    def _terms_of(self, other: Any) -> list[Term]:
        if isinstance(other, Number):
            return [(complex(other), {})]  # type: ignore[call-overload]
        if not isinstance(other, Operator) or other.space != self.space:
            raise ValueError("expected a number, or an operator on the same space")
        return other.terms

    def __add__(self, other: Any) -> "Operator":
        total = Operator(self.space, self._terms_of(other))
        total.terms[:0] = self.terms
        return total

    def __mul__(self, other: Any) -> "Operator":
        return Operator(
            self.space,
            (
                (
                    a * b,
                    left | right | {site: left[site] @ right[site] for site in left.keys() & right},
                )
                for (a, left), (b, right) in itertools.product(self.terms, self._terms_of(other))
            ),
        )

    __radd__, __rmul__, __matmul__ = __add__, __mul__, __mul__

    def __neg__(self) -> "Operator":
        return self * -1

    def __sub__(self, other: Any) -> "Operator":
        return self.__add__(-other)

    def __rsub__(self, other: Any) -> "Operator":
        return (-self).__add__(other)

    def __truediv__(self, divisor: complex) -> "Operator":
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return f"Operator({len(self.terms)} terms on {self.space.sites} sites)"
