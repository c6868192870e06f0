"""Element-wise operators."""

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812

from cases.registry import N, add, cases, partly_open
from harness import Case
from networks import Net

UNARY = {
    name: getattr(torch, name.lower())
    for name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg "
    "Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh".split()
} | {
    "Elu": F.elu,
    "Gelu": F.gelu,
    "HardSigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "HardSwish": F.hardswish,
    "LeakyRelu": F.leaky_relu,
    "Mish": F.mish,
    "Selu": F.selu,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
}


@cases(name=UNARY)
def unary(draw, scale, name):
    """One size fills its vectors, and the other has a remainder."""
    net, function = Net(), UNARY[name]
    a, b = (net.input(draw.array([size * scale]) * 3) for size in (1031, 1032))
    # The product gives a flat function a gradient to check.
    outputs = [getattr(net, name)(a), getattr(net, name)(b), net.Mul(getattr(net, name)(a), a)]

    def away_from_poles_and_kinks(x):
        return np.sign(x) * (0.1 + abs(x) % 0.8) + 2 * (name in ("Acosh", "Log", "Sqrt"))

    return Case.of(
        net,
        outputs,
        lambda a, b: (function(a), function(b), function(a) * a),
        domain=away_from_poles_and_kinks,
    )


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


@cases(4, name=BINARY)
def binary(draw, scale, name):
    net, shape = Net(), draw.shape(1)
    shape[-1] *= scale
    a, b = (
        partly_open(net, draw, np.asarray(abs(draw.array(draw.broadcastable(shape))) + 0.5))
        for _ in "ab"
    )
    y = getattr(net, name)(a, b, **({"fmod": 1} if name == "Mod" else {}))
    return Case.of(net, y, BINARY[name])


@cases()
def approximate_gelu_and_clip(draw, scale):
    net = Net()
    y = net.Gelu(net.input(draw.array([40 * scale]) * 2), approximate="tanh")
    y = net.Clip(y, np.float32(-0.1), np.float32(1.5))
    return Case.of(net, y, lambda x: F.gelu(x, approximate="tanh").clamp(-0.1, 1.5))


add("prelu", lambda n, x, a: n.PRelu(x, a), F.prelu, [N, 8], [8])
add(
    "where_and_casts",
    lambda n, a, b: n.Cast(n.Cast(n.Where(n.Less(a, b), a, n.Mul(b, b)), to=11), to=1),
    lambda a, b: torch.where(a < b, a, b * b),
    [N, 8],
    [8],
)


@cases()
def ties_zeros_and_kinks(_, scale):
    net = Net()
    a = net.input(np.float32([[0, 1, 1, 0], [2, 0, 2, 3], [1, 2, 3, 1]] * scale))
    b = net.input(np.float32([0, 1, 2, 2]))
    outputs = [net.Max(a, b), net.Relu(a), net.Abs(a), net.Pow(a, b)]
    outputs += [net.ReduceMax(a, [1]), net.ReduceProd(a, [1])]

    def function(a, b):
        return a.maximum(b), a.relu(), a.abs(), a**b, a.amax(1, True), a.prod(1, True)

    return Case.of(net, outputs, function, smooth=False)
