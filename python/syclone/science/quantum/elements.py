"""An operator's matrix elements between a state and those that it is connected to.

A site's matrix is a sum of diagonals, each of which shifts the level by some amount, cyclically.
Products of diagonals with the same shifts lead to one state, and make up a *connection*.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from syclone import ops
from syclone.ops import Value
from syclone.science.programs import Array, Program
from syclone.science.quantum.spaces import Space

Term = tuple[complex, dict[int, Array]]

#: A site, its shift, and a factor for each level.
Diagonal = tuple[int, int, Array]


def _split(term: Term, levels: int) -> Iterator[tuple[complex, list[Diagonal]]]:
    """Each diagonal's first factor goes into the coefficient, which leaves most of them real."""
    rows, choices = np.arange(levels), []
    for site, matrix in sorted(term[1].items()):
        diagonals = [matrix[rows, (rows + shift) % levels] for shift in range(levels)]
        choices.append([(site, shift, x) for shift, x in enumerate(diagonals) if x.any()])
    for chosen in itertools.product(*choices):
        firsts = [x[x != 0][0] for _, _, x in chosen]
        scaled = [
            (site, shift, x / first) for (site, shift, x), first in zip(chosen, firsts, strict=True)
        ]
        yield term[0] * np.prod(firsts), [x for x in scaled if x[1] or (x[2] != 1).any()]


def _is_sign(diagonal: Diagonal) -> bool:
    return diagonal[1] == 0 and diagonal[2].tolist() == [1, -1]


def _real_if_possible(x: Any) -> Any:
    return x if abs(x.imag).sum() else x.real


class Elements:
    """`shifts` has a row for each connection. The first shifts nothing."""

    def __init__(self, space: Space, terms: list[Term]) -> None:
        self.space = space
        products = [product for term in terms for product in _split(term, space.levels)] or [
            (0, [])
        ]
        # Signs, of which fermions have long strings, are counted and not multiplied.
        width = max(sum(not _is_sign(x) for x in diagonals) for _, diagonals in products)
        self._sites = np.zeros((width, len(products)), np.int64)
        tables = np.ones((width, len(products), space.levels), complex)
        signs, connections = sp.lil_array((space.sites, len(products))), {(): 0}
        owners = []
        for place, (_, diagonals) in enumerate(products):
            signs[[x[0] for x in diagonals if _is_sign(x)], place] = 1
            for slot, (site, _, factors) in enumerate(itertools.filterfalse(_is_sign, diagonals)):
                self._sites[slot, place], tables[slot, place] = site, factors
            key: Any = tuple((site, shift) for site, shift, _ in diagonals if shift)
            owners.append(connections.setdefault(key, len(connections)))
        self._tables, self._signs = _real_if_possible(tables), signs.tocsr()
        coefficients = _real_if_possible(np.array([factor for factor, _ in products], complex))
        self._sums = sp.csr_array((coefficients, (range(len(products)), owners)))
        self.shifts = np.zeros((len(connections), space.sites))
        for key, place in connections.items():
            for site, shift in key:
                self.shifts[place, site] = shift

    def __call__(self, states: Value) -> Any:
        """<state| operator |connected state> for each connection. Zero outside the space."""
        levels = self._levels_of(states)
        count = self._sums.shape[0]
        counts = levels @ self._signs
        products = 1 - 2 * counts + 4 * ops.floor(counts / 2)
        for sites, table in zip(self._sites, self._tables, strict=True):
            places = ops.cast(levels, "int64")[:, sites] + np.arange(count) * self.space.levels
            products = products * ops.constant(table.ravel())[places]
        elements = products @ self._sums.real
        if self._sums.dtype.kind == "c":
            elements = elements + 1j * (products @ self._sums.imag)
        for sector, _ in self.space.sectors:
            elements = ops.where(self._growth(levels, sector) == 0, elements, 0.0)
        return elements

    def connect(self, states: Value, connections: Value) -> Any:
        """The state that each one's connection leads to."""
        space = self.space
        moved = states + ops.constant(self.shifts * space.step)[connections]
        period = space.step * space.levels
        return ops.where(moved < space.lowest + period, moved, moved - period)

    def _levels_of(self, states: Any) -> Any:
        return (states - self.space.lowest) / self.space.step

    def _growth(self, levels: Value, sites: range) -> Any:
        """How much each connection adds to the levels of these sites."""
        shifts = self.shifts * np.isin(np.arange(self.space.sites), sites)
        growth = ops.constant(shifts.sum(1))
        for shift in np.unique(shifts[shifts > 0]):
            wraps = ops.cast(levels + shift >= self.space.levels, "float64")
            growth = growth - wraps @ sp.csr_array((shift == shifts.T) * float(self.space.levels))
        return growth

    def around(self, states: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """In parts: each element's state and connection, where that leads, and its value."""
        rows = "float64", ["n", self.space.sites]
        evaluate, step = Program(self, "cpu", states=rows), (1 << 18) // len(self.shifts) + 1
        connect = Program(self.connect, "cpu", states=rows, connections=("int64", ["n"]))
        for first in range(0, len(states), step):
            elements = evaluate(states=states[first : first + step])
            owners, connections = elements.nonzero()
            targets = connect(states=states[first + owners], connections=connections)
            yield first + owners, connections, targets, elements[owners, connections]

    def is_hermitian_at(self, states: Array) -> bool:
        numbers = {shifts.tobytes(): place for place, shifts in enumerate(self.shifts)}
        reverse = np.array(
            [
                numbers.get(((self.space.levels - x) % self.space.levels).tobytes(), -1)
                for x in self.shifts
            ]
        )
        evaluate = Program(self, "cpu", states=("float64", ["n", self.space.sites]))
        for _, connections, targets, values in self.around(states):
            some = np.random.default_rng(0).permutation(len(values))[:1024]
            back = reverse[connections[some]]
            mirrored = np.where(
                back >= 0, evaluate(states=targets[some])[range(len(some)), back], 0
            )
            if not np.allclose(values[some], mirrored.conj(), 0, 1e-10 * abs(self._sums).max()):
                return False
        return True

    def to_sparse(self) -> Any:
        def keys_of(states: Array) -> Array:
            return np.ascontiguousarray(self._levels_of(states), np.uint8).view(
                f"S{self.space.sites}"
            )[:, 0]

        states = self.space.states()
        keys = keys_of(states)
        parts = [
            (values, rows, np.searchsorted(keys, keys_of(targets)))
            for rows, _, targets, values in self.around(states)
        ]
        values, *places = map(np.concatenate, zip(*parts, strict=True))
        return sp.csr_array((values, places), (len(states), len(states)))
