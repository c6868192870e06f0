"""Matrix products and determinants."""

import torch

from cases.registry import add_layer, cases, partly_open
from harness import Case
from networks import Net

add_layer(
    "einsum",
    lambda n, x: n.Einsum(x, x, equation="abc,adc->bd"),
    lambda x: torch.einsum("abc,adc->bd", x, x),
)
add_layer("determinant", lambda n, x: n.Det(n.Slice(x, [0], [4], [2])), lambda x: x[..., :4].det())


@cases(8)
def matmul(draw, scale):
    net = Net()
    m, n, k = (draw.choice(1, 5, 16, 67) for _ in range(3))
    batch = draw.integers(1, 3, draw.integer(0, 2))
    a = partly_open(net, draw, draw.array([*draw.broadcastable(batch), m * scale, k]))
    b = partly_open(net, draw, draw.array([*draw.broadcastable(batch), k, n]))
    return Case.of(net, net.MatMul(a, b), torch.matmul)


@cases(12)
def gemm(draw, scale):
    net, (m, n, k) = Net(), draw.integers(1, 70, 3)
    m, flip_a, flip_b = m * scale, draw.flag(), draw.flag()
    operands = [
        net.input(draw.array([k, m] if flip_a else [m, k])),
        draw.choice(net.input, net.weight)(draw.array([n, k] if flip_b else [k, n])),
    ]
    bias = draw.array(draw.broadcastable([m, n]))
    operands += [net.weight(bias)] if draw.flag() else []
    alpha, beta = draw.choice(1.0, 0.3), draw.choice(1.0, -2.0)
    y = net.Gemm(*operands, transA=int(flip_a), transB=int(flip_b), alpha=alpha, beta=beta)

    def function(a, b, c=0):
        return alpha * (a.T if flip_a else a) @ (b.T if flip_b else b) + beta * c

    return Case.of(net, y, function, operands=operands)
