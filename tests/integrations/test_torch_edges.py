"""Lowerings against eager PyTorch at zero, at kinks, at ties, at infinities and at NaN."""

import itertools
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch.utils._pytree import tree_leaves

import syclone
from modules import PLACES, Function

#: PyTorch's vector loops and their scalar tails differ at NaN. It comes last, to be in a tail.
POINTS = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, 3, -3, 6, 30, -30, 100, -100, 1e-9, inf, -inf, nan]
PAIRS = torch.tensor(list(itertools.product([0, 0.5, 1, -1, -2, 3, inf, -inf, nan], repeat=2))).T

#: Each row is reduced on its own.
ROWS = torch.tensor(
    [
        [0, 0, 0, 0, 0],
        [0.1, 0.1, 0.1, 0.1, 0.1],
        [2, -1, 2, -1, 0.5],
        [-2, 2, 1, 0, 1],
        [0, 3, 0, 2, 1],
        [100, -100, 100, 0, 1],
        [1, inf, 2, inf, 3],
        [1, -inf, 2, 3, 0],
        [-inf, -inf, -inf, -inf, -inf],
        [1, nan, 2, nan, 3],
    ]
)


def named(home, names):
    return {name: getattr(home, name) for name in names.split()}


UNARY = {
    **named(torch, "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log neg"),
    **named(torch, "reciprocal round rsqrt sigmoid sign sin sinh sqrt square tan tanh"),
    **named(torch, "isnan isinf isfinite isneginf isposinf nan_to_num sgn deg2rad sinc"),
    **named(F, "relu relu6 hardtanh hardsigmoid hardswish leaky_relu elu selu celu gelu silu mish"),
    **named(F, "softsign tanhshrink hardshrink softshrink"),
    # At infinity we have the slope's limit, and PyTorch has NaN.
    "gelu by tanh": lambda x: F.gelu(x.clamp(-1e3, 1e3), approximate="tanh"),
    "elu of 2": lambda x: F.elu(x, 2),
    "celu of 2": lambda x: F.celu(x, 2),
    "entr": torch.special.entr,
    "logit": lambda x: x.logit(0.1),
    "prelu": lambda x: F.prelu(x, x.new_full([1], 0.25)),
    "threshold": lambda x: F.threshold(x, 0.5, 7),
    "clamp": lambda x: x.clamp(0, 1),
    "clamp below": lambda x: x.clamp(min=0),
    "clamp above": lambda x: x.clamp_max(1),
    "crossed limits": lambda x: x.clamp(1, 0),
    "maximum with a constant": lambda x: torch.maximum(x, x.new_zeros(())),
    "an unused overflow": lambda x: torch.where(x > 1, x, x.clamp(max=1).exp()),
    "dropout of all": lambda x: F.dropout(x, 1.0),
    "to bool": lambda x: x.bool(),
    **{f"to the {p}": lambda x, p=p: x**p for p in (0, 1, 2, 3, -1, -2, 0.5, 1.5)},
    # At minus infinity, PyTorch has the value of a root and the gradient of a power.
    "to the -0.5": lambda x: x.where(x != -inf, -1) ** -0.5,
    **{f"{p} to the": lambda x, p=p: p**x for p in (0, 1, 2)},
}

BINARY = {
    **named(torch, "add sub mul div pow fmod maximum minimum eq ne lt ge logical_and logical_xor"),
    "xlogy": lambda a, b: torch.xlogy(a, b.detach().clamp(max=9)),
    "clamp below": lambda a, b: a.clamp(min=b),
    "clamp above": lambda a, b: a.clamp_max(b),
    "clamp": lambda a, b: a.clamp(b, b + 1),
    "where": lambda a, b: torch.where(a > b, a, b),
    "masked_fill": lambda a, b: a.masked_fill(b > 0, -inf),
    "addcmul": lambda a, b: torch.addcmul(a, a, b, value=2),
    "addcdiv": lambda a, b: torch.addcdiv(a, a, b, value=2),
    "lerp": lambda a, b: torch.lerp(a, b, 0.25),
    **{
        name: lambda a, b, loss=loss: loss(a, b, reduction="none")
        for name, loss in named(F, "l1_loss mse_loss smooth_l1_loss huber_loss").items()
    },
}

REDUCING = {
    **{
        name: lambda x, f=f: f(x, 1)
        for name, f in named(
            torch,
            "sum mean prod amax amin max min argmax argmin var std any all cumsum "
            "softmax log_softmax logsumexp nansum count_nonzero",
        ).items()
    },
    "max of all": lambda x: torch.stack([row.max() for row in x]),
    **{f"norm {p}": lambda x, p=p: x.norm(p, 1) for p in (0, 1, 2, 3, inf, -inf)},
    "norm 0.5 of finite rows": lambda x: x[:6].norm(0.5, 1),
    "normalize": F.normalize,
    "cosine": lambda x: F.cosine_similarity(x, x.flip(1)),
    "distance": lambda x: F.pairwise_distance(x, x.detach().flip(1), eps=0),
    "cdist": lambda x: torch.cdist(x[2:5], x[2:5].repeat(9, 1)),
    "glu": lambda x: F.glu(x[:, :4]),
    "layer_norm": lambda x: F.layer_norm(x, [5]),
    "rms_norm": lambda x: F.rms_norm(x, [5], eps=1e-5),
    "group_norm": lambda x: F.group_norm(x[:, None], 1, eps=0.01),
    "batch_norm": lambda x: F.batch_norm(x.T, None, None, training=True).T,
    "max_pool": lambda x: F.max_pool1d(x, 2, 2, 1),
    "avg_pool": lambda x: F.avg_pool1d(x, 3, 2, 1),
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool1d(x, 3),
    "nearest": lambda x: F.interpolate(x[:, None], 7)[:, 0],
    "cross_entropy": lambda x: F.cross_entropy(
        x, torch.arange(len(x), device=x.device) % 5, reduction="none", ignore_index=2
    ),
}


def evaluate(module, inputs, has_gradients):
    """Gives each function's results, and the gradients of its own copy of the inputs."""
    copies = [[x.clone().requires_grad_(has_gradients) for x in each] for each in inputs]
    results = [tree_leaves(y) for y in module(copies)]
    ends = [y for y in tree_leaves(results) if y.requires_grad]
    seeds = [torch.arange(y.numel()).to(y).view_as(y) % 3 + 1 for y in ends]
    torch.autograd.backward(ends, seeds)
    return results, [[torch.zeros_like(x) if x.grad is None else x.grad for x in c] for c in copies]


def find_differences(table, inputs, place, tolerance=1e-4):
    module = Function(lambda all_: [f(*x) for f, x in zip(table.values(), all_, strict=True)])
    converted = syclone.torch.convert(module, strict=True)
    differences = []

    def compare(label, ours, theirs):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
        ours = ours.cpu()
        is_close = torch.isclose(ours.double(), theirs.double(), tolerance, tolerance / 10, True)
        for at in (~is_close).nonzero().tolist():
            given = [x[at[0]].tolist() for x in inputs]
            differences.append(f"{label} at {given}: {ours[*at]}, not {theirs[*at]}")

    for has_gradients in (False, True)[: 1 + inputs[0].is_floating_point()]:
        found, wanted = (
            evaluate(side, [[x.to(at) for x in inputs]] * len(table), has_gradients)
            for side, at in ((converted, place), (module, "cpu"))  # PyTorch's devices disagree.
        )
        for index, name in enumerate(table):
            for ours, theirs in zip(found[0][index], wanted[0][index], strict=True):
                compare(name, ours, theirs)
            for ours, theirs in zip(found[1][index], wanted[1][index], strict=True):
                # Whether a gradient overflows to infinity or to NaN depends on its formula.
                compare(
                    f"gradient of {name}", *(g.where(g.isfinite(), nan) for g in (ours, theirs))
                )
    return list(dict.fromkeys(differences))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("table", "inputs"),
    [(UNARY, [torch.tensor(POINTS)]), (BINARY, list(PAIRS)), (REDUCING, [ROWS])],
    ids=["unary", "binary", "reducing"],
)
def test_special_points(table, inputs, place, monkeypatch):
    # On some processors oneDNN's GELU of infinity is NaN. PyTorch's own is infinity.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not "\n".join(find_differences(table, inputs, place))


WHOLE = {
    **named(torch, "add sub mul div floor_divide remainder fmod maximum lt bitwise_xor"),
    "truncated": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "by numbers": lambda a, b: (a // 3, a % 3, a / 2, a * 2.5, a + True, 7 - a, a**2, 2 ** (b % 5)),
    "beside numbers": lambda a, b: (a > 0.5, a == 2.0, a.clamp(0.5, 9), a.clamp(1, 9)),
    "beside others": lambda a, b: (a + b.short(), a * b.half(), a + (b > 1), a + b[0].long()),
    "functions": lambda a, b: (a.abs(), a.sign(), a.floor(), a.sigmoid(), ~a),
    "sums": lambda a, b: (a.cumsum(0), a[:, None].expand(-1, 3).sum(1)),
    "truths": lambda a, b: ((a > 0) + (b > 1), (a > 0) * (b > 1), (a > 0) / 2, (a > 0) + 1),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int64])
def test_integers(dtype, place):
    pairs = itertools.product([-128, -127, -7, -6, 0, 1, 2, 6, 7, 127], [-128, -3, -2, 1, 3, 127])
    inputs = list(torch.tensor(list(pairs)).to(dtype).T)
    assert not "\n".join(find_differences(WHOLE, inputs, place, 1e-6))


@pytest.mark.parametrize("place", PLACES)
def test_nearest_pixels(place):
    sizes = [{"size": size} for size in (2, 6, 14, 30, 46, 74, 82, 94, 122)]
    sizes += [{"scale_factor": factor} for factor in (0.7, 1.1, 1.5, 2, 3, 41)]
    module = Function(lambda x: [F.interpolate(x, **size) for size in sizes])
    converted = syclone.torch.convert(module, strict=True)
    for length in (26, 2, 14, 44, 62):
        x = torch.arange(length, device=place).float()[None, None]
        torch.testing.assert_close(converted(x), module(x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_attention_with_blind_rows_and_nan(dtype):
    torch.manual_seed(0)
    sees = torch.ones(4, 4).tril(-1).bool()
    bias = torch.randn(4, 4, dtype=dtype).masked_fill(~sees, -inf)
    table = {
        name: lambda q, k, v, mask=mask: F.scaled_dot_product_attention(q, k, v, mask)
        for name, mask in {"mask": sees, "bias": bias}.items()
    }
    inputs = list(torch.randn(3, 2, 1, 4, 8, dtype=dtype))
    assert not find_differences(table, inputs, "cpu")
    inputs[0][1, 0, 2, 0] = nan
    for function in table.values():
        found = syclone.torch.convert(Function(function), strict=True)(*inputs)
        assert found.isnan().all(-1).nonzero().tolist() == [[1, 0, 2]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x.index_select(0, i),
        lambda x, i: x[0].gather(0, i),
    ],
)
def test_a_negative_index_is_refused_where_pytorch_refuses_it(function):
    with pytest.raises(syclone.Error, match="out of range"):
        syclone.torch.convert(Function(function), strict=True)(torch.ones(3, 3), torch.tensor([-1]))


def test_a_decomposition_with_another_gradient_is_not_differentiated():
    x, labels = torch.tensor([[0.0, 3, 0, 2, 1]], requires_grad=True), torch.tensor([4])
    with pytest.warns(syclone.torch.FallbackWarning, match="multi_margin_loss"):
        loss = syclone.torch.convert(torch.nn.MultiMarginLoss())(x, labels)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, x) for y in (loss, F.multi_margin_loss(x, labels)))
    )
