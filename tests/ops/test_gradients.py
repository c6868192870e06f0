"""Each gradient rule, to the second order, on every device and as saved."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812

from gradients import check_gradients, widened
from networks import Draw, Net


@pytest.fixture
def compare(monkeypatch):
    def run(net, outputs, function, **options):
        model = net.model(*([outputs] if isinstance(outputs, str) else outputs))
        check_gradients(model, widened(model), net.feeds, function, monkeypatch, **options)

    return run


def add_input(net, draw, array):
    """Leaves some axes open, and unrelated to all others."""
    return net.input(array, [draw.choice(size, None) for size in array.shape])


UNARY = {
    name: getattr(torch, name.lower())
    for name in "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Neg Reciprocal Relu "
    "Round Sigmoid Sign Sin Sinh Tan Tanh".split()
} | {
    "Elu": F.elu,
    "Gelu": F.gelu,
    "HardSwish": F.hardswish,
    "LeakyRelu": F.leaky_relu,
    "Mish": F.mish,
    "Selu": F.selu,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
}


@pytest.mark.parametrize("name", [*UNARY, "Acosh", "Log", "Sqrt"])
def test_unary(compare, name):
    draw, net = Draw(0), Net()
    x = np.float32(draw.rng.uniform(0.1, 0.9, [3, 8]) * draw.rng.choice([-1, 1], [3, 8]))
    x = net.input(x if name in UNARY else x + 2)
    # The product keeps a flat function from cutting the path.
    function = UNARY.get(name) or getattr(torch, name.lower())
    compare(net, net.Mul(getattr(net, name)(x), x), lambda x: function(x) * x)


def test_approximate_gelu_and_clip(compare):
    net = Net()
    y = net.Gelu(net.input(Draw(0).array([40]) * 2), approximate="tanh")
    y = net.Clip(y, np.float32(-0.1), np.float32(1.5))
    compare(net, y, lambda x: F.gelu(x, approximate="tanh").clamp(-0.1, 1.5))


BINARY = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Pow": torch.pow,
    "Mod": torch.fmod,
}


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("seed", range(4))
def test_binary_with_broadcasting(compare, name, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape(1)
    a, b = (
        add_input(net, draw, np.asarray(abs(draw.array(draw.broadcastable(shape))) + 0.5))
        for _ in "ab"
    )
    compare(net, getattr(net, name)(a, b, **({"fmod": 1} if name == "Mod" else {})), BINARY[name])


def test_where_and_casts(compare):
    draw, net = Draw(0), Net()
    a, b = net.input(draw.array([4, 8])), net.input(draw.array([8]))
    y = net.Cast(net.Cast(net.Where(net.Less(a, b), a, net.Mul(b, b)), to=11), to=1)
    compare(net, y, lambda a, b: torch.where(a < b, a, b * b))


def test_ties_zeros_and_kinks_follow_pytorch(compare):
    net = Net()
    a = net.input(np.float32([[0, 1, 1, 0], [2, 0, 2, 3], [1, 2, 3, 1]]))
    b = net.input(np.float32([0, 1, 2, 2]))
    outputs = [net.Max(a, b), net.Relu(a), net.Abs(a), net.Pow(a, b)]
    outputs += [net.ReduceMax(a, [1]), net.ReduceProd(a, [1])]

    def function(a, b):
        return a.maximum(b), a.relu(), a.abs(), a**b, a.amax(1, True), a.prod(1, True)

    compare(net, outputs, function, smooth=False)


def product_over(x, axes, keepdim):
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keepdim)
    return x


REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceProd": product_over,
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceL2": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("seed", range(3))
def test_reductions(compare, name, seed):
    draw, net = Draw(seed), Net()
    x = draw.array(draw.integers(2, 4, 3))
    axes, keeps = sorted({draw.integer(0, 2), draw.integer(0, 2)}), draw.flag()
    y = getattr(net, name)(add_input(net, draw, x), axes, keepdims=int(keeps))
    compare(net, y, lambda x: REDUCTIONS[name](x, axes, keeps))


@pytest.mark.parametrize("name", ["CumSum", "CumProd"])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_running_sums_and_products(compare, name, exclusive, has_zeros):
    net, x = Net(26), Draw(0).array([3, 6])
    x[1, 2] = x[2, 1] = x[2, 4] = 0 if has_zeros else 1

    def function(x):
        x = x.flip(1)
        x = F.pad(x, (1, -1), value=float(name == "CumProd")) if exclusive else x
        return getattr(x, name.lower())(1).flip(1)

    y = getattr(net, name)(net.input(x), np.int64(1), exclusive=exclusive, reverse=1)
    compare(net, y, function, smooth=not has_zeros)


MOVES = {
    "transpose": (lambda n, x: n.Transpose(x, perm=[2, 0, 1]), lambda x: x.permute(2, 0, 1)),
    "reshape": (lambda n, x: n.Reshape(x, [0, -1]), lambda x: x.flatten(1)),
    "expand": (
        lambda n, x: n.Expand(n.Unsqueeze(x, [1]), [2, 1, 1, 1, 1]),
        lambda x: x[:, None].expand(2, -1, -1, -1, -1),
    ),
    "slice": (
        lambda n, x: n.Slice(x, [1, -1], [9, 0], [1, 2], [2, -2]),
        lambda x: x[:, 1::2, 1:].flip(2)[..., ::2],
    ),
    "split": (lambda n, x: n.Split(x, [1, 3], axis=1, outputs=2), lambda x: x.split([1, 3], 1)),
    "concat": (lambda n, x: n.Concat(x, n.Neg(x), x, axis=1), lambda x: torch.cat([x, -x, x], 1)),
    "tile": (lambda n, x: n.Tile(x, [2, 1, 3]), lambda x: x.repeat(2, 1, 3)),
    "pad": (lambda n, x: n.Pad(x, [0, 1, -1, 0, 0, 2]), lambda x: F.pad(x, (-1, 2, 1, 0))),
    "reflect": (
        lambda n, x: n.Pad(x, [0, 0, 2, 0, 0, 1], mode="reflect"),
        lambda x: F.pad(x, (2, 1), "reflect"),
    ),
    "trilu": (lambda n, x: n.Trilu(x), torch.triu),
    "top_k": (lambda n, x: n.TopK(x, [3], outputs=2)[0], lambda x: x.topk(3)[0]),
    "rows": (
        lambda n, x: n.Gather(x, [[2, 0], [-1, 2]]),
        lambda x: x[torch.tensor([[2, 0], [-1, 2]])],
    ),
    "columns": (lambda n, x: n.Gather(x, [4, 4, 1], axis=2), lambda x: x[..., [4, 4, 1]]),
    "tuples": (
        lambda n, x: n.GatherND(x, [[0, 1], [2, 3], [0, 1]]),
        lambda x: x[[0, 2, 0], [1, 3, 1]],
    ),
    "batched tuples": (
        lambda n, x: n.GatherND(x, [[1], [3], [0]], batch_dims=1),
        lambda x: x[[0, 1, 2], [1, 3, 0]],
    ),
    "einsum": (
        lambda n, x: n.Einsum(x, x, equation="abc,adc->bd"),
        lambda x: torch.einsum("abc,adc->bd", x, x),
    ),
    "softmax": (lambda n, x: n.Softmax(x, axis=1), lambda x: x.softmax(1)),
    "log_softmax": (lambda n, x: n.LogSoftmax(x), lambda x: x.log_softmax(-1)),
    "determinant": (lambda n, x: n.Det(n.Slice(x, [0], [4], [2])), lambda x: x[..., :4].det()),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("shape", [[3, 4, 8], ["a", "b", "c"]], ids=["fixed", "open"])
def test_one_operand(compare, name, shape):
    net, (build, function) = Net(), MOVES[name]
    y = build(net, net.Tanh(net.input(Draw(0).array([3, 4, 8]), shape)))
    compare(net, y, lambda x: function(x.tanh()))


def test_the_value_of_padding(compare):
    draw, net = Draw(0), Net()
    y = net.Pad(net.input(draw.array([5])), [2, 1], net.input(draw.array([])))
    compare(net, y, lambda x, value: torch.cat([value.expand(2), x, value[None]]))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatter_and_gather_elements(compare, reduction):
    draw, net = Draw(0), Net()
    places = np.array([[0, 3, 1], [2, 0, 4]] if reduction == "none" else [[0, 3, 0], [2, 2, 2]])
    x, updates = net.input(draw.array([2, 5])), net.input(draw.array([2, 3]))
    y = net.ScatterElements(x, places, updates, axis=1, reduction=reduction)

    def function(x, updates):
        index = torch.tensor(places)
        if reduction == "none":
            y = x.scatter(1, index, updates)
        else:
            y = x.scatter_reduce(
                1, index, updates, {"add": "sum", "mul": "prod"}.get(reduction, "a" + reduction)
            )
        return y, y.gather(1, index)

    compare(net, [y, net.GatherElements(y, places, axis=1)], function)


@pytest.mark.parametrize("seed", range(8))
def test_matmul(compare, seed):
    draw, net = Draw(seed), Net()
    m, n, k = (draw.choice(1, 5, 16, 67) for _ in range(3))
    batch = draw.integers(1, 3, draw.integer(0, 2))
    a = add_input(net, draw, draw.array([*draw.broadcastable(batch), m, k]))
    b = add_input(net, draw, draw.array([*draw.broadcastable(batch), k, n]))
    compare(net, net.MatMul(a, b), torch.matmul)


@pytest.mark.parametrize("turns", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm(compare, turns):
    draw, net = Draw(0), Net()
    operands = [net.input(draw.array(shape)) for shape in ([12, 12], [12, 12], [12])]
    y = net.Gemm(*operands, transA=turns[0], transB=turns[1], alpha=0.5)
    compare(
        net,
        y,
        lambda a, b, c: torch.addmm(c, a.T if turns[0] else a, b.T if turns[1] else b, alpha=0.5),
    )


def draw_window(draw, rank):
    kernel = draw.integers(1, 3, rank)
    strides, dilations = draw.integers(1, 3, rank), [draw.choice(1, 1, 2) for _ in kernel]
    pads = [draw.integer(0, size - 1) for size in kernel * 2]
    sizes = [(k - 1) * d + 1 + draw.integer(0, 5) for k, d in zip(kernel, dilations, strict=True)]
    return kernel, sizes, {"strides": strides, "dilations": dilations, "pads": pads}


def padded(x, pads, value=0.0):
    rank = len(pads) // 2
    return F.pad(
        x, [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)], value=value
    )


@pytest.mark.parametrize("seed", range(30))
def test_conv(compare, seed):
    draw, net = Draw(seed), Net()
    rank = draw.choice(1, 2, 2, 2, 3)
    kernel, sizes, window = draw_window(draw, rank)
    groups, inputs, outputs = draw.choice(
        (1, 3, 8), (1, 16, 20), (2, 3, 2), (8, 1, 1), (3, 1, 1), (32, 1, 1), (2, 1, 2)
    )
    pads = window["pads"]
    if seed % 5 == 0:
        window |= {
            "auto_pad": draw.choice("SAME_UPPER", "SAME_LOWER"),
            "dilations": [1] * rank,
            "pads": None,
        }
        totals = [
            max((-(-n // s) - 1) * s + k - n, 0)
            for n, s, k in zip(sizes, window["strides"], kernel, strict=True)
        ]
        halves = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = [
            pad
            for half in halves[:: 1 if window["auto_pad"] == "SAME_UPPER" else -1]
            for pad in half
        ]
    x = draw.array([2, groups * inputs, *sizes])
    x = net.input(x, ["n", x.shape[1], *(draw.choice(size, None) for size in sizes)])
    w, b = (
        net.input(draw.array(shape))
        for shape in ([groups * outputs, inputs, *kernel], [groups * outputs])
    )
    conv = getattr(F, f"conv{rank}d")
    compare(
        net,
        net.Conv(x, w, b, group=groups, **window),
        lambda x, w, b: conv(
            padded(x, pads), w, b, window["strides"], 0, window["dilations"], groups
        ),
    )


@pytest.mark.parametrize("seed", range(5))
def test_conv_transpose(compare, seed):
    draw, net = Draw(seed), Net()
    kernel, sizes, window = draw_window(draw, 2)
    groups, pads = draw.choice(1, 2), [pad // 2 for pad in window["pads"][:2]]
    x, w = (net.input(draw.array(shape)) for shape in ([2, 4, *sizes], [4, 3, *kernel]))
    compare(
        net,
        net.ConvTranspose(x, w, group=groups, **(window | {"pads": pads * 2})),
        lambda x, w: F.conv_transpose2d(
            x, w, None, window["strides"], pads, 0, groups, window["dilations"]
        ),
    )


@pytest.mark.parametrize("kind", ["max", "average", "padded average", "norm"])
@pytest.mark.parametrize("seed", range(5))
def test_pooling(compare, kind, seed):
    draw, net = Draw(seed), Net()
    rank = draw.choice(1, 2, 2, 3)
    kernel, sizes, window = draw_window(draw, rank)
    x = add_input(net, draw, draw.array([2, draw.choice(3, 8, 32), *sizes]))
    pads = [draw.integer(0, size // 2) if kind != "norm" else 0 for size in kernel]
    rounds_up = kind != "norm" and draw.flag()
    given = {
        "kernel_shape": kernel,
        "strides": window["strides"],
        "pads": pads * 2,
        "ceil_mode": int(rounds_up),
    }
    arguments = kernel, window["strides"], pads
    if kind == "max":
        y, function = (
            net.MaxPool(x, **given),
            lambda x: getattr(F, f"max_pool{rank}d")(x, *arguments, 1, rounds_up),
        )
    elif kind == "norm":
        y, function = (
            net.LpPool(x, **given),
            lambda x: getattr(F, f"lp_pool{rank}d")(
                x, 2, *(a[0] if rank == 1 else a for a in arguments[:2])
            ),
        )
    else:
        counts = kind == "padded average"
        y = net.AveragePool(x, **given, count_include_pad=int(counts))
        function = lambda x: getattr(F, f"avg_pool{rank}d")(x, *arguments, rounds_up, counts)  # noqa: E731
    compare(net, y, function)


def test_the_first_of_equal_maxima_takes_the_gradient(compare):
    net = Net()
    x = net.input(np.float32(Draw(0).array([2, 8, 7, 7]) > 0.5))
    y = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    compare(net, y, lambda x: F.max_pool2d(x, 3, 2, 1), smooth=False)


NORMS = {
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "running": lambda x, w, b: F.batch_norm(x, torch.ones_like(w), torch.ones_like(w), w, b),
    "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    "layer": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
}


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("channels", [6, 40])
def test_normalisations(compare, kind, channels):
    draw, net = Draw(0), Net(21)
    x = net.input(draw.array([3, channels, 5, channels]) + 3, ["n", channels, "h", channels])
    operands = x, net.input(draw.array([channels])), net.input(draw.array([channels]))
    ones = [np.ones(channels, "f")] * 2
    y = {
        "batch": lambda: net.BatchNormalization(*operands, *ones, training_mode=1, outputs=3)[0],
        "running": lambda: net.BatchNormalization(*operands, *ones),
        "instance": lambda: net.InstanceNormalization(*operands),
        "layer": lambda: net.LayerNormalization(*operands),
        "group": lambda: net.GroupNormalization(*operands, num_groups=2),
    }[kind]()
    compare(net, y, NORMS[kind])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(compare, mode):
    net = Net()
    x = net.input(Draw(0).array([2, 3, 4, 5]))
    y = net.Resize(x, "", np.float32([1, 1, 2, 2]), mode=mode)
    compare(
        net,
        y,
        lambda x: F.interpolate(x, scale_factor=2, mode=mode if mode == "nearest" else "bi" + mode),
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(compare, padding):
    draw, net = Draw(0), Net()
    y = net.GridSample(
        net.input(draw.array([2, 3, 4, 5])),
        net.input(draw.array([2, 3, 2, 2])),
        padding_mode=padding,
    )
    compare(
        net, y, lambda x, grid: F.grid_sample(x, grid, padding_mode=padding, align_corners=False)
    )


@pytest.mark.parametrize("seed", range(10))
def test_attention(compare, seed):
    draw, net = Draw(seed), Net()
    queries, keys, depth = draw.choice(1, 7, 70), draw.choice(5, 33, 80), draw.choice(8, 20)
    heads = draw.choice(1, 3)
    q = net.input(draw.array([2, 3, queries, depth]))
    k, v = (net.input(draw.array([2, heads, keys, size])) for size in (depth, 16))
    mask = draw.array([2, 1, queries, keys], "bool") | (np.arange(keys) == 0)
    bias, has_mask = draw.array([queries, keys]), draw.flag()
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), np.float32(0.25))
    scores = net.Add(scores, net.input(bias) if seed % 3 == 0 else bias)
    scores = net.Where(mask, scores, np.float32(-np.inf)) if has_mask else scores

    def function(q, k, v, bias=torch.tensor(bias)):  # noqa: B008
        scores = q @ k.mT * 0.25 + bias
        return (scores.masked_fill(~torch.tensor(mask), -np.inf) if has_mask else scores).softmax(
            -1
        ) @ v

    compare(net, net.MatMul(net.Softmax(scores), v), function)
