"""Products, convolutions, pooling, norms, recurrent layers and attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional as nn
from torchvision import ops as vision

from bench.operators.row import Row, Scaled, integers, normal, row, uniform, weight

TOKENS = normal(Scaled(2), 128, 768)
IMAGE = normal(Scaled(1), 64, 112, 112)
#: Winograd's transforms and the peers' own orders of sums each add to the rounding error.
PRODUCT: dict[str, Any] = {"tolerance": 3e-5}


def _products() -> Iterator[Row]:
    matrix, bias = weight(768, 768, depth=768), weight(768)
    rows = normal(Scaled(256), 768)
    yield row("MatMul", [TOKENS, matrix], torch.matmul)
    yield row(
        "MatMul of a row", [normal(1, 2048), weight(2048, Scaled(2048))], torch.matmul, **PRODUCT
    )
    yield row(
        "MatMul of heads", [normal(Scaled(24), 128, 64), normal(Scaled(24), 64, 128)], torch.matmul
    )
    yield row("MatMul of rotations", [normal(Scaled(20_000), 3, 3)] * 2, torch.matmul)
    yield row(
        "MatMul float64",
        [normal(Scaled(256), 256, dtype="float64"), normal(256, 256, dtype="float64")],
        torch.matmul,
    )
    yield row("Gemm", [rows, matrix, bias], nn.linear, transB=1)
    yield row(
        "com.microsoft.FusedGemm",
        [rows, matrix, bias],
        lambda *x: nn.linear(*x).relu(),
        transB=1,
        activation="Relu",
    )
    yield row(
        "com.microsoft.FusedMatMul", [rows, matrix], lambda a, b: a @ b.T / 8, transB=1, alpha=0.125
    )
    heads = normal(Scaled(2), 128, 12, 64)
    for equation, operands in (
        ("bqhd,bkhd->bhqk", [heads, heads]),
        ("bnhd,bnhd->bh", [heads, heads]),
    ):
        yield row(
            f"Einsum {equation}",
            operands,
            lambda *x, e=equation: torch.einsum(e, x),
            equation=equation,
            **PRODUCT,
        )
    yield row("Det", [normal(Scaled(10_000), 4, 4)], torch.det, **PRODUCT)


def _convolutions() -> Iterator[Row]:
    for regime, channels, side, outputs, kernel, stride, groups in (
        ("3x3", 128, 28, 128, 3, 1, 1),
        ("1x1", 256, 28, 128, 1, 1, 1),
        ("of a photo", 3, 224, 64, 7, 2, 1),
        ("depthwise", 144, 56, 144, 3, 1, 144),
        ("in groups", 256, 28, 256, 3, 1, 32),
        ("of one channel", 1, 512, 1, 5, 1, 1),
    ):
        depth = channels // groups
        yield row(
            f"Conv {regime}",
            [
                normal(Scaled(1), channels, side, side),
                weight(outputs, depth, kernel, kernel, depth=depth * kernel**2),
            ],
            lambda x, w, s=stride, p=kernel // 2, g=groups: nn.conv2d(x, w, None, s, p, 1, g),
            strides=[stride] * 2,
            pads=[kernel // 2] * 4,
            group=groups,
            **PRODUCT,
        )
    sound = normal(1, 64, Scaled(8192))
    yield row(
        "Conv of sound",
        [sound, weight(64, 64, 7)],
        lambda x, w: nn.conv1d(x, w, dilation=3),
        dilations=[3],
        **PRODUCT,
    )
    x, filters = normal(Scaled(1), 64, 32, 32), weight(64, 64, 3, 3, depth=576)
    yield row(
        "com.microsoft.FusedConv",
        [x, filters],
        lambda *x: nn.conv2d(*x).relu(),
        activation="Relu",
        **PRODUCT,
    )
    yield row(
        "DeformConv",
        [x, filters, normal(Scaled(1), 18, 30, 30)],
        lambda x, w, offsets: vision.deform_conv2d(x, offsets, w),
        **PRODUCT,
    )
    yield row(
        "ConvTranspose",
        [normal(Scaled(1), 128, 32, 32), weight(128, 64, 4, 4)],
        lambda x, w: nn.conv_transpose2d(x, w, None, 2, 1),
        strides=[2, 2],
        pads=[1] * 4,
        **PRODUCT,
    )
    yield row(
        "ConvTranspose of sound",
        [normal(1, 128, Scaled(1024)), weight(128, 64, 16)],
        lambda x, w: nn.conv_transpose1d(x, w, None, 8, 4),
        strides=[8],
        pads=[4, 4],
        **PRODUCT,
    )
    yield row(
        "CausalConvWithState",
        [normal(1, 2048, Scaled(256)), weight(2048, 1, 4)],
        lambda x, w: (nn.conv1d(nn.pad(x, [3, 0]), w, groups=2048), x[..., -3:].clone()),
        outputs=2,
        opset=27,
    )


def _pools() -> Iterator[Row]:
    for regime, x, size, stride in (
        ("", IMAGE, 3, 2),
        (" of a pyramid", normal(Scaled(1), 256, 20, 20), 5, 1),
        (" of one channel", normal(Scaled(1), 1, 480, 640), 9, 1),
    ):
        window: dict[str, Any] = {
            "kernel_shape": [size] * 2,
            "strides": [stride] * 2,
            "pads": [size // 2] * 4,
        }
        given = (size, stride, size // 2)
        yield row(f"MaxPool{regime}", [x], lambda x, w=given: nn.max_pool2d(x, *w), **window)
        yield row(
            f"AveragePool{regime}",
            [x],
            lambda x, w=given: nn.avg_pool2d(x, w[0], w[1], w[2], count_include_pad=False),
            **window,
        )
    halving: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield row("MaxPool with indices", [IMAGE], outputs=2, **halving)
    yield row("LpPool", [IMAGE], lambda x: nn.lp_pool2d(x, 2, 2), **halving)
    small = normal(Scaled(1), 64, 56, 56)
    places = integers(0, 2, Scaled(1), 64, 56, 56).then(
        lambda side: np.arange(4 * side.size).reshape(-1, 64, 112, 112)[..., ::2, ::2] + side
    )
    yield row(
        "MaxUnpool", [small, places], lambda x, i: nn.max_unpool2d(x, i % 112**2, [2, 2]), **halving
    )


def _norms() -> Iterator[Row]:
    channel, row_scale = weight(64), weight(768)
    yield row(
        "BatchNormalization",
        [IMAGE, channel, channel, channel, uniform(1, 2, 64).weight],
        lambda x, scale, bias, mean, variance: nn.batch_norm(x, mean, variance, scale, bias),
    )
    yield row(
        "InstanceNormalization",
        [IMAGE, channel, channel],
        lambda x, *w: nn.instance_norm(x, None, None, *w),
        **PRODUCT,
    )
    yield row(
        "GroupNormalization",
        [IMAGE, channel, channel],
        lambda x, *w: nn.group_norm(x, 8, *w),
        num_groups=8,
        **PRODUCT,
    )
    for regime, x in (("", TOKENS), (" of short rows", normal(Scaled(12_544), 32))):
        scale = weight(x.shape[-1])
        yield row(
            f"LayerNormalization{regime}",
            [x, scale, scale],
            lambda x, *w: nn.layer_norm(x, x.shape[-1:], *w),
        )
    for name, opset in (("RMSNormalization", 23), ("SimplifiedLayerNormalization", 21)):
        yield row(
            name,
            [TOKENS, row_scale],
            lambda x, w: nn.rms_norm(x, [768], w, 1e-5),
            epsilon=1e-5,
            opset=opset,
        )
    yield row(
        "com.microsoft.SkipLayerNormalization",
        [TOKENS, TOKENS, row_scale, row_scale],
        lambda x, skip, w, b: nn.layer_norm(x + skip, [768], w, b, 1e-12),
    )
    yield row(
        "com.microsoft.SkipSimplifiedLayerNormalization",
        [TOKENS, TOKENS, row_scale],
        lambda x, skip, w: nn.rms_norm(x + skip, [768], w, 1e-12),
    )
    ids = integers(0, 8000, Scaled(2), 128, dtype="int32")
    yield row(
        "com.microsoft.EmbedLayerNormalization",
        [ids, None, weight(8000, 768), weight(128, 768), None, row_scale, row_scale],
        lambda ids, words, places, w, b: nn.layer_norm(
            nn.embedding(ids, words) + places, [768], w, b, 1e-12
        ),
    )
    yield row("LpNormalization", [TOKENS], lambda x: nn.normalize(x, dim=-1))
    yield row(
        "LRN", [normal(Scaled(1), 96, 55, 55)], lambda x: nn.local_response_norm(x, 5), size=5
    )
    yield row(
        "MeanVarianceNormalization",
        [IMAGE],
        lambda x: nn.batch_norm(x, None, None, training=True, eps=1e-12),
        **PRODUCT,
    )


def _attend(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False
) -> torch.Tensor:
    """On [batch, token, heads of 64]."""
    q, k, v = (torch.unflatten(x, 2, (-1, 64)).transpose(1, 2) for x in (q, k, v))
    y = nn.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
    return y.transpose(1, 2).flatten(2)


def _rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def _sequences() -> Iterator[Row]:
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        matrix = weight(1, gates * 256, 256, depth=512)
        yield row(name, [normal(Scaled(50), 4, 256), matrix, matrix], hidden_size=256, **PRODUCT)
    heads = normal(Scaled(1), 12, 256, 64)
    yield row("Attention", [heads] * 3, nn.scaled_dot_product_attention, opset=23, **PRODUCT)
    yield row(
        "ai.onnx.preview.FlexAttention",
        [heads] * 3,
        nn.scaled_dot_product_attention,
        opset=26,
        **PRODUCT,
    )
    yield row("com.microsoft.MultiHeadAttention", [TOKENS] * 3, _attend, num_heads=12, **PRODUCT)
    yield row(
        "com.microsoft.Attention",
        [TOKENS, weight(768, 2304, depth=768), weight(2304)],
        lambda x, w, b: _attend(*(x @ w + b).chunk(3, 2)),
        num_heads=12,
        **PRODUCT,
    )
    shared = normal(1, 256, 256)
    yield row(
        "com.microsoft.GroupQueryAttention",
        [normal(1, 256, 1024), shared, shared, None, None, np.array([255], "int32"), np.int32(256)],
        lambda q, k, v: (
            _attend(q, k, v, True),
            *(x.view(1, 256, 4, 64).transpose(1, 2) for x in (k, v)),
        ),
        outputs=3,
        num_heads=16,
        kv_num_heads=4,
        **PRODUCT,
    )
    yield row(
        "LinearAttention",
        [normal(1, Scaled(128), 256)] * 3,
        _attend_linearly,
        outputs=2,
        opset=27,
        q_num_heads=4,
        kv_num_heads=4,
        update_rule="linear",
        **PRODUCT,
    )
    x, table, places = normal(1, Scaled(12), 256, 64), weight(256, 32), np.arange(256)[None]
    yield row("RotaryEmbedding", [x, table, table, places], _rotate, opset=23)
    yield row("com.microsoft.RotaryEmbedding", [x, places, table, table], _rotate)


def _attend_linearly(*operands: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    q, k, v = (torch.unflatten(x, 2, (-1, 64)).transpose(1, 2) for x in operands)
    return ((q @ k.mT / 8).tril() @ v).transpose(1, 2).flatten(2), k.mT @ v


def rows() -> Iterator[Row]:
    for group in (_products, _convolutions, _pools, _norms, _sequences):
        yield from group()
