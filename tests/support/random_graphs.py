"""Seeded graphs, each as an ONNX model and as the same function in PyTorch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F  # noqa: N812

from networks import Draw, Net

EPSILON = float(np.finfo("float32").eps)

#: What a model meets at kinks and in saturation. None overflows alone.
EXTREMES = (0.0, 0.0, -0.0, 1.0, -1.0, 6.0, 1e-20, -1e-20, 30.0, -30.0, 100.0, -100.0, 1e5, -1e5)
NON_FINITE = (math.nan, math.inf, -math.inf)

EXACT = {
    "Abs": torch.abs,
    "Neg": torch.neg,
    "Relu": F.relu,
    "LeakyRelu": F.leaky_relu,
}
#: These are computed through a term near 1, so their error is absolute.
CURVED = {
    "Elu": F.elu,
    "Erf": torch.erf,
    "Selu": F.selu,
    "Sigmoid": torch.sigmoid,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "Tanh": torch.tanh,
}
BINARY = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Max": torch.maximum,
    "Min": torch.minimum,
}
REDUCTIONS = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceL2": lambda x, axis, keepdim: torch.linalg.vector_norm(x, 2, axis, keepdim),
}


class Rounding(torch.autograd.Function):
    """Disturbs a value, and its gradient, by about `gain` times what float32 would."""

    @staticmethod
    def forward(context, x, gain):
        context.gain = gain
        return x * (1 + gain * EPSILON * torch.randn_like(x))

    @staticmethod
    def backward(context, gradient):
        return gradient * (1 + context.gain * EPSILON * torch.randn_like(gradient)), None


# The terms that cancel within an operator. Their gradients are those that cancel within its own.
def unit_terms(x):
    return 1 + (x - x.detach()).nan_to_num()


def norm_terms(x, scale, _):
    slope = (scale.norm() * (x.var(-1, False, True) + 1e-5).rsqrt()).detach()
    own = (slope * (x - x.detach())).nan_to_num()
    return 1 + own + (own * torch.randn_like(own)).sum(-1, True)


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple


class RandomGraph:
    """Some of the inputs' elements are drawn from `extremes`."""

    def __init__(self, seed, extremes):
        self.draw, self.net, self.extremes = Draw(seed), Net(), extremes
        self.arrays, self.steps = {}, []
        draw = self.draw
        shape = draw.choice(draw.shape(1), [2, draw.choice(3, 16, 32), *draw.integers(4, 13, 2)])
        self.values = [self.leaf(shape, self.net.input)]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.steps) < 3 + seed % 10:
            x = draw.choice(*self.values[-1:] * 5, *self.values)
            if y := draw.choice(*moves, self.add_unary, self.add_binary)(x):
                self.values.append(y)
        self.outputs = sorted({self.values[-1].name, draw.choice(*self.values[1:]).name})
        self.model = self.net.model(*self.outputs)
        read = set(self.outputs)
        for name, _, operands, *_ in reversed(self.steps):
            read.update(operands if name in read else ())
        self.used = [name for name in self.arrays if name in read]

    def leaf(self, shape, make=None):
        make = make or self.draw.choice(self.net.input, self.net.weight)
        array = self.draw.array(shape)
        if make == self.net.input:
            for _ in range(self.draw.integer(0, 4) if self.extremes else 0):
                array.flat[self.draw.integer(0, array.size - 1)] = self.draw.choice(*self.extremes)
        name = make(array)
        self.arrays[name] = array
        return Value(name, tuple(shape))

    def node(self, operator, function, operands, *constants, terms=None, gain=1, **attributes):
        name = getattr(self.net, operator)(*(x.name for x in operands), *constants, **attributes)
        self.steps.append((name, function, [x.name for x in operands], terms, gain))
        return Value(name, tuple(function(*(torch.ones(x.shape) for x in operands)).shape))

    def axis_of(self, x):
        return self.draw.integer(0, len(x.shape) - 1)

    def add_unary(self, x):
        operator = self.draw.choice(*EXACT, *CURVED)
        terms = unit_terms if operator in CURVED else None
        return self.node(operator, (EXACT | CURVED)[operator], [x], terms=terms)

    def add_clip(self, x):
        return self.node("Clip", lambda x: x.clamp(0, 6), [x], np.float32(0), np.float32(6))

    def add_binary(self, x):
        operator = self.draw.choice(*BINARY)
        alike = [y for y in self.values if y.shape == x.shape]
        y = self.draw.choice(*alike) if self.draw.flag() else None
        operands = [x, y or self.leaf(self.draw.broadcastable(list(x.shape)))]
        return self.node(operator, BINARY[operator], operands[:: self.draw.choice(1, -1)])

    def add_reduction(self, x):
        operator, axis = self.draw.choice(*REDUCTIONS), self.axis_of(x)
        keeps = len(x.shape) == 1 or self.draw.flag()
        function = REDUCTIONS[operator]
        return self.node(
            operator, lambda x: function(x, axis, keeps), [x], [axis], keepdims=int(keeps)
        )

    def add_softmax(self, x):
        axis = self.axis_of(x)
        operator, function = self.draw.choice(("Softmax", F.softmax), ("LogSoftmax", F.log_softmax))
        return self.node(operator, lambda x: function(x, axis), [x], terms=unit_terms, axis=axis)

    def add_layer_norm(self, x):
        size = x.shape[-1:]
        operands = [x, self.leaf(size), self.leaf(size)]
        return self.node(
            "LayerNormalization",
            lambda x, *w: F.layer_norm(x, size, *w),
            operands,
            terms=norm_terms,
        )

    def add_product(self, x):
        w = self.leaf([x.shape[-1], self.draw.choice(1, 7, 32, 50)])
        return self.node("MatMul", torch.matmul, [x, w])

    def add_convolution(self, x):
        if len(x.shape) != 4:
            return None
        size, stride = self.draw.choice((1, 1), (3, 1), (3, 1), (3, 2), (5, 1))
        groups = self.draw.choice(1, 1, x.shape[1])
        outputs = groups if groups > 1 else self.draw.choice(4, 16, 32)
        operands = [x, self.leaf([outputs, x.shape[1] // groups, size, size], self.net.weight)]
        return self.node(
            "Conv",
            lambda x, w, b: F.conv2d(F.pad(x, [size // 2] * 4), w, b, stride, groups=groups),
            [*operands, self.leaf([outputs])],
            pads=[size // 2] * 4,
            strides=[stride] * 2,
            group=groups,
            gain=16 if size > 1 else 1,  # Winograd's transforms amplify rounding errors.
        )

    def add_pooling(self, x):
        if len(x.shape) != 4 or min(x.shape[2:]) < 2:
            return None
        operator, pool = self.draw.choice(("MaxPool", F.max_pool2d), ("AveragePool", F.avg_pool2d))
        return self.node(operator, lambda x: pool(x, 2), [x], kernel_shape=[2, 2], strides=[2, 2])

    def add_transpose(self, x):
        order = self.draw.rng.permutation(len(x.shape)).tolist()
        return self.node("Transpose", lambda x: x.permute(order), [x], perm=order)

    def add_reshape(self, x):
        shape = [math.prod(x.shape[: self.axis_of(x)]), -1]
        return self.node("Reshape", lambda x: x.reshape(shape), [x], shape)

    def add_slice(self, x):
        axis, step = self.axis_of(x), self.draw.choice(1, 2)
        start = self.draw.integer(0, x.shape[axis] // 2)
        index = (*[slice(None)] * axis, slice(start, None, step))
        return self.node("Slice", lambda x: x[index], [x], [start], [2**31], [axis], [step])

    def add_concat(self, x):
        axis = self.axis_of(x)
        y = self.draw.choice(*(y for y in self.values if y.shape == x.shape))
        return self.node("Concat", lambda *parts: torch.cat(parts, axis), [x, y], axis=axis)

    def add_gather(self, x):
        axis = self.axis_of(x)
        picks = self.draw.integers(0, x.shape[axis] - 1, self.draw.integer(1, 6))
        chosen = torch.tensor(picks)
        return self.node("Gather", lambda x: x.index_select(axis, chosen), [x], picks, axis=axis)

    def evaluate(self, seeds=None, rounds=False):
        """Gives the outputs or, with their `seeds`, the gradients of the arrays in `used`."""
        known = {
            name: torch.tensor(x, dtype=torch.float64, requires_grad=True)
            for name, x in self.arrays.items()
        }
        leaves = [known[name] for name in self.used]
        disturb = Rounding.apply if rounds else lambda x, _: x
        for name, function, operands, terms, gain in self.steps:
            given = [disturb(known[operand], gain) for operand in operands]
            y = function(*given)
            if rounds and terms:
                y = y + EPSILON * torch.randn_like(y) * terms(*given)
            known[name] = disturb(y, 1)
        results = [known[name] for name in self.outputs]
        if seeds:
            seeds = [torch.tensor(seed, dtype=torch.float64) for seed in seeds]
            results = torch.autograd.grad(results, leaves, seeds)
        return [result.detach().numpy() for result in results]

    def expect(self, seeds=None):
        """Gives the same in float64, each with a bound for every element in float32.

        The bound follows from how far the element moves when each step's operands and results are
        disturbed by a rounding, so it is wide just where terms cancel or a kink is near.
        """
        trials, safety, underflow = 6, 32, 1e-30
        exact = self.evaluate(seeds)
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            others = [self.evaluate(seeds, rounds=True) for _ in range(trials)]
        with np.errstate(invalid="ignore"):
            moves = [
                np.max(abs(np.array(xs[1:]) - xs[0]), 0) for xs in zip(exact, *others, strict=True)
            ]
        return [(x, safety * move + underflow) for x, move in zip(exact, moves, strict=True)]
