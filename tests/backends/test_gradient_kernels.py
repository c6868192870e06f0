"""The tuned backward kernels at sizes that fill their tiles and split their sums.

The data are eighths, which 16 bits hold, so only a stored result is rounded.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import syclone
from gradients import assert_all_close, differentiate, pytorch_gradients, run_gradients
from harness import try_methods
from networks import Draw, Net, is_hopper


@pytest.fixture(params=["fp32", "tf32", "fp16", "bf16"])
def compare(request, device):
    precision = request.param
    if (
        not device.startswith("cuda")
        and precision != "fp32"
        and (device == "cpu" or precision != "bf16")
    ):
        pytest.skip("it has no kernels of its own for this")

    def run(net, y, function):
        """Gives the names of the kernels, and their problems."""
        wrt = [name for name, x in net.feeds.items() if x.dtype.kind == "f"]
        gradient, feeds = differentiate(net.model(y), net.feeds, [y], wrt)
        seed = feeds[f"{y}_grad"] = Draw(9).eighths(feeds[f"{y}_grad"].shape)
        wide = [np.float64(x) if x.dtype.kind == "f" else x for x in net.feeds.values()]
        wanted = pytorch_gradients(function, wide, [np.float64(seed)])
        tolerance = {"fp32": 2e-5, "bf16": 1.5e-2}.get(precision, 2e-3)
        assert_all_close(run_gradients(gradient, feeds, wrt, device, precision), wanted, tolerance)
        session = syclone.Session(gradient, device, precision=precision)
        kernels = " ".join(f"{k.name} {k.problem}" for k in session.profile(feeds, 1).kernels)
        if "halves" in kernels:
            for session, _ in try_methods(gradient, feeds, device, precision):
                assert_all_close(session.run([f"{x}_grad" for x in wrt], feeds), wanted, tolerance)
        return kernels

    run.precision = precision
    run.is_on_gpu = device != "cpu"
    run.has_training_products = precision.endswith("16") and is_hopper(device)
    return run


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([3000, 70], [70, 130]),
        ([2, 100, 520], [520, 600]),
        ([6, 129, 64], [6, 64, 200]),
        ([9, 1100], [1100, 1030]),
        ([70, 5], [5, 3]),
    ],
)
@pytest.mark.parametrize("is_turned", [False, True])
def test_matmul(compare, a, b, is_turned):
    draw, net = Draw(0), Net()
    x, w = (
        net.input(draw.eighths(a)),
        net.input(draw.eighths([*b[:-2], b[-1], b[-2]] if is_turned else b)),
    )
    w = net.Transpose(w, perm=[*range(len(b) - 2), len(b) - 1, len(b) - 2]) if is_turned else w
    kernels = compare(net, net.MatMul(x, w), lambda x, w: x @ (w.mT if is_turned else w))
    assert "Outer" in kernels or "both across" in kernels or compare.precision == "tf32"


@pytest.mark.parametrize(
    ("rows", "inner", "outer"), [(333, 328, 72), (40, 64, 264), (4300, 640, 520)]
)
@pytest.mark.parametrize("activation", ["Relu", "Gelu"])
@pytest.mark.parametrize("is_turned", [False, True])
def test_products_around_an_activation(compare, rows, inner, outer, activation, is_turned):
    draw, net = Draw(0), Net()

    def linear(x, inputs, outputs, scale):
        w = net.input(draw.eighths([outputs, inputs] if is_turned else [inputs, outputs]) * scale)
        return net.Gemm(x, w, net.input(draw.eighths([outputs])), transB=is_turned)

    x = net.input(draw.eighths([rows, outer]))
    hidden = getattr(net, activation)(linear(x, outer, inner, 1 / 16))

    def function(x, *weights):
        up, down = (w if is_turned else w.T for w in weights[::2])
        hidden = getattr(F, activation.lower())(F.linear(x, up, weights[1]))
        return x + F.linear(hidden, down, weights[3])

    kernels = compare(net, net.Add(x, linear(hidden, inner, outer, 1)), function)
    assert ("slope" in kernels) == compare.has_training_products


def test_a_relu_between_two_users_of_an_image(compare):
    draw, net = Draw(0), Net()
    x, first, second = (
        net.input(draw.eighths(shape))
        for shape in ([3, 40, 9, 11], [136, 40, 1, 1], [136, 136, 1, 1])
    )
    hidden = net.Relu(net.Conv(x, first))

    def function(x, first, second):
        hidden = F.conv2d(x, first).relu()
        return F.conv2d(F.conv2d(hidden, second) + hidden, second)

    kernels = compare(net, net.Conv(net.Add(net.Conv(hidden, second), hidden), second), function)
    assert ("slope" in kernels) == compare.has_training_products


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "rank"),
    [(700, 520, 584, 8), (37, 64, 64, 3), (20000, 64, 128, 64)],
)
@pytest.mark.parametrize("is_turned", [False, True])
def test_a_low_rank_adapter(compare, rows, inputs, outputs, rank, is_turned):
    draw, net = Draw(0), Net()
    shapes = ([rows, inputs], [rank, inputs], [outputs, rank], [rows, outputs])
    x, down, up, stream = (net.input(draw.eighths(shape) / 4) for shape in shapes)
    base = draw.eighths([inputs, outputs])
    y = net.Gemm(x, base.T if is_turned else base, transB=is_turned)
    y = net.Add(y, net.Gemm(net.Gemm(x, down, transB=1), up, transB=1, alpha=0.75))
    y = net.Add(stream, y)

    def function(x, down, up, stream):
        return (stream + x @ torch.tensor(base).double() + 0.75 * x @ down.T @ up.T).square()

    assert ("adapted" in compare(net, net.Mul(y, y), function)) == compare.has_training_products


@pytest.mark.parametrize(
    ("image", "outputs", "kernel", "stride", "groups"),
    [
        ([4, 64, 28, 28], 64, 3, 1, 1),
        ([3, 48, 13, 18], 136, 3, 1, 1),
        ([5, 32, 27, 27], 48, 5, 1, 1),
        ([2, 3, 45, 45], 64, 7, 2, 1),
        ([4, 72, 15, 14], 144, 3, 2, 1),
        ([4, 160, 14, 14], 272, 1, 2, 1),
        ([2, 64, 9, 9], 32, 3, 1, 4),
        ([4, 96, 21, 21], 96, 3, 2, 96),
    ],
)
def test_conv(compare, image, outputs, kernel, stride, groups):
    draw, net = Draw(0), Net()
    x, w = (
        net.input(draw.eighths(image)),
        net.input(draw.eighths([outputs, image[1] // groups, kernel, kernel])),
    )
    y = net.Conv(
        x,
        w,
        net.input(draw.eighths([outputs])),
        strides=[stride] * 2,
        pads=[kernel // 2] * 4,
        group=groups,
    )
    compare(net, y, lambda x, w, b: F.conv2d(x, w, b, stride, kernel // 2, 1, groups))


@pytest.mark.parametrize(
    "shape", [[8, 64, 31, 31], [70, 4, 33, 33], [3, 200, 5, 5], [2, 1032, 3, 3]]
)
def test_batch_norm_far_from_zero_and_pooling(compare, shape):
    draw, net = Draw(0), Net()
    operands = [
        net.input(draw.eighths(shape) + 20),
        *(net.input(draw.eighths(shape[1:2]) + 3) for _ in "wb"),
    ]
    ones = [np.ones(shape[1], "f")] * 2
    y = net.BatchNormalization(*operands, *ones, training_mode=1, outputs=3)[0]
    y = net.MaxPool(y, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    kernels = compare(
        net, y, lambda x, w, b: F.max_pool2d(F.batch_norm(x, None, None, w, b, True), 3, 2, 1)
    )
    assert ("BatchSums" if compare.is_on_gpu and shape[1] % 8 == 0 else "PartialSums") in kernels
    assert "Spread" in kernels


@pytest.mark.parametrize("shape", [[9, 24, 30, 31], [2, 520, 3, 3], [37, 64]])
@pytest.mark.parametrize("has_shortcut", [False, True])
def test_batch_norm_before_a_relu(compare, shape, has_shortcut):
    draw, net = Draw(0), Net()
    operands = [net.input(draw.eighths(size)) for size in (shape, shape[1:2], shape[1:2])]
    y = net.BatchNormalization(
        *operands, *[np.ones(shape[1], "f")] * 2, training_mode=1, outputs=3
    )[0]
    if has_shortcut:  # It is large, so that no rounding decides a sign.
        y = net.Add(y, net.input(np.float32(draw.rng.choice([-16, 16], shape))))

    def function(x, w, b, shortcut=0):
        return (F.batch_norm(x, None, None, w, b, True) + shortcut).relu()

    compare(net, net.Relu(y), function)


@pytest.mark.parametrize("shape", [[301, 8], [5, 70, 768], [33, 2056], [7, 4104], [9, 8200]])
@pytest.mark.parametrize("centres", [False, True])
def test_norm_between_a_bias_and_a_shortcut(compare, shape, centres):
    draw, net = Draw(0), Net(23)
    x, shift, scale, bias = (net.input(draw.eighths(size)) for size in (shape, *[shape[-1:]] * 3))
    x = net.Add(x, shift)
    y = (
        net.LayerNormalization(x, scale, bias)
        if centres
        else net.Add(net.RMSNormalization(x, scale), bias)
    )

    def function(x, shift, scale, bias):
        norm = F.layer_norm if centres else F.rms_norm
        return x + shift + norm(x + shift, scale.shape, scale, eps=1e-5) + bias

    kernels = compare(net, net.Add(x, y), function)
    assert ("RowNormGradient" in kernels) == (compare.is_on_gpu and shape[-1] <= 8192)


@pytest.mark.parametrize("columns", [7, 768, 2500])
def test_layer_norm_and_softmax(compare, columns):
    draw, net = Draw(0), Net()
    operands = [net.input(draw.eighths(shape)) for shape in ([600, columns], [columns], [columns])]
    y = net.LayerNormalization(*operands)
    y = net.Add(net.Softmax(y), net.LogSoftmax(y))

    def function(x, w, b):
        y = F.layer_norm(x, w.shape, w, b)
        return y.softmax(1) + y.log_softmax(1)

    assert "NormalizeGradient" in compare(net, y, function)


@pytest.mark.parametrize(("rows", "columns"), [(2, 96), (3000, 40), (50, 3)])
def test_embedding(compare, rows, columns):
    draw, net = Draw(0), Net()
    table, ids = (
        net.input(draw.eighths([rows, columns])),
        net.input(draw.rng.integers(-rows, rows, [7, 111])),
    )
    kernels = compare(net, net.Gather(table, ids), lambda table, ids: table[ids])
    assert "cpu::Scatter" in kernels or "FindTerms" in kernels


@pytest.mark.parametrize(
    ("queries", "keys", "depth"), [(128, 128, 64), (197, 70, 32), (5, 300, 128), (1, 65, 72)]
)
@pytest.mark.parametrize("masking", ["none", "bias", "biases", "causal", "empty rows"])
def test_attention(compare, queries, keys, depth, masking):
    draw, net = Draw(0), Net()
    q, k, v = (
        net.Transpose(net.input(draw.eighths([2, n, 3, depth])), perm=[0, 2, 1, 3])
        for n in (queries, keys, keys)
    )
    bias = np.where(np.arange(keys) < [[[[keys]]], [[[9]]]], 0, np.finfo("f").min).astype("f")
    if masking == "biases":
        bias, masking = bias + draw.eighths([3, queries, keys]), "bias"
    mask = np.tri(queries, keys, -2 if masking == "empty rows" else 3, dtype=bool)
    scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), np.float32(1 / 16))
    if masking != "none":
        scores = (
            net.Add(scores, bias)
            if masking == "bias"
            else net.Where(mask, scores, np.float32(-np.inf))
        )

    def function(*operands):
        given = {"bias": torch.tensor(bias).double(), "none": None}.get(masking, torch.tensor(mask))
        return F.scaled_dot_product_attention(
            *(x.transpose(1, 2) for x in operands), given, scale=1 / 16
        )

    weights = net.Softmax(scores)
    if masking == "empty rows":
        weights = net.Where(net.IsNaN(weights), np.float32(0), weights)
    compare(net, net.MatMul(weights, v), function)


@pytest.mark.parametrize(("length", "depth", "groups"), [(200, 64, 2), (64, 32, 6), (131, 128, 1)])
@pytest.mark.parametrize("window", [-1, 70])
def test_causal_attention_with_shared_keys(compare, length, depth, groups, window):
    draw, net, heads = Draw(0), Net(), 6
    q, k, v = (net.input(draw.eighths([2, length, n * depth])) for n in (heads, groups, groups))
    ends = np.int32([length - 1] * 2)
    y = net.GroupQueryAttention(
        q,
        k,
        v,
        "",
        "",
        ends,
        np.int32(length),
        domain="com.microsoft",
        outputs=3,
        num_heads=heads,
        kv_num_heads=groups,
        scale=1 / 16,
        local_window_size=window,
    )[0]
    ago = torch.arange(length)[:, None] - torch.arange(length)
    mask = (ago >= 0) & (ago < (window if window > 0 else length))

    def function(*operands):
        split = (x.unflatten(2, (-1, depth)).transpose(1, 2) for x in operands)
        y = F.scaled_dot_product_attention(*split, mask, scale=1 / 16, enable_gqa=True)
        return y.transpose(1, 2).flatten(2)

    compare(net, y, function)


@pytest.mark.parametrize(("shape", "axis"), [([3 << 22], 0), ([1 << 21, 4], 0), ([2, 70000], 1)])
def test_long_sums_keep_their_digits(device, shape, axis):
    net, x = Net(), np.full(shape, 0.1, "f")
    (total,) = syclone.Session(net.model(net.ReduceSum(net.input(x), [axis])), device).run(
        None, net.feeds
    )
    np.testing.assert_allclose(total, x.sum(axis, np.float64, keepdims=True), rtol=2e-5)
