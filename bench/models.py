"""The benchmark's models: PyTorch modules with seeded weights, their inputs, and ONNX export."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
import transformers

Feeds = dict[str, torch.Tensor]

IMAGE_MODELS = ("resnet50", "vgg16", "mobilenet_v2")
BERT_TOKENS = 128
CHAIN_WIDTH = 4096


@dataclass(frozen=True)
class Model:
    """A module in eval mode, and how to draw a batch of inputs for it."""

    module: torch.nn.Module
    draw: Callable[[int], Feeds]


class Encoder(torch.nn.Module):
    """Gives a transformers encoder positional inputs and one output."""

    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.encoder(input_ids, attention_mask).last_hidden_state
        return hidden


class Chain(torch.nn.Module):
    """Eight element-wise ops on a matrix, with operands broadcast along each of its axes."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(CHAIN_WIDTH) + 0.5)
        self.shift = torch.nn.Parameter(torch.randn(CHAIN_WIDTH))

    def forward(self, x: torch.Tensor, row: torch.Tensor) -> torch.Tensor:
        y = x * self.scale + self.shift
        return torch.relu(y * torch.sigmoid(y) - row) * 0.5 + 1.5


def draw_images(batch: int) -> Feeds:
    return {"x": torch.randn(batch, 3, 224, 224)}


def draw_tokens(batch: int) -> Feeds:
    """Draws token ids. Each sequence after the first is padded from a random length on."""
    lengths = torch.randint(1, BERT_TOKENS, (batch, 1))
    lengths[0] = BERT_TOKENS
    mask = (torch.arange(BERT_TOKENS) < lengths).long()
    return {"input_ids": torch.randint(1, 30000, mask.shape) * mask, "attention_mask": mask}


def draw_rows(batch: int) -> Feeds:
    return {"x": torch.randn(batch, CHAIN_WIDTH), "row": torch.randn(batch, 1)}


def calibrate(module: torch.nn.Module) -> None:
    """Gives batch norms the statistics of their real inputs, and biases values that matter.

    With the default statistics, activations vanish or overflow fp16 and a check proves nothing.
    """
    norms = [layer for layer in module.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
        for norm in norms:
            norm.weight.uniform_(0.5, 1.0)
            norm.momentum = None
        if norms:
            module.train()(draw_images(4)["x"])


def build(name: str) -> Model:
    """Builds `bert`, `chain` or any torchvision classifier."""
    torch.manual_seed(0)
    if name == "chain":
        return Model(Chain().eval(), draw_rows)
    if name == "bert":
        bert = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
        model = Model(Encoder(bert), draw_tokens)
    else:
        model = Model(torchvision.models.get_model(name), draw_images)
    calibrate(model.module)
    model.module.eval()
    return model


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
