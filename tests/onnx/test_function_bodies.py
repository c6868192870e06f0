"""The operators that the standard defines by function bodies, whether Syclone expands those or not.

Each case gives operands in float64, attributes, and the results by another route than the body.
"""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

import syclone
from networks import Draw, Net

CASES = {}
FLOATS = ("float32", "float16", "float64")


def case(*operators, types=FLOATS):
    def register(function):
        CASES.update(dict.fromkeys(operators, (function, types)))
        return function

    return register


def sizes(draw, count, lowest=0):
    return [draw.choice(lowest, 1, 1, 2, 3, 5, 5) for _ in range(count)]


def floats(draw, *shape):
    return draw.eighths(shape).astype("d")


def formula(operator, function, *names, types=FLOATS):
    @case(operator, types=types)
    def elementwise(draw, _):
        x = floats(draw, *sizes(draw, draw.integer(0, 3))) * draw.choice(1, 1, 64)
        attributes = {name: draw.choice(0.5, 1.0, 1.5) for name in names}
        return [x], attributes, [function(x, **attributes)]


def shrink(x, lambd, bias):
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


formula(
    "Celu",
    lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "alpha",
    types=FLOATS[:1],
)
formula("Mish", lambda x: x * np.tanh(np.logaddexp(0, x)))
formula("Shrink", shrink, "lambd", "bias")
formula("Softsign", lambda x: x / (1 + abs(x)))
formula("Swish", lambda x, alpha: x / (1 + np.exp(-alpha * x)), "alpha")
formula("ThresholdedRelu", lambda x, alpha: np.where(x > alpha, x, 0), "alpha")


@case("AffineGrid")
def affine_grid(draw, _):
    rank, aligned = draw.integer(2, 3), draw.flag()
    size = [*sizes(draw, 1), 1, *sizes(draw, rank)]
    theta = floats(draw, size[0], rank, rank + 1)
    axes = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if aligned else n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    grid = np.einsum("nij,...j->n...i", theta, points)
    return [theta, np.int64(size)], {"align_corners": int(aligned)}, [grid]


@case("BlackmanWindow", "HammingWindow", "HannWindow")
def window(draw, operator):
    size, periodic = draw.choice(0, 1, 2, 7, 400), draw.flag()
    make = {
        "BlackmanWindow": np.blackman,
        "HannWindow": np.hanning,
        "HammingWindow": lambda n: 2 / 23 + 21 / 23 * np.hanning(n),
    }[operator]
    given = draw.choice(np.int32, np.int64)(size)
    return [given], {"periodic": int(periodic)}, [make(size + periodic)[:size]]


@case("CenterCropPad")
def center_crop_pad(draw, _):
    y = x = floats(draw, *sizes(draw, draw.integer(1, 3)))
    axes = draw.rng.permutation(x.ndim)[: draw.integer(1, x.ndim)] - draw.choice(0, x.ndim)
    attributes = draw.choice({}, {"axes": axes.tolist()})
    axes = attributes.get("axes", range(x.ndim))
    shape = draw.integers(0, 7, len(axes))
    for axis, size in zip(axes, shape, strict=True):
        more, pads = max(size - y.shape[axis], 0), np.zeros([x.ndim, 2], int)
        pads[axis] = more // 2, more - more // 2
        y = np.pad(y, pads)
        y = y.take(np.arange(size) + (y.shape[axis] - size) // 2, axis)
    return [x, draw.choice(np.int32, np.int64)(shape)], attributes, [y]


@case("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(draw, operator):
    # The long one's sums overflow float16.
    shape = draw.choice(sizes(draw, 1), sizes(draw, 2), sizes(draw, 3), [70_000])
    classes, is_long = draw.integer(1, 4), shape[0] > 5
    x = floats(draw, shape[0], classes, *shape[1:]) - 2
    labels = draw.rng.integers(0, classes, shape)
    attributes = {"reduction": "mean" if is_long else draw.choice("mean", "sum", "none")}
    if draw.flag():
        attributes["ignore_index"] = draw.choice(-100, -1, 0)
        labels[draw.array(shape, "bool")] = attributes["ignore_index"]
    weights = [abs(floats(draw, classes)) + 1] * draw.flag()
    has_softmax = operator.startswith("Softmax")
    logarithms = torch.tensor(x).log_softmax(1) if has_softmax else torch.tensor(x)
    y = functional.nll_loss(logarithms, *map(torch.tensor, (labels, *weights)), **attributes)
    operands = [x, labels.astype(draw.choice("int32", "int64")), *weights]
    return operands, attributes, [y, logarithms][: 1 + (has_softmax and draw.flag())]


@case("RotaryEmbedding", types=FLOATS[:2])
def rotary_embedding(draw, _):
    (batch, tokens), heads, size = sizes(draw, 2), draw.integer(1, 3), draw.choice(2, 8)
    turning, interleaved = draw.choice(0, 2, size), draw.flag()
    pairs = (turning or size) // 2
    x, ids = floats(draw, batch, tokens, heads, size), draw.rng.integers(0, 6, [batch, tokens])
    cosines, sines = floats(draw, 2, 6, pairs) / 2
    first = np.arange(pairs) * (1 + interleaved)
    second, y = first + (1 if interleaved else pairs), x.copy()
    turned = (x[..., first] + 1j * x[..., second]) * (cosines + 1j * sines)[ids][:, :, None]
    y[..., first], y[..., second] = turned.real, turned.imag
    attributes = {"rotary_embedding_dim": turning, "interleaved": int(interleaved)}
    if draw.flag():
        attributes["num_heads"] = heads
        x, y = (z.reshape(batch, tokens, heads * size) for z in (x, y))
    else:
        x, y = x.swapaxes(1, 2), y.swapaxes(1, 2)
    return [x, *draw.choice([cosines, sines, ids], [cosines[ids], sines[ids]])], attributes, [y]


@case("CausalConvWithState", types=FLOATS[:2])
def causal_conv(draw, _):
    (batch, length), channels, taps = sizes(draw, 2), draw.integer(1, 4), draw.integer(1, 4)
    x, weights = floats(draw, batch, channels, length), floats(draw, channels, 1, taps)
    bias, past = floats(draw, channels), floats(draw, batch, channels, taps - 1)
    has_bias, has_past, activation = draw.flag(), draw.flag(), draw.choice("none", "silu", "swish")
    padded = np.concatenate([past * has_past, x], 2)
    y = sum(padded[..., tap : tap + length] * weights[..., tap] for tap in range(taps))
    y = y + bias[:, None] * has_bias
    y = y if activation == "none" else y / (1 + np.exp(-y))
    operands = [x, weights, bias if has_bias else None, past if has_past else None]
    return operands, {"activation": activation}, [y, padded[..., length:]]


@case("LinearAttention", types=FLOATS[:2])
def linear_attention(draw, operator):
    batch, tokens, heads, group, depth, width = sizes(draw, 6, lowest=1)
    rule = draw.choice("linear", "gated", "delta", "gated_delta")
    widths = (heads * group * depth, heads * depth, heads * width)
    operands = [floats(draw, batch, tokens, size) / 4 for size in widths]
    operands.append(draw.choice(None, floats(draw, batch, heads, depth, width)))
    decay = -abs(floats(draw, batch, tokens, heads * draw.choice(1, depth)))
    rate = abs(floats(draw, batch, tokens, draw.choice(1, heads))) / 2
    operands += [decay if "gated" in rule else None, rate if "delta" in rule else None]
    attributes = {"q_num_heads": heads * group, "kv_num_heads": heads, "update_rule": rule}
    attributes |= draw.choice({}, {"scale": 0.5})
    net, outputs = build(operator, operands, attributes, 2, "float32")
    return operands, attributes, ReferenceEvaluator(model_of(net, outputs)).run(None, net.feeds)


@case("FlexAttention", types=FLOATS[:2])  # The standard's scale is a float32 even for float64.
def flex_attention(draw, _):
    (batch, queries), (heads, group, keys, depth, width) = sizes(draw, 2), sizes(draw, 5, lowest=1)
    q, k = (
        floats(draw, batch, heads * group, queries, depth),
        floats(draw, batch, heads, keys, depth),
    )
    v, scale = floats(draw, batch, heads, keys, width), draw.choice(None, 0.25)
    scores = q @ k.repeat(group, 1).swapaxes(2, 3) * (scale or depth**-0.5)
    y = torch.tensor(scores).softmax(3).numpy() @ v.repeat(group, 1)
    return [q, k, v], {"domain": "ai.onnx.preview", "scale": scale}, [y]


def build(operator, operands, attributes, count, dtype, is_open=False):
    net = Net(27)

    def declare(x):
        if x.dtype.kind != "f":
            return net.input(x)
        return net.input(x.astype(dtype), [None] * x.ndim if is_open else None)

    names = ["" if x is None else declare(x) for x in operands]
    if operator.endswith("Window"):
        attributes |= {"output_datatype": helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
    outputs = getattr(net, operator)(*names, outputs=count, **attributes)
    return net, [outputs] if count == 1 else outputs


def model_of(net, outputs):
    model = net.model(*outputs)
    model.opset_import.append(helper.make_opsetid("ai.onnx.preview", 1))
    return model


@pytest.mark.parametrize("operator", CASES)
def test_over_shapes_types_and_attributes(device, operator):
    make, types = CASES[operator]
    for seed in range(24 if device == "cpu" else 6):
        dtype = types[seed % len(types)]
        operands, attributes, expected = make(Draw(seed), operator)
        net, outputs = build(operator, operands, attributes, len(expected), dtype, seed % 4 == 3)
        results = syclone.Session(model_of(net, outputs), device).run(None, net.feeds)
        for result, wanted in zip(results, map(np.asarray, expected), strict=True):
            assert (result.dtype, result.shape) == (dtype, wanted.shape), seed
            # A few roundings of terms of order one, which may cancel.
            bound = 8 * np.finfo(dtype).eps
            np.testing.assert_allclose(result, wanted, bound, bound, err_msg=f"seed {seed}")


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_shrinking_integers(check, dtype):
    net, x = Net(), np.arange(0 if dtype[0] == "u" else -4, 5).astype(dtype)
    y = net.Shrink(net.input(x), lambd=1.5, bias=0.5)
    check(net, y, expected=[shrink(x.astype("d"), 1.5, 0.5).astype(dtype)])


@pytest.mark.parametrize("count", [0, 1, 3])
def test_sequence_map(device, count):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17]>
    g (seq(float[n]) xs, float[1] shift) => (seq(float[n]) ys) {
      ys = SequenceMap(xs, shift) <body = each (float[n] x, float[1] s) => (float[n] y) {
        y = Add(x, s)
      }>
    }""")
    items = [np.arange(size, dtype="f") for size in range(count)]
    (found,) = syclone.Session(model, device).run(None, {"xs": items, "shift": np.float32([2])})
    assert [y.tolist() for y in found] == [(x + 2).tolist() for x in items]
