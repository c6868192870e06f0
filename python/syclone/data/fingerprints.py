"""Telling one data set from another, at a cost that does not grow with large ones."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Checkpoints hold fingerprints, so other numbers would make their data look changed.
_BUDGET_BYTES = 256 << 20
_CHUNK_BYTES = 16 << 20


def spread_within_budget(count: int, total_bytes: int) -> NDArray[np.int64]:
    """All of `count` samples or, if they are too large, evenly spaced ones from first to last."""
    taken = min(count, max(2, count * _BUDGET_BYTES // max(total_bytes, 1)))
    return np.arange(taken) * (count - 1) // max(taken - 1, 1)


def fingerprint_array(array: NDArray[Any], axis: int, dtype: np.dtype[Any]) -> bytes:
    """A hash of the samples along `axis` as `dtype`, however they are stored."""
    samples = np.moveaxis(np.atleast_1d(array), axis, 0)
    sample_bytes = max(math.prod(samples.shape[1:]) * dtype.itemsize, 1)
    places = spread_within_budget(len(samples), len(samples) * sample_bytes)
    digest, chunk = hashlib.sha256(repr(array.shape).encode()), max(_CHUNK_BYTES // sample_bytes, 1)
    for start in range(0, len(places), chunk):
        digest.update(np.asarray(samples[places[start : start + chunk]], dtype).tobytes())
    return digest.digest()
