"""Every method that the tuner may choose on the CPU must give the right result."""

import numpy as np
import pytest
import torch

import syclone
from harness import Case
from networks import Draw, Net, add_tail, assert_close, oracle


def convolve(net, draw, x, inputs, outputs, size, **attributes):
    group = attributes.get("group", 1)
    shape = [outputs, inputs // group, size, size]
    weights = draw.array(shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    return net.Conv(x, weights, *[draw.array([outputs])] * draw.flag(), **attributes)


def with_outliers(draw, x, value):
    for _ in range(3):
        image, channel, row, column = (draw.integer(0, size - 1) for size in x.shape)
        if value == 0:
            x[image, :, row : row + 9, column : column + 9] = 0
        else:
            x[image, channel, draw.choice(0, row, -1), draw.choice(0, column, column)] = value
    return x


@pytest.mark.parametrize("seed", range(24))
def test_winograd(seed):
    draw, net = Draw(seed), Net()
    size = draw.choice(3, 3, 5)
    inputs, outputs = (draw.choice(16, 19, 32, 70, 132) for _ in range(2))
    x = net.input(draw.array([draw.integer(1, 3), inputs, *draw.integers(size, 30, 2)]))
    y = convolve(net, draw, x, inputs, outputs, size, pads=draw.integers(0, size, 4))
    assert "Winograd 4" in Case.of(net, add_tail(net, draw, y)).compare_methods("cpu")


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e7, 3e30, 0])
@pytest.mark.parametrize("seed", range(6))
def test_an_outlier_reaches_only_the_windows_that_hold_it(seed, value):
    """For 0, whole regions are blank, and their outputs must be exactly zero."""
    draw, net = Draw(seed), Net()
    size, inputs, outputs = draw.choice(3, 3, 5), draw.choice(16, 19, 70), draw.choice(16, 40, 70)
    x = with_outliers(draw, draw.array([2, inputs, *draw.integers(9, 30, 2)]), value)
    w, pads = draw.array([outputs, inputs, size, size]), draw.integers(0, size, 4)
    w[:, :, size // 2, size // 2] = 0
    terms = Net()
    sizes = terms.Conv(terms.input(np.nan_to_num(abs(x), posinf=0)), abs(w), pads=pads)
    (magnitude,) = oracle(terms.model(sizes), terms.feeds)
    y = net.Conv(net.input(x), draw.choice(net.weight, net.input)(w), pads=pads)
    y = net.Relu(y) if np.isfinite(value) and draw.flag() else y
    assert "Winograd 4" in Case.of(net, y, magnitude=magnitude).compare_methods("cpu")


@pytest.mark.parametrize("value", [np.nan, -1e7, 0])
@pytest.mark.parametrize("size", [3, 5])
def test_a_filters_gradient_beside_outliers(size, value):
    """The loss leaves out the windows that hold a no-data pixel, and a NaN lies in a corner."""
    draw = Draw(size)
    x = draw.array([4, 80, 26, 27])
    if np.isnan(value):
        x[1, 5, 0, 0] = value
    else:
        x = with_outliers(draw, x, value)
    spoiled = torch.tensor(abs(x) > 1e6).any(1, keepdim=True).float()
    is_left_out = torch.nn.functional.max_pool2d(spoiled, size, 1, size // 2).numpy() > 0
    seed = draw.array([4, 96, 26, 27]) * ~is_left_out
    w = draw.array([96, 80, size, size])
    graph = syclone.trace(lambda x, w: syclone.ops.Conv(x, w, pads=[size // 2] * 4), x=x, w=w)
    session = syclone.Session(syclone.grad(graph, "y", "w"), "cpu")
    assert "cpu::WinogradFactors" in session.prepare().kernels
    (found,) = session.run(["w_grad"], {"x": x, "w": w, "y_grad": seed})
    padded = np.pad(x.astype("d"), [(0, 0), (0, 0), *[(size // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
    wanted = np.tensordot(seed.astype("d"), windows, ([0, 2, 3], [0, 2, 3]))
    assert_close(found, wanted.astype("f"), 2e-5)  # As for the forward pass's transforms.


def test_winograd_with_the_most_channels():
    draw, net = Draw(0), Net()
    y = convolve(net, draw, net.input(draw.array([1, 2048, 34, 34])), 2048, 16, 3)
    # The sizes of an output's 18,432 terms add up to 86.
    assert "Winograd 6" in Case.of(net, y, magnitude=86).compare_methods("cpu")


@pytest.mark.parametrize("seed", range(36))
def test_separable_convolutions(seed):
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
    assert Case.of(net, y).compare_methods("cpu") == {"in bands", "in turn"}


@pytest.mark.parametrize("seed", range(18))
def test_few_rows(seed):
    draw, net = Draw(seed), Net()
    m, n, k = seed % 3 + 1, draw.choice(3, 67, 256, 1001), draw.choice(5, 64, 333)
    x, flips = net.input(draw.array([m, k])), seed % 2
    matrix, is_input = draw.array([n, k] if flips else [k, n]), seed % 4 == 1
    y = net.Gemm(x, net.input(matrix) if is_input else matrix, draw.array([n]), transB=flips)
    methods = Case.of(net, add_tail(net, draw, y)).compare_methods("cpu")
    assert "streamed" in methods
    assert ("streamed unpacked" in methods) == is_input


@pytest.mark.parametrize(("m", "n", "k"), [(31, 200, 1024), (500, 131, 1300), (7, 600, 20)])
def test_blockings(m, n, k):
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(draw.array([m, k])), draw.array([k, n]))
    assert len(Case.of(net, add_tail(net, draw, y)).compare_methods("cpu")) > 3


@pytest.mark.parametrize("seed", range(8))
def test_convolutions_read_and_write_within_concatenations(seed):
    draw, net = Draw(seed), Net()
    parts = [convolve(net, draw, net.input(draw.array([2, 5, 11, 9])), 5, 20, 1)]
    for _ in range(3):
        size = draw.choice(1, 3)
        x, inputs = draw.choice((net.Concat(*parts, axis=1), 20 * len(parts)), (parts[-1], 20))
        y = convolve(net, draw, x, inputs, 20, size, pads=[size // 2] * 4)
        parts.insert(draw.choice(0, len(parts), len(parts)), add_tail(net, draw, y))
    Case.of(net, net.Concat(*parts, parts[0], axis=1)).compare_methods("cpu")
