"""The layers that passes find or reshape: activations, group norms, windows and narrow outputs."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle

HALF_TOLERANCE = 4e-3


@pytest.fixture
def kernels():
    return "tuned"


ACTIVATIONS = {
    "none": lambda net, x: x,
    "relu": lambda net, x: net.Relu(x),
    "leaky": lambda net, x: net.LeakyRelu(x, alpha=0.2),
    "steep leaky": lambda net, x: net.LeakyRelu(x, alpha=-3.0),
    "hard swish": lambda net, x: net.HardSwish(x),
    "written hard swish": lambda net, x: net.Mul(x, net.HardSigmoid(x, alpha=1 / 6)),
    "sigmoid": lambda net, x: net.Sigmoid(x),
    "silu": lambda net, x: net.Mul(net.Sigmoid(x), x),
}


@pytest.mark.parametrize("layer", ["pointwise", "winograd", "depthwise", "rows", "one row"])
@pytest.mark.parametrize("name", [*list(ACTIVATIONS)[2:], "hard sigmoid"])
def test_an_activation_joins_its_product(check, name, layer):
    def count_kernels(activate):
        draw, net = Draw(0), Net()
        if layer.endswith(("row", "rows")):
            x = net.input(draw.array([1 if layer == "one row" else 70, 32]))
            y = net.Gemm(x, draw.array([32, 40]), draw.array([40]))
        else:
            taps, groups = 1 if layer == "pointwise" else 3, 32 if layer == "depthwise" else 1
            filters = draw.array([32, 32 // groups, taps, taps]) / taps
            y = net.Conv(
                net.input(draw.array([1, 32, 18, 18])), filters, draw.array([32]), group=groups
            )
        # Steep and flat parts leave small results with the errors of large sums.
        return len(check(net, activate(net, y), tolerance=2e-5, magnitude=10))

    activate = ACTIVATIONS.get(name, lambda net, x: net.HardSigmoid(x))
    assert count_kernels(activate) == count_kernels(ACTIVATIONS["none"])


@pytest.mark.parametrize("sizes", ["open", "computed"])
@pytest.mark.parametrize("seed", range(12))
def test_layers_whose_sizes_only_a_run_tells(device, sizes, seed):
    draw, net = Draw(seed), Net()
    y = net.input(draw.array([2, 16, 600]), [draw.choice(2, "batch"), 16, "samples"])
    if sizes == "computed":
        y = net.Compress(y, net.input(draw.array([600], "bool")), axis=2)
    for outputs in (16, 16, 2):
        stride = 1 if outputs == 2 else draw.choice(2, 3)
        y = net.Conv(y, draw.array([outputs, 16, 10]) / 13, draw.array([outputs]), strides=[stride])
        if draw.flag():
            y = group_norm(net, draw, y, [2, outputs, None], draw.choice(2, outputs), "reshaped")
        y = net.Transpose(net.Gelu(net.Transpose(y, perm=[0, 2, 1])), perm=[0, 2, 1])
        y = net.Reshape(y, net.Shape(y))
    (found,) = syclone.Session(net.model(y), device).run(None, net.feeds)
    assert_close(found, oracle(net.model(y), net.feeds)[0], 2e-5)


def test_a_gate_with_another_slope_is_no_hard_swish(check):
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(draw.array([9, 16])), draw.array([16, 16]))
    check(net, net.Mul(y, net.HardSigmoid(y, alpha=0.1667)))


def identity_conv(net, x, channels, rank):
    filters = np.ones([channels, 1] + [1] * (rank - 2), "f")
    return net.Conv(x, filters, group=channels)


def group_norm(net, draw, x, shape, groups, form):
    scale, bias = draw.array([shape[1]]), draw.array([shape[1]])
    if form == "operator":
        return net.GroupNormalization(x, scale, bias, num_groups=groups)
    if form == "instance":
        return net.InstanceNormalization(x, scale, bias)
    y = net.InstanceNormalization(net.Reshape(x, [0, groups, -1]), *draw.array([2, groups]))
    each = [-1] + [1] * (len(shape) - 2)
    return net.Add(net.Mul(net.Reshape(y, net.Shape(x)), scale.reshape(each)), bias.reshape(each))


@pytest.mark.parametrize("form", ["operator", "instance", "reshaped"])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ([2, 32, 5, 7], 4),
        ([1, 160, 3, 3], 32),
        ([3, 12, 50], 1),
        ([1, 20, 2, 3, 4], 5),
        ([1, 64, 131, 67], 32),
        ([2, 8, 30011], 2),
        ([1, 2560, 2, 2], 32),
    ],
    ids=str,
)
def test_a_norm_after_a_convolution_is_channels_last(check, shape, groups, form):
    draw, net = Draw(sum(shape)), Net(21)
    x = net.input(draw.array(shape) + 2, ["batch", *shape[1:]])
    y = group_norm(net, draw, identity_conv(net, x, shape[1], len(shape)), shape, groups, form)
    y = draw.choice(*ACTIVATIONS.values())(net, y)
    # The oracle adds long rows in float32, one element after the other.
    launched = check(net, y, tolerance=5e-5, magnitude=2)
    assert any("GroupNorm" in name for name in launched)
    assert "GroupNorm" in launched[-2]


@pytest.mark.parametrize("pixels", [9, 40000])
def test_a_group_norm_keeps_its_digits_and_its_nans(device, pixels):
    draw, net = Draw(0), Net(21)
    x = draw.array([1, 5, 4, pixels])
    x[0, 0], x[0, 1], x[0, 2, 0, 0], x[0, 3, 2, 5] = 1234.567, x[0, 1] + 300, 1e4, np.nan
    image = net.input(x.reshape(1, 20, pixels))
    y = net.GroupNormalization(
        identity_conv(net, image, 20, 3), np.ones(20, "f"), np.zeros(20, "f"), num_groups=5
    )
    (found,) = syclone.Session(net.model(y), device).run(None, net.feeds)
    wide = x.astype("d")
    wanted = (wide - wide.mean((2, 3), keepdims=True)) / np.sqrt(
        wide.var((2, 3), keepdims=True) + 1e-5
    )
    # A mean of 300 is itself rounded to 3e-5.
    assert_close(found.reshape(x.shape), wanted.astype("f"), 5e-5, 1)
    assert not found[0, :4].any()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("depth", [12, 32, 36])
def test_attention_in_masked_windows_is_one_kernel(check, device, depth, precision):
    draw, net = Draw(0), Net()
    q, k, v = (net.input(draw.array([8, 3, 49, depth])) for _ in range(3))
    root = np.full(1, depth**-0.25, "f")
    scores = net.MatMul(net.Mul(q, root), net.Mul(net.Transpose(k, perm=[0, 1, 3, 2]), root))
    scores = net.Reshape(net.Add(scores, draw.array([1, 3, 49, 49])), [2, 4, 3, 49, 49])
    scores = net.Add(scores, np.where(draw.array([1, 4, 1, 49, 49], "bool"), 0, -100).astype("f"))
    y = net.MatMul(net.Softmax(net.Reshape(scores, [8, 3, 49, 49])), v)
    tolerance = HALF_TOLERANCE if precision == "fp16" else None
    launched = check(net, y, precision=precision, tolerance=tolerance)
    if device == "cpu" or precision == "fp16":
        assert sum("Attention" in name for name in launched) == 1


def test_attention_takes_a_bias_and_a_padding_mask_that_change(check, device):
    draw, net = Draw(0), Net()
    q, k, v = (net.input(draw.array(s)) for s in ([2, 3, 9, 8], [2, 3, 8, 9], [2, 3, 9, 8]))
    mask = np.where(np.arange(9) < [[[[9]]], [[[4]]]], 0, np.finfo("f").min).astype("f")
    scores = net.Add(net.Add(net.MatMul(q, k), net.input(draw.array([3, 9, 9]))), net.input(mask))
    launched = check(net, net.MatMul(net.Softmax(scores), v))
    assert device != "cpu" or any("Attention" in name for name in launched)


@pytest.mark.parametrize("bias", [[8, 1, 5, 5], [3, 5, 5], [1, 1, 1, 1, 5], [8, 3, 1, 1]], ids=str)
@pytest.mark.parametrize("split", [[2, 4, 3, 5, 5], [24, 5, 5], [8, 3, 25], [3, 8, 5, 5]], ids=str)
def test_reshaped_scores_keep_each_bias_in_its_place(check, bias, split):
    draw, net = Draw(0), Net()
    q, k, v = (net.input(draw.array(s)) for s in ([8, 3, 5, 8], [8, 3, 8, 5], [8, 3, 5, 8]))
    scores = net.Reshape(net.Add(net.MatMul(q, k), draw.array(bias)), split)
    scores = net.Reshape(net.Add(scores, draw.array(split[1:])), [8, 3, 5, 5])
    check(net, net.MatMul(net.Softmax(scores), v))


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_with_few_outputs(check, seed):
    draw, net = Draw(seed), Net()
    rank, outputs = draw.integer(1, 2), draw.integer(1, 4)
    x = draw.array([2, 24, *[21] * rank])
    y = net.Conv(
        net.input(x, ["batch", 24, *"hw"[:rank]] if draw.flag() else None),
        draw.array([outputs, 24, *[draw.choice(2, 3, 9) for _ in range(rank)]]),
        draw.array([outputs]),
        pads=draw.integers(0, 4, 2 * rank),
        dilations=draw.integers(1, 2, rank),
        strides=[*draw.integers(1, 2, rank - 1), 1],
    )
    check(net, net.Relu(y))


@pytest.mark.parametrize("factor", [0.5, -0.5])
@pytest.mark.parametrize("saturates", [False, True])
def test_pooling_passes_only_rising_functions(device, factor, saturates):
    net = Net()
    x = net.Mul(net.input(Draw(0).array([1, 8, 9, 9]) * 200), np.float32(factor))
    if saturates:
        y = net.DequantizeLinear(
            *(net.QuantizeLinear(x, *(p := (np.float32(0.7), np.uint8(99)))), *p)
        )
    else:
        y = net.Cast(net.Cast(net.Cast(x, to=6), to=2), to=1)
    model = net.model(net.MaxPool(y, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]))
    (found,) = syclone.Session(model, device).run(None, net.feeds)
    np.testing.assert_array_equal(found, oracle(model, net.feeds)[0])


@pytest.mark.parametrize("ending", ["output", "squares"])
def test_large_sums_of_narrow_results_stay_wide(check, ending):
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(draw.array([40, 16])), draw.array([16, 16]))
    y = net.Concat(net.Add(net.Tanh(y), 1e5 + draw.array([40, 16])), net.Tanh(y), axis=1)
    if ending == "squares":
        y = net.ReduceSum(net.Mul(y, y), [1])
    check(net, y, precision="fp16", tolerance=1e-6)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid", "Exp"])
@pytest.mark.parametrize("size", [3, 14])
def test_squeeze_and_excitation(check, size, gate, precision):
    draw, net = Draw(size), Net()
    x = net.input(draw.array([3, 40, size, size]), ["batch", 40, size, size])
    y = net.Relu(net.Conv(net.GlobalAveragePool(x), draw.array([10, 40, 1, 1]) / 6))
    y = getattr(net, gate)(net.Conv(y, draw.array([40, 10, 1, 1]) / 3, draw.array([40])))
    y = net.Conv(net.Mul(x, y), draw.array([40, 40, 1, 1]) / 6, draw.array([40]))
    tolerance = HALF_TOLERANCE if precision == "fp16" else None
    check(net, net.Relu(net.Add(y, x)), precision=precision, tolerance=tolerance)
