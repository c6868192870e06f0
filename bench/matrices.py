"""Seeded sparse matrices of a given number of rows. Their triangles are well conditioned."""

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp


def poisson(rows: int, dtype: str, axes: int = 2) -> Any:
    """The Laplacian of a square grid, or of a cube."""
    side = round(rows ** (1 / axes))
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side), dtype=dtype)
    return sp.csr_array(functools.reduce(sp.kronsum, [line] * axes))


def power_law(rows: int, dtype: str, degree: int = 8, exponent: float = 2.5) -> Any:
    """An undirected Chung-Lu graph with loops, whose nodes are numbered at random."""
    rng = np.random.default_rng(0)
    ranks: Any = rng.random((2, rows * degree // 2)) ** ((exponent - 1) / (exponent - 2))
    ends = rng.permutation(rows).astype(np.int32)[(ranks * rows).astype(np.int32)]
    edges = sp.csr_array((rng.random(ends.shape[1]).astype(dtype), tuple(ends)), (rows, rows))
    edges = edges + edges.T
    return sp.csr_array(sp.diags_array(edges.sum(1) + 1) - edges)
