"""Convolutions, pooling, normalisations, resampling and attention."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812

from cases.registry import N, add, add_layer, cases, partly_open
from harness import Case
from networks import Net

add_layer("softmax", lambda n, x: n.Softmax(x, axis=1), lambda x: x.softmax(1))
add_layer("log_softmax", lambda n, x: n.LogSoftmax(x), lambda x: x.log_softmax(-1))


def draw_window(draw, rank):
    kernel = draw.integers(1, 3, rank)
    strides, dilations = draw.integers(1, 3, rank), [draw.choice(1, 1, 2) for _ in kernel]
    pads = [draw.integer(0, size - 1) for size in kernel * 2]
    sizes = [(k - 1) * d + 1 + draw.integer(0, 5) for k, d in zip(kernel, dilations, strict=True)]
    return kernel, sizes, {"strides": strides, "dilations": dilations, "pads": pads}


def padded(x, pads):
    """`pads` are in ONNX's order. Negative ones crop."""
    rank = len(pads) // 2
    return F.pad(x, [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)])


def same_pads(sizes, kernel, strides, auto_pad):
    totals = [
        max((-(-n // s) - 1) * s + k - n, 0) for n, s, k in zip(sizes, strides, kernel, strict=True)
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if auto_pad == "SAME_UPPER" else more + less


@cases(30)
def conv(draw, scale):
    net, rank = Net(), draw.choice(1, 2, 2, 2, 3)
    kernel, sizes, window = draw_window(draw, rank)
    groups, inputs, outputs = draw.choice(
        (1, 3, 8), (1, 16, 20), (2, 3, 2), (8, 1, 1), (3, 1, 1), (32, 1, 1), (2, 1, 2)
    )
    pads = window["pads"]
    if draw.seed % 5 == 0:
        auto_pad = draw.choice("SAME_UPPER", "SAME_LOWER")
        window |= {"auto_pad": auto_pad, "dilations": [1] * rank, "pads": None}
        pads = same_pads(sizes, kernel, window["strides"], auto_pad)
    x = draw.array([2 * scale, groups * inputs, *sizes])
    x = net.input(x, ["n", x.shape[1], *(draw.choice(size, None) for size in sizes)])
    w = net.input(draw.array([groups * outputs, inputs, *kernel]))
    b = net.input(draw.array([groups * outputs]))

    def function(x, w, b):
        convolve = getattr(F, f"conv{rank}d")
        return convolve(padded(x, pads), w, b, window["strides"], 0, window["dilations"], groups)

    return Case.of(net, net.Conv(x, w, b, group=groups, **window), function)


@cases(30)
def conv_transpose(draw, scale):
    net, rank, groups = Net(), draw.integer(1, 3), draw.integer(1, 2)
    kernel, strides = draw.integers(1, 4, rank), draw.integers(1, 3, rank)
    x = draw.array([2 * scale, 3 * groups, *draw.integers(4, 6, rank)])
    x = net.input(x, draw.choice(x.shape, ["n", x.shape[1], *"abc"[:rank]]))
    w = net.weight(draw.array([3 * groups, draw.integer(1, 4), *kernel]))
    dilations, pads = draw.integers(1, 2, rank), draw.integers(0, 1, 2 * rank)
    extra = [draw.integer(0, stride - 1) for stride in strides]
    y = net.ConvTranspose(
        x, w, group=groups, strides=strides, dilations=dilations, pads=pads, output_padding=extra
    )

    def function(x, w):
        y = getattr(F, f"conv_transpose{rank}d")(x, w, None, strides, 0, extra, groups, dilations)
        return padded(y, [-pad for pad in pads])

    return Case.of(net, y, function, operands=[x, w])


@cases(5, kind=["max", "average", "padded_average", "norm"])
def pool(draw, scale, kind):
    net, rank = Net(), draw.choice(1, 2, 2, 3)
    kernel, sizes, window = draw_window(draw, rank)
    x = partly_open(net, draw, draw.array([2 * scale, draw.choice(3, 8, 32), *sizes]))
    pads = [draw.integer(0, size // 2) if kind != "norm" else 0 for size in kernel]
    rounds_up, strides = kind != "norm" and draw.flag(), window["strides"]
    given = {
        "kernel_shape": kernel,
        "strides": strides,
        "pads": pads * 2,
        "ceil_mode": int(rounds_up),
    }
    if kind == "max":
        y, name = net.MaxPool(x, **given), "max"
        arguments = kernel, strides, pads, 1, rounds_up
    elif kind == "norm":
        y, name = net.LpPool(x, **given), "lp"
        arguments = (2, *kernel, *strides) if rank == 1 else (2, kernel, strides)
    else:
        counts = kind == "padded_average"
        y, name = net.AveragePool(x, **given, count_include_pad=int(counts)), "avg"
        arguments = kernel, strides, pads, rounds_up, counts
    return Case.of(net, y, lambda x: getattr(F, f"{name}_pool{rank}d")(x, *arguments))


@cases()
def pool_of_equal_maxima(draw, scale):
    """The first of them takes the gradient."""
    net = Net()
    x = net.input(np.float32(draw.array([2 * scale, 8, 7, 7]) > 0.5))
    y = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return Case.of(net, y, lambda x: F.max_pool2d(x, 3, 2, 1), smooth=False)


NORMS = {
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "running": lambda x, w, b: F.batch_norm(x, torch.ones_like(w), torch.ones_like(w), w, b),
    "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    "layer": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
}


@cases(kind=NORMS, channels=[6, 40])
def norm(draw, scale, kind, channels):
    net = Net(21)
    x = draw.array([3 * scale, channels, 5, channels]) + 3
    x = net.input(x, ["n", channels, "h", channels])
    operands = x, net.input(draw.array([channels])), net.input(draw.array([channels]))
    ones = [np.ones(channels, "f")] * 2
    y = {
        "batch": lambda: net.BatchNormalization(*operands, *ones, training_mode=1, outputs=3)[0],
        "running": lambda: net.BatchNormalization(*operands, *ones),
        "instance": lambda: net.InstanceNormalization(*operands),
        "layer": lambda: net.LayerNormalization(*operands),
        "group": lambda: net.GroupNormalization(*operands, num_groups=2),
    }[kind]()
    # ONNX Runtime's group norm loses digits to the mean, so PyTorch in float64 is the oracle.
    exact = NORMS[kind](*(torch.tensor(x).double() for x in net.feeds.values()))
    return Case.of(net, y, NORMS[kind], expected=[exact.float().numpy()])


@cases(mode=["nearest", "linear", "cubic"])
def resize(draw, scale, mode):
    net, named = Net(), mode if mode == "nearest" else "bi" + mode
    x = net.input(draw.array([2 * scale, 3, 4, 5]))
    y = net.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode)
    return Case.of(net, y, lambda x: F.interpolate(x, scale_factor=2, mode=named))


@cases(24)
def grid_sample(draw, scale):
    net, mode = Net(), draw.choice("linear", "nearest", "cubic")
    rank = 2 if mode == "cubic" else draw.integer(2, 3)
    padding = draw.choice("zeros", "reflection", "zeros" if mode == "cubic" else "border")
    x = net.input(draw.array([2 * scale, 3, *draw.integers(2, 7, rank)]))
    places = draw.array([2 * scale, *draw.integers(1, 5, rank), rank]) * 0.8
    grid = net.input(places)
    aligned, named = draw.flag(), mode if mode == "nearest" else "bi" + mode
    y = net.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=int(aligned))

    def function(x, grid=None):
        grid = torch.tensor(places).double() if grid is None else grid
        return F.grid_sample(x, grid, named, padding, aligned)

    # The nearest pixel has no gradient for its place.
    operands = [x] if mode == "nearest" else [x, grid]
    return Case.of(net, y, function, operands=operands, tolerance=2e-5)


for padding in ("zeros", "border", "reflection"):
    add(
        f"grid_sample-{padding}",
        lambda n, x, grid, mode=padding: n.GridSample(x, grid, padding_mode=mode),
        partial(F.grid_sample, padding_mode=padding, align_corners=False),
        [N, 3, 4, 5],
        [N, 3, 2, 2],
        tolerance=2e-5,
    )


@cases(10)
def attention(draw, scale):
    net, batch = Net(), 2 * scale
    queries, keys, depth = draw.choice(1, 7, 70), draw.choice(5, 33, 80), draw.choice(8, 20)
    heads = draw.choice(1, 3)
    q = net.input(draw.array([batch, 3, queries, depth]))
    k, v = (net.input(draw.array([batch, heads, keys, size])) for size in (depth, 16))
    mask = draw.array([batch, 1, queries, keys], "bool") | (np.arange(keys) == 0)
    bias, has_mask = draw.array([queries, keys]), draw.flag()
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), np.float32(0.25))
    scores = net.Add(scores, net.input(bias) if draw.seed % 3 == 0 else bias)
    scores = net.Where(mask, scores, np.float32(-np.inf)) if has_mask else scores

    def function(q, k, v, given=None):
        scores = q @ k.mT * 0.25 + (torch.tensor(bias) if given is None else given)
        scores = scores.masked_fill(~torch.tensor(mask), -np.inf) if has_mask else scores
        return scores.softmax(-1) @ v

    return Case.of(net, net.MatMul(net.Softmax(scores), v), function)
