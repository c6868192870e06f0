"""Norms and sums of squares, fused and written out: in 16 bits, on equal and on close elements."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from onnx import TensorProto

import syclone
from harness import Case
from networks import Draw, Net

EPSILON = 2.0**-24  # The least that float16 holds.
CHANNELS = 4
SCALE, BIAS = np.array([1, 2, -0.5, 1.5]), np.array([0.25, 0, -1, 3])
SPATIAL = (2, 3)


class Typed(Net):
    """A net whose numbers take one type."""

    def __init__(self, dtype):
        super().__init__(23)
        self.dtype = dtype

    def of(self, numbers):
        return np.array(numbers, self.dtype)

    def affine(self):
        return self.of(SCALE), self.of(BIAS)


def affine():
    return torch.tensor(SCALE), torch.tensor(BIAS)


def written_out(axes, square, finish):
    def build(net, x):
        centred = net.Sub(x, net.ReduceMean(x, list(axes)))
        variance = net.ReduceMean(square(net, centred), list(axes))
        return finish(net, centred, net.Add(variance, net.of(EPSILON)))

    def function(x):
        return (x - x.mean(axes, True)) / (x.var(axes, correction=0, keepdim=True) + EPSILON).sqrt()

    return build, function


SQUARES = {"Pow": lambda net, x: net.Pow(x, net.of(2)), "Mul": lambda net, x: net.Mul(x, x)}
FINISHES = {
    "Div": lambda net, x, variance: net.Div(x, net.Sqrt(variance)),
    "Reciprocal": lambda net, x, variance: net.Mul(x, net.Reciprocal(net.Sqrt(variance))),
    "Pow": lambda net, x, variance: net.Mul(x, net.Pow(variance, net.of(-0.5))),
}


def batch_norm(net, x):
    statistics = [net.of(np.ones(CHANNELS))] * 2
    return net.BatchNormalization(
        x, *net.affine(), *statistics, epsilon=EPSILON, training_mode=1, outputs=3
    )[0]


def exact_instance_norm(x):
    """PyTorch's own takes the mean off after scaling."""
    scale, bias = (vector[:, None, None] for vector in affine())
    return F.layer_norm(x, x.shape[2:], eps=EPSILON) * scale + bias


def exact_batch_norm(x):
    return (
        exact_instance_norm(x.transpose(0, 1).flatten(2)[None])
        .view(CHANNELS, -1, *x.shape[2:])
        .transpose(0, 1)
    )


def exact_group_norm(x):
    scale, bias = (vector[:, None, None] for vector in affine())
    groups = x.view(len(x), 2, -1)
    return F.layer_norm(groups, groups.shape[2:], eps=EPSILON).view_as(x) * scale + bias


def mean_variance_norm(x):
    centred = x - x.mean((0, 2, 3), True)
    size = x.numel() / CHANNELS
    return centred / (torch.linalg.vector_norm(centred, 2, (0, 2, 3), True) / size**0.5 + 1e-9)


#: Those that take a mean off: how to build one, and its counterpart.
CENTRING = {
    "layer": (
        lambda net, x: net.LayerNormalization(x, net.of([1]), epsilon=EPSILON),
        lambda x: F.layer_norm(x, x.shape[3:], eps=EPSILON),
    ),
    "long layer": (
        lambda net, x: net.LayerNormalization(x, net.of([1]), axis=1, epsilon=EPSILON),
        lambda x: F.layer_norm(x, x.shape[1:], eps=EPSILON),
    ),
    "instance": (
        lambda net, x: net.InstanceNormalization(x, *net.affine(), epsilon=EPSILON),
        exact_instance_norm,
    ),
    "group": (
        lambda net, x: net.GroupNormalization(x, *net.affine(), num_groups=2, epsilon=EPSILON),
        exact_group_norm,
    ),
    "batch": (batch_norm, exact_batch_norm),
    "mean variance": (lambda net, x: net.MeanVarianceNormalization(x), mean_variance_norm),
    "recognised": written_out((3,), SQUARES["Pow"], FINISHES["Div"]),
    "reciprocal": written_out((3,), SQUARES["Mul"], FINISHES["Reciprocal"]),
    "power": written_out(SPATIAL, SQUARES["Pow"], FINISHES["Pow"]),
    "columns": written_out((2,), SQUARES["Mul"], FINISHES["Div"]),
}


def root_mean_square(net, x):
    return net.Div(x, net.Sqrt(net.Add(net.ReduceMean(net.Mul(x, x), [3]), net.of(EPSILON))))


def by_raw_moments(net, x):
    average = net.ReduceMean(x, list(SPATIAL))
    variance = net.Sub(net.ReduceMean(net.Mul(x, x), list(SPATIAL)), net.Mul(average, average))
    return net.Div(net.Sub(x, average), net.Sqrt(net.Add(variance, net.of(EPSILON))))


def cosine(net, x):
    other = net.Slice(x, [-1], [-99], [2], [-1])
    norms = net.Mul(net.ReduceL2(x, [3]), net.Sqrt(net.ReduceSumSquare(other, [3])))
    return net.Div(net.ReduceSum(net.Mul(x, other), [3]), norms)


def pooled_squares(net, x):
    squares = net.Pad(net.Pow(x, net.of(2)), [0, 0, 0, 1] * 2)
    return net.Sqrt(net.AveragePool(squares, kernel_shape=[1, 3]))


def rms(x):
    return F.rms_norm(x, x.shape[3:], eps=EPSILON)


SQUARING = CENTRING | {
    "rms": (lambda net, x: net.RMSNormalization(x, net.of([1]), epsilon=EPSILON), rms),
    "written rms": (root_mean_square, rms),
    "raw moments": (by_raw_moments, CENTRING["power"][1]),
    "lp": (lambda net, x: net.LpNormalization(x), lambda x: F.normalize(x, dim=3)),
    "l2": (lambda net, x: net.ReduceL2(x, [3]), lambda x: x.norm(2, 3, True)),
    "written l2": (
        lambda net, x: net.Sqrt(net.ReduceSum(net.Pow(net.Abs(x), np.float32(2)), [3])),
        lambda x: x.norm(2, 3, True),
    ),
    "dot": (
        lambda net, x: net.Sqrt(net.Einsum(x, x, equation="abcd,abcd->abc")),
        lambda x: x.norm(2, 3),
    ),
    "cosine": (cosine, lambda x: F.cosine_similarity(x, x.flip(2), 3, 0)[..., None]),
    "lp pool": (
        lambda net, x: net.LpPool(x, kernel_shape=[2, 2]),
        lambda x: F.lp_pool2d(x, 2, 2, 1),
    ),
    "written pool": (
        pooled_squares,
        lambda x: F.avg_pool2d(F.pad(x * x, (1, 1)), (1, 3), 1).sqrt(),
    ),
    "lrn": (
        lambda net, x: net.LRN(x, size=3, alpha=0.5, beta=0.5),
        lambda x: F.local_response_norm(x, 3, 0.5, 0.5),
    ),
}


def run(name, x, device, precision="fp32", shape=None):
    """Gives the result and the gradient, and then PyTorch's in float64."""
    build, function = SQUARING[name]
    net = Typed(x.dtype)
    y = build(net, net.input(x, shape, "x"))
    tensor = torch.tensor(x.astype("d"), requires_grad=True)
    wanted = function(tensor)
    seed = Draw(1).eighths(wanted.shape)
    (slope,) = torch.autograd.grad(wanted, tensor, torch.tensor(seed).double())
    session = syclone.Session(syclone.grad(net.model(y), y, "x"), device, precision=precision)
    found = session.run(None, {"x": x, f"{y}_grad": seed.astype(x.dtype)})
    (alone,) = syclone.Session(net.model(y), device, precision=precision).run(None, {"x": x})
    return [*found, alone], [array.detach().numpy() for array in (wanted, slope, wanted)]


def assert_near(found, wanted, bound):
    """An element's error is within `bound` of itself plus the typical one, as sums cancel."""
    for ours, theirs in zip(found, wanted, strict=True):
        typical = np.sqrt(np.mean(theirs**2))
        np.testing.assert_allclose(ours.astype("d"), theirs, bound, bound * typical)


@pytest.mark.parametrize("name", SQUARING)
def test_float16_is_computed_in_float32(device, kernels, name):
    # Squares of the first overflow, and those of the second underflow.
    for size in (400, 3e-4):
        x = (Draw(0).array([2, CHANNELS, 6, 40]) * size).astype("float16")
        assert_near(*run(name, x, device), 2e-3)


@pytest.mark.parametrize("name", CENTRING)
def test_bfloat16_keeps_the_digits_of_the_mean(device, kernels, name):
    x = (Draw(0).array([2, CHANNELS, 6, 40]) + 100).astype(ml_dtypes.bfloat16)
    assert_near(*run(name, x, device), 1.6e-2)


@pytest.mark.parametrize("name", ["layer", "instance", "batch", "written rms", "cosine"])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_lower_precision_leaves_norms_alone(device, name, precision):
    assert_near(*run(name, Draw(0).array([2, CHANNELS, 6, 40]) * 400, device, precision), 1e-5)


def test_a_dot_product_that_is_a_sum_of_squares_is_not_stored_in_float16(device):
    x = Draw(0).eighths([2, CHANNELS, 6, 40]) * 256
    (found, _, _), (wanted, _, _) = run("dot", x, device, "fp16")
    assert_near([found], [wanted], 1e-5)


@pytest.mark.parametrize("name", CENTRING)
@pytest.mark.parametrize("width", [77, 768])
def test_equal_elements_give_exactly_the_bias(device, kernels, name, width):
    bias = BIAS[:, None, None] if name in ("instance", "group", "batch") else 0
    for numbers in ([123.4, -1234.567], [3e30, 1e-3]):
        x = np.float32(numbers).repeat(2)[:, None, None] * np.ones([3, 1, 5, width], "f")
        if name == "long layer":
            x[:] = numbers[1]
        (y, slope, alone), _ = run(name, x, device)
        for result in (y, alone):
            np.testing.assert_array_equal(result, np.broadcast_to(bias, x.shape))
        # Adding a constant changes nothing, so the gradient is that at zeros.
        assert_near([slope], [run(name, x * 0, device)[1][1]], 1e-5)


@pytest.mark.parametrize("name", CENTRING)
@pytest.mark.parametrize("width", [77, 768])
def test_a_small_spread_around_a_large_mean(device, kernels, name, width):
    x = Draw(0).array([2, CHANNELS, 7, width]) / 8 + 30000
    assert_near(*run(name, x, device, shape=["n", CHANNELS, "h", width]), 2e-5)


@pytest.mark.parametrize("name", ["long layer", "instance", "batch"])
@pytest.mark.parametrize("first", [0, 1e6])
def test_an_outlier_in_the_first_place(device, kernels, name, first):
    x = Draw(0).array([1, CHANNELS, 100, 100]) + 1000
    x[:, :, 0, 0] = first
    assert_near(*run(name, x, device), 1e-4)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("channels", [4, 80])
def test_batch_norm_with_running_statistics(device, kernels, dtype, channels):
    """The first channel's scale is past float16's range. The second is far from zero."""
    mean, variance = np.resize([0, 2000], channels), np.resize([0, 3], channels)
    x = (Draw(0).array([9, channels]) * np.resize([1e-3, 2], channels) + mean).astype(dtype)
    x[0] = mean
    net, bias = Net(), np.full(channels, 0.1, dtype)
    vectors = np.ones(channels, dtype), bias, mean.astype(dtype), variance.astype(dtype)
    y = net.BatchNormalization(net.input(x), *vectors, epsilon=2.0**-40)
    (found,) = syclone.Session(net.model(y), device).run(None, net.feeds)
    wanted = (x.astype("d") - mean) / np.sqrt(variance + 2.0**-40) + bias
    np.testing.assert_allclose(found, wanted, 2 * np.finfo(dtype).eps, 2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(found[0], bias)


@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norms_in_float16(device, kernels, name):
    net = Net()
    x, skip = (np.float16(Draw(seed).array([2, 3, 40]) * 400) for seed in (0, 1))
    y = getattr(net, name)(
        net.input(x), net.input(skip), np.ones(40, "float16"), domain="com.microsoft"
    )
    total = torch.tensor(x.astype("d") + skip)
    wanted = (F.rms_norm if "Simplified" in name else F.layer_norm)(total, [40], eps=1e-12)
    assert_near(syclone.Session(net.model(y), device).run(None, net.feeds), [wanted.numpy()], 2e-3)


def test_a_cast_within_a_norm_still_rounds(device, kernels):
    net, x = Net(), np.float16([[300, 1], [3, 4.002]])
    squares = net.Cast(net.Mul(*[net.input(x)] * 2), to=TensorProto.FLOAT)
    y = net.Sqrt(net.ReduceSum(net.Cast(squares, to=TensorProto.FLOAT16), [1], keepdims=0))
    (found,) = syclone.Session(net.model(y), device).run(None, net.feeds)
    np.testing.assert_allclose(found, [np.inf, 5.003], 1e-3)


def test_a_float16_batch_norm_joins_its_convolution(device):
    def count_kernels(normalises):
        draw, net = Draw(0), Net()
        x = net.input(draw.array([1, 80, 4, 4], "float16"))
        for _ in range(2):
            x = net.Conv(x, draw.array([80, 80, 1, 1], "float16"))
            if normalises:
                x = net.BatchNormalization(x, *[np.ones(80, "float16")] * 4)
            x = net.Relu(x)
        return len(syclone.Session(net.model(x), device).prepare().kernels)

    assert count_kernels(True) == count_kernels(False)


@pytest.mark.parametrize("shape", [[0, CHANNELS, 3, 3], [2, CHANNELS, 0, 3]])
@pytest.mark.parametrize("name", ["instance", "batch", "mean variance", "columns"])
def test_an_open_axis_may_be_empty(device, name, shape):
    net, x = Typed("float32"), np.ones(shape, "f")
    y = CENTRING[name][0](net, net.input(x, ["n", CHANNELS, "h", 3], "x"))
    session = syclone.Session(syclone.grad(net.model(y), y, "x"), device)
    assert [found.shape for found in session.run(None, {"x": x, f"{y}_grad": x})] == [x.shape] * 2


@pytest.mark.parametrize("operator", ["LayerNormalization", "Softmax", "LogSoftmax"])
@pytest.mark.parametrize("columns", [1, 3, 13, 32, 49, 60, 96, 144, 320, 1024])
@pytest.mark.parametrize("rows", [5, 1 << 21])
def test_short_rows(device, operator, columns, rows):
    draw, net = Draw(columns), Net()
    x = net.input(draw.array([min(rows, (1 << 21) // columns + 1, 140001), columns]) * 3 + 1)
    weights = draw.array([2, columns]) if operator == "LayerNormalization" else ()
    # Where a row's few elements are close, the oracle's own variance loses digits.
    tolerance = 1e-3 if columns == 3 and len(weights) else None
    Case.of(net, getattr(net, operator)(x, *weights), tolerance=tolerance).compare(device)
