"""Mixtures of experts, against ONNX Runtime and NumPy."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle
from quantized import MS, Blocks, pack, prepack

EXPERTS = 5
#: As gpt-oss has it.
CLAMPED = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.702,
    "activation_beta": 1.0,
    "swiglu_limit": 1.5,
}


def routed(net, draw, tokens, width):
    return net.input(draw.array([1, tokens, width])), net.input(draw.array([tokens, EXPERTS]))


def dense(draw, columns, depth):
    weights = draw.array([EXPERTS, columns, depth]) / np.float32(depth**0.5)
    return weights, draw.array([EXPERTS, columns])


def quantized(draw, columns, depth, bits, block, is_prepacked=False):
    blocks = Blocks.draw(draw, EXPERTS * columns, depth, bits, block or depth)
    codes = prepack(blocks.codes, bits) if is_prepacked else blocks.codes
    return (
        pack(codes, bits).reshape(EXPERTS, depth if is_prepacked else columns, -1),
        blocks.scales.reshape(EXPERTS, columns, *[-1] * bool(block)),
        draw.array([EXPERTS, columns]),
        np.float32(blocks.values).reshape(EXPERTS, columns, depth),
    )


@pytest.mark.parametrize("seed", range(8))
def test_float_experts(check, seed):
    draw, net = Draw(seed), Net()
    kind = [CLAMPED, *({"activation_type": name} for name in ("relu", "gelu", "silu"))][seed % 4]
    y = net.MoE(
        *routed(net, draw, draw.choice(1, 3, 40), 32),
        *dense(draw, 96 if kind is CLAMPED else 48, 32),
        *dense(draw, 32, 48),
        k=draw.integer(1, 3),
        normalize_routing_weights=int(draw.flag()),
        **kind,
        **MS,
    )
    check(net, y, tolerance=1e-5)


def test_experts_with_a_third_layer(check):
    draw, net = Draw(0), Net()
    operands = routed(net, draw, 4, 32)
    layers = [dense(draw, *shape) for shape in ((48, 32), (32, 48), (48, 32))]
    options = {"k": 2, "activation_type": "silu", "normalize_routing_weights": 1}
    y = net.MoE(*operands, *(part for layer in layers for part in layer), **options, **MS)

    x, router = net.feeds.values()
    gate, linear = (np.einsum("tk,enk->ten", x[0], w) + b for w, b in layers[::2])
    each = (
        np.einsum("tek,enk->ten", gate / (1 + np.exp(-gate)) * linear, layers[1][0]) + layers[1][1]
    )
    shares = np.exp(router) * (router >= np.sort(router)[:, -2:-1])
    expected = np.einsum("ten,te->tn", each, shares / shares.sum(1, keepdims=True))
    check(net, y, expected=[expected[None]], tolerance=1e-5)


def quantized_mixture(tokens, bits, block, is_prepacked=False, **attributes):
    """The expected result is that with floats, as ONNX Runtime's 8-bit kernel is inexact."""
    draw, net, twin = Draw(0), Net(), Net()
    operands = routed(net, draw, tokens, 128)
    layers = [quantized(draw, 128, depth, bits, block, is_prepacked) for depth in (128, 64)]
    options = {"k": 2, "normalize_routing_weights": 1, **CLAMPED, **MS}
    attributes |= {"expert_weight_bits": bits, "block_size": block or None}
    y = net.QMoE(*operands, *layers[0][:3], *layers[1][:3], **attributes, **options)
    floats = [part for *_, bias, values in layers for part in (values, bias)]
    z = twin.MoE(*map(twin.input, net.feeds.values()), *floats, **options)
    return net, y, oracle(twin.model(z), twin.feeds)


@pytest.mark.parametrize("tokens", [1, 21])
@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 0), (8, 64), (8, 0), (2, 16)])
def test_quantized_experts(check, bits, block, tokens):
    net, y, expected = quantized_mixture(tokens, bits, block)
    check(net, y, expected=expected, tolerance=1e-5)


@pytest.mark.parametrize("attributes", [{}, {"weights_prepacked": 1}])
@pytest.mark.parametrize("bits", [4, 8])
def test_experts_that_are_prepacked_for_cuda(check, bits, attributes):
    net, y, expected = quantized_mixture(3, bits, 32, True, **attributes)
    check(net, y, expected=expected, tolerance=1e-5)


def test_square_weights_need_their_layout_stated():
    draw, net = Draw(0), Net()
    layers = [part for _ in range(2) for part in quantized(draw, 64, 64, 4, 32)[:3]]
    y = net.QMoE(*routed(net, draw, 2, 64), *layers, k=1, block_size=32, **MS)
    with pytest.raises(syclone.ModelError, match="weights_prepacked"):
        syclone.Session(net.model(y), "cpu")


def test_the_provider_takes_quantized_operators():
    net, y, _ = quantized_mixture(3, 4, 32)
    draw = Draw(1)
    table = Blocks.draw(draw, 9, 128)
    codes, scales, _ = table.operands()
    ids = net.input(np.array([[1, 8, 0]]))
    rows = net.GatherBlockQuantized(codes.reshape(9, -1), ids, scales, block_size=32, **MS)
    layers = (*dense(draw, 48, 128), *dense(draw, 128, 48))
    mixed = net.MoE(net.Add(y, rows), "x1", *layers, **MS)
    model = net.model(table.multiply(net, mixed))
    session = syclone.ort.session(model.SerializeToString(), device="cpu", strict=True)
    assert_close(session.run(None, net.feeds)[0], oracle(model, net.feeds)[0], 1e-5)
