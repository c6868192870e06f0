"""Lattices, their neighbours and their symmetries."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from syclone.science.programs import Array

_MAX_SITES = 4096
_DIGITS = 6  # To which positions and distances must agree.


class Lattice:
    """`extent` cells along each of the `vectors`, with a site at each of the `offsets` in a cell.

    Offsets are in units of the vectors. Sites are numbered cell by cell, the last axis fastest.
    """

    def __init__(
        self, vectors: Any, extent: Sequence[int], offsets: Any = None, *, periodic: bool = True
    ) -> None:
        self._vectors, self._extent, self._periodic = (
            np.array(vectors, float),
            np.array(extent),
            periodic,
        )
        axes = len(self._extent)
        self._offsets = np.zeros((1, axes)) if offsets is None else np.array(offsets, float)
        if (
            not 1 <= axes <= 3
            or self._vectors.shape != (axes, axes)
            or self._offsets.shape[1:] != (axes,)
        ):
            raise ValueError(
                "expected up to three axes, with a vector for each, and offsets of that length"
            )
        self.sites = math.prod(extent) * len(self._offsets)
        if (
            self._extent.dtype.kind not in "iu"
            or min(extent) < 1
            or not 2 <= self.sites <= _MAX_SITES
        ):
            raise ValueError(
                f"the extent is {list(extent)}: "
                f"expected whole cells with 2 to {_MAX_SITES} sites in all"
            )
        cells = np.array(list(itertools.product(*map(range, extent))))
        self._coordinates = (cells[:, None] + self._offsets).reshape(-1, axes)
        self.positions = self._coordinates @ self._vectors

    def neighbors(self, order: int = 1) -> Array:
        """Each pair of nearest sites once, or of the second nearest for 2, and so on."""
        pairs = np.column_stack(np.triu_indices(self.sites, 1))
        steps = self._coordinates[pairs[:, 1]] - self._coordinates[pairs[:, 0]]
        distances = np.full(len(pairs), np.inf)
        for image in itertools.product(
            (-1, 0, 1) if self._periodic else (0,), repeat=len(self._extent)
        ):
            lengths = np.linalg.norm((steps + self._extent * image) @ self._vectors, axis=1)
            distances = np.minimum(distances, lengths.round(_DIGITS))
        shells = np.unique(distances)
        if not 1 <= order <= len(shells):
            raise ValueError(
                f"the order is {order}: this lattice has neighbours of 1 to {len(shells)}"
            )
        found: Array = pairs[distances == shells[order - 1]]
        return found

    def sublattice(self) -> Array | None:
        """Sites of which each pair of nearest neighbours has one, if there are any such."""
        pairs = self.neighbors()
        graph = sp.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (self.sites, self.sites))
        is_odd = (
            np.nan_to_num(sp.csgraph.dijkstra(graph, directed=False, indices=0), posinf=0) % 2 == 1
        )
        return np.flatnonzero(is_odd) if (is_odd[pairs].sum(1) == 1).all() else None

    def translations(self) -> Array:
        """Each row is a permutation of the sites, as for the next two."""
        return self._permutations([np.eye(len(self._extent))], range(self.sites))

    def point_group(self) -> Array:
        """The rotations and reflections that keep the first site in its place."""
        return self._permutations(self._isometries(), [0])

    def symmetries(self) -> Array:
        """The whole space group."""
        return self._permutations(self._isometries(), range(self.sites))

    def _isometries(self) -> list[Array]:
        axes, metric = len(self._extent), self._vectors @ self._vectors.T
        maps = np.array(list(itertools.product((-1, 0, 1), repeat=axes**2))).reshape(-1, axes, axes)
        is_kept = np.isclose(maps @ metric @ maps.transpose(0, 2, 1), metric).all((1, 2))
        if self._periodic:
            is_kept &= (self._extent[:, None] * maps % self._extent == 0).all((1, 2))
        return list(maps[is_kept])

    def _permutations(self, maps: list[Array], images: Sequence[int]) -> Array:
        """Those that apply a map, and then move the first site to one of `images`."""
        found = []
        for turn, image in itertools.product(maps, images):
            moved = (self._coordinates - self._coordinates[0]) @ turn + self._coordinates[image]
            cells = (moved[:, None] - self._offsets).round(_DIGITS)
            sites, kinds = np.nonzero((cells % 1 == 0).all(2))
            places = cells[sites, kinds].astype(int)
            if len(sites) == self.sites and (
                self._periodic or (places == places % self._extent).all()
            ):
                found.append(
                    np.ravel_multi_index(places.T, self._extent, "wrap") * len(self._offsets)
                    + kinds
                )
        return np.unique(found, axis=0)


def as_lattice(given: Lattice | int) -> Lattice:
    return given if isinstance(given, Lattice) else chain(given)


def chain(length: int, *, periodic: bool = True) -> Lattice:
    """Sites in a row."""
    return Lattice([[1]], [length], periodic=periodic)


def square(length: int, width: int | None = None, *, periodic: bool = True) -> Lattice:
    """Sites with four neighbours. By default it is as wide as long, as are the next two."""
    return Lattice(np.eye(2), [length, width or length], periodic=periodic)


def triangular(length: int, width: int | None = None, *, periodic: bool = True) -> Lattice:
    """Sites with six neighbours."""
    return Lattice([[1, 0], [0.5, 0.75**0.5]], [length, width or length], periodic=periodic)


def honeycomb(length: int, width: int | None = None, *, periodic: bool = True) -> Lattice:
    """Cells of two sites, which have three neighbours."""
    offsets = [[0, 0], [1 / 3, 1 / 3]]
    return Lattice(
        [[1, 0], [0.5, 0.75**0.5]], [length, width or length], offsets, periodic=periodic
    )
