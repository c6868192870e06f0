"""What the passes fuse, as the plan shows it, and that they keep the results."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle


@pytest.fixture
def kernels():
    return "tuned"


def add_block(net, draw, x, channels):
    y = net.Conv(x, draw.array([channels, channels, 1, 1]) / 4)
    y = net.BatchNormalization(
        y, *(draw.array([channels]) for _ in range(3)), np.ones(channels, "f")
    )
    return net.Relu(net.Add(y, x))


def test_a_residual_block_is_one_kernel(check):
    def count_kernels(blocks):
        draw, net = Draw(0), Net()
        x = net.input(draw.array([1, 16, 8, 8]))
        for _ in range(blocks):
            x = add_block(net, draw, x, 16)
        return len(check(net, x))

    assert count_kernels(5) - count_kernels(2) == 3


def test_a_flattened_product_keeps_its_epilogue(check):
    def count_kernels(flattens):
        draw, net = Draw(0), Net()
        x, w, bias = net.input(draw.array([2, 5, 16])), draw.array([16, 16]), draw.array([16])
        if flattens:
            y = net.Reshape(net.Gemm(net.Reshape(x, [10, 16]), w, bias), [2, 5, 16])
        else:
            y = net.Add(net.MatMul(x, w), bias)
        return len(check(net, net.Relu(net.Add(y, x))))

    assert count_kernels(True) == count_kernels(False)


def test_a_chain_with_broadcasting_is_one_kernel(check):
    draw, net = Draw(0), Net()
    y = net.Add(net.Mul(net.input(draw.array([9, 64])), draw.array([64])), draw.array([64]))
    y = net.Relu(net.Sub(net.Mul(y, net.Sigmoid(y)), net.input(draw.array([9, 1]))))
    assert len(check(net, net.Add(net.Mul(y, np.float32(0.5)), np.float32(1.5)))) == 1


def test_gelu_as_exporters_write_it_joins_the_product(check):
    draw, net = Draw(0), Net(opset=14)
    x = net.Add(
        draw.array([32]), net.MatMul(net.input(draw.array([2, 8, 16])), draw.array([16, 32]))
    )
    gate = net.Add(net.Erf(net.Div(x, np.float32(2**0.5))), np.float32(1))
    assert len(check(net, net.Mul(net.Mul(x, gate), np.float32(0.5)))) == 1


def test_a_value_with_two_users_is_not_fused_away(check):
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(draw.array([4, 8])), draw.array([8, 8]))
    check(net, net.Add(net.Relu(y), y), y)


def test_the_arena_is_reused(device):
    def arena_bytes(layers):
        draw, net = Draw(0), Net()
        x = net.input(draw.array([64, 64]))
        for _ in range(layers):
            x = net.MatMul(x, draw.array([64, 64]))
        return syclone.Session(net.model(x), device).prepare().arena_bytes

    assert arena_bytes(20) == arena_bytes(4) == 2 * 64 * 64 * 4


def test_a_new_weight_is_folded_and_packed_again(device):
    draw, net = Draw(0), Net()
    output = add_block(net, draw, net.input(draw.array([1, 16, 8, 8])), 16)
    session = syclone.Session(net.model(output), device)
    for index in (0, 1, 3):
        session.run(None, net.feeds)
        old = net.initializers.pop(0 if index < 2 else 1)
        value = draw.array(old.dims)
        net.weight(value, old.name)
        session.set_weight(old.name, value)
        assert_close(session.run(None, net.feeds)[0], oracle(net.model(output), net.feeds)[0])
    with pytest.raises(syclone.Error, match=r"weight 'w1' is float32\[16\], but got float32\[2\]"):
        session.set_weight("w1", np.ones(2, "f"))


@pytest.mark.parametrize("spelling", range(3))
def test_the_approximate_gelu_joins_the_product(check, spelling):
    draw, net = Draw(0), Net(opset=14)
    x = net.MatMul(net.input(draw.array([8, 16])), draw.array([16, 32]))
    one, half, cubic, slope = np.float32([1, 0.5, 0.044715, (2 / np.pi) ** 0.5])
    inner = (
        lambda: net.Mul(net.Add(x, net.Mul(net.Pow(x, np.float32(3)), cubic)), slope),
        lambda: net.Mul(slope, net.Add(net.Mul(cubic, net.Mul(x, net.Mul(x, x))), x)),
        lambda: net.Mul(net.Mul(x, slope), net.Add(one, net.Mul(net.Mul(cubic, x), x))),
    )[spelling]()
    assert len(check(net, net.Mul(net.Mul(half, x), net.Add(one, net.Tanh(inner))))) == 1


def test_a_curve_that_is_nearly_gelu_stays_what_it_is(check):
    draw, net = Draw(0), Net(opset=14)
    x = net.input(draw.array([8, 16]))
    gate = net.Add(net.Erf(net.Mul(x, np.float32(0.7))), np.float32(1))
    check(net, net.Mul(net.Mul(x, gate), np.float32(0.5)))


@pytest.mark.parametrize("affine", [False, True])
def test_layer_norm_as_older_exporters_write_it_is_one_kernel(check, affine):
    draw, net = Draw(0), Net(opset=14)
    x = net.input(draw.array([2, 5, 36]))
    centred = net.Sub(x, net.ReduceMean(x, axes=[-1]))
    variance = net.ReduceMean(net.Pow(centred, np.float32(2)), axes=[-1])
    y = net.Div(centred, net.Sqrt(net.Add(variance, np.float32(0.01))))
    if affine:
        y = net.Add(net.Mul(y, draw.array([36])), draw.array([36]))
    assert len(check(net, y)) == 1


def test_concatenations_that_grow_move_no_data():
    draw, net = Draw(0), Net()
    parts = [net.Exp(net.input(draw.array([4, 16])))]
    for _ in range(3):
        whole = net.Concat(*parts, axis=1) if len(parts) > 1 else parts[0]
        parts.append(net.Tanh(net.MatMul(whole, draw.array([16 * len(parts), 16]))))
    model = net.model(net.Concat(*parts, axis=1))
    session = syclone.Session(model, "cpu")
    assert session.prepare().kernels == ["cpu::Map", *["cpu::Gemm", "cpu::Map"] * 3]
    assert_close(session.run(None, net.feeds)[0], oracle(model, net.feeds)[0], 1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_ops_that_transposes_pass_through(check, seed):
    draw, net = Draw(seed), Net()
    shape, order = draw.integers(4, 12, 4), [int(axis) for axis in draw.rng.permutation(4)]
    x = net.Transpose(net.input(draw.array(shape)), perm=order)
    axis, sizes = draw.integer(0, 3), [shape[index] for index in order]
    first = draw.integer(0, 2)
    outputs = (
        net.Pad(x, np.int64(draw.integers(0, 2, 8)), mode=draw.choice("constant", "reflect")),
        net.Slice(x, *(np.int64([number]) for number in (1, 4, axis, 2))),
        net.Gather(x, np.int64([3, 0, -1]), axis=axis),
        net.Gather(x, np.int64([[3, 0], [1, 1]]), axis=axis),
        net.Resize(x, "", np.float32([1, 1, 2, 1.5]), mode=draw.choice("nearest", "linear")),
        net.Reshape(x, np.int64([*sizes[:first], -1, *sizes[first + 2 :]])),
        net.Concat(x, draw.choice(x, net.input(draw.array(sizes))), x, axis=axis),
    )
    check(net, *map(net.Neg, outputs))


@pytest.mark.parametrize("seed", range(8))
def test_a_weight_that_was_packed_and_let_go_comes_back_whole(device, seed):
    draw, net = Draw(seed), Net()
    n, k = draw.integers(65, 90, 2)
    x, codes = net.input(draw.array([5, k])), net.input(draw.array([5, k], "uint8"))
    outputs = (
        net.MatMul(x, draw.array([2, k, n])),
        net.Gemm(x, draw.array([n, k]), transB=1),
        net.Conv(net.input(draw.array([1, 6, 4, 4])), draw.array([2 * n, 3, 2, 3]), group=2),
        net.MatMulInteger(codes, draw.array([k, n], "int8"), np.uint8(0), np.int8(seed % 2)),
        net.MatMulNBits(
            net.input(draw.array([2, 128])),
            draw.rng.integers(0, 256, [n, 4, 16], np.uint8),
            draw.array([n, 4]),
            **{"K": 128, "N": n, "bits": 4, "block_size": 32, "domain": "com.microsoft"},
        ),
    )
    model = net.model(*outputs)
    graph = syclone.Graph(model)
    for name in ("cpu", device):
        with syclone.Session(graph, name) as session:
            results = session.run(None, net.feeds)
        for result, expected in zip(results, oracle(model, net.feeds), strict=True):
            assert_close(result, expected)


def test_products_that_share_their_left_factor_are_one_on_a_gpu(check, device):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([2, 5, 16]))
    q, k, v = (net.Add(net.MatMul(x, draw.array([16, n])), draw.array([n])) for n in (8, 8, 24))
    launched = check(
        net, net.Mul(q, k), net.Mul(v, v), net.Relu(net.MatMul(x, draw.array([16, 8])))
    )
    assert sum("Gemm" in name for name in launched) == (4 if device == "cpu" else 2)


def test_a_repeated_function_is_computed_once(check):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([16, 8]))
    same = [net.Exp(net.Mul(x, np.float32(2))) for _ in range(2)]
    launched = check(net, net.MatMul(same[0], net.Transpose(same[1])))
    assert sum("Map" in name for name in launched) == 1
    check(net, net.Div(x, np.float32(0.0)), net.Div(x, np.float32(-0.0)))


def test_a_flattened_product_takes_its_tail_in(check):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([2, 5, 16]), ["batch", "tokens", 16])
    y = net.Gemm(net.Reshape(x, [-1, 16]), draw.array([16, 16]), draw.array([16]))
    assert len(check(net, net.Relu(net.Add(net.Reshape(y, net.Shape(x)), x)))) == 1


def test_a_function_of_an_expanded_value_comes_before_the_expansion(device):
    draw, net = Draw(0), Net()
    mask = net.Expand(net.input(draw.array([1, 512], "bool")), [512, 512])
    bias = net.Where(mask, np.float32(0), np.float32(-9))
    model = net.model(*(op(net.input(draw.array([512, 512])), bias) for op in (net.Add, net.Mul)))
    session = syclone.Session(model, device)
    for result, expected in zip(
        session.run(None, net.feeds), oracle(model, net.feeds), strict=True
    ):
        assert_close(result, expected)
    assert session.prepare().arena_bytes < 512 * 512


@pytest.mark.parametrize("restored", [[2, 3, 5, 4], [3, 2, 5, 4], [2, 3, 4, 5]])
def test_reshapes_around_a_transpose(check, restored):
    net = Net()
    flat = net.Reshape(net.input(Draw(0).array([2, 3, 4, 5])), [6, 4, 5])
    check(net, net.Neg(net.Reshape(net.Transpose(flat, perm=[0, 2, 1]), restored)))
