"""The vendor-neutral tiles, on whatever matrix unit a device has, or else on plain FMAs."""

import re

import numpy as np
import pytest

import syclone
from gradients import DEVICES, differentiate, run_gradients
from harness import Case
from networks import Draw, Net, add_tail, assert_close
from quantized import Blocks
from ragged_attention import add_attention

GPUS = [device for device in DEVICES if device != "cpu"]

#: For results that are rounded to the precision once or twice.
ROUNDED = {"fp16": 1e-3, "bf16": 8e-3}

#: By a part of a device's description.
UNITS = {"NVIDIA": "Wmma", "ampere": "Wmma", "mi200": "Mfma", "arc": "Xmx8", "max": "Xmx16"}


@pytest.fixture(params=GPUS)
def device(request, monkeypatch):
    monkeypatch.setenv("SYCLONE_KERNELS", "generic")
    return request.param


@pytest.fixture
def unit(device):
    description = next(each.description for each in syclone.devices() if each.name == device)
    return UNITS.get(description.split()[0], "Fma")


def precision_of(seed):
    return "bf16" if seed % 4 == 3 else "fp16"


def has_kernel(kernels, name, unit):
    return any(re.match(f"gpu::matrix::{name}<gpu::matrix::{unit},", each) for each in kernels)


@pytest.mark.parametrize("seed", range(8))
def test_products(device, unit, seed):
    draw, net = Draw(seed), Net()
    m, n, k = draw.choice(5, 70, 131), draw.choice(7, 64, 136), draw.choice(8, 72, 264, 840)
    left, right = draw.choice(([], []), ([], []), ([2], [2]))
    y = net.MatMul(net.input(draw.eighths([*left, m, k])), draw.eighths([*right, k, n]))
    y = add_tail(net, draw, net.Add(y, draw.eighths([n])))
    case = Case.of(net, y, precision=precision_of(seed))
    assert len(case.compare_methods(device)) > 1
    assert has_kernel(case.compare(device), "Gemm", unit)


@pytest.mark.parametrize("seed", range(6))
def test_convolutions(device, unit, seed):
    draw, net = Draw(seed), Net()
    inputs, outputs, size = draw.choice(3, 24, 88), draw.choice(7, 72), draw.choice(2, 3)
    y = net.Conv(
        net.input(draw.eighths([2, inputs, *draw.integers(6, 11, 2)])),
        draw.eighths([outputs, inputs, size, 3]),
        strides=draw.integers(1, 2, 2),
        pads=draw.integers(0, 1, 4),
    )
    case = Case.of(net, add_tail(net, draw, y), precision=precision_of(seed))
    assert len(case.compare_methods(device)) > 1
    assert has_kernel(case.compare(device), "Gemm", unit)


@pytest.mark.parametrize("seed", range(4))
def test_gradients_of_filters(device, seed):
    draw, net = Draw(seed), Net()
    inputs, outputs = draw.choice(8, 24), draw.choice(8, 136)
    x = draw.eighths([2, inputs, 19, draw.choice(3, 17)])
    y = net.Conv(x, net.input(draw.eighths([outputs, inputs, 3, 3])), pads=[1] * 4)
    gradient, feeds = differentiate(net.model(y), net.feeds, [y], ["x0"])
    slopes = feeds[f"{y}_grad"] = draw.eighths(feeds[f"{y}_grad"].shape)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    (found,) = run_gradients(gradient, feeds, ["x0"], device, precision_of(seed))
    wanted = np.einsum("nohw,nihwyx->oiyx", slopes, windows)
    assert_close(found, wanted, ROUNDED[precision_of(seed)])


@pytest.mark.parametrize("rows", [1, 2, 16, 17, 64])
@pytest.mark.parametrize("seed", range(2, 4))
def test_weights_of_four_bits(device, unit, rows, seed):
    draw, net = Draw(seed + 4 * rows), Net()
    depth, zeros = draw.choice(40, 288, 1280), draw.choice(None, "packed", "floats")
    weights = Blocks.draw(draw, draw.choice(3, 72), depth, block=draw.choice(16, 32), zeros=zeros)
    x, precision = draw.eighths([rows, depth]), precision_of(seed)
    case = Case.of(
        net,
        weights.multiply(net, net.input(x)),
        expected=[np.float32(x @ weights.values.T)],
        precision=precision,
        tolerance=3 * ROUNDED[precision],  # The scales and the weights are rounded too.
    )
    kernels = " ".join(case.compare(device))
    if rows == 1:
        assert "Gemv<gpu::Nibbles" in kernels
    elif unit != "Fma":
        assert "Factors)2" in kernels


@pytest.mark.parametrize("seed", range(16))
def test_attention(device, unit, seed):
    """Scores grow along the keys, so sums are rescaled."""
    draw, net = Draw(seed), Net(24)
    queries, keys = draw.choice((64, 64), (9, 130), (70, 97), (12, 600))
    sizes = {"batch": 2, "heads": 2, "groups": draw.choice(1, 2), "queries": queries, "keys": keys}
    y, wanted = add_attention(
        net, draw, seed, **sizes, softcap=30.0 * (seed % 5 == 4), rise=draw.choice(0, 16)
    )
    precision = precision_of(seed)
    case = Case.of(
        net, y, expected=[np.float32(wanted)], precision=precision, tolerance=ROUNDED[precision]
    )
    assert has_kernel(case.compare(device), "Attention", unit)
