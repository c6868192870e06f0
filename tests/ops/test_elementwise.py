"""Element-wise operators, over types and ranges, and in fused chains."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net

BINARY = "Add Sub Mul Div Max Min Equal Less Greater LessOrEqual GreaterOrEqual".split()
TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()


@pytest.mark.parametrize(
    ("operator", "function"),
    [
        ("Exp", np.exp),
        ("Log", np.log),
        ("Tanh", np.tanh),
        ("Sqrt", np.sqrt),
        ("Round", np.rint),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Relu", lambda x: np.maximum(x, 0)),
        ("Sign", np.sign),
    ],
)
def test_unary_over_the_whole_range(device, kernels, operator, function):
    magnitudes = np.array(
        [0, 1e-30, 1e-8, 0.5, 1.5, 2.5, 20, 80, 88.5, 89, 200, 1e30, np.inf, np.nan], "f"
    )
    net = Net()
    x = np.concatenate([magnitudes, -magnitudes])
    (y,) = syclone.Session(net.model(getattr(net, operator)(net.input(x))), device).run(
        None, net.feeds
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(y, function(x.astype("d")).astype("f"), rtol=8e-6, atol=1e-37)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("seed", range(5))
def test_binary_with_broadcasting(check, dtype, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape()
    a = net.input(draw.array(draw.broadcastable(shape), dtype))
    b = net.input(draw.array(shape, dtype) * 2 + 1)
    check(
        net,
        *(getattr(net, operator)(a, b) for operator in BINARY),
        net.Mod(a, b, fmod=int("float" in dtype)),
    )


@pytest.mark.parametrize("source", TYPES)
def test_cast(check, source):
    from onnx.helper import np_dtype_to_tensor_dtype

    net = Net()
    x = net.input(np.abs(Draw(0).array([3, 12], source)))
    check(net, *(net.Cast(x, to=np_dtype_to_tensor_dtype(np.dtype(target))) for target in TYPES))


@pytest.mark.parametrize("shape", [[601, 4100], [30001, 84]])
def test_a_chain_that_fills_a_gpu(check, shape):
    draw, net = Draw(0), Net()
    row, x, column = draw.array(shape[1:]), draw.array(shape), draw.array([shape[0], 1])
    y, wide = net.Sub(row, net.input(x)), (row - x).astype("d")
    expected = (wide / (1 + np.exp(-wide)) / column).astype("f")
    y = net.Div(net.Mul(y, net.Sigmoid(y)), net.input(column))
    check(net, y, magnitude=0, expected=[expected])


def test_a_value_and_its_cast_are_both_kept_in_a_chain(check):
    net = Net()
    y = net.Abs(net.input(np.float16(Draw(0).eighths([40]))))
    wide, other = net.Cast(y, to=1), net.Cast(net.Neg(y), to=1)
    check(net, net.Add(net.Mul(other, other), wide))


def test_a_scale_and_a_shift_round_one_after_the_other(check):
    net, x = Net(), Draw(0).array([5001])
    x[:4] = np.nan, np.inf, -np.inf, -0.0
    third, shift, low, high = np.float32([1 / 3, 0.1, -0.25, 0.5])
    scaled = net.Add(net.Mul(net.Sub(net.input(x), shift), net.input(third)), shift)
    steps = net.Round(net.Div(net.input(x), shift))
    outputs = net.Min(net.Max(scaled, low), high), net.Max(net.Sub(steps, high), low)
    expected = (
        ((x - shift) * third + shift).clip(low, high),
        np.maximum((x / shift).round() - high, low),
    )
    check(net, *outputs, expected=expected, tolerance=1e-30)


def test_integer_division_never_traps(device):
    net = Net()
    lowest = np.iinfo(np.int64).min
    y = net.Div(net.input(np.array([7, lowest, -7])), net.input(np.array([0, -1, 2])))
    assert syclone.Session(net.model(y), device).run(None, net.feeds)[0].tolist() == [0, lowest, -3]


@pytest.mark.parametrize("seed", range(40))
def test_random_expression(check, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape(1)
    values = [net.input(draw.array(shape))]
    values += [
        draw.choice(net.input, net.weight)(draw.array(draw.broadcastable(shape)))
        for _ in range(draw.integer(0, 8))
    ]
    for _ in range(draw.integer(2, 40)):
        a, b, c = values[-1], draw.choice(*values), draw.choice(*values)
        operator = draw.choice("Add", "Sub", "Mul", "Max", "Min", "Tanh", "Sigmoid", "Neg", "Where")
        if operator == "Where":
            values.append(net.Where(net.Less(values[0], np.float32(0.1)), draw.choice(a, b), c))
        elif operator in ("Tanh", "Sigmoid", "Neg"):
            values.append(getattr(net, operator)(a))
        else:
            values.append(getattr(net, operator)(*draw.choice((a, b), (b, a))))
    check(net, net.Add(values[-1], values[0]), values[-2], tolerance=2e-5)
