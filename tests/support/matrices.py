"""Seeded sparse matrices."""

import functools

import numpy as np
import scipy.sparse as sp


def scattered(rng, rows, columns, density=0.3, dtype="float64"):
    """Has empty rows, and explicit zeros."""
    mask = rng.random((rows, columns)) < density
    mask[rng.random(rows) < 0.15] = False
    matrix = sp.csr_array(mask.astype(dtype))
    matrix.data = numbers(rng, matrix.nnz, dtype) * (rng.random(matrix.nnz) < 0.9)
    return matrix


def scattered_tensor(rng, shape, density=0.3, dtype="float64"):
    """Coordinates in no order, and their values."""
    places = rng.permutation(np.argwhere(rng.random(shape) < density)).T
    return places, numbers(rng, places.shape[1], dtype)


def numbers(rng, shape, dtype="float64"):
    real = rng.standard_normal(shape)
    return np.asarray(real + 1j * rng.standard_normal(shape) if "complex" in dtype else real, dtype)


def skewed(rng, rows, columns, dtype="float64"):
    """Rows of every length from none to all columns, so that each kernel splits some."""
    lengths = np.minimum(rng.zipf(1.7, rows) - 1, columns)
    lengths[rng.integers(rows, size=2)] = columns
    indices = np.concatenate([rng.choice(columns, length, replace=False) for length in lengths])
    offsets = np.concatenate([[0], lengths.cumsum()])
    return sp.csr_array((numbers(rng, len(indices), dtype), indices, offsets), (rows, columns))


def dominant(rng, size, density=0.3, dtype="float64"):
    """Not symmetric. It and its triangles are well conditioned."""
    matrix = scattered(rng, size, size, density, dtype)
    heaviest = np.maximum(abs(matrix).sum(0), abs(matrix).sum(1))
    return sp.csr_array(matrix + sp.diags_array(2 * heaviest + 1)).astype(dtype)


def poisson(side, dtype="float64", axes=2):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(functools.reduce(sp.kronsum, [line] * axes)).astype(dtype)


def assert_near(actual, expected, tolerance=None):
    """Sparse operands are compared as matrices."""
    if hasattr(actual, "to_scipy"):
        actual, expected = actual.to_scipy(), sp.csr_array(expected)
        errors, sizes = abs((actual - expected).data), abs(expected.data)
    else:
        errors, sizes = abs(actual - expected), abs(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    tolerance = tolerance or 30 * np.finfo(expected.dtype).eps
    assert np.linalg.norm(errors) <= tolerance * np.linalg.norm(sizes)
    # An element's error follows the terms of its sum, for which the largest result stands.
    assert np.max(errors, initial=0) <= 2 * tolerance * np.max(sizes, initial=0)
