"""States whose caches grow in place, under one plan."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle


def decoder(draw, layers=2, width=32, heads=2):
    """Gives a small transformer's step, and the links of its cache."""
    net, links, depth = Net(), {}, width // heads
    x = net.input(draw.array([2, 1, width]), ["batch", "tokens", width], "x")
    for _ in range(layers):

        def project(value):
            flat = net.Gemm(net.Reshape(value, [-1, width]), draw.array([width, width]) / 6)
            return net.Reshape(flat, net.Shape(value))

        def split(value):
            return net.Transpose(net.Reshape(value, [0, 0, heads, depth]), perm=[0, 2, 1, 3])

        def extend(new):
            past = net.input(draw.array([2, heads, 0, depth]), ["batch", heads, "past", depth])
            present = net.Concat(past, new, axis=2)
            links[present] = past
            return present

        q, k, v = split(project(x)), extend(split(project(x))), extend(split(project(x)))
        weights = net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])))
        mixed = net.Transpose(net.MatMul(weights, v), perm=[0, 2, 1, 3])
        x = net.Tanh(net.Add(project(net.Reshape(mixed, [0, 0, width])), x))
    # A value that only the shapes decide.
    length = net.Cast(net.Shape(k, start=2, end=3), to=1)
    return net.model(net.Div(x, net.Sqrt(length)), *links), net.feeds, links


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-5), ("fp16", 2e-2)])
def test_generation(device, kernels, precision, tolerance):
    draw = Draw(0)
    model, feeds, links = decoder(draw)
    session = syclone.Session(model, device, precision=precision)
    state, name = session.state(links), model.graph.output[0].name
    # The capacity is 128 at first, and then a power of two.
    for tokens in [5, *[1] * 6, 2, 1, 1, 1005, *[1] * 9]:
        feeds["x"] = draw.array([2, tokens, 32])
        expected, *present = oracle(model, feeds)
        (result,) = session.run([name], {"x": feeds["x"]}, state=state)
        assert_close(result, expected, tolerance)
        feeds |= dict(zip(links.values(), present, strict=True))
    for past, kept in state.values().items():
        assert_close(kept.numpy(), feeds[past], tolerance)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_what_a_state_has_shown_stays_as_it_was(device, axis):
    draw, net = Draw(0), Net()
    shape = ["length" if index == axis else 3 for index in range(3)]
    past = net.input(draw.array([3, 3, 3]), shape, "past")
    present = net.Concat(past, net.input(draw.array([3, 3, 3]), name="new"), axis=axis)
    session = syclone.Session(net.model(present, net.Neg(past)), device)
    state, parts = session.state({present: "past"}), draw.array([6, 3, 3, 3])

    def joined(*indices):
        return np.concatenate(parts[list(indices)], axis)

    session.run(None, {"past": parts[0], "new": parts[1]}, state=state)
    shown = state.values()["past"]
    given, negated = session.run(None, {"new": parts[2]}, state=state)
    later = state.values()["past"]
    session.run(None, {"past": shown, "new": parts[3]}, state=state)
    session.run(None, {"new": parts[4]}, state=state)
    np.testing.assert_array_equal(negated, -joined(0, 1))
    np.testing.assert_array_equal(given, joined(0, 1, 2))
    np.testing.assert_array_equal(later.numpy(), joined(0, 1, 2))
    np.testing.assert_array_equal(state.values()["past"].numpy(), joined(0, 1, 3, 4))


@pytest.mark.parametrize("seed", range(4))
def test_plans_in_any_order(device, seed):
    """Each plan repeats parts of the last, whose shapes, outputs and weights may all differ."""
    draw, net = Draw(seed), Net()
    a, b = (net.input(draw.array([1, 16]), [rows, 16], rows) for rows in "ab")
    weight = net.weight(draw.array([16, 16]), "weight")
    left = right = net.Softmax(net.MatMul(net.Transpose(net.Transpose(a)), weight))
    for _ in range(4):
        left = net.Tanh(net.MatMul(left, draw.array([16, 16]) / 4))
    both = net.MatMul(right, net.Transpose(net.Gather(b, [-1, 0])))
    outputs = [left, both, net.Concat(left, b, axis=0), right]
    model = net.model(*outputs)
    session, feeds = syclone.Session(model, device), net.feeds
    for run in range(30):
        feeds[draw.choice("a", "b", "b", "b")] = draw.array([draw.integer(1, 40), 16])
        if run % 11 == 10:
            value = draw.array([16, 16])
            session.set_weight("weight", value)
            model.graph.initializer[0].raw_data = value.tobytes()
        wanted = draw.choice(outputs, outputs, outputs, outputs[1:3])
        expected = dict(zip(outputs, oracle(model, feeds), strict=True))
        for name, result in zip(wanted, session.run(wanted, feeds), strict=True):
            assert_close(result, expected[name], 1e-5)
