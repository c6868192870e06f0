"""Reductions, and running sums and products."""

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812

from cases.registry import cases, partly_open
from harness import Case
from networks import Net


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


@cases(3, name=REDUCTIONS)
def reduction(draw, scale, name):
    net, (first, *rest) = Net(), draw.integers(2, 4, 3)
    x = draw.array([first * scale, *rest])
    axes, keeps = sorted({draw.integer(0, 2), draw.integer(0, 2)}), draw.flag()
    y = getattr(net, name)(partly_open(net, draw, x), axes, keepdims=int(keeps))
    return Case.of(net, y, lambda x: REDUCTIONS[name](x, axes, keeps))


@cases(name=["CumSum", "CumProd"], kind=["inclusive", "exclusive"], some=["ones", "zeros"])
def running(draw, scale, name, kind, some):
    net, x, exclusive = Net(26), draw.array([3 * scale, 6]), kind == "exclusive"
    x[1, 2] = x[2, 1] = x[2, 4] = some == "ones"

    def function(x):
        x = x.flip(1)
        x = F.pad(x, (1, -1), value=float(name == "CumProd")) if exclusive else x
        return getattr(x, name.lower())(1).flip(1)

    y = getattr(net, name)(net.input(x), np.int64(1), exclusive=int(exclusive), reverse=1)
    return Case.of(net, y, function, smooth=some == "ones")
