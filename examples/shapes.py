"""Noisy drawings of simple shapes, which examples/shapes.onnx tells apart."""

import numpy as np
from numpy.typing import NDArray

NAMES = ("circle", "square", "diamond", "cross")
SIZE = 24


def draw(kinds: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.float32]:
    """Draws one shape for each index into NAMES, at a random place and size."""
    rows, columns = np.mgrid[:SIZE, :SIZE]
    images = []
    for kind in kinds:
        radius = rng.uniform(5, 8)
        centre = rng.uniform(radius + 1, SIZE - radius - 2, 2)
        y, x = np.abs(rows - centre[0]), np.abs(columns - centre[1])
        distance = (
            np.hypot(x, y) - radius,
            np.maximum(x, y) - radius,
            x + y - radius,
            np.maximum(np.minimum(x, y), np.maximum(x, y) - radius),
        )[kind]
        images.append(np.exp(-(distance**2)) + rng.normal(0, 0.15, distance.shape))
    return np.asarray(images, np.float32)[:, None]
