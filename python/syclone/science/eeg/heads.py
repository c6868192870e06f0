"""A head as a mesh of tetrahedra, each of a tissue with a conductivity."""

import copy
import itertools
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay

from syclone.science.programs import Array

_MAX_TETRAHEDRA = 1 << 26
_MAX_METRES = 1.0


class Head:
    """`tetrahedra` has four of the `points`, in metres, and `tissues` a label for each.

    `conductivities` has siemens a metre for each label. `frame` is "mri", or "head" for the
    coordinates of the electrodes. Pieces apart from the largest carry no current, and are left out.
    """

    def __init__(
        self,
        points: Any,
        tetrahedra: Any,
        tissues: Any,
        conductivities: Mapping[Any, float],
        *,
        frame: str = "mri",
    ) -> None:
        points, corners, tissues = (
            np.asarray(points, np.float64),
            np.asarray(tetrahedra),
            np.asarray(tissues),
        )
        if (
            points.shape[1:] != (3,)
            or corners.shape[1:] != (4,)
            or tissues.shape != corners.shape[:1]
        ):
            raise ValueError(
                "expected points of three coordinates, "
                "and tetrahedra of four points with a tissue each"
            )
        if not 0 < len(corners) <= _MAX_TETRAHEDRA:
            raise ValueError(
                f"there are {len(corners)} tetrahedra: expected 1 to {_MAX_TETRAHEDRA}"
            )
        if corners.dtype.kind not in "iu" or corners.min() < 0 or corners.max() >= len(points):
            raise ValueError(
                f"the tetrahedra's corners must be numbers from 0 to {len(points) - 1}"
            )
        if not (extent := np.ptp(points, axis=0).max()) < _MAX_METRES:
            raise ValueError(f"the head is {extent:.3g} across: expected finite points in metres")
        if frame not in ("mri", "head"):
            raise ValueError(f"frame is {frame!r}: expected 'mri' or 'head'")
        edges = corners[:, :1].repeat(3), corners[:, 1:].ravel()
        graph = sp.coo_array((np.ones(len(edges[0]), bool), edges), (len(points), len(points)))
        pieces = sp.csgraph.connected_components(graph, directed=False)[1]
        is_kept = pieces == np.bincount(pieces).argmax()
        is_inside = is_kept[corners[:, 0]]
        self.points, self.frame = points[is_kept], frame
        self.tetrahedra = (np.cumsum(is_kept, dtype=np.int32) - 1)[corners[is_inside]]
        labels, self.tissue_numbers = np.unique(tissues[is_inside], return_inverse=True)
        if missing := [label for label in labels.tolist() if label not in conductivities]:
            raise ValueError(f"the tissues {missing[:10]} have no conductivity")
        #: In the order of `tissue_numbers`.
        self.conductivities = dict.fromkeys(labels.tolist(), math.nan)
        self._set({label: conductivities[label] for label in self.conductivities})

    def with_conductivities(self, changes: Mapping[Any, float]) -> Self:
        """The same mesh, with other conductivities for some tissues."""
        other = copy.copy(self)
        other._set(changes)
        return other

    def _set(self, changes: Mapping[Any, float]) -> None:
        for label, value in changes.items():
            if label not in self.conductivities:
                raise ValueError(
                    f"there is no tissue {label!r}: "
                    f"expected one of {list(self.conductivities)[:10]}"
                )
            if not 0 < value < math.inf:
                raise ValueError(
                    f"the tissue {label!r} has the conductivity {value}: expected a positive number"
                )
        self.conductivities = self.conductivities | {
            label: float(x) for label, x in changes.items()
        }

    @classmethod
    def from_grid(
        cls, labels: Any, affine: Any, conductivities: Mapping[Any, float], *, frame: str = "mri"
    ) -> Self:
        """Takes a label for each voxel, with 0 for air. `affine` gives each voxel's middle."""
        labels, affine = np.asarray(labels), np.asarray(affine, np.float64)
        if labels.ndim != 3 or affine.shape != (4, 4):
            raise ValueError("expected labels along three axes, and an affine map of 4 x 4")
        if 6 * (count := np.count_nonzero(labels)) > _MAX_TETRAHEDRA:
            raise ValueError(
                f"there are {count} voxels of tissue, "
                f"which is past the limit of {_MAX_TETRAHEDRA // 6}"
            )
        grid = np.add(labels.shape, 1)
        strides = grid[1] * grid[2], grid[2], 1
        # Each order of the three axes is a path between opposite corners, and a tetrahedron.
        paths = np.cumsum([(0, *order) for order in itertools.permutations(strides)], 1)
        corners = (np.argwhere(labels) @ strides)[:, None, None] + paths
        places, numbers = np.unique(corners, return_inverse=True)
        points = (np.column_stack(np.unravel_index(places, grid)) - 0.5) @ affine[
            :3, :3
        ].T + affine[:3, 3]
        return cls(
            points,
            numbers.reshape(-1, 4),
            labels[labels != 0].repeat(6),
            conductivities,
            frame=frame,
        )

    @classmethod
    def from_sphere(cls, sphere: Any, spacing: float = 0.004) -> Self:
        """Meshes what `mne.make_sphere_model` gives. The tissues are numbered from 0, outwards."""
        if not sphere["is_sphere"] or not sphere["layers"]:
            raise ValueError("expected a sphere with layers")
        radii = [layer["rad"] for layer in sphere["layers"]]
        if not radii[-1] / 150 <= spacing <= radii[-1] / 2:
            raise ValueError(f"the spacing is {spacing}: expected from 1/150 to half of the radius")
        directions = _spiral(radii[-1] / spacing)
        shells, owners = _shells(radii, spacing)
        # Deep in the brain the field is smooth, and shells need fewer points.
        depths = np.arange(shells[0] - spacing, spacing / 2, -1.25 * spacing)
        inner = [depth * _spiral(depth / (1.25 * spacing)) for depth in depths]
        core = Delaunay(np.vstack([np.zeros(3), *inner, shells[0] * directions]))
        points = np.vstack([core.points, *(shells[1:, None, None] * directions)])
        triangles = np.sort(core.convex_hull)
        # Prisms whose corners are in order split alike along the sides that they share.
        prisms = np.hstack([triangles, triangles + len(directions)])
        between = np.vstack([prisms[:, first : first + 4] for first in range(3)])
        corners = [
            core.simplices,
            *(between + shell * len(directions) for shell in range(len(shells) - 1)),
        ]
        conductivities = {number: layer["sigma"] for number, layer in enumerate(sphere["layers"])}
        return cls(
            points + sphere["r0"],
            np.vstack(corners),
            np.repeat(owners, list(map(len, corners))),
            conductivities,
            frame="head",
        )


def _spiral(radius: float) -> Array:
    """Directions that the golden angle spreads evenly, one apart at this radius."""
    count = max(round(14.5 * radius**2), 8)
    heights, turns = (
        (2 * np.arange(count) + 1) / count - 1,
        np.arange(count) * math.pi * (3 - 5**0.5),
    )
    widths = np.sqrt(1 - heights**2)
    return np.column_stack([widths * np.cos(turns), widths * np.sin(turns), heights])


def _shells(radii: list[float], spacing: float) -> tuple[Array, list[int]]:
    """The radii of those between which there are prisms, and the layer beneath each."""
    shells, owners = [max(radii[0] - spacing / 2, radii[0] / 2), radii[0]], [0, 0]
    for layer, (inner, outer) in enumerate(itertools.pairwise(radii), 1):
        count = math.ceil(2 * (outer - inner) / spacing)
        shells += np.linspace(inner, outer, count + 1)[1:].tolist()
        owners += [layer] * count
    return np.array(shells), owners
