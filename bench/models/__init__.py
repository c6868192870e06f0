"""The benchmark's models: PyTorch modules with seeded weights, their inputs, and ONNX export."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
import transformers

from bench.models import architectures

Feeds = dict[str, torch.Tensor]

IMAGE_MODELS = ("resnet50", "vgg16", "mobilenet_v2")
MORE_MODELS = (
    *("alexnet", "googlenet", "densenet121", "unet", "style"),
    *("vit", "minilm", "whisper", "gpt2"),
)
CPU_SUITE = (*IMAGE_MODELS, "bert", *MORE_MODELS, "resnet50-int8", "bert-int8")
GPU_SUITE = (*IMAGE_MODELS, "bert", "vit", "unet", "gpt2-prompt")
BERT_TOKENS = 128
GPT2_PAST_TOKENS = 128
GPT2_PROMPT_TOKENS = 1024


@dataclass(frozen=True)
class Model:
    """A module in eval mode, and how to draw a batch of inputs for it."""

    module: torch.nn.Module
    draw: Callable[[int], Feeds]
    needs_dynamo: bool = False  #: The TorchScript exporter fails on it.


def gpu_batches(name: str) -> tuple[int, ...]:
    return {"bert": (1, 32), "gpt2-prompt": (1,), "chain": (16384,)}.get(name, (1, 64))


def draw_images(batch: int) -> Feeds:
    return {"x": torch.randn(batch, 3, 224, 224)}


def draw_tokens(batch: int) -> Feeds:
    """Draws token ids. Each sequence after the first is padded from a random length on."""
    lengths = torch.randint(1, BERT_TOKENS, (batch, 1))
    lengths[0] = BERT_TOKENS
    mask = (torch.arange(BERT_TOKENS) < lengths).long()
    return {"input_ids": torch.randint(1, 30000, mask.shape) * mask, "attention_mask": mask}


def draw_rows(batch: int) -> Feeds:
    return {"x": torch.randn(batch, architectures.CHAIN_WIDTH), "row": torch.randn(batch, 1)}


def draw_spectrograms(batch: int) -> Feeds:
    return {"x": torch.randn(batch, 80, 3000)}


def draw_token_and_past(batch: int) -> Feeds:
    past = {f"past.{index}": torch.randn(batch, 12, GPT2_PAST_TOKENS, 64) for index in range(24)}
    return {"input_ids": torch.randint(1, 50000, (batch, 1)), **past}


def draw_prompts(batch: int) -> Feeds:
    return {"input_ids": torch.randint(1, 50000, (batch, GPT2_PROMPT_TOKENS))}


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


def _construct(name: str) -> Model:
    encoder = architectures.Encoder
    match name:
        case "bert" | "minilm":
            small = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
            config = transformers.BertConfig(**(small if name == "minilm" else {}))
            bert = transformers.BertModel(config, add_pooling_layer=False)
            return Model(encoder(bert), draw_tokens)
        case "vit":
            vit = transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False)
            return Model(encoder(vit), draw_images)
        case "whisper":
            whisper = transformers.WhisperModel(transformers.WhisperConfig())
            return Model(encoder(whisper.encoder), draw_spectrograms, needs_dynamo=True)
        case "gpt2":
            gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config())
            return Model(architectures.DecodingStep(gpt2), draw_token_and_past, needs_dynamo=True)
        case "gpt2-prompt":
            gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config())
            return Model(architectures.Prompt(gpt2), draw_prompts, needs_dynamo=True)
        case "unet":
            return Model(architectures.UNet(), draw_images)
        case "style":
            return Model(architectures.style_transfer(), draw_images)
        case "googlenet":
            module = torchvision.models.googlenet(aux_logits=False, init_weights=False)
            return Model(module, draw_images)
        case _:
            return Model(torchvision.models.get_model(name), draw_images)


def build(name: str) -> Model:
    """Builds `bert`, `gpt2-prompt`, `chain`, one of `MORE_MODELS` or any torchvision classifier."""
    torch.manual_seed(0)
    if name == "chain":
        return Model(architectures.Chain().eval(), draw_rows)
    model = _construct(name)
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
