"""The sparse operators of linear finite elements: the stiffness, the electrodes and the sources."""

import itertools
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from syclone.science.eeg.heads import Head
from syclone.science.programs import Array
from syclone.sparse import COO

_MAX_ELECTRODE_GAP = 0.02
_FITTED_POINTS = 60
_BLOCK = 1 << 16


def stiffness(head: Head) -> COO:
    """As [point, point, tissue], for conductivities of one. The first point is also earthed."""
    parts = []
    for first in range(0, len(head.tetrahedra), _BLOCK):
        corners, tissues = (
            x[first : first + _BLOCK] for x in (head.tetrahedra, head.tissue_numbers)
        )
        edges = head.points[corners[:, 1:]] - head.points[corners[:, :1]]
        normals = np.cross(edges[:, [1, 2, 0]], edges[:, [2, 0, 1]])
        volumes = abs((normals[:, 0] * edges[:, 0]).sum(1))
        if (is_flat := volumes <= 1e-12 * abs(edges).max((1, 2)) ** 3).any():
            raise ValueError(
                f"the tetrahedron at {head.points[corners[is_flat][0]].mean(0)} has no volume"
            )
        normals = np.concatenate([-normals.sum(1, keepdims=True), normals], 1)
        local = normals @ normals.transpose(0, 2, 1) / (6 * volumes[:, None, None])
        # Right angles, as in a grid, couple nothing.
        owners, i, j = np.nonzero(abs(local) > 1e-13 * local.max((1, 2), keepdims=True))
        shape = len(head.points), len(head.points), len(head.conductivities)
        parts.append(
            COO(
                [corners[owners, i], corners[owners, j], tissues[owners]],
                local[owners, i, j],
                shape,
            )
        )
    coords, values = np.hstack([x.coords for x in parts]), np.concatenate([x.values for x in parts])
    # Currents sum to zero, so none flows to earth, and the matrix is regular.
    values[(coords[0] == 0) & (coords[1] == 0)] *= 2
    return COO(coords, values, shape)


def _surface(head: Head) -> Array:
    """The triangles that only one tetrahedron has."""
    corners = np.sort(head.tetrahedra)
    faces = np.vstack([corners[:, three] for three in itertools.combinations(range(4), 3)])
    counts = COO(faces.T, np.ones(len(faces), np.float32), [len(head.points)] * 3)
    return np.column_stack(counts.coords)[counts.values == 1]  # type: ignore[no-any-return]


def _nearest_in_triangles(triangles: Array, point: Array) -> Array:
    """For each triangle, the weights of its corners: within it, and then on each side."""
    sides = triangles[:, 1:] - triangles[:, :1]
    within = np.linalg.solve(
        sides @ sides.transpose(0, 2, 1), sides @ (point - triangles[:, 0])[..., None]
    )[..., 0]
    found = [np.column_stack([1 - within.sum(1), within])]
    for a, b in itertools.combinations(range(3), 2):
        side = triangles[:, b] - triangles[:, a]
        along = (((point - triangles[:, a]) * side).sum(1) / (side * side).sum(1)).clip(0, 1)
        found.append(np.outer(1 - along, np.eye(3)[a]) + np.outer(along, np.eye(3)[b]))
    return np.stack(found, 1)


def electrodes(head: Head, positions: Array, names: list[str]) -> tuple[Any, Array]:
    """Gives the potential at the nearest point of the surface as [point, electrode], and the
    weights of the mean potential over the surface."""
    faces = _surface(head)
    triangles = head.points[faces]
    areas = np.linalg.norm(
        np.cross(*(triangles[:, 1:] - triangles[:, :1]).transpose(1, 0, 2)), axis=1
    )
    mean = np.bincount(faces.ravel(), areas.repeat(3), len(head.points)) / (3 * areas.sum())
    candidates = KDTree(triangles.mean(1)).query(positions, range(1, min(len(faces), 32) + 1))[1]
    matrix = sp.lil_array((len(head.points), len(positions)))
    for column, (position, near) in enumerate(zip(positions, candidates, strict=True)):
        weights = _nearest_in_triangles(triangles[near], position)
        gaps = np.where(
            (weights >= 0).all(2),
            np.linalg.norm(weights @ triangles[near] - position, axis=2),
            np.inf,
        )
        face, way = np.unravel_index(gaps.argmin(), gaps.shape)
        if not gaps.min() <= _MAX_ELECTRODE_GAP:
            raise ValueError(
                f"the electrode {names[column]} is {gaps.min() * 1e3:.0f} mm from the scalp: "
                "check the montage and `trans`"
            )
        matrix[faces[near[face]], column] = weights[face, way]
    return matrix.tocsr(), mean


def _locate(head: Head, positions: Array) -> Array:
    """The tetrahedron that holds each position."""
    tree = KDTree(sum(head.points[corner] for corner in head.tetrahedra.T) / 4, balanced_tree=False)
    found = np.full(len(positions), -1)
    for count in (16, 256, 8192):  # Those of long ones have many nearer middles.
        (missing,), count = np.nonzero(found < 0), min(count, len(head.tetrahedra))
        for rows in np.array_split(missing, len(missing) * count // _BLOCK + 1):
            near = tree.query(positions[rows], range(1, count + 1))[1]
            corners = head.points[head.tetrahedra[near]]
            edges = (corners[..., 1:, :] - corners[..., :1, :]).swapaxes(-1, -2)
            shares = np.linalg.solve(
                edges, (positions[rows, None] - corners[..., 0, :])[..., None]
            )[..., 0]
            holds = (shares.min(-1) > -1e-9) & (shares.sum(-1) < 1 + 1e-9)
            found[rows] = np.where(holds.any(1), near[range(len(rows)), holds.argmax(1)], -1)
            if count > 256 and (found[rows] < 0).any():
                break
    if (found < 0).any():
        raise ValueError(
            f"the source at {positions[found < 0][0].round(4)} is outside the head: check `trans`"
        )
    return found


def _harmonics(offsets: Array) -> Array:
    """The polynomials up to degree three that solve Laplace's equation. x, y and z come first."""
    x, y, z = np.moveaxis(offsets, -1, 0)
    cubics = [a * (a * a - 3 * b * b) for a, b in itertools.permutations((x, y, z), 2)]
    return np.stack(
        [x, y, z, x**0, x * y, y * z, z * x, x * x - z * z, y * y - z * z, x * y * z, *cubics], -1
    )


def gradients(head: Head, positions: Array) -> Any:
    """As [3 source + axis, point]. A potential is harmonic within a tissue, so a fit to the nearest
    points there gives its gradient far more exactly than an element does."""
    tissues, parts = head.tissue_numbers[_locate(head, positions)], []
    for tissue in np.unique(tissues):
        points = np.unique(head.tetrahedra[head.tissue_numbers == tissue])
        (sources,), tree = np.nonzero(tissues == tissue), KDTree(head.points[points])
        for some in np.array_split(sources, len(sources) // 1024 + 1):
            near = _spread_neighbours(tree, positions[some])
            offsets = tree.data[near] - positions[some, None]
            reach = np.linalg.norm(offsets, axis=2).max(1)[:, None, None]
            # Too few points fit only a plane.
            terms = _harmonics(offsets / reach)[
                ..., : None if near.shape[1] == _FITTED_POINTS else 4
            ]
            weights = np.linalg.pinv(terms, rtol=1e-8)[:, :3] / reach
            parts.append(
                np.broadcast_arrays(
                    weights, 3 * some[:, None, None] + np.arange(3)[:, None], points[near][:, None]
                )
            )
    values, *places = (
        np.concatenate([x.ravel() for x in each]) for each in zip(*parts, strict=True)
    )
    return sp.csr_array((values, places), (3 * len(positions), len(head.points)))


def _spread_neighbours(tree: KDTree, positions: Array) -> Array:
    """The nearest points, and some further ones, lest all lie in one sheet of a flat mesh."""
    ranks = np.unique(
        np.geomspace(8, 8 * _FITTED_POINTS, _FITTED_POINTS).round() + np.arange(_FITTED_POINTS) - 7
    ).astype(int)
    near: Array = tree.query(
        positions, ranks if ranks[-1] <= tree.n else range(1, min(tree.n, _FITTED_POINTS) + 1)
    )[1]
    return near
