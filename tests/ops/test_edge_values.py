"""Values and gradients at zeros, kinks, ties and the ends of the range, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import syclone
from networks import Net

INF, NAN = np.inf, np.nan
MAGNITUDES = [1e-30, 1e-8, 0.25, 0.5, 1, 2.5, 3, 6, 20, 100, 1e4, 1e30, INF]
POINTS = [0, *MAGNITUDES, *(-x for x in MAGNITUDES), NAN]


def assert_agrees(found, wanted, dtype, floor, what):
    """Within 32 roundings of `wanted`, or of `floor` where a formula cancels terms of that size."""
    limits = np.finfo(dtype)
    steps = 2 if dtype == "float16" else 32  # That is computed in float32, and rounded at the end.
    with np.errstate(over="ignore"):
        wanted = wanted.detach().numpy().astype(dtype)
    bound = steps * float(limits.eps)
    np.testing.assert_allclose(
        found, wanted, bound, bound * floor + float(limits.tiny), err_msg=what, strict=True
    )


@pytest.fixture
def compare(device, kernels):
    def run(build, function, *arrays, dtype="float32", floors=(0, 0), opset=22, saved=False):
        """PyTorch computes in float64. Where its gradient is NaN at an infinity, any will do."""
        net = Net(opset)
        with np.errstate(over="ignore"):
            arrays = [np.array(x, dtype) for x in arrays]
        names = [net.input(x) for x in arrays]
        y = build(net, *names)
        tensors = [torch.tensor(np.float64(x), requires_grad=True) for x in arrays]
        wanted = function(*tensors)
        seed = (np.arange(wanted.numel()) % 3 + 1).reshape(wanted.shape).astype(dtype)
        slopes = torch.autograd.grad(wanted, tensors, torch.tensor(np.float64(seed)))

        model = syclone.Graph(net.model(y))
        if saved:  # As Syclone writes it, not as it was given.
            model = syclone.Graph(bytes(syclone.vmap(model, names)))
            net.feeds, seed = {name: x[None] for name, x in net.feeds.items()}, seed[None]
            wanted, slopes = wanted[None], [slope[None] for slope in slopes]
        session = syclone.Session(syclone.grad(model, y, names), device)
        value, *found = session.run(None, net.feeds | {f"{y}_grad": seed})
        assert_agrees(value, wanted, dtype, floors[0], "value")
        for name, ours, theirs in zip(names, found, slopes, strict=True):
            is_open = np.isinf(net.feeds[name]) & theirs.isnan().numpy()
            ours = np.where(is_open, ours.dtype.type(NAN), ours)
            assert_agrees(ours, theirs, dtype, floors[1], f"gradient of {name}")

    return run


def operator(name, *constants, **attributes):
    return lambda net, *inputs: getattr(net, name)(*inputs, *constants, **attributes)


def with_numbers(name, *numbers):
    """The numbers are constants of the first operand's type. None is an omitted one."""

    def build(net, x):
        dtype = net.feeds[x].dtype
        return getattr(net, name)(x, *("" if n is None else np.array(n, dtype) for n in numbers))

    return build


def f32(number):
    """As an attribute holds it."""
    return float(np.float32(number))


def selu(x):
    return F.elu(x, f32(1.6732632)) * f32(1.050701)


def softplus(x):
    return F.softplus(x, threshold=40)  # By default it is x past 20, which float64 can tell.


#: The operator, its counterpart, and the sizes of the terms that cancel in its value and its slope.
UNARY = {
    name: (operator(name), getattr(torch, name.lower()), (0, 0))
    for name in "Abs Acos Asin Atan Atanh Ceil Cos Cosh Exp Floor Log Neg Reciprocal Relu "
    "Round Sin Sinh Sqrt Tan".split()
} | {
    "Acosh": (operator("Acosh"), torch.acosh, (0, 1e-20)),
    "Asinh": (operator("Asinh"), torch.asinh, (0, 1e-20)),
    "Erf": (operator("Erf"), torch.erf, (0, 1e-15)),
    "Tanh": (operator("Tanh"), torch.tanh, (0, 1)),
    "Sigmoid": (operator("Sigmoid"), torch.sigmoid, (0, 1)),
    "Elu": (operator("Elu", alpha=0.5), lambda x: F.elu(x, 0.5), (0, 0)),
    "Selu": (operator("Selu"), selu, (0, 0)),
    "Celu": (operator("Celu", alpha=0.5), lambda x: F.celu(x, 0.5), (0, 0)),
    "LeakyRelu": (operator("LeakyRelu", alpha=0.25), lambda x: F.leaky_relu(x, 0.25), (0, 0)),
    "Softplus": (operator("Softplus"), softplus, (0, 0)),
    "Softsign": (operator("Softsign"), F.softsign, (0, 1)),
    "Mish": (operator("Mish"), F.mish, (0, 1)),
    "Swish": (operator("Swish"), F.silu, (0, 1)),
    "Gelu": (operator("Gelu"), F.gelu, (1, 1)),
    "Gelu tanh": (
        operator("Gelu", approximate="tanh"),
        lambda x: F.gelu(x, approximate="tanh"),
        (1, 1),
    ),
    "HardSwish": (operator("HardSwish"), F.hardswish, (1, 1)),
    "HardSigmoid": (
        operator("HardSigmoid", alpha=0.5),
        lambda x: F.hardtanh(x * 0.5 + 0.5, 0, 1),
        (0, 0),
    ),
    "Sign": (operator("Sign"), torch.sign, (0, 0)),
    "Shrink": (operator("Shrink", bias=0.5), F.softshrink, (0, 0)),
    "ThresholdedRelu": (operator("ThresholdedRelu"), lambda x: F.threshold(x, 1, 0), (0, 0)),
    "Clip": (with_numbers("Clip", 0, 6), lambda x: x.clamp(0, 6), (0, 0)),
    "Clip below": (with_numbers("Clip", 0), lambda x: x.clamp(min=0), (0, 0)),
    "Clip above": (with_numbers("Clip", None, 1), lambda x: x.clamp(max=1), (0, 0)),
    "Max": (with_numbers("Max", 0), lambda x: x.maximum(torch.tensor(0)), (0, 0)),
    "Min": (with_numbers("Min", 1), lambda x: x.minimum(torch.tensor(1)), (0, 0)),
    **{
        f"Pow {p}": (with_numbers("Pow", p), lambda x, p=p: x ** torch.tensor(p), (0, 0))
        for p in (0, 1, 2, 3, -1, 1.5)
    },
}

#: ONNX defines these at NaN otherwise than PyTorch does, or their slope there is arbitrary.
WITHOUT_NAN = {"Sign", "Shrink", "ThresholdedRelu", "Elu", "Selu", "Celu", "HardSwish"}


@pytest.mark.parametrize("name", UNARY)
def test_a_function_over_its_whole_range(compare, name):
    build, function, floors = UNARY[name]
    points = POINTS[:-1] if name in WITHOUT_NAN else POINTS
    opset = 24 if name == "Swish" else 22
    for dtype in ("float32",) if name == "Celu" else ("float16", "float32", "float64"):
        compare(build, function, points, dtype=dtype, floors=floors, opset=opset)


@pytest.mark.parametrize("name", ["Relu", "HardSwish", "LeakyRelu", "Clip", "Max", "Min"])
def test_a_saved_graph_keeps_the_slopes_at_its_kinks(compare, name):
    build, function, floors = UNARY[name]
    compare(build, function, [-3, 0, 1, 3, 6], floors=floors, saved=True)


def test_pytorchs_hard_sigmoid_is_flat_at_its_corners(compare):
    for dtype in ("float16", "float32"):
        build = operator("HardSigmoid", alpha=1 / 6)
        compare(build, F.hardsigmoid, [-4, -3, 0, 3, 4], dtype=dtype)


BINARY = {
    "Max": (operator("Max"), torch.maximum, [-INF, -1, 0, 1, INF, NAN]),
    "Min": (operator("Min"), torch.minimum, [-INF, -1, 0, 1, INF, NAN]),
    "Pow": (operator("Pow"), torch.pow, [-2, -1, -0.5, 0, 0.5, 1, 2, 3]),
    "Div": (operator("Div"), torch.div, [-1e10, -1, 0, 1e-8, 3, INF]),
    "Mul": (operator("Mul"), torch.mul, [-1, 0, 1e-30, 1e30, INF, NAN]),
    "Mod": (operator("Mod", fmod=1), torch.fmod, [-6, -3, -0.5, 1.5, 3, 6, 4096]),
    "PRelu": (operator("PRelu"), F.prelu, [-1e10, -1, 0, 0.25, 1e10]),
    "Mean": (operator("Mean"), lambda a, b: (a + b) / 2, [-1, 0, 3]),
}


@pytest.mark.parametrize("name", BINARY)
def test_all_pairs(compare, name):
    build, function, points = BINARY[name]
    a, b = np.transpose(list(itertools.product(points, points)))
    for dtype in ("float32", "float64"):
        compare(build, function, a[None], b, dtype=dtype)


def test_three_operands(compare):
    triples = np.transpose(list(itertools.product([-1, 0, 1], repeat=3)))
    compare(operator("Max"), lambda a, b, c: a.maximum(b).maximum(c), *triples)
    compare(operator("Min"), lambda a, b, c: a.minimum(b).minimum(c), *triples)
    for low, high in [(-1, 1), (1, 1), (1, -1)]:
        compare(operator("Clip"), torch.clamp, [-2, -1, 0, 1, 2], low, high)


def test_where_hides_the_branch_that_it_does_not_take(compare):
    mask = np.array([True, False, True, False])
    compare(
        lambda net, a, b: net.Where(mask, a, b),
        lambda a, b: torch.where(torch.tensor(mask), a, b),
        [1, INF, 0, NAN],
        [NAN, 2, -INF, 0],
    )


TIES = [[0, 0, 0, 0], [1, 1, -1, -1], [0, 2, 3, 3], [0, 2, 0, 3], [-2, 3, 0, 1], [1, 2, 4, 0]]
ENDS = [[-INF, 1, 2, 2], [-INF] * 4, [INF, 1, 2, 2], [1, NAN, 2, 2], [1e4, 1e4, -1e4, 0]]
ROWS = {
    "ReduceMax": (operator("ReduceMax", [1]), lambda x: x.amax(1, True), TIES + ENDS),
    "ReduceMin": (operator("ReduceMin", [1]), lambda x: x.amin(1, True), TIES + ENDS),
    "ReduceSum": (operator("ReduceSum", [1]), lambda x: x.sum(1, True), TIES + ENDS),
    "ReduceProd": (operator("ReduceProd", [1]), lambda x: x.prod(1, True), TIES),
    "ReduceL1": (operator("ReduceL1", [1]), lambda x: x.norm(1, 1, True), TIES + ENDS[:3]),
    "ReduceL2": (operator("ReduceL2", [1]), lambda x: x.norm(2, 1, True), TIES + ENDS),
    "ReduceSumSquare": (
        operator("ReduceSumSquare", [1]),
        lambda x: x.square().sum(1, True),
        TIES + ENDS,
    ),
    "ReduceLogSum": (operator("ReduceLogSum", [1]), lambda x: x.sum(1, True).log(), TIES),
    "ReduceLogSumExp": (
        operator("ReduceLogSumExp", [1]),
        lambda x: x.logsumexp(1, True),
        TIES + ENDS[:4] + [[1000, 1000, -1000, 0]],
    ),
    "Softmax": (operator("Softmax"), lambda x: x.softmax(1), TIES + ENDS),
    "LogSoftmax": (operator("LogSoftmax"), lambda x: x.log_softmax(1), TIES + ENDS),
    "CumProd": (operator("CumProd", np.int64(1)), lambda x: x.cumprod(1), TIES),
    "L1 normalisation": (operator("LpNormalization", p=1), lambda x: F.normalize(x, 1), TIES),
    "L2 normalisation": (operator("LpNormalization"), F.normalize, TIES),
    "TopK": (  # PyTorch's own takes any of a tie.
        lambda net, x: net.TopK(x, [2], outputs=2)[0],
        lambda x: x.sort(dim=1, descending=True, stable=True)[0][:, :2],
        TIES + ENDS,
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows(compare, name):
    build, function, rows = ROWS[name]
    for dtype in ("float32", "float64"):
        # Between terms of 1000, PyTorch's own gradient of a log-sum-exp is off by more.
        floors = (1, 16 if name == "ReduceLogSumExp" else 1)
        compare(build, function, rows, dtype=dtype, floors=floors, opset=26)


POOLS = {
    "MaxPool": (
        operator("MaxPool", kernel_shape=[2, 2], pads=[1] * 4),
        lambda x: F.max_pool2d(x, 2, 1, 1),
        TIES + ENDS,
    ),
    "GlobalMaxPool": (
        operator("GlobalMaxPool"),
        lambda x: F.adaptive_max_pool2d(x, 1),
        TIES + ENDS,
    ),
    "AveragePool": (
        operator("AveragePool", kernel_shape=[2, 1]),
        lambda x: F.avg_pool2d(x, (2, 1)),
        TIES + ENDS,
    ),
    **{
        f"{name} {p}": (
            operator(name, p=p, **({"kernel_shape": [2, 2]} if name == "LpPool" else {})),
            lambda x, p=p: torch.linalg.vector_norm(x, p, (2, 3), True),
            TIES,
        )
        for name in ("LpPool", "GlobalLpPool")
        for p in (1, 2, 3)
    },
    "LRN": (
        operator("LRN", size=3, alpha=0.5),
        lambda x: F.local_response_norm(x, 3, 0.5),
        TIES,
    ),
}


@pytest.mark.parametrize("name", POOLS)
def test_windows(compare, name):
    build, function, planes = POOLS[name]
    compare(build, function, np.reshape(planes, [1, -1, 2, 2]), floors=(0, 1))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scattering_ties_and_zeros(compare, reduction):
    places = np.tile([0, 0, 1, 1], [len(TIES), 1])
    kind = {"add": "sum", "mul": "prod"}.get(reduction, "a" + reduction)
    compare(
        lambda net, x, new: net.ScatterElements(x, places, new, axis=1, reduction=reduction),
        lambda x, new: x.scatter_reduce(1, torch.tensor(places), new, kind),
        np.array(TIES)[:, 1:],
        np.array(TIES[1:] + TIES[:1]),
    )


def test_a_singular_determinant_has_its_cofactors(compare):
    """PyTorch's `det` gives zeros here, so the oracle is the formula."""
    compare(
        operator("Det"),
        lambda a: (torch.linalg.cross(a[:, 0], a[:, 1]) * a[:, 2]).sum(1),
        [[[1, 2, 3], [2, 4, 6], [1, 0, 1]], np.zeros([3, 3]), np.diag([1, 0, 2])],
        floors=(1, 1),
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("name", ["SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"])
def test_losses_beside_impossible_and_ignored_classes(compare, name, reduction):
    labels, weights = np.array([1, -100, 2, 0]), np.float32([1, 2, 0.5])
    function = F.cross_entropy if name.startswith("Softmax") else F.nll_loss
    compare(
        operator(name, labels, weights, ignore_index=-100, reduction=reduction),
        lambda x: function(
            x, torch.tensor(labels), torch.tensor(weights).double(), reduction=reduction
        ),
        [[-INF, 1, 2], [-INF, 0, 1], [1e4, -1e4, 0], [0, 0, 0]],
        floors=(1, 1),
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_sampling_at_the_pixels_themselves(compare, mode, padding):
    steps = np.linspace(-1, 1, 5)
    compare(
        operator("GridSample", mode=mode, padding_mode=padding, align_corners=1),
        lambda x, grid: F.grid_sample(x, grid, "bi" + mode, padding, True),
        np.arange(25).reshape([1, 1, 5, 5]) ** 2 % 7,
        np.stack(np.meshgrid(steps, steps), -1)[None],
        floors=(1, 8),
    )
