"""Matrix products and convolutions, with what is fused into them."""

import ml_dtypes
import numpy as np
import pytest

import syclone
from networks import Draw, Net, add_tail

PRECISIONS = ("fp32", "fp16", "bf16")


@pytest.mark.parametrize("seed", range(36))
def test_matmul(check, seed):
    draw, net = Draw(seed), Net()
    m, n, k = (draw.choice(1, 5, 16, 33, 64, 130) for _ in range(3))
    batch = draw.integers(1, 3, draw.integer(0, 2))
    a = net.input(draw.eighths([*draw.broadcastable(batch), m, k] if seed % 7 else [k]))
    b = draw.choice(net.input, net.weight)(
        draw.eighths([*draw.broadcastable(batch), k, n] if seed % 5 else [k])
    )
    y = net.MatMul(a, b)
    if draw.flag():
        y = net.Add(y, draw.eighths([n if seed % 5 else 1]))
    # A vector's product is stored, and so rounded, before its tail.
    check(
        net, add_tail(net, draw, y), precision=PRECISIONS[seed % 3 if seed % 5 and seed % 7 else 0]
    )


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("m", "n", "k"), [(2, 70, 4100), (1700, 1400, 264), (18000, 40, 72), (7, 9, 0)]
)
def test_matmul_of_every_tiling(check, kernels, m, n, k, precision):
    if kernels == "portable" and m > 1000:
        pytest.skip("portable kernels have no tiles")
    draw, net = Draw(0), Net()
    y = net.Add(
        net.MatMul(net.input(draw.eighths([m, k])), draw.eighths([k, n])), draw.eighths([n])
    )
    check(net, net.Relu(y), precision=precision)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32", "int64"])
def test_matmul_types(check, dtype):
    draw, net = Draw(0), Net()
    check(net, net.MatMul(net.input(draw.array([2, 9, 20], dtype)), draw.array([20, 7], dtype)))


def draw_window(draw, rank, *, dilated):
    """Gives a window's attributes, and an image size that it fits."""
    kernel = [draw.choice(1, 2, 3, 3, 5) for _ in range(rank)]
    window = {"kernel_shape": kernel, "strides": draw.integers(1, draw.choice(1, 3), rank)}
    if draw.integer(0, 4) == 0:
        window["auto_pad"] = draw.choice("SAME_UPPER", "SAME_LOWER", "VALID")
        window["strides"] = list(map(min, window["strides"], kernel))
    else:
        window["pads"] = [draw.integer(0, size - 1) for size in kernel * 2]
        window["dilations"] = draw.integers(1, 1 + dilated, rank)
    return window, [2 * size + draw.integer(0, 18 // rank) for size in kernel]


@pytest.mark.parametrize("seed", range(60))
def test_conv(check, seed):
    draw, net = Draw(seed), Net()
    window, image = draw_window(draw, draw.choice(1, 2, 2, 2, 3), dilated=draw.flag())
    groups, inputs, outputs = draw.choice(
        (1, draw.choice(1, 3, 8, 20, 64), draw.choice(1, 7, 16, 72)),
        (1, draw.choice(3, 16, 40), draw.choice(24, 32)),
        (draw.integer(2, 4), draw.choice(1, 3, 8), draw.choice(2, 5, 16)),
        (draw.choice(3, 8, 44), 1, 1),
    )
    y = net.Conv(
        net.input(draw.eighths([draw.integer(1, 3), groups * inputs, *image])),
        draw.choice(net.weight, net.weight, net.input)(
            draw.eighths([groups * outputs, inputs, *window["kernel_shape"]])
        ),
        *[draw.eighths([groups * outputs])] * draw.flag(),
        group=groups,
        **window,
    )
    check(net, add_tail(net, draw, y), precision=PRECISIONS[seed % 3])


@pytest.mark.parametrize(
    ("image", "filter_shape", "pad"),
    [
        ([1, 600, 5, 5], [20, 600, 3, 3], 1),  # Deeper than a block of k.
        ([1, 8, 30, 30], [8, 8, 17, 17], 8),  # More padded taps than a mask has bits.
        ([6, 32, 56, 56], [128, 32, 3, 3], 1),  # The largest tile.
        ([2, 64, 13, 18], [48, 64, 3, 3], 0),
    ],
)
def test_conv_at_the_limits_of_the_kernels(check, kernels, image, filter_shape, pad):
    if kernels == "portable" and np.prod(image) > 1e5:
        pytest.skip("portable kernels have no tiles")
    draw, net = Draw(0), Net()
    y = net.Conv(net.input(draw.eighths(image)), draw.eighths(filter_shape), pads=[pad] * 4)
    # Each term of a sum is about 1, and Winograd's error is uneven over a tile.
    check(net, y, precision="fp16", magnitude=np.prod(filter_shape[1:]))


@pytest.mark.parametrize("seed", range(30))
def test_pool(check, seed):
    draw, net = Draw(seed), Net()
    window, image = draw_window(draw, draw.integer(1, 3), dilated=draw.flag())
    x = net.input(draw.array([2, draw.choice(1, 4, 37), *image]))
    window["ceil_mode"] = int("pads" in window and draw.flag())
    check(
        net,
        net.MaxPool(x, **window),
        net.AveragePool(x, count_include_pad=int(draw.flag()), **window),
    )


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_three_by_three(check, seed):
    draw, net = Draw(seed), Net()
    channels = draw.choice(4, 20, 48)
    y = net.Conv(
        net.input(draw.eighths([2, channels, *draw.integers(3, 18, 2)])),
        draw.eighths([channels, 1, 3, 3]),
        *[draw.eighths([channels])] * draw.flag(),
        group=channels,
        strides=draw.integers(1, 2, 2),
        pads=draw.integers(0, 2, 4),
    )
    check(net, add_tail(net, draw, y), precision=PRECISIONS[seed % 3])


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("odd", [0, 2.0**-24, 2.0**-25, 65504, 65536, 1 + 2.0**-11, -np.inf])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_weights_from_a_checkpoint_in_halves_lose_nothing(half, odd, rows):
    """The cpu reads them as halves, unless the odd one forbids it."""
    net, weights = Net(), np.float32(Draw(0).array([rows, 300]).astype(half))
    weights[0, -1] = odd
    y = net.MatMul(net.input(np.eye(rows, dtype="f"), ["rows", rows]), net.weight(weights, "w"))
    session = syclone.Session(net.model(y), "cpu")
    np.testing.assert_array_equal(session.run(None, net.feeds)[0][0], weights[0])
    many = np.eye(rows, dtype="f")[[0] * 9]
    np.testing.assert_array_equal(session.run(None, {"x0": many})[0][8], weights[0])
    session.set_weight("w", finer := weights * np.float32(1.0001))
    np.testing.assert_array_equal(session.run(None, net.feeds)[0][0], finer[0])
