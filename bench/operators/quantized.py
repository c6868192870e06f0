"""Quantised operators and mixtures of experts. Eager PyTorch has few of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch

from bench.operators.row import Operand, Row, Scaled, integers, normal, row, truths, uniform, weight

MIDDLE, ZERO = np.uint8(128), np.int8(0)


def _octets(*shape: int) -> Operand:
    return integers(0, 256, *shape, dtype="uint8")


def _filter(*shape: int) -> Operand:
    """Of seven bits, as ONNX Runtime's sums saturate with eight where a processor lacks VNNI."""
    return integers(-64, 64, *shape, dtype="int8").weight


def _conversions() -> Iterator[Row]:
    x, codes = normal(Scaled(256), 3072), _octets(Scaled(256), 3072)
    for domain in ("", "com.microsoft."):
        yield row(
            f"{domain}QuantizeLinear",
            [x, 1 / 32, MIDDLE],
            lambda x: (torch.round(x * 32) + 128).clamp(0, 255).byte(),
        )
        yield row(f"{domain}DequantizeLinear", [codes, 1 / 32, MIDDLE], lambda q: (q - 128.0) / 32)
    yield row("DynamicQuantizeLinear", [x], outputs=3, tolerance=1e-6)
    for name in ("QLinearAdd", "QLinearMul"):
        yield row(
            f"com.microsoft.{name}",
            [codes, 0.02, MIDDLE, codes, 0.03, MIDDLE, 0.05, MIDDLE],
            tolerance=1,
        )
    image = _octets(Scaled(8), 2048, 7, 7)
    yield row(
        "com.microsoft.QLinearGlobalAveragePool", [image, 0.02, MIDDLE, 0.01, MIDDLE], tolerance=1
    )


def _products() -> Iterator[Row]:
    a, b = _octets(Scaled(256), 768), _filter(768, 768)
    scaled = [a, 0.02, MIDDLE, b, 0.01, ZERO]
    yield row("MatMulInteger", [a, b, MIDDLE, ZERO])
    yield row("QLinearMatMul", [*scaled, 0.5, MIDDLE], tolerance=1)
    yield row("com.microsoft.QGemm", [*scaled, None, 0.5, MIDDLE], tolerance=1)
    yield row("com.microsoft.MatMulIntegerToFloat", [a, b, 0.02, 0.01, MIDDLE, ZERO])
    # An input that rounds to the other code moves a whole row of results.
    yield row(
        "com.microsoft.DynamicQuantizeMatMul", [normal(Scaled(256), 768), b, 0.01], tolerance=2e-3
    )
    image, filters = _octets(Scaled(1), 128, 28, 28), _filter(128, 128, 3, 3)
    yield row("ConvInteger", [image, filters, MIDDLE, ZERO], pads=[1] * 4)
    yield row(
        "QLinearConv",
        [image, 0.02, MIDDLE, filters, 0.01, ZERO, 0.5, MIDDLE],
        pads=[1] * 4,
        tolerance=1,
    )


def _layers() -> Iterator[Row]:
    image, codes = _octets(Scaled(1), 64, 56, 56), [0.02, MIDDLE]
    window: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2]}
    unary: dict[str, dict[str, Any]] = {
        "QLinearSigmoid": {},
        "QLinearLeakyRelu": {"alpha": 0.1},
        "QLinearAveragePool": window,
    }
    for name, attributes in unary.items():
        yield row(f"com.microsoft.{name}", [image, *codes, 0.01, MIDDLE], tolerance=1, **attributes)
    softmax = row(
        "com.microsoft.QLinearSoftmax", [image, *codes, 1 / 256, np.uint8(0)], tolerance=1, axis=-1
    )
    softmax.nodes[0].attribute.append(onnx.helper.make_attribute("opset", 13))
    yield softmax
    both = [image, *codes, image, 0.03, MIDDLE]
    yield row("com.microsoft.QLinearConcat", [*codes, *both], tolerance=1, axis=1)
    yield row("com.microsoft.QLinearWhere", [truths(0.5, 56, 56), *both, *codes], tolerance=1)
    yield row("com.microsoft.NhwcMaxPool", [_octets(Scaled(1), 112, 112, 64)], **window)
    yield row(
        "com.microsoft.QLinearConv",
        [_octets(Scaled(1), 28, 28, 128), *codes, _filter(128, 128, 3, 3), 0.01, ZERO, 0.5, MIDDLE],
        channels_last=1,
        tolerance=1,
    )
    yield row(
        "com.microsoft.QAttention",
        [
            _octets(Scaled(2), 128, 768),
            _filter(768, 2304),
            weight(2304),
            0.01,
            0.001,
            None,
            MIDDLE,
            ZERO,
        ],
        num_heads=12,
        tolerance=1e-5,
    )
    tokens = [integers(0, count, Scaled(8), 128, dtype="int32") for count in (3000, 2)]
    tables = [_octets(*shape).weight for shape in ([3000, 768], [128, 768], [2, 768], [768], [768])]
    yield row(
        "com.microsoft.QEmbedLayerNormalization",
        [*tokens, *tables, None, *[0.01] * 5, *[MIDDLE] * 5],
        outputs=2,
    )
    matrix, scaling = _filter(1, 256, 1024), [[0.001], [ZERO]]
    yield row(
        "com.microsoft.DynamicQuantizeLSTM",
        [normal(Scaled(64), 8, 256), matrix, matrix, *[None] * 5, *scaling, *scaling],
        hidden_size=256,
        tolerance=0.05,  # ONNX Runtime rounds the activations to 8 bits too.
    )


def _blocks() -> Iterator[Row]:
    codes, scales = _octets(2048, 64, 16).weight, uniform(0.001, 0.01, 2048, 64).weight
    sizes: dict[str, Any] = {"K": 2048, "N": 2048, "bits": 4, "block_size": 32, "tolerance": 3e-5}
    for tokens in (1, 64):
        yield row(
            f"com.microsoft.MatMulNBits of {tokens}",
            [normal(Scaled(tokens), 2048), codes, scales],
            **sizes,
        )
    yield row(
        "com.microsoft.MatMulBnb4",
        [
            normal(Scaled(1), 2048),
            _octets(2048 * 1024).weight,
            uniform(0.01, 0.1, 2048 * 32).weight,
        ],
        K=2048,
        N=2048,
        block_size=64,
        quant_type=1,
        tolerance=3e-5,
    )
    yield row(
        "com.microsoft.GatherBlockQuantized",
        [
            _octets(32_000, 384).weight,
            integers(0, 32_000, Scaled(1024)),
            uniform(0.001, 0.01, 32_000, 24).weight,
        ],
        bits=4,
        block_size=32,
    )
    routed = [normal(1, Scaled(32), 512), normal(Scaled(32), 8)]
    mixture: dict[str, Any] = {
        "k": 2,
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "swiglu_limit": 7.0,
        "normalize_routing_weights": 1,
    }
    layers = [weight(8, 1024, 512, depth=512), None, weight(8, 512, 512, depth=512), None]
    yield row("com.microsoft.MoE", routed + layers, tolerance=3e-5, **mixture)
    packed = [
        part
        for columns in (1024, 512)
        for part in (
            _octets(8, columns, 256).weight,
            uniform(0.005, 0.01, 8, columns, 16).weight,
            None,
        )
    ]
    yield row(
        "com.microsoft.QMoE",
        routed + packed,
        expert_weight_bits=4,
        block_size=32,
        tolerance=3e-5,
        **mixture,
    )


def rows() -> Iterator[Row]:
    for group in (_conversions, _products, _layers, _blocks):
        yield from group()
