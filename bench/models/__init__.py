"""The benchmark's models, by name."""

from functools import partial

import torch
import transformers

from bench.models import architectures, zoo
from bench.models.model import Draw, Feeds, Model, calibrate, draw_images, draw_tokens, export

__all__ = ["Feeds", "Model", "build", "calibrate", "draw_images", "draw_tokens", "export", "zoo"]

IMAGE_MODELS = ("resnet50", "vgg16", "mobilenet_v2")
GPT2_PAST_TOKENS = 128
GPT2_PROMPT_TOKENS = 1024


def _draw_rows(batch: int) -> Feeds:
    return {"x": torch.randn(batch, architectures.CHAIN_WIDTH), "row": torch.randn(batch, 1)}


def _draw_token_and_past(batch: int) -> Feeds:
    past = {f"past.{index}": torch.randn(batch, 12, GPT2_PAST_TOKENS, 64) for index in range(24)}
    return {"input_ids": torch.randint(1, 50000, (batch, 1)), **past}


def _draw_prompts(batch: int) -> Feeds:
    return {"input_ids": torch.randint(1, 50000, (batch, GPT2_PROMPT_TOKENS))}


def _gpt2(wrapper: type[torch.nn.Module], draw: Draw) -> Model:
    module = wrapper(transformers.GPT2LMHeadModel(transformers.GPT2Config()))
    return Model(module, draw, dynamo=True, large_batch=1, has_fixed_batch=True)


_MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}

#: Those outside the zoo. Any other name is one of torchvision's classifiers.
OTHERS: dict[str, zoo.Maker] = {
    "googlenet": partial(zoo.classifier, "googlenet", aux_logits=False, init_weights=False),
    "vit_base_patch16_224": partial(zoo.from_timm, "vit_base_patch16_224"),
    "unet": lambda: Model(architectures.UNet(), draw_images),
    "minilm": partial(zoo.encoder, "bert", draw_tokens, 32, dynamo=False, **_MINILM),
    "gpt2": partial(_gpt2, architectures.DecodingStep, _draw_token_and_past),
    "gpt2-prompt": partial(_gpt2, architectures.Prompt, _draw_prompts),
    "chain": lambda: Model(architectures.Chain(), _draw_rows, large_batch=16384),
}


def build(name: str) -> Model:
    torch.manual_seed(0)
    model = (zoo.STUDIED | zoo.HELD_OUT | OTHERS).get(name, partial(zoo.classifier, name))()
    calibrate(model.module, model.draw)
    model.module.eval()
    return model
