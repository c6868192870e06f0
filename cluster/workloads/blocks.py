"""The layers that the networks are written in, as Syclone's operators with seeded weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone import ops


class Layers:
    """Images have their channels first. `operations` counts the products' FLOP for one sample."""

    def __init__(self) -> None:
        self.operations = 0
        self._rng = np.random.default_rng(0)
        self._count = 0

    def weight(self, shape: Sequence[int], fan_in: int | None = None, fill: float = 0) -> Any:
        self._count += 1
        return ops.weight(f"w{self._count}", self.draw(shape, fan_in, fill))

    def draw(self, shape: Sequence[int], fan_in: int | None, fill: float) -> NDArray[np.float32]:
        if fan_in is None:
            return np.full(shape, fill, np.float32)
        return self._rng.standard_normal(shape, np.float32) * np.float32((2 / fan_in) ** 0.5)

    def conv(
        self, x: Any, channels: int, size: int, stride: int = 1, dilation: int = 1, groups: int = 1
    ) -> Any:
        """Padded so that only the stride shrinks it."""
        axes = x.ndim - 2
        shape = [channels, x.shape[1] // groups, *[size] * axes]
        w = self.weight(shape, math.prod(shape[1:]))
        y = self._conv(x, w, stride, dilation * (size // 2), dilation, groups)
        self.operations += 2 * math.prod(y.shape[1:]) * math.prod(shape[1:])
        return y

    def double(self, x: Any, channels: int) -> Any:
        """A transposed convolution that doubles the height and the width."""
        self.operations += 2 * math.prod(x.shape[1:]) * channels * 9
        return self._double(x, self.weight([x.shape[1], channels, 3, 3], 3 * x.shape[1]))

    def bias(self, x: Any) -> Any:
        return x + self.weight([x.shape[1], *[1] * (x.ndim - 2)])

    def dense(self, x: Any, units: int) -> Any:
        self.operations += 2 * x.shape[1] * units
        return self.bias(x @ self.weight([units, x.shape[1]], 2 * x.shape[1]).T)

    def norm(self, x: Any, scale: float = 1) -> Any:
        return self._norm(x, *(self.weight([x.shape[1]], fill=fill) for fill in (scale, 0, 0, 1)))

    def _conv(self, x: Any, w: Any, stride: int, pad: int, dilation: int, groups: int) -> Any:
        axes = x.ndim - 2
        return ops.Conv(
            x,
            w,
            strides=[stride] * axes,
            pads=[pad] * 2 * axes,
            dilations=[dilation] * axes,
            group=groups,
        )

    def _double(self, x: Any, w: Any) -> Any:
        return ops.ConvTranspose(x, w, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])

    def _norm(self, x: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
        return ops.BatchNormalization(x, scale, shift, mean, variance)

    def relu(self, x: Any, slope: float = 0) -> Any:
        return ops.LeakyRelu(x, alpha=slope) if slope else ops.Relu(x)

    def tanh(self, x: Any) -> Any:
        return ops.Tanh(x)

    def pool(self, x: Any, size: int) -> Any:
        """Takes maxima, and halves each side."""
        axes = x.ndim - 2
        return ops.MaxPool(
            x, kernel_shape=[size] * axes, strides=[2] * axes, pads=[(size - 1) // 2] * 2 * axes
        )

    def average(self, x: Any) -> Any:
        return ops.GlobalAveragePool(x)

    def spread(self, x: Any, like: Any) -> Any:
        return ops.Expand(x, [1, 1, *like.shape[2:]])

    def flatten(self, x: Any) -> Any:
        return ops.Flatten(x)

    def join(self, parts: Sequence[Any]) -> Any:
        return ops.concat(parts, 1)
