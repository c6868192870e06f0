"""What ONNX Runtime's optimisers and the converters write, beyond the common layers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from bench.operators.row import Row, Scaled, graph_row, integers, normal, row, uniform, weight

MS = "com.microsoft."
HEADS, WIDTH, TOKENS = 12, 768, 128


def _diffusion() -> Iterator[Row]:
    image, channels = normal(Scaled(2), 32, 32, 320), weight(320)

    def norm(x: Any, scale: Any, shift: Any) -> Any:
        return functional.silu(functional.group_norm(x.movedim(-1, 1), 32, scale, shift)).movedim(
            1, -1
        )

    def gated(x: Any, bias: Any) -> Any:
        value, gate = (x + bias).chunk(2, -1)
        return value * functional.gelu(gate)

    groups: dict[str, Any] = {"groups": 32, "activation": 1, "tolerance": 1e-5}
    yield row(f"{MS}GroupNorm", [image, channels, channels], norm, **groups)
    yield row(
        f"{MS}SkipGroupNorm",
        [image, channels, channels, image],
        lambda x, scale, shift, skip: norm(x + skip, scale, shift),
        **groups,
    )
    yield row(
        f"{MS}NhwcConv",
        [image, weight(320, 3, 3, 320, depth=2880)],
        lambda x, w: functional.conv2d(x.movedim(-1, 1), w.movedim(-1, 1), padding=1).movedim(
            1, -1
        ),
        pads=[1] * 4,
        tolerance=3e-5,
    )
    x = normal(Scaled(2), 1024, 320)
    yield row(f"{MS}BiasAdd", [x, channels, x], lambda x, bias, skip: x + bias + skip)
    yield row(f"{MS}BiasSplitGelu", [normal(Scaled(1), 256, 2560), weight(2560)], gated)
    yield row(
        f"{MS}BiasSoftmax",
        [x, channels],
        lambda x, bias: (x + bias).softmax(-1),
        axis=2,
        is_inner_broadcast=0,
    )
    yield row(
        f"{MS}GemmFastGelu",
        [x, weight(320, 320, depth=320), channels],
        lambda x, w, bias: functional.gelu(x @ w + bias, approximate="tanh"),
    )


def _attend(q: Any, k: Any, v: Any) -> Any:
    heads = (x.view(-1, TOKENS, HEADS, WIDTH // HEADS).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(q.shape)


def _packed() -> Iterator[Row]:
    x = normal(4 * TOKENS, WIDTH)
    places = [np.int32(np.arange(4 * TOKENS)).reshape(4, -1), np.int32(np.arange(5) * TOKENS)]
    yield row(
        f"{MS}PackedAttention",
        [x, weight(WIDTH, 3 * WIDTH, depth=WIDTH), weight(3 * WIDTH), *places],
        lambda x, w, bias: _attend(*(x @ w + bias).chunk(3, -1)),
        num_heads=HEADS,
        tolerance=1e-5,
    )
    yield row(f"{MS}PackedMultiHeadAttention", [x, x, x, None, *places], _attend, num_heads=HEADS)
    yield graph_row(
        f"{MS}RemovePadding and RestorePadding",
        [normal(Scaled(8), TOKENS, WIDTH), integers(1, TOKENS, Scaled(8), dtype="int32")],
        f"t, at, totals, longest = {MS}RemovePadding(x0, x1)  y = {MS}RestorePadding(t, at)",
        lambda x, lengths: x * (torch.arange(TOKENS) < lengths[:, None])[..., None],
    )

    def relative_bias(table: Any, length: Any) -> Any:
        distance = (torch.arange(512)[:, None] - torch.arange(512)).clamp(min=0)
        far = 16 + (torch.log(distance.clamp(min=1) / 16) / np.log(8) * 16).long()
        return table.view(HEADS, 32)[
            None, :, torch.where(distance < 16, distance, far.clamp(max=31))
        ]

    yield row(
        f"{MS}RelativePositionBias",
        [weight(32, HEADS), integers(512, 513), 512],
        relative_bias,
        max_distance=128,
    )


def _ordered() -> Iterator[Row]:
    step, fine = 1 / 32, 1 / 4096
    x = integers(-127, 128, Scaled(2), TOKENS, WIDTH, dtype="int8")
    matrix, vector = integers(-127, 128, WIDTH, WIDTH, dtype="int8").weight, weight(WIDTH)

    def codes(real: Any, scale: float = step) -> Any:
        return (real / scale).round().clamp(-128, 127).char()

    def project(x: Any, w: Any, bias: Any) -> Any:
        return codes(functional.linear(x * step, w * fine, bias))

    def attend(x: Any, *weights: Any) -> Any:
        q, k, v = (
            project(x, w, bias).view(-1, TOKENS, HEADS, 64).transpose(1, 2) * step
            for w, bias in zip(weights[:3], weights[3:], strict=True)
        )
        shares = codes((codes(q @ k.mT, 1) / 8).softmax(-1), 1 / 127) / 127
        return codes(shares @ v).transpose(1, 2).flatten(2)

    orders: dict[str, Any] = {"order_X": 1, "order_Y": 1, "tolerance": 1}
    yield row(
        f"{MS}QOrderedGelu", [x, step, step], lambda x: codes(functional.gelu(x * step)), **orders
    )
    yield row(
        f"{MS}QOrderedLayerNormalization",
        [x, step, vector, vector, step],
        lambda x, scale, shift: codes(functional.layer_norm(x * step, [WIDTH], scale, shift)),
        **orders,
    )
    yield row(
        f"{MS}QOrderedMatMul",
        [x, step, matrix, fine, step, vector],
        project,
        order_A=1,
        order_B=0,
        order_Y=1,
        tolerance=1,
    )
    yield row(
        f"{MS}QOrderedAttention",
        [x, *[step] * 4, *[matrix] * 3, *[fine] * 3, *[vector] * 3, 1.0, 1 / 127, step],
        attend,
        num_heads=HEADS,
        order_input=1,
        order_weight=0,
        order_output=1,
        qkv_hidden_sizes=[WIDTH] * 3,
        tolerance=8,  # A score that rounds to the other code moves its share by an eighth.
    )


def _converted() -> Iterator[Row]:
    image = normal(Scaled(1), 64, 56, 56)
    matrices = normal(Scaled(16), 64, 64).then(lambda x: x + 32 * np.eye(64))
    yield row(f"{MS}Inverse", [matrices], torch.linalg.inv, tolerance=1e-5)
    system = normal(256, 256).then(lambda x: x + 64 * np.eye(256))
    yield row(f"{MS}Solve", [system, normal(256, 16)], torch.linalg.solve, tolerance=1e-5)
    yield row(f"{MS}Trilu", [matrices], torch.triu)
    yield row(f"{MS}Range", [0, integers(100_000, 100_001)])
    yield row(f"{MS}GridSample", [image, uniform(-1, 1, Scaled(1), 56, 56, 2)], tolerance=3e-5)
    yield row(
        f"{MS}CropAndResize",
        [image, uniform(0, 1, 100, 4), np.zeros(100, "int32"), np.full(2, 7, "int32")],
        tolerance=3e-5,
    )
    yield row(
        f"{MS}ConvTransposeWithDynamicPads",
        [image, weight(64, 32, 4, 4, depth=256), [1] * 4],
        strides=[2, 2],
    )


def rows() -> Iterator[Row]:
    for group in (_diffusion, _packed, _ordered, _converted):
        yield from group()
