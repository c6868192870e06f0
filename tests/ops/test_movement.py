"""Operators that move elements, and the shape arithmetic around them."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle


def add_view(net, draw, x, shape):
    axis = draw.integer(0, len(shape) - 1)
    size = shape[axis]
    backwards = [draw.choice(-1, size + 3)], [-size - 1], [axis], [-draw.integer(1, 2)]
    forwards = [draw.integer(-size, size - 1)], [2**62], [axis], [draw.integer(1, 3)]
    pads = [draw.integer(0, min(2, extent - 1)) for extent in shape * 2]
    return draw.choice(
        lambda: net.Transpose(x, perm=draw.rng.permutation(len(shape)).tolist()),
        lambda: net.Slice(x, *draw.choice(forwards, backwards)),
        lambda: net.Reshape(x, [-1, size]),
        lambda: net.Flatten(x, axis=axis),
        lambda: net.Expand(net.Unsqueeze(x, [axis]), [2] + [1] * (len(shape) - axis)),
        lambda: net.Concat(x, x, axis=axis - len(shape)),
        lambda: net.Gather(x, net.input(draw.rng.integers(-size, size, [3])), axis=axis),
        lambda: net.Pad(x, pads),
        lambda: net.Split(x, [size // 2, size - size // 2], axis=axis, outputs=2)[1],
    )()


@pytest.mark.parametrize("seed", range(50))
def test_a_chain_of_views(check, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape(1, 3)
    x = net.input(
        draw.array(shape, draw.choice("float32", "float32", "int64", "int32", "uint8", "float64"))
    )
    for _ in range(draw.integer(1, 4)):
        x = add_view(net, draw, x, shape)
        shape = list(oracle(net.model(x), net.feeds)[0].shape)
    check(net, x, net.Add(x, x))


@pytest.mark.parametrize("seed", range(8))
def test_gather_elements_and_tuples(check, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape(2)
    x = net.input(draw.array(shape))
    axis = draw.integer(0, len(shape) - 1)
    elements = draw.rng.integers(
        -shape[axis], shape[axis], [draw.integer(1, size) for size in shape]
    )
    tuples = np.stack([draw.rng.integers(0, size, [2, 3]) for size in shape[: axis + 1]], -1)
    check(
        net,
        net.GatherElements(x, net.input(elements), axis=axis),
        net.GatherND(x, net.input(tuples)),
    )


def test_an_index_out_of_range_is_an_error_and_the_session_goes_on(device):
    net = Net()
    model = net.model(net.Gather(np.eye(4, dtype="f"), net.input(np.array([0, 4])), name="lookup"))
    session = syclone.Session(model, device)
    for _ in range(3):
        with pytest.raises(
            syclone.Error, match=r"node 'lookup' \(Gather\): an index is out of range"
        ):
            session.run(None, net.feeds)
        assert session.run(None, {"x0": np.array([3, -4])})[0].argmax(1).tolist() == [3, 0]


def test_one_session_serves_every_shape(device):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([1, 1, 8]), ["batch", "length", 8])
    length = net.Gather(net.Shape(x), np.int64(1))
    positions = net.Cast(net.Range(np.int64(0), length, np.int64(1)), to=1)
    heads = net.Reshape(x, net.Concat(net.Shape(x, end=2), [2, 4], axis=0))
    scores = net.MatMul(
        net.Transpose(heads, perm=[0, 2, 1, 3]), net.Transpose(heads, perm=[0, 2, 3, 1])
    )
    model = net.model(net.Softmax(net.Add(scores, positions)), net.Shape(scores), net.Size(x))
    session = syclone.Session(model, device)
    for batch, size in [(1, 1), (2, 9), (0, 3), (3, 70), (2, 9), (1, 1)]:
        feeds = {"x0": draw.array([batch, size, 8])}
        for actual, expected in zip(session.run(None, feeds), oracle(model, feeds), strict=True):
            assert_close(actual, expected, 1e-5)


def test_a_shape_may_come_from_an_input(device):
    net = Net()
    x = np.arange(12, dtype="f")
    session = syclone.Session(
        net.model(net.Reshape(net.input(x), net.input(np.array([3, 4])))), device
    )
    for shape in ([3, 4], [2, -1], [3, 4]):
        assert_close(session.run(None, {"x0": x, "x1": np.array(shape)})[0], x.reshape(shape))


def test_inputs_weights_and_repeats_can_be_outputs(check):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([3, 4]))
    y = net.Relu(x)
    check(net, x, net.Identity(draw.array([5])), y, net.Identity(y), net.Flatten(y, axis=0))
