"""The com.microsoft operators, and quantised products."""

import numpy as np
import pytest

from networks import Draw, Net

MS = {"domain": "com.microsoft"}


def test_fused_elementwise_and_products(check):
    draw, net = Draw(0), Net()
    x, other = (net.input(draw.array([2, 5, 16])) for _ in range(2))
    scale, shift, bias = (draw.array([16]) for _ in range(3))
    normalised, _, _, total = net.SkipLayerNormalization(
        x, other, scale, shift, bias, outputs=4, **MS
    )
    net.nodes[-1].output[1:3] = ["", ""]
    check(
        net,
        normalised,
        total,
        net.SkipSimplifiedLayerNormalization(x, other, scale, bias, epsilon=1e-5, **MS),
        net.SimplifiedLayerNormalization(x, scale),
        net.BiasGelu(x, bias, **MS),
        net.FastGelu(x, bias, **MS),
        net.Gelu(x, **MS),
        net.QuickGelu(x, **MS),
        net.FusedMatMul(x, other, transB=1, alpha=0.5, **MS),
        net.FusedConv(
            x,
            draw.array([4, 5, 3]),
            pads=[1, 1],
            activation="LeakyRelu",
            activation_params=[0.1],
            **MS,
        ),
        net.FusedGemm(net.Flatten(x), draw.array([80, 3]), bias[:3], activation="Relu", **MS),
        tolerance=1e-5,
    )


def test_embedding(check):
    draw, net = Draw(0), Net()
    tokens, kinds = (net.input(draw.rng.integers(0, count, [2, 5], np.int32)) for count in (9, 2))
    tables = [draw.array(shape) for shape in ([9, 8], [7, 8], [2, 8], [8], [8])]
    mask = net.input((np.arange(5) < [[5], [3]]).astype(np.int32))
    check(
        net,
        *net.EmbedLayerNormalization(tokens, kinds, *tables, mask, outputs=2, **MS),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("seed", range(8))
def test_attention(check, seed):
    draw, net = Draw(seed), Net()
    x = net.input(draw.array([2, 5, 16]))
    lengths = np.array([5, 3], np.int32)
    mask = draw.choice(
        lambda: "",
        lambda: net.input(lengths),
        lambda: net.input((np.arange(5) < lengths[:, None]).astype(np.int32)),
    )()
    options = {"num_heads": 4, "unidirectional": int(draw.flag()), **MS}
    keys, values = (net.input(draw.array([2, 5, 16])) for _ in range(2))
    check(
        net,
        net.Attention(x, draw.array([16, 48]) / 4, draw.array([48]), mask, **options),
        net.MultiHeadAttention(x, keys, values, draw.array([48]), mask, **options),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("seed", range(10))
def test_group_query_attention(check, seed):
    draw, net = Draw(seed), Net()
    tokens, past = draw.choice((1, 6), (5, 0), (3, 4))
    parts = [draw.array([1, tokens, 16 * heads]) for heads in (4, 2, 2)]
    operands = (
        [net.input(np.concatenate(parts, 2)), "", ""]
        if draw.flag()
        else list(map(net.input, parts))
    )
    operands += [net.input(draw.array([1, 2, past, 16])) for _ in range(2)]
    operands += [
        net.input(np.array([past + tokens - 1], np.int32)),
        net.input(np.int32(past + tokens)),
    ]
    angles = draw.array([12, 8])
    rotary = {"do_rotary": 1, "rotary_interleaved": int(draw.flag())} if draw.flag() else {}
    operands += [np.cos(angles), np.sin(angles)] * bool(rotary)
    options = draw.choice({}, {"local_window_size": 2}, {"softcap": 1.5})
    check(
        net,
        *net.GroupQueryAttention(
            *operands, num_heads=4, kv_num_heads=2, outputs=3, **rotary, **options, **MS
        ),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(check, interleaved):
    draw, net = Draw(0), Net()
    x, angles = net.input(draw.array([2, 3, 32])), draw.array([9, 4])
    positions = (net.input(draw.rng.integers(0, 9, [2, 3])), net.input(np.array([4])))
    check(
        net,
        *(
            net.RotaryEmbedding(
                x, at, np.cos(angles), np.sin(angles), interleaved=interleaved, **MS
            )
            for at in positions
        ),
    )


@pytest.mark.parametrize(("k", "has_zero"), [(64, False), (96, True), (40, True)])
def test_four_bit_weights(check, k, has_zero):
    draw, net = Draw(0), Net()
    blocks = -(-k // 32)
    packed, zero = (
        draw.rng.integers(0, 256, shape, np.uint8)
        for shape in ([6, blocks, 16], [6, -(-blocks // 2)])
    )
    y = net.MatMulNBits(
        net.input(draw.array([2, 3, k])),
        packed,
        draw.array([6, blocks]),
        *[zero] * has_zero,
        K=k,
        N=6,
        bits=4,
        block_size=32,
        **MS,
    )
    check(net, y, tolerance=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_integer_products_are_exact_in_every_precision(check, precision):
    draw, net = Draw(0), Net()
    a, b = (draw.rng.integers(200, 256, shape, np.uint8) for shape in ([5, 1500], [1500, 7]))
    product = (a.astype(np.int32) - 1) @ (b.astype(np.int32) - 2)
    by_rows = net.MatMulInteger(net.input(a), b, np.uint8(1), np.uint8(2))
    by_window = net.ConvInteger(net.input(a[:, :200, None]), b.T[:, :200, None])
    check(
        net,
        by_rows,
        by_window,
        precision=precision,
        expected=[product, (a[:, :200].astype(np.int32) @ b[:200])[..., None]],
    )


def test_dynamic_quantisation(check):
    draw, net = Draw(0), Net()
    b = draw.rng.integers(0, 256, [300, 7], np.uint8)
    check(
        net,
        net.DynamicQuantizeMatMul(
            net.input(draw.array([4, 300])), b, draw.array([7]), b[0], draw.array([7]), **MS
        ),
        tolerance=1e-5,
    )
