"""The kernels, as traced functions of rows and centres that are in units of the bandwidth."""

import math
from dataclasses import dataclass
from typing import Any

from syclone import ops
from syclone.ops import Value

NAMES = ("gaussian", "laplacian", "matern", "polynomial")
SMOOTHNESSES = (0.5, 1.5, 2.5)


@dataclass(frozen=True)
class Kernel:
    name: str
    nu: float
    degree: int

    @property
    def is_radial(self) -> bool:
        return self.name != "polynomial"

    def __call__(self, x: Value) -> Any:
        """Of the squared distances if it is radial, and else of the inner products."""
        if not self.is_radial:
            return math.prod([x + 1] * self.degree)
        if self.name == "gaussian":
            return ops.exp(x * -0.5)
        nu = self.nu if self.name == "matern" else 0.5
        # A root has no slope at zero, and rounding can pass that.
        r = ops.where(x <= 0, 0.0, ops.sqrt(ops.where(x <= 0, 1.0, x * (2 * nu))))
        return ops.exp(-r) * (1 if nu == 0.5 else 1 + r if nu == 1.5 else 1 + r * (1 + r / 3))


def squared_distances(x: Value, centers: Value) -> Any:
    """|x|^2 - 2 x c + |c|^2 as one product. Near the origin, little of it cancels."""
    own, theirs = (ops.sum(rows * rows, 1, keepdims=True) for rows in (x, centers))
    left = ops.concat([x, own, own * 0 + 1], 1)
    return left @ ops.concat([centers * -2, theirs * 0 + 1, theirs], 1).T
