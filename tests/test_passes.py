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
