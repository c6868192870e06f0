"""The CPU's vector functions and conversions, over their whole domains."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from harness import Case
from networks import Net

SPECIAL = [0, 0.5, 1, 2, 3, 79.9, 80.1, 88.5, 89.3, 709, 38_999, 39_001, 2**24, np.inf, np.nan]
FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in "Sin Cos Tan Sinh Cosh Tanh".split()},
    **{name: getattr(np, f"arc{name[1:]}") for name in "Asin Acos Atan Asinh Acosh Atanh".split()},
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(autouse=True)
def quiet(kernels):
    with np.errstate(all="ignore"):
        yield


def numbers(dtype, count=3000):
    """Of all magnitudes, shuffled so that a vector mixes usual and special ones."""
    random = np.random.default_rng(0)
    sizes = [10 ** random.uniform(-30, 38, count), 10 ** random.uniform(-2, 8, count)]
    near = [1 + 10 ** random.uniform(-7, 0, 200) * sign for sign in (1, -1)]
    x = np.concatenate([*sizes, *near, random.uniform(0, 12, count), SPECIAL])
    return random.permutation(np.concatenate([x, -x])).astype(dtype)


def compare(net, y, expected):
    Case.of(net, y, expected=[expected], magnitude=0).compare("cpu")


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions(name, dtype):
    net, x = Net(22), numbers(dtype)
    compare(net, getattr(net, name)(net.input(x)), FUNCTIONS[name](np.float64(x)).astype(dtype))


@pytest.mark.parametrize(("name", "function"), [("Pow", np.power), ("Mod", np.fmod)])
def test_functions_of_pairs(name, function):
    edges = np.float32([*SPECIAL, 0.3, 7, 1e-30, 1e30])
    grid = np.meshgrid(*[np.concatenate([edges, -edges])] * 2)
    x = numbers("float32")
    a = np.concatenate([grid[0].ravel(), x, x])
    b = np.concatenate([grid[1].ravel(), x[::-1], np.float32(np.arange(x.size) % 19 / 2 - 4)])
    net, options = Net(), {"fmod": 1} if name == "Mod" else {}
    y = getattr(net, name)(net.input(a), net.input(b), **options)
    compare(net, y, np.float32(function(np.float64(a), np.float64(b))))


def any_integers(dtype, seed):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = random.integers(limits.min, limits.max, 2999, dtype, endpoint=True)
    x >>= random.integers(0, limits.bits, x.size, dtype)
    return random.permutation(np.append(x, np.array([limits.min, limits.max] * 9, dtype)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap(dtype):
    net, a, b = Net(), any_integers(dtype, 0), any_integers(dtype, 1)
    x, y = net.input(a), net.input(b)
    rest = np.fmod(a, b)
    pairs = [
        (net.Add(x, y), a + b),
        (net.Sub(x, y), a - b),
        (net.Mul(x, y), a * b),
        (net.Div(x, y), (a - rest) // b),
        (net.Mod(x, y), a % b),
        (net.Mod(x, y, fmod=1), rest),
        (net.Abs(x), abs(a)),
        (net.Max(x, y), np.maximum(a, b)),
        (net.LessOrEqual(x, y), a <= b),
        (net.BitwiseXor(x, y), a ^ b),
        (net.Where(net.Less(x, y), net.Add(x, np.array(3, dtype)), y), np.where(a < b, a + 3, b)),
    ]
    if a.dtype.kind == "u":
        count = b % 70
        pairs.append((net.BitShift(x, net.input(count), direction="LEFT"), a << count))
        pairs.append((net.BitShift(x, net.input(count), direction="RIGHT"), a >> count))
    outputs, expected = zip(*pairs, strict=True)
    Case.of(net, outputs, expected=expected).compare("cpu")


@pytest.mark.parametrize("source", [*INTEGERS, "float16", "float32", "float64", "bool"])
def test_casts(source):
    net, outputs, expected = Net(), [], []
    wide = any_integers(source, 0) if "int" in source else numbers("float32", 500).astype(source)
    small = np.random.default_rng(0).uniform(0, 127, 999).astype(source)
    targets = [*INTEGERS, "float16", "float32", "float64", "bool"]
    for target, step in itertools.product(targets, (1, 2)):
        # ONNX does not say what a float gives that is past an integer's range.
        x = small if "float" in source and "int" in target else wide
        sliced = net.Slice(net.input(x), [0], [x.size], [0], [step])
        outputs.append(net.Cast(sliced, to=helper.np_dtype_to_tensor_dtype(np.dtype(target))))
        expected.append(x[::step].astype(target))
    Case.of(net, outputs, expected=expected, magnitude=0, tolerance=1e-30).compare("cpu")


def test_bfloat16_rounds_to_the_nearest():
    net, x = Net(), numbers("float32")
    y = net.Cast(net.Cast(net.input(x), to=16), to=1)
    expected = x.astype(ml_dtypes.bfloat16).astype("float32")
    Case.of(net, y, expected=[expected], tolerance=1e-30).compare("cpu")


def test_float16_weights_keep_their_infinities():
    net, w = Net(), np.ones([64, 64], "float16")
    w[0, :3] = np.inf, -np.inf, np.nan
    x = np.full([1, 64], 2**-10, "float16")
    compare(net, net.MatMul(net.input(x), w), x @ w)
