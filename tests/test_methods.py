"""Every method that the tuner may choose must give the right result."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, add_tail, assert_close, oracle

#: Winograd's transforms amplify rounding errors, the more so the larger their tile.
TOLERANCE = 2e-5


@pytest.fixture
def check_all_methods():
    """Compares a net's output with ONNX Runtime's under each method, and returns those."""

    def compare(net, output, device="cpu", precision="fp32"):
        setup = (device, 3, precision)
        empty = Net()
        cache = syclone.tune(empty.model(empty.Neg(empty.input([1.0]))), empty.feeds, *setup).file
        header = cache.read_text()
        model = net.model(output)
        (expected,) = oracle(model, net.feeds)
        kernels = syclone.Session(model, *setup).profile(net.feeds, 1).kernels
        offers = {kernel.problem: kernel.methods for kernel in kernels if kernel.problem}
        for turn in range(max(map(len, offers.values()))):
            chosen = {problem: names[turn % len(names)] for problem, names in offers.items()}
            cache.write_text(header + "".join(f"{p}\t{name}\n" for p, name in chosen.items()))
            session = syclone.Session(model, *setup)
            ran = session.profile(net.feeds, 1).kernels
            assert {k.problem: k.method for k in ran if k.problem} == chosen
            result = session.run(None, net.feeds)[0]
            assert_close(result, expected, TOLERANCE)
            np.testing.assert_array_equal(result, session.run(None, net.feeds)[0])
        return {name for names in offers.values() for name in names}

    return compare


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


@pytest.mark.skipif("cuda:0" not in map(str, syclone.devices()), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("seed", range(16))
def test_tiles_on_tensor_cores(check_all_methods, seed):
    draw, net = Draw(seed), Net()
    inputs, outputs, size = draw.choice(8, 64, 200), draw.choice(7, 256, 300), draw.choice(1, 3)
    x = net.input(draw.eighths([draw.choice(1, 9), inputs, *draw.integers(5, 40, 2)]))
    y = net.Conv(x, draw.eighths([outputs, inputs, size, size]), pads=[size // 2] * 4)
    precision = draw.choice("fp16", "bf16")
    assert "large tiles" in check_all_methods(net, add_tail(net, draw, y), "cuda", precision)
