"""Weights that are quantised block by block, and the layers fused around their products."""

import ml_dtypes
import numpy as np
import pytest

import syclone
from harness import Case
from networks import Draw, Net, assert_within
from quantized import MS, Blocks, prepack

#: Halves round the input, the dequantised weights and each fused layer's result.
TOLERANCES = {"fp32": 1e-5, "fp16": 3e-3, "bf16": 2.5e-2}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("seed", range(18))
def test_products(check, seed, precision):
    draw, net = Draw(seed), Net()
    depth, rows = draw.choice(40, 96, 256, 576, 1280), draw.choice(1, 1, 2, 5, 16, 23, 70, 130)
    weights = Blocks.draw(
        draw,
        draw.choice(3, 16, 40, 200),
        depth,
        bits=(2, 4, 8)[seed % 3],
        block=draw.choice(16, 32, 32, 64, 128, 256),
        zeros=draw.choice(None, "packed", "floats"),
    )
    x, bias = draw.eighths([1, rows, depth]), draw.eighths([len(weights.codes)])
    y = weights.multiply(net, net.input(x), bias=bias)
    expected = np.float32(x @ weights.values.T + bias)
    check(net, y, expected=[expected], precision=precision, tolerance=TOLERANCES[precision])


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, "packed"), (4, "floats"), (8, None)])
def test_the_format_is_onnx_runtimes(check, bits, zeros):
    draw, net = Draw(0), Net()
    weights = Blocks.draw(draw, 6, 88, bits=bits, zeros=zeros)
    check(net, weights.multiply(net, net.input(draw.array([2, 3, 88]))), tolerance=1e-5)


@pytest.mark.parametrize("seed", range(18))
def test_int8_activations_stay_within_their_rounding(device, seed):
    draw, net = Draw(seed), Net()
    depth, rows = draw.choice(40, 96, 576, 1024), draw.choice(1, 1, 2, 3, 7, 16, 45)
    weights = Blocks.draw(
        draw,
        draw.choice(3, 16, 40, 200),
        depth,
        bits=(2, 4, 8)[seed % 3],
        block=draw.choice(16, 32, 32, 128),
        zeros=draw.choice(None, "packed", "floats"),
    )
    # Integers whose largest is 127 in each block are their own codes.
    whole = np.float32(draw.rng.integers(-127, 128, [rows, depth]))
    whole[:, ::16] = 127
    model = net.model(weights.multiply(net, net.input(whole), accuracy_level=4))
    session = syclone.Session(model, device, 3)
    for x, step in ((whole, 0), (np.clip(draw.array([rows, depth]), -3, 3), 3 / 127)):
        bound = (step / 2 + 1e-6 * abs(x).max()) * abs(weights.values).sum(1)
        assert_within(session.run(None, {"x0": x})[0], x @ weights.values.T, bound)


@pytest.mark.parametrize("level", [0, 4])
def test_values_that_are_not_finite_reach_their_own_row_alone(device, level):
    draw, net = Draw(0), Net()
    x = draw.array([3, 256])
    x[0, 5], x[2, 77] = np.nan, np.inf
    y = Blocks.draw(draw, 32, 256).multiply(net, net.input(x), accuracy_level=level)
    (result,) = syclone.Session(net.model(y), device).run(None, net.feeds)
    assert np.isfinite(result).sum(1).tolist() == [0, 32, 0]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("seed", range(14))
def test_a_gated_layer(check, seed, precision):
    """A norm, two products that gate each other, and a third with a residual."""
    draw, net = Draw(seed), Net()
    rows, bits = (1, 2, 9, 16, 33, 80, 300)[seed % 7], draw.choice(None, 4, 4, 8)
    width, hidden = draw.choice((64, 96), (256, 512), (512, 384), (72, 40))

    def multiply(x, columns, depth):
        if bits:
            return Blocks.draw(draw, columns, depth, bits=bits).multiply(net, x)
        return net.MatMul(x, draw.array([depth, columns]) / np.float32(depth**0.5))

    x = net.input(draw.array([1, rows, width]))
    normed = net.SimplifiedLayerNormalization(x, draw.array([width]), epsilon=1e-5)
    gate, up = (multiply(normed, hidden, width) for _ in range(2))
    active = net.Mul(gate, net.Sigmoid(gate)) if draw.flag() else net.Gelu(gate, approximate="tanh")
    y = net.Add(multiply(net.Mul(active, up), width, hidden), x)
    check(net, y, precision=precision, tolerance=TOLERANCES[precision])


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize(
    ("rows", "columns", "depth"),
    [(1, 17_000, 160), (3, 4200, 544), (16, 600, 8224), (12, 8500, 288), (40, 272, 4096)],
)
def test_shapes_that_gpus_share_out_differently(device, rows, columns, depth, bits):
    draw, net = Draw(0), Net()
    weights, x = Blocks.draw(draw, columns, depth), draw.eighths([rows, depth])
    added, given = draw.eighths([rows, columns]), net.input(x)
    y = weights.multiply(net, given) if bits else net.MatMul(given, np.float32(weights.values.T))
    expected = [np.float32(x @ weights.values.T + added)]
    y = net.Add(y, net.input(added))
    Case.of(net, y, expected=expected, precision="fp16", tolerance=3e-3).compare(device)


def test_weights_stay_packed(device):
    draw, net = Draw(0), Net()
    weights = Blocks.draw(draw, 2048, 2048)
    y = weights.multiply(net, net.input(draw.array([1, 2048])))
    case = Case.of(net, y, tolerance=1e-5)
    session = syclone.Session(case.model, device)
    kernels = session.profile(net.feeds, 1).kernels
    assert sum(kernel.bytes for kernel in kernels) < weights.codes.size
    assert len(case.compare(device)) == 1


def multiply_dequantized(draw, net, x, dtype, *, columns, block, has_zeros, is_transposed):
    """The QDQ form. Gives the product, and the weights' values."""
    limits, blocks = ml_dtypes.iinfo(dtype), -(-x.shape[-1] // block)
    codes, zeros = (
        draw.rng.integers(limits.min, limits.max + 1, [rows, columns])
        for rows in (x.shape[-1], blocks)
    )
    scales = np.float32(2.0 ** -draw.rng.integers(3, 6, [blocks, columns]))
    block_of = np.arange(len(codes)) // block
    values = (codes - has_zeros * zeros[block_of]) * scales[block_of]
    parts = [codes.astype(dtype), scales, zeros.astype(dtype)][: 2 + has_zeros]
    parts = [net.weight(part.T.copy() if is_transposed else part) for part in parts]
    weights = net.DequantizeLinear(*parts, axis=int(is_transposed), block_size=block)
    return net.Gemm(net.input(x), weights, transB=int(is_transposed)), values


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("dtype", ["int2", "uint2", "int4", "uint4", "int8", "uint8"])
def test_products_with_dequantised_blocks(check, dtype, is_transposed, has_zeros):
    draw, net = Draw(len(dtype) + 2 * is_transposed + 4 * has_zeros), Net(25)
    x = draw.eighths([draw.choice(1, 3, 40), draw.choice(64, 75, 200)])
    y, values = multiply_dequantized(
        draw,
        net,
        x,
        np.dtype(dtype),
        columns=draw.choice(5, 48),
        block=draw.choice(8, 16, 32, 64),
        has_zeros=has_zeros,
        is_transposed=is_transposed,
    )
    check(net, y, expected=[np.float32(x @ values)], tolerance=1e-5)


def test_dequantised_blocks_stay_packed_and_have_a_gradient(device):
    draw, net = Draw(0), Net(21)
    x, form = draw.eighths([1, 1024]), {"block": 32, "has_zeros": False, "is_transposed": False}
    y, values = multiply_dequantized(draw, net, x, ml_dtypes.int4, columns=1024, **form)
    kernels = syclone.Session(net.model(y), device).profile(net.feeds, 1).kernels
    assert sum(kernel.bytes for kernel in kernels) < values.size
    slopes = syclone.Session(syclone.grad(net.model(y), y, "x0"), device)
    found, slope = slopes.run(None, net.feeds | {f"{y}_grad": x})
    assert_within(found, np.float32(x @ values), 1e-4)
    assert_within(slope, np.float32(x @ values.T), 1e-4)


@pytest.mark.parametrize("layout", [1, 2])
@pytest.mark.parametrize("bits", [4, 8])
def test_weights_that_are_prepacked_for_cuda(check, bits, layout):
    draw, net = Draw(0), Net()
    weights, x = Blocks.draw(draw, 16, 192, bits=bits, block=64), draw.array([3, 192])
    expected = np.float32(x @ weights.values.T)
    weights.codes = prepack(weights.codes, bits, is_interleaved=layout == 1)
    y = weights.multiply(net, net.input(x), weight_prepacked=layout)
    check(net, y, expected=[expected], tolerance=1e-5)


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize(("bits", "block"), [(4, 16), (4, 32), (8, 32), (4, 128)])
def test_embeddings(check, bits, block, zeros):
    draw, net = Draw(0), Net()
    table = Blocks.draw(draw, 11, 256, bits=bits, block=block, zeros=zeros)
    codes, *rest = table.operands()
    indices = draw.rng.integers(-11, 11, [2, 5])
    y = net.GatherBlockQuantized(
        codes.reshape(11, -1), net.input(indices), *rest, bits=bits, block_size=block, **MS
    )
    check(net, y, expected=[np.float32(table.values[indices])])


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (0, 2), (1, 0), (1, 1), (2, 0)])
def test_gathering_from_int4(check, gather_axis, quantize_axis):

    draw, net = Draw(0), Net()
    shape = [20, 40, 18]
    blocks = [-(-size // 16) if axis == quantize_axis else size for axis, size in enumerate(shape)]
    codes, zeros = (draw.rng.integers(-8, 8, s).astype(ml_dtypes.int4) for s in (shape, blocks))
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    indices = net.input(draw.rng.integers(-18, 18, [2, 3]))
    y = net.GatherBlockQuantized(
        codes, indices, draw.array(blocks), zeros, block_size=16, **axes, **MS
    )
    check(net, y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bits": 3}, "2, 4 or 8"),
        ({"K": 128}, "128"),
        ({"N": 0}, "N is 0"),
        ({"block_size": 64}, "64"),
    ],
)
def test_attributes_that_contradict_the_tensors(changes, message):
    draw, net = Draw(0), Net()
    y = Blocks.draw(draw, 8, 96).multiply(net, net.input(draw.array([1, 96])), **changes)
    with pytest.raises(syclone.ModelError, match=message):
        syclone.Session(net.model(y), "cpu").run(None, net.feeds)
