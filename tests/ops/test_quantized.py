"""Products of codes, which must be exact."""

import numpy as np
import pytest

from networks import Draw, Net, oracle

MS = {"domain": "com.microsoft"}


def draw_codes(draw, shape, dtype, *, large=1.0):
    """A share `large` of the codes spans the type's range; the rest are near zero."""
    limits = np.iinfo(dtype)
    wide = draw.rng.integers(limits.min, limits.max, shape, endpoint=True)
    return np.where(draw.rng.random(shape) < large, wide, wide // 8).astype(dtype)


def draw_factors(draw, a_shape, b_shape, zero_shape):
    """Gives a, b and their zero points. Half the weights are symmetric, as in most files."""
    a_type = draw.choice(np.uint8, np.int8)
    is_symmetric = draw.flag()
    b_type = np.int8 if is_symmetric else draw.choice(np.uint8, np.int8)
    a = draw_codes(draw, a_shape, a_type, large=draw.choice(1, 0.02))
    b = draw_codes(draw, b_shape, b_type, large=draw.choice(1, 0.05))
    a_zero = draw.choice(a_type(np.iinfo(a_type).min), draw_codes(draw, [], a_type))
    b_zero = draw_codes(draw, draw.choice([], zero_shape), b_type)
    return a, b, a_zero, np.zeros_like(b_zero) if is_symmetric else b_zero


@pytest.mark.parametrize("seed", range(48))
def test_matmul_integer(check, device, kernels, seed):
    draw, net = Draw(seed), Net()
    m, n, k = draw.choice(1, 7, 50), draw.choice(3, 16, 77, 530), draw.choice(1, 30, 129, 4200)
    batch = draw.integers(1, 2, draw.integer(0, 1))
    a, b, a_zero, b_zero = draw_factors(draw, [*batch, m, k], [*batch * draw.flag(), k, n], [n])
    if b.ndim > 2:
        b_zero = b_zero.flat[0]
    if k == 4200 and m > 1 and (kernels == "portable" or device.startswith("sycl")):
        # Here long sums are slow, and fewer of them run the same kernels.
        a, b, b_zero = a[..., :7, :], b[..., :77], b_zero[:77] if b_zero.ndim else b_zero
    right = draw.choice(net.weight, net.weight, net.input)(b)
    y = net.MatMulInteger(net.input(a), right, draw.choice(net.weight, net.input)(a_zero), b_zero)
    exact = (a.astype("d") - a_zero) @ (b.astype("d") - b_zero)  # Doubles hold these sums.
    check(net, y, expected=[exact.astype(np.int32)])


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_codes_do_not_saturate(check, weight):
    net = Net()
    a, b = np.full([9, 70], 255, np.uint8), np.full([70, 20], weight, np.int8)
    y = net.MatMulInteger(net.input(a), b, np.uint8(0), np.int8(0))
    check(net, y, expected=[np.full([9, 20], 70 * 255 * weight, np.int32)])


@pytest.mark.parametrize("seed", range(36))
def test_conv_integer(check, seed):
    draw, net, reference = Draw(seed), Net(), Net()
    groups, size = draw.choice(1, 1, 2), draw.choice(1, 3)
    inputs, outputs = draw.choice(1, 3, 18, 24), draw.choice(1, 5, 40)
    image = [2, groups * inputs, *draw.integers(3, 20, 2)]
    x, w, x_zero, w_zero = draw_factors(
        draw, image, [groups * outputs, inputs, size, size], [groups * outputs]
    )
    window = {
        "pads": draw.integers(0, size - 1, 4),
        "strides": draw.integers(1, 2, 2),
        "group": groups,
    }
    # These sums are exact in float32.
    centred = (x.astype("f") - x_zero, w.astype("f") - np.reshape(w_zero, [-1, 1, 1, 1]))
    model = reference.model(reference.Conv(reference.input(centred[0]), centred[1], **window))
    expected = oracle(model, reference.feeds)[0].astype(np.int32)
    check(net, net.ConvInteger(net.input(x), w, x_zero, w_zero, **window), expected=[expected])


@pytest.mark.parametrize("seed", range(24))
def test_a_residual_block_between_quantize_and_dequantize(check, device, kernels, seed):
    """Scales that are powers of two leave nothing to round but the codes."""
    draw, net = Draw(seed), Net()
    dtype, channels = draw.choice(np.uint8, np.int8), draw.choice(12, 20, 40)

    def requantize(x, exponent):
        parameters = (
            np.float32(2.0**exponent),
            dtype(np.iinfo(dtype).min + draw.choice(0, 0, 101)),
        )
        return net.DequantizeLinear(net.QuantizeLinear(x, *parameters), *parameters)

    def convolve(x, size):
        shape = draw.choice([], [channels])
        scales = np.asarray(2.0 ** draw.rng.integers(-10, -8, shape), "f")
        codes = draw_codes(draw, [channels, channels, size, size], np.int8)
        weights = net.DequantizeLinear(codes, scales, np.zeros(shape, np.int8), axis=0)
        y = net.Conv(x, weights, draw.eighths([channels]), pads=[size // 2] * 4)
        return requantize(net.Relu(y) if draw.flag() else y, -5)

    x = requantize(net.input(draw.array([2, channels, 9, 7])), -6)
    y = net.Add(convolve(convolve(x, 3), 1), x)
    launched = check(net, requantize(net.Relu(y) if draw.flag() else y, -4), tolerance=1e-9)
    if (device, kernels) == ("cpu", "tuned"):
        products = [name for name in launched if name != "cpu::Recode"]
        assert products[products.index("cpu::Gemm") :][:3] == ["cpu::Gemm", "cpu::Gemm", "cpu::Map"]


def test_dynamic_quantisation_as_onnx_runtime_writes_it(check):
    draw, net = Draw(0), Net()
    codes, scale, zero = net.DynamicQuantizeLinear(net.input(draw.array([2, 9, 70])), outputs=3)
    weights = draw_codes(draw, [70, 90], np.int8, large=0)
    sums = net.Cast(net.MatMulInteger(codes, weights, zero, np.int8(0)), to=1)
    y = net.Add(net.Mul(sums, net.Mul(scale, np.float32(0.01))), draw.array([90]))
    check(net, net.Gelu(y), tolerance=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_the_operators_of_the_qoperator_format(check, dtype):
    draw, net = Draw(0), Net()
    a, b = (net.input(draw_codes(draw, shape, dtype)) for shape in ([2, 6, 4, 4], [6, 1, 4]))
    left, right, result = ((np.float32(scale), dtype(4)) for scale in (0.25, 0.5, 16))
    rows, weights = (
        net.input(draw_codes(draw, [3, 20], dtype)),
        draw_codes(draw, [7, 20], np.int8, large=0),
    )
    gemm = (rows, *left, weights, np.float32(0.5), np.int8(0), draw.array([7], "int32"))
    check(
        net,
        net.QLinearAdd(a, *left, b, *right, np.float32(1), dtype(4), **MS),
        net.QLinearMul(a, *left, b, *right, *result, **MS),
        net.QLinearGlobalAveragePool(a, *left, *right, channels_last=0, **MS),
        net.QGemm(*gemm, transB=1, alpha=2.0, **MS),
        net.QGemm(*gemm, *result, transB=1, **MS),
    )


@pytest.mark.parametrize("seed", range(20))
def test_four_bit_weights(check, device, kernels, seed):
    draw, net = Draw(seed), Net()
    m, n, block = draw.choice(1, 3, 4, 250), draw.choice(5, 64, 150), draw.choice(16, 32, 128, 256)
    blocks = draw.choice(1, 3, 1100 // block) if seed else 17000 // block
    m = m if seed else 2
    zero = draw_codes(draw, [n, -(-blocks // 2)], np.uint8)
    y = net.MatMulNBits(
        net.input(draw.array([m, blocks * block])),
        draw_codes(draw, [n, blocks, block // 2], np.uint8),
        draw.array([n, blocks]),
        *[zero] * draw.flag(),
        K=blocks * block,
        N=n,
        bits=4,
        block_size=block,
        **MS,
    )
    launched = check(net, y, tolerance=1e-5)
    if (device, kernels) == ("cpu", "tuned"):
        assert launched == ["cpu::Projection"]
