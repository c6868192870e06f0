"""Products of 8-bit integers and floats, in the shapes that tensor cores and dot products take."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch

import syclone
from networks import Draw, Net, assert_close, is_hopper

FLOAT8 = ml_dtypes.float8_e4m3fn


def codes(draw, shape, dtype):
    limits = np.iinfo(dtype)
    return draw.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run(device, net, *outputs, precision="fp32", products=1):
    """Gives the outputs. On Hopper, so many products must have taken bytes."""
    session = syclone.Session(net.model(*outputs), device, precision=precision)
    found = session.run(None, net.feeds)
    if is_hopper(device):
        kernels = session.prepare({name: x.shape for name, x in net.feeds.items()}).kernels
        assert (
            sum(bool(re.search("HopperGemm<.*true, false", name)) for name in kernels) == products
        )
    return found


def convolve(x, filters, **options):
    wide = (torch.from_numpy(a.astype("d")) for a in (x, filters))
    return torch.nn.functional.conv2d(*wide, **options).numpy()


def quantize(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(x / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def assert_same_but_for_ties(found, wanted):
    gaps = abs(found.astype(int) - wanted)
    assert found.dtype == wanted.dtype
    assert gaps.max() <= 1
    assert gaps.mean() < 2e-3


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 16, 16), (70, 80, 144), (333, 400, 1040), (20000, 256, 32)]
)
def test_integer_sums_are_exact(device, dtype, m, n, k):
    draw, net = Draw(m), Net()
    a, b, zero = codes(draw, [m, k], dtype), codes(draw, [k, n], "int8"), codes(draw, [], dtype)
    (found,) = run(device, net, net.MatMulInteger(net.input(a), b, net.input(zero)))
    np.testing.assert_array_equal(found, (a.astype("d") - zero) @ b)


@pytest.mark.parametrize("seed", range(24))
def test_a_quantised_residual_block(device, seed):
    draw, net = Draw(seed), Net()
    dtype, taps, stride = draw.choice("uint8", "int8"), draw.choice(1, 3), draw.choice(1, 2)
    inputs, outputs = draw.choice(16, 64, 144), draw.choice(16, 64, 80, 256, 272)
    size = 70 if seed % 4 == 0 else draw.integer(5, 15)
    x, filters = (
        codes(draw, [4, inputs, size, size], dtype),
        codes(draw, [outputs, inputs, taps, taps], "int8"),
    )
    zeros = [draw.choice(np.zeros((), dtype), codes(draw, [], dtype)) for _ in range(4)]
    scales = np.float32([0.02, 0.05, 0.03, 0.06])
    weight_scales = np.float32(draw.rng.uniform(0.5, 1, outputs) / (60 * taps * inputs**0.5))
    bias, window = draw.array([outputs]), {"stride": stride, "padding": taps // 2}

    def dequantized(name, index):
        return net.DequantizeLinear(name, scales[index], zeros[index])

    y = net.Conv(
        dequantized(net.input(x), 0),
        net.DequantizeLinear(filters, weight_scales, axis=0),
        bias,
        strides=[stride] * 2,
        pads=[taps // 2] * 4,
    )
    y = net.QuantizeLinear(y, scales[1], zeros[1])
    sums = convolve(x.astype("d") - zeros[0], filters, **window)
    wanted = quantize(
        sums * (weight_scales * scales[0])[:, None, None] + bias[:, None, None], scales[1], zeros[1]
    )
    if draw.flag():
        other = codes(draw, wanted.shape, dtype)
        y = net.Relu(net.Add(dequantized(y, 1), dequantized(net.input(other), 2)))
        # Few sums of these steps lie near a tie.
        scales[3] = 0.0613
        y = net.QuantizeLinear(y, scales[3], zeros[3])
        total = (wanted.astype("d") - zeros[1]) * scales[1] + (
            other.astype("d") - zeros[2]
        ) * scales[2]
        wanted = quantize(np.maximum(total, 0), scales[3], zeros[3])
    assert_same_but_for_ties(run(device, net, y)[0], wanted)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("zero_points", [(0, 0), (1, 2), (100, 37), (3, 127)])
def test_ties_round_to_even_steps_whatever_the_zero_point(device, dtype, zero_points):
    draw, net = Draw(0), Net()
    first, second = np.array(zero_points, dtype)
    x, other = draw.rng.integers(0, 16, [2, 200, 32], dtype)
    weights = draw.rng.integers(-9, 10, [32, 32], "int8")
    one, two = np.float32([1, 2])
    y = net.MatMul(net.DequantizeLinear(net.input(x), one), net.DequantizeLinear(weights, one))
    y = net.DequantizeLinear(net.QuantizeLinear(y, two, first), two, first)
    y = net.Add(y, net.DequantizeLinear(net.input(other), one))
    steps = quantize(x.astype("d") @ weights, 2, first).astype("d") - first
    (found,) = run(device, net, net.QuantizeLinear(y, two, second))
    np.testing.assert_array_equal(found, quantize(2 * steps + other, 2, second))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("channels", "taps", "stride"), [(24, 3, 1), (96, 3, 2), (40, 5, 1), (7, 3, 1), (32, 4, 3)]
)
def test_quantised_depthwise(device, dtype, channels, taps, stride):
    draw, net = Draw(channels), Net()
    x, filters = (
        codes(draw, [2, channels, 17, 19], dtype),
        codes(draw, [channels, 1, taps, taps], "int8"),
    )
    zeros, bias = codes(draw, [2], dtype) // 2, draw.array([channels])
    y = net.Conv(
        net.DequantizeLinear(net.input(x), np.float32(0.02), zeros[0]),
        net.DequantizeLinear(filters, np.float32(0.0031)),
        bias,
        group=channels,
        strides=[stride] * 2,
        pads=[1] * 4,
    )
    y = net.QuantizeLinear(net.Relu(y), np.float32(0.033), zeros[1])
    sums = convolve(x.astype("d") - zeros[0], filters, groups=channels, stride=stride, padding=1)
    wanted = quantize(np.maximum(sums * 0.02 * 0.0031 + bias[:, None, None], 0), 0.033, zeros[1])
    assert_same_but_for_ties(run(device, net, y, products=0)[0], wanted)


@pytest.mark.parametrize(("rows", "hidden"), [(3, 48), (300, 400), (9000, 512)])
@pytest.mark.parametrize("has_channel_scales", [False, True])
def test_a_float8_perceptron(device, rows, hidden, has_channel_scales):
    """Small whole numbers and powers of two keep every step exact, the rounding to float8 aside."""
    draw, net = Draw(rows), Net()
    zero = np.zeros((), FLOAT8)
    x = draw.rng.integers(-4, 5, [2, rows, 32]).astype("f")

    def layer(name, values, columns, step):
        weights = draw.rng.integers(-2, 3, [values.shape[-1], columns])
        scales = np.float32(2.0 ** draw.rng.integers(-1, 1, [columns] * has_channel_scales))
        rounded = net.DequantizeLinear(net.QuantizeLinear(name, step, zero), step, zero)
        product = net.MatMul(rounded, net.DequantizeLinear(weights.astype(FLOAT8), scales, axis=1))
        left = np.clip(values / step, -448, 448).astype(FLOAT8).astype("d") * step
        return product, left @ (weights * scales)

    first = net.input(x)
    y, wanted = layer(first, x, hidden, np.float32(0.5))
    y, wanted = layer(net.Relu(y), np.maximum(wanted, 0), 32, np.float32(1 / 16))
    (found,) = run(device, net, net.Add(y, first), precision="fp16", products=2)
    # Tensor cores add float8 products with about the digits of fp16.
    assert_close(found, (wanted + x).astype("f"), 1e-3)
