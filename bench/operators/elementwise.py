"""Functions of single elements, conversions and generators."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, numpy_helper
from torch.nn import functional as nn

from bench.operators.row import Row, Scaled, integers, normal, row, truths, uniform

#: The hidden layer of a transformer, and a stage of a convolutional network.
TOKENS = (Scaled(256), 3072)
IMAGE = (Scaled(1), 64, 112, 112)

_ANY: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Asinh": torch.asinh,
    "Atan": torch.atan,
    "Ceil": torch.ceil,
    "Celu": nn.celu,
    "Cos": torch.cos,
    "Cosh": torch.cosh,
    "Elu": nn.elu,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Gelu": nn.gelu,
    "HardSigmoid": lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "HardSwish": nn.hardswish,
    "Identity": torch.clone,
    "IsInf": torch.isinf,
    "IsNaN": torch.isnan,
    "LeakyRelu": nn.leaky_relu,
    "Mish": nn.mish,
    "Neg": torch.neg,
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Selu": nn.selu,
    "Shrink": nn.hardshrink,
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Sin": torch.sin,
    "Sinh": torch.sinh,
    "Softplus": nn.softplus,
    "Softsign": nn.softsign,
    "Tan": torch.tan,
    "Tanh": torch.tanh,
    "ThresholdedRelu": lambda x: nn.threshold(x, 1, 0),
    "com.microsoft.FastGelu": lambda x: nn.gelu(x, approximate="tanh"),
    "com.microsoft.Gelu": nn.gelu,
    "com.microsoft.QuickGelu": lambda x: x * torch.sigmoid(1.702 * x),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": torch.add,
    "Div": torch.div,
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Max": torch.maximum,
    "Mean": lambda a, b: (a + b) / 2,
    "Min": torch.minimum,
    "Mul": torch.mul,
    "Sub": torch.sub,
    "Sum": torch.add,
}
_LOGICAL = {"And": torch.bitwise_and, "Or": torch.bitwise_or, "Xor": torch.bitwise_xor}


def _functions() -> Iterator[Row]:
    x = normal(*TOKENS)
    for name, function in _ANY.items():
        yield row(name, [x], function)
    for name in ("Acos", "Asin", "Atanh"):
        yield row(name, [uniform(-0.99, 0.99, *TOKENS)], getattr(torch, name.lower()))
    for name in ("Acosh", "Log", "Sqrt"):
        yield row(name, [uniform(1, 100, *TOKENS)], getattr(torch, name.lower()))
    yield row("Sin of phases", [normal(*TOKENS, deviation=1e5)], torch.sin)
    yield row("Swish", [x], nn.silu, opset=24)
    yield row("Clip", [x, 0.0, 6.0], nn.relu6)
    yield row("Pow", [uniform(0, 4, *TOKENS), 0.3], lambda x: x**0.3)
    yield row("Pow by a tensor", [uniform(0.1, 4, *TOKENS), x], torch.pow)
    yield row("Pow of two", [x, 2.0], torch.square)
    yield row("Mod", [x, uniform(0.1, 1, *TOKENS)], torch.fmod, fmod=1)
    slopes = normal(64, 1, 1).weight
    yield row("PRelu", [normal(*IMAGE), slopes], lambda x, a: nn.prelu(x, a.flatten()))
    yield row("com.microsoft.BiasGelu", [x, normal(3072).weight], lambda x, b: nn.gelu(x + b))
    for name, function in _BINARY.items():
        yield row(name, [x, x], function)


def _broadcasts() -> Iterator[Row]:
    x = normal(*TOKENS)
    yield row("Add of a bias", [x, normal(3072)], torch.add)
    yield row("Mul by channel", [normal(*IMAGE), normal(64, 1, 1)], torch.mul)
    yield row("Sub of pairs", [normal(Scaled(800), 1), normal(1000)], torch.sub)
    yield row("Mul of short rows", [normal(Scaled(200_000), 4), normal(4)], torch.mul)
    points = normal(Scaled(200_000), 3), uniform(1, 2, Scaled(200_000), 1)
    yield row("Div of short rows", points, torch.div)
    yield row("Where", [truths(0.5, *TOKENS), x, x], torch.where)
    scores = normal(Scaled(12), 256, 256)
    yield row("Where by a mask", [truths(0.5, 256, 256), scores, normal()], torch.where)


def _types() -> Iterator[Row]:
    for dtype in ("float16", "float64"):
        x = normal(*TOKENS, dtype=dtype)
        for name in ("Add", "Mul"):
            yield row(f"{name} {dtype}", [x, x], _BINARY[name])
        for name in ("Sigmoid", "Sin", "Tanh"):
            yield row(f"{name} {dtype}", [x], _ANY[name])
    for dtype in ("int32", "int64"):
        n, positive = (integers(low, 1000, *TOKENS, dtype=dtype) for low in (-1000, 1))
        for name in ("Add", "Mul", "Max", "Equal", "Less"):
            yield row(f"{name} {dtype}", [n, n], _BINARY[name])
        yield row(f"Div {dtype}", [n, positive], lambda a, b: a.div(b, rounding_mode="trunc"))
        yield row(f"Mod {dtype}", [n, np.array(91, dtype)], lambda n: n % 91)
        yield row(f"Where {dtype}", [truths(0.5, *TOKENS), n, n], torch.where)
    octets, words = (integers(0, 128, *TOKENS, dtype=dtype) for dtype in ("uint8", "int32"))
    mask = truths(0.5, *TOKENS)
    for name, function in _LOGICAL.items():
        yield row(name, [mask, mask], function)
        yield row(f"Bitwise{name}", [words, words], function)
    yield row("Not", [mask], torch.logical_not)
    yield row("BitwiseNot", [words], torch.bitwise_not)
    yield row("Add uint8", [octets, octets], torch.add)
    yield row("BitShift", [octets, np.uint8(4)], lambda n: n >> 4, direction="RIGHT")


def _casts() -> Iterator[Row]:
    for source, target in (
        ("float32", "float16"),
        ("float16", "float32"),
        ("float32", "int64"),
        ("float32", "int32"),
        ("float32", "uint8"),
        ("float32", "bool"),
        ("float32", "float64"),
        ("int64", "float32"),
        ("int64", "int32"),
        ("uint8", "float32"),
        ("bool", "float32"),
        ("bool", "int64"),
    ):
        yield row(
            f"Cast {source} to {target}",
            [uniform(0, 200, *TOKENS, dtype=source)],
            lambda x, target=target: x.to(getattr(torch, target)),
            to=numpy_helper.from_array(np.zeros(1, target)).data_type,
        )
    x = normal(*TOKENS)
    yield row("CastLike", [x, np.float16(0)], torch.Tensor.half)
    yield row("BitCast", [x], lambda x: x.view(torch.int32).clone(), to=TensorProto.INT32, opset=26)


def _generators() -> Iterator[Row]:
    x, shape = normal(*TOKENS), [256, 3072]
    yield row("Bernoulli", [uniform(0, 1, *TOKENS)], torch.bernoulli, is_random=True)
    yield row("Dropout", [x, 0.1, True], lambda x: nn.dropout(x, 0.1), is_random=True)
    yield row("RandomNormal", [], lambda: torch.randn(shape), shape=shape, is_random=True)
    yield row("RandomUniform", [], lambda: torch.rand(shape), shape=shape, is_random=True)
    yield row("RandomNormalLike", [x], torch.randn_like, is_random=True)
    yield row("RandomUniformLike", [x], torch.rand_like, is_random=True)
    logits = normal(Scaled(512), 1000)
    yield row("Multinomial", [logits], lambda x: x.softmax(1).multinomial(1).int(), is_random=True)
    size = integers(4096, 4097)
    for name, window in (("Hann", torch.hann_window), ("Blackman", torch.blackman_window)):
        yield row(f"{name}Window", [size], lambda n, window=window: window(int(n)))
    yield row(
        "HammingWindow", [size], lambda n: torch.hamming_window(int(n), True, 25 / 46, 21 / 46)
    )
    yield row("MelWeightMatrix", [integers(80, 81), 1024, 16_000, 20.0, 7600.0])
    yield row("Range", [0, integers(10**6, 10**6 + 1), 1], lambda n: torch.arange(int(n)))
    sizes = integers(1000, 1001, 2)
    yield row("ConstantOfShape", [sizes], lambda sizes: torch.zeros(sizes.tolist()))
    yield row("EyeLike", [normal(Scaled(1000), 1000)], lambda x: torch.eye(*x.shape))


def rows() -> Iterator[Row]:
    for group in (_functions, _broadcasts, _types, _casts, _generators):
        yield from group()
