"""From its second run on, the cuda device compiles a large map into a kernel of its own."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import syclone
from gradients import DEVICES
from harness import Case
from networks import Draw, Net

CUDA = [device for device in DEVICES if device.startswith("cuda")]
pytestmark = pytest.mark.parametrize("device", CUDA)

#: Only the interpreter runs so few elements.
FEW = 4096
UNARY = (
    "Identity Neg Abs Sqrt Exp Log Tanh Sigmoid Erf Gelu Floor Ceil Round Sin Cos Tan Asin Acos "
    "Atan Sinh Cosh Asinh Acosh Atanh Elu Softplus LeakyRelu HardSwish Sign Reciprocal IsNaN"
)
BINARY = "Add Sub Mul Div Max Min Equal Less LessOrEqual Pow"
TYPES = [
    *("float32", "float16", ml_dtypes.bfloat16, "float64", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]


def numbers(seed, dtype):
    random = np.random.default_rng(seed)
    x = random.normal(size=FEW) * 10 ** random.uniform(-3, 4, FEW)
    if np.dtype(dtype).kind in "biu":
        return np.int64(x).astype(dtype)
    x[:400] = random.choice([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1, 1e-40, 1e30], 400)
    with np.errstate(over="ignore"):
        return random.permutation(x).astype(dtype)


def assert_same_bits(device, net, outputs, extra):
    session = syclone.Session(net.model(*outputs), device)
    few = session.run(None, {name: x[: FEW - extra] for name, x in net.feeds.items()})
    many = {name: np.tile(x, 5)[: 5 * FEW - extra] for name, x in net.feeds.items()}
    for _ in range(2):
        for name, wanted, y in zip(outputs, few, session.run(None, many), strict=True):
            assert y[: len(wanted)].tobytes() == wanted.tobytes(), name


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_functions_give_the_interpreters_bits(device, dtype, extra):
    net = Net(22)
    a, b = (net.input(numbers(seed, dtype), ["n"]) for seed in (0, 1))
    outputs = [getattr(net, name)(a) for name in UNARY.split()]
    outputs += [getattr(net, name)(a, b) for name in BINARY.split()]
    assert_same_bits(device, net, [*outputs, net.Mod(a, b, fmod=1)], extra)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integers_give_the_interpreters_bits(device, dtype):
    net = Net(22)
    a, b = (net.input(numbers(seed, dtype), ["n"]) for seed in (0, 1))
    names = [*BINARY.split()[:-1], "Mod", "BitwiseAnd", "BitwiseXor"]
    pairs = itertools.product(names, (b, np.array(7, dtype)))
    assert_same_bits(device, net, [getattr(net, name)(a, other) for name, other in pairs], 0)


@pytest.mark.parametrize("source", TYPES)
def test_casts_give_the_interpreters_bits(device, source):
    net = Net(22)
    x = net.input(numbers(0, source), ["n"])
    # NumPy's own types alone can be returned.
    targets = [net.weight(np.zeros(1, to)) for to in TYPES if to != ml_dtypes.bfloat16]
    assert_same_bits(device, net, [net.CastLike(x, like) for like in targets], 0)


@pytest.mark.parametrize("seed", range(24))
def test_any_layout(device, seed):
    draw, net = Draw(seed), Net()
    dtype = ["float32", "float16", "float64", "int32", "int64", "uint8"][seed % 6]
    shape = [draw.choice(29, 32), draw.choice(24, 25), draw.choice(30, 40, 41)]
    order, start, step = draw.rng.permutation(3), draw.choice(0, 1, 4), draw.choice(1, 1, 2)
    a = draw.array(np.array(shape)[np.argsort(order)], dtype)
    b = draw.array([*shape[:2], start + step * shape[2] + draw.choice(0, 3)], dtype)
    c = draw.array(draw.broadcastable(shape), dtype)
    end = start + step * shape[2]
    turned = net.Transpose(net.input(a), perm=order.tolist())
    cut = net.Slice(net.input(b), [start], [end], [2], [step])
    y = net.Max(net.Min(turned, cut), net.input(c))
    expected = np.maximum(np.minimum(a.transpose(order), b[..., start:end:step]), c)
    outputs = [y, net.Pad(y, [0, 0, start, 0, 1, 0])]
    Case.of(
        net, outputs, expected=[expected, np.pad(expected, [(0, 0), (0, 1), (start, 0)])]
    ).compare(device)


@pytest.mark.parametrize("rows", [300, 58301])
def test_halves_beside_a_repeated_row_of_floats(device, rows):
    draw, net = Draw(0), Net()
    x, row = np.float16(draw.eighths([rows, 72])), draw.eighths([72])
    y = net.Cast(net.Mul(net.Cast(net.input(x), to=1), net.input(row)), to=10)
    session = syclone.Session(net.model(y), device)
    for _ in range(3):
        np.testing.assert_array_equal(session.run(None, net.feeds)[0], np.float16(x * row))
