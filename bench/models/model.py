"""A PyTorch module with seeded weights, its inputs, and its export to ONNX."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

Feeds = dict[str, torch.Tensor]
Draw = Callable[[int], Feeds]

BERT_TOKENS = 128


@dataclass(frozen=True)
class Model:
    """A module in eval mode, and how to draw a batch of inputs for it."""

    module: torch.nn.Module
    draw: Draw
    dynamo: bool = False  #: Which of PyTorch's exporters writes it.
    large_batch: int = 64  #: Fills a GPU.
    has_fixed_batch: bool = False  #: It cannot be exported with an open batch size.


def noise(*shape: int) -> Draw:
    return lambda batch: {"x": torch.randn(batch, *shape)}


draw_images = noise(3, 224, 224)


def draw_tokens(batch: int) -> Feeds:
    """Draws token ids. Each sequence after the first is padded from a random length on."""
    lengths = torch.randint(1, BERT_TOKENS, (batch, 1))
    lengths[0] = BERT_TOKENS
    mask = (torch.arange(BERT_TOKENS) < lengths).long()
    return {"input_ids": torch.randint(2, 30000, mask.shape) * mask, "attention_mask": mask}


def calibrate(module: torch.nn.Module, draw: Draw = draw_images) -> None:
    """Gives batch norms the statistics of their real inputs, and biases values that matter.

    With the default statistics, activations vanish or overflow fp16 and a check proves nothing.
    Layer scales start so small that a check would not see their branches.
    """
    kinds = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d)
    norms = [layer for layer in module.modules() if isinstance(layer, kinds)]
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith(("bias", "biases")):
                parameter.normal_(0, 0.1)
            elif "layer_scale" in name:
                parameter.uniform_(0.2, 0.5)
        for norm in norms:
            # Those that start at zero end branches, whose sum would otherwise grow without bound.
            norm.weight.uniform_(*((0.5, 1.0) if norm.weight.any() else (0.1, 0.2)))
            norm.momentum = None
        if norms:
            module.train()(*draw(4).values())


def export(
    module: torch.nn.Module, feeds: Feeds, path: Path, *, dynamic: bool, dynamo: bool = False
) -> Path:
    """Exports with either of PyTorch's exporters; `dynamic` leaves the batch size open."""
    axes = {name: {0: "batch"} for name in feeds} if dynamic else None
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            tuple(feeds.values()),
            path,
            input_names=list(feeds),
            output_names=["y"],
            opset_version=18,
            dynamo=dynamo,
            dynamic_axes=None if dynamo else axes,
            dynamic_shapes=tuple(axes.values()) if dynamo and axes else None,
            verbose=False,
        )
    return path
