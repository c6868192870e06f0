"""ResNet-50, CosmoFlow and DeepCAM, each at its full size and at a small one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from blocks import Layers
from numpy.typing import NDArray

import syclone


def resnet(n: Layers, x: Any, width: int, depths: tuple[int, ...], classes: int) -> Any:
    x = n.pool(n.relu(n.norm(n.conv(x, width, 7, 2))), 3)
    for stage, depth in enumerate(depths):
        inner = width << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = n.relu(n.norm(n.conv(x, inner, 1)))
            y = n.relu(n.norm(n.conv(y, inner, 3, stride)))
            y = n.norm(n.conv(y, 4 * inner, 1), scale=0.1)
            x = n.relu(y + (x if block else n.norm(n.conv(x, 4 * inner, 1, stride))))
    return n.dense(n.flatten(n.average(x)), classes)


def cosmoflow(n: Layers, x: Any, width: int, depth: int) -> Any:
    """Predicts four cosmological parameters from a cube of matter at four redshifts."""
    for layer in range(depth):
        x = n.pool(n.relu(n.bias(n.conv(x, width << layer, 3)), 0.3), 2)
    x = n.flatten(x)
    for units in (128, 64):
        x = n.relu(n.dense(x, units), 0.3)
    return 1.2 * n.tanh(0.1 * n.dense(x, 4))


def deepcam(n: Layers, x: Any, divisor: int, middle_blocks: int) -> Any:
    """DeepLabv3+ on Xception: marks cyclones and atmospheric rivers in a climate simulation."""

    def unit(x: Any, channels: int, size: int = 1, stride: int = 1, dilation: int = 1) -> Any:
        return n.relu(n.norm(n.conv(x, channels // divisor, size, stride, dilation)))

    def separable(
        x: Any, channels: int, stride: int = 1, dilation: int = 1, scale: float = 1
    ) -> Any:
        x = n.conv(x, x.shape[1], 3, stride, dilation, groups=x.shape[1])
        return n.norm(n.conv(x, channels // divisor, 1), scale)

    def block(x: Any, channels: int, stride: int = 1) -> Any:
        y = separable(n.relu(separable(n.relu(x), channels)), channels)
        y = separable(n.relu(y), channels, stride, scale=0.1)
        return y + (x if y.shape[1:] == x.shape[1:] else n.norm(n.conv(x, y.shape[1], 1, stride)))

    def up(x: Any) -> Any:
        return n.relu(n.norm(n.double(x, 256 // divisor)))

    fine = block(unit(unit(x, 32, 3, 2), 64, 3), 128, 2)
    x = block(block(fine, 256, 2), 728, 2)
    for _ in range(middle_blocks):
        x = block(x, 728)
    x = block(x, 1024)
    for channels in (1536, 1536, 2048):
        x = n.relu(separable(x, channels, dilation=2))
    whole = n.spread(n.relu(n.bias(n.conv(n.average(x), 256 // divisor, 1))), x)
    x = unit(
        n.join([unit(x, 256), *(unit(x, 256, 3, 1, rate) for rate in (6, 12, 18)), whole]), 256
    )
    x = unit(unit(n.join([up(up(x)), unit(fine, 48)]), 256, 3), 256, 3)
    return n.double(up(n.bias(n.conv(x, 256 // divisor, 1))), 3)


@dataclass(frozen=True)
class Network:
    function: Callable[[Layers, Any], Any]
    sample: tuple[int, ...]
    label: tuple[int, ...]
    classes: int | None  #: None for a regression.
    batch: int  #: Of each rank.

    @property
    def loss(self) -> str:
        return "cross_entropy" if self.classes else "mse"

    def trace(self) -> tuple[syclone.Graph, int]:
        """Also gives the FLOP of one sample's forward pass."""
        layers = Layers()
        graph = syclone.trace(partial(self.function, layers), x=("float32", ["n", *self.sample]))
        return graph, layers.operations

    def draw(self, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Synthetic samples and labels. A map of classes follows from its sample."""
        rng = np.random.default_rng(1)
        x = rng.standard_normal((count, *self.sample), np.float32)
        if not self.classes:
            return x, rng.uniform(-1, 1, (count, *self.label)).astype(np.float32)
        if self.label:
            return x, (x[:, 0] > 1).astype(np.int64) + (x[:, 0] > 2)
        return x, rng.integers(self.classes, size=count)


NETWORKS = {
    "resnet50": {
        "full": Network(
            partial(resnet, width=64, depths=(3, 4, 6, 3), classes=1000),
            (3, 224, 224),
            (),
            1000,
            64,
        ),
        "small": Network(
            partial(resnet, width=16, depths=(1, 1, 1, 1), classes=10), (3, 64, 64), (), 10, 8
        ),
    },
    "cosmoflow": {
        "full": Network(partial(cosmoflow, width=32, depth=5), (4, 128, 128, 128), (4,), None, 4),
        "small": Network(partial(cosmoflow, width=8, depth=3), (4, 32, 32, 32), (4,), None, 2),
    },
    "deepcam": {
        "full": Network(
            partial(deepcam, divisor=1, middle_blocks=16), (16, 768, 1152), (768, 1152), 3, 2
        ),
        "small": Network(
            partial(deepcam, divisor=8, middle_blocks=2), (16, 64, 96), (64, 96), 3, 2
        ),
    },
}
