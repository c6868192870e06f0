"""Every method that the tuner may choose on the CPU must give the right result."""

import numpy as np
import pytest

from networks import Draw, Net, add_tail


def convolve(net, draw, x, inputs, outputs, size, **attributes):
    group = attributes.get("group", 1)
    shape = [outputs, inputs // group, size, size]
    weights = draw.array(shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    return net.Conv(x, weights, *[draw.array([outputs])] * draw.flag(), **attributes)


@pytest.mark.parametrize("seed", range(24))
def test_winograd(check_all_methods, seed):
    draw, net = Draw(seed), Net()
    size = draw.choice(3, 3, 5)
    inputs, outputs = (draw.choice(16, 19, 32, 70, 132) for _ in range(2))
    x = net.input(draw.array([draw.integer(1, 3), inputs, *draw.integers(size, 30, 2)]))
    y = convolve(net, draw, x, inputs, outputs, size, pads=draw.integers(0, size, 4))
    assert "Winograd 4" in check_all_methods(net, add_tail(net, draw, y))


def test_winograd_with_the_most_channels(check_all_methods):
    draw, net = Draw(0), Net()
    y = convolve(net, draw, net.input(draw.array([1, 2048, 34, 34])), 2048, 16, 3)
    assert "Winograd 6" in check_all_methods(net, y)


@pytest.mark.parametrize("seed", range(36))
def test_separable_convolutions(check_all_methods, seed):
    draw, net = Draw(seed), Net()
    first, last = ((True, True), (True, False), (False, True))[seed % 3]
    wide = draw.choice(16, 24, 43, 96)
    narrow = draw.choice(3, 16, 21) if first else wide
    y = net.input(draw.array([draw.integer(1, 3), narrow, *draw.integers(15, 40, 2)]))
    if first:
        size = 3 if narrow == 3 else 1
        y = add_tail(net, draw, convolve(net, draw, y, narrow, wide, size, pads=[size // 2] * 4))
    size, stride = draw.choice((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))
    window = {"strides": [draw.integer(1, 4), stride], "pads": draw.integers(0, size, 4)}
    y = add_tail(net, draw, convolve(net, draw, y, wide, wide, size, group=wide, **window))
    if last:
        y = add_tail(net, draw, convolve(net, draw, y, wide, draw.choice(5, 24, 32), 1))
    assert check_all_methods(net, y) == {"in bands", "in turn"}


@pytest.mark.parametrize("seed", range(18))
def test_few_rows(check_all_methods, seed):
    draw, net = Draw(seed), Net()
    m, n, k = seed % 3 + 1, draw.choice(3, 67, 256, 1001), draw.choice(5, 64, 333)
    x, flips = net.input(draw.array([m, k])), seed % 2
    y = net.Gemm(x, draw.array([n, k] if flips else [k, n]), draw.array([n]), transB=flips)
    methods = check_all_methods(net, add_tail(net, draw, y))
    assert "streamed" in methods
    assert ("streamed unpacked" in methods) == bool(flips)


@pytest.mark.parametrize(("m", "n", "k"), [(31, 200, 1024), (500, 131, 1300), (7, 600, 20)])
def test_blockings(check_all_methods, m, n, k):
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(draw.array([m, k])), draw.array([k, n]))
    assert len(check_all_methods(net, add_tail(net, draw, y))) > 3


@pytest.mark.parametrize("seed", range(8))
def test_convolutions_read_and_write_within_concatenations(check_all_methods, seed):
    draw, net = Draw(seed), Net()
    parts = [convolve(net, draw, net.input(draw.array([2, 5, 11, 9])), 5, 20, 1)]
    for _ in range(3):
        size = draw.choice(1, 3)
        x, inputs = draw.choice((net.Concat(*parts, axis=1), 20 * len(parts)), (parts[-1], 20))
        y = convolve(net, draw, x, inputs, 20, size, pads=[size // 2] * 4)
        parts.insert(draw.choice(0, len(parts), len(parts)), add_tail(net, draw, y))
    check_all_methods(net, net.Concat(*parts, parts[0], axis=1))
