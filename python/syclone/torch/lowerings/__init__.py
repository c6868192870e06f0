"""ATen's operators in ONNX's. One that is not here is taken apart by PyTorch's decompositions."""

from syclone.torch.lowerings import (
    activations,
    elementwise,
    layers,
    movement,
    recurrent,
    reductions,
    resampling,
)
from syclone.torch.lowerings.site import LOWERINGS, Site, lower, name_of

__all__ = [
    "LOWERINGS",
    "Site",
    "activations",
    "elementwise",
    "layers",
    "lower",
    "movement",
    "name_of",
    "recurrent",
    "reductions",
    "resampling",
]
