"""Architectures of many families. Kernels are tuned on `STUDIED`, and never on `HELD_OUT`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
import transformers

from bench.models import architectures
from bench.models.architectures import Encoder, Picked
from bench.models.model import Draw, Feeds, Model, draw_images, draw_tokens, noise

Maker = Callable[[], Model]


def classifier(name: str, *, dynamo: bool = False, **settings: Any) -> Model:
    return Model(torchvision.models.get_model(name, **settings), draw_images, dynamo)


def from_timm(name: str, *, dynamo: bool = False) -> Model:
    import timm

    module = timm.create_model(name)
    return Model(module, noise(*module.default_cfg["input_size"]), dynamo)


def encoder(kind: str, draw: Draw, large_batch: int, *, dynamo: bool, **settings: Any) -> Model:
    module = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))
    if module.config.is_encoder_decoder:
        module = module.get_encoder()
    if hasattr(module, "pooler"):
        module.pooler = None
    return Model(Encoder(module), draw, dynamo, large_batch)


def _segmenter(name: str, *, dynamo: bool) -> Model:
    module = torchvision.models.get_model(name, weights_backbone=None)
    return Model(Picked(module, "out"), noise(3, 384, 384), dynamo, large_batch=16)


def _segformer() -> Model:
    module = transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(num_labels=150)
    )
    return Model(Picked(module, "logits"), noise(3, 512, 512), large_batch=16)


def _detector(name: str, size: int, *, dynamo: bool) -> Model:
    module = torchvision.models.get_model(name, weights_backbone=None)
    return Model(architectures.Proposals(module), noise(3, size, size), dynamo, large_batch=16)


def _draw_latents(batch: int) -> Feeds:
    steps = torch.randint(1000, (batch,))
    return {"x": torch.randn(batch, 4, 32, 32), "step": steps, "text": torch.randn(batch, 77, 768)}


def _diffusion_unet() -> Model:
    """Stable Diffusion 1's, at half the width and with one layer in each block."""
    from diffusers import UNet2DConditionModel

    module = UNet2DConditionModel(
        block_out_channels=(160, 320, 640, 640),
        layers_per_block=1,
        cross_attention_dim=768,
        attention_head_dim=4,
    )
    return Model(architectures.Denoiser(module), _draw_latents, large_batch=16)


def _vae_decoder() -> Model:
    """Stable Diffusion's."""
    from diffusers import AutoencoderKL

    module = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )
    decoder = torch.nn.Sequential(module.post_quant_conv, module.decoder)
    return Model(decoder, noise(4, 16, 16), dynamo=True, large_batch=16)


def _swin2sr() -> Model:
    """The lightweight one."""
    config = transformers.Swin2SRConfig(
        embed_dim=60, depths=[6] * 4, num_heads=[6] * 4, upsampler="pixelshuffledirect"
    )
    module = transformers.Swin2SRForImageSuperResolution(config)
    return Model(Picked(module, "reconstruction"), noise(3, 64, 64), large_batch=16)


STUDIED: dict[str, Maker] = {
    **{
        name: partial(classifier, name)
        for name in (
            *("resnet50", "vgg16", "mobilenet_v2", "densenet121", "shufflenet_v2_x1_0"),
            *("resnext50_32x4d", "efficientnet_b0", "swin_t"),
        )
    },
    **{
        name: partial(classifier, name, dynamo=True)
        for name in ("regnet_y_1_6gf", "mobilenet_v3_large", "convnext_tiny")
    },
    "mobilevit_s": partial(from_timm, "mobilevit_s", dynamo=True),
    "levit_192": partial(from_timm, "levit_192"),
    "vit": partial(encoder, "vit", draw_images, 64, dynamo=False),
    "segformer": _segformer,
    "deeplabv3": partial(_segmenter, "deeplabv3_mobilenet_v3_large", dynamo=True),
    "fcos": partial(_detector, "fcos_resnet50_fpn", 384, dynamo=False),
    "diffusion-unet": _diffusion_unet,
    "esrgan": lambda: Model(architectures.esrgan(), noise(3, 64, 64), dynamo=True, large_batch=16),
    "style": lambda: Model(architectures.style_transfer(), draw_images),
    "bert": partial(encoder, "bert", draw_tokens, 32, dynamo=False),
    "t5": partial(encoder, "t5", draw_tokens, 32, dynamo=True),
    "whisper": partial(encoder, "whisper", noise(80, 3000), 16, dynamo=True),
    "wav2vec2": partial(encoder, "wav2vec2", noise(64000), 16, dynamo=False),
}

HELD_OUT: dict[str, Maker] = {
    "mnasnet1_0": partial(classifier, "mnasnet1_0"),
    "efficientnet_v2_s": partial(classifier, "efficientnet_v2_s", dynamo=True),
    "ghostnet_100": partial(from_timm, "ghostnet_100"),
    "res2net50_26w_4s": partial(from_timm, "res2net50_26w_4s", dynamo=True),
    "poolformer_s12": partial(from_timm, "poolformer_s12"),
    "pvt_v2_b1": partial(from_timm, "pvt_v2_b1", dynamo=True),
    "ssdlite": partial(_detector, "ssdlite320_mobilenet_v3_large", 320, dynamo=True),
    "fcn": partial(_segmenter, "fcn_resnet50", dynamo=False),
    "vae": _vae_decoder,
    "swin2sr": _swin2sr,
    "mpnet": partial(encoder, "mpnet", draw_tokens, 32, dynamo=False),
    "wavlm": partial(encoder, "wavlm", noise(64000), 16, dynamo=True),
}
