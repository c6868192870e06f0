"""Depthwise, grouped and misaligned convolutions, and where NaNs and infinities reach in them."""

import numpy as np
import pytest
import torch

import syclone
from networks import Draw, Net, assert_close

TOLERANCES = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 3e-3, "bf16": 2e-2}


def convolve(x, filters, bias=None, **options):
    """In float64, by a sum over each window, so that nothing else spreads a NaN."""
    wide = [None if a is None else torch.from_numpy(a).double() for a in (x, filters, bias)]
    return torch.nn.functional.conv2d(*wide, **options).float().numpy()


def compare(device, precision, net, y, wanted):
    session = syclone.Session(net.model(y), device, precision=precision)
    (found,) = session.run(None, net.feeds)
    assert_close(found, wanted, TOLERANCES[precision])
    return session.prepare({name: x.shape for name, x in net.feeds.items()}).kernels


def through_product(net, x):
    """The same image, stored as the result of a product is."""
    return net.Conv(net.input(x), np.ones([x.shape[1], 1, 1, 1], "f"), group=x.shape[1])


@pytest.mark.parametrize("seed", range(36))
def test_depthwise(device, seed):
    draw, net = Draw(seed), Net()
    taps, stride = [(3, 1), (5, 1), (7, 1), (3, 2), (5, 2), (7, 2)][seed % 6]
    channels, dilation = draw.choice(4, 20, 48, 500), draw.choice(1, 1, 2, 3)
    x = draw.array([2, channels, draw.integer(19, 23), draw.integer(19, 40)])
    filters, bias = draw.array([channels, 1, draw.choice(taps, 1, 6), taps]), draw.array([channels])
    pads = draw.integers(0, 5, 2)
    wanted = convolve(
        x, filters, bias, stride=stride, padding=pads, dilation=dilation, groups=channels
    )
    window = {"strides": [stride] * 2, "pads": pads * 2, "dilations": [dilation] * 2}
    y = net.Conv(through_product(net, x), filters, bias, group=channels, **window)
    residual = draw.array(wanted.shape)
    y = net.Relu(net.Add(y, through_product(net, residual)))
    compare(device, draw.choice("fp32", "fp16", "bf16"), net, y, np.maximum(wanted + residual, 0))


@pytest.mark.parametrize(("taps", "dilation"), [(3, 1), (5, 2), (7, 1)])
def test_depthwise_that_fills_a_gpu(device, taps, dilation):
    draw, net = Draw(taps), Net()
    x, filters = draw.array([3, 256, 32, 31]), draw.array([256, 1, taps, taps])
    x = np.tile(x, (4 if device.startswith("cuda") else 1, 1, 1, 1))
    pad = taps // 2 * dilation
    y = net.Conv(
        through_product(net, x), filters, group=256, pads=[pad] * 4, dilations=[dilation] * 2
    )
    compare(
        device, "fp16", net, y, convolve(x, filters, padding=pad, dilation=dilation, groups=256)
    )


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [
        (32, 4, 4),
        (6, 8, 8),
        (4, 16, 16),
        (5, 24, 24),
        (7, 24, 24),
        (2, 64, 64),
        (9, 2, 2),
        (6, 3, 5),
        (3, 96, 8),
    ],
)
def test_groups_keep_their_infinities_to_themselves(device, precision, groups, inputs, outputs):
    draw, net = Draw(groups * inputs), Net()
    x = draw.array([2, groups * inputs, 13, 11])
    x[0, inputs, 2, 3], x[1, 0, 7, 7], x[1, -1, 12, 10] = np.inf, np.nan, -np.inf
    filters, bias = draw.array([groups * outputs, inputs, 3, 3]), draw.array([groups * outputs])
    stride = draw.integer(1, 2)
    y = net.Relu(
        net.Conv(net.input(x), filters, bias, group=groups, pads=[1] * 4, strides=[stride] * 2)
    )
    wanted = convolve(x, filters, bias, padding=1, stride=stride, groups=groups)
    compare(device, precision, net, y, np.maximum(wanted, 0))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("channels", [3, 4, 10, 58])
def test_misaligned_channels_keep_their_infinities(device, precision, channels):
    draw, net = Draw(channels), Net()
    x = draw.array([2, 16, 9, 9])
    x[0, 3, 4, 4] = np.inf
    first, middle = abs(draw.array([channels, 16, 1, 1])), abs(draw.array([channels, 1, 3, 3]))
    last = abs(draw.array([16, channels, 1, 1])) * np.sign(draw.array([16, 1, 1, 1]))
    y = net.Relu(net.Conv(net.Conv(net.Conv(net.input(x), first), middle, group=channels), last))
    wanted = convolve(convolve(convolve(x, first), middle, groups=channels), last)
    compare(device, precision, net, y, np.maximum(wanted, 0))


@pytest.mark.parametrize(("channels", "dilation"), [(16, 9), (600, 4), (1100, 12)])
def test_taps_that_lie_wholly_in_the_padding(device, channels, dilation):
    draw, net = Draw(0), Net()
    x, filters = draw.array([2, channels, 8, 14]), draw.array([21, channels, 3, 3])
    bias = draw.array([21])
    y = net.Conv(net.input(x), filters, bias, pads=[dilation] * 4, dilations=[dilation] * 2)
    compare(device, "fp32", net, y, convolve(x, filters, bias, padding=dilation, dilation=dilation))
