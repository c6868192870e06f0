"""Operators that read a cache with room to spare must not see that room."""

import numpy as np
import onnx
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle

END = np.iinfo(np.int64).max


def length(n, x):
    return n.Shape(x, start=1, end=2)


def counting(n, x):
    return n.Range(np.int64(0), n.Squeeze(length(n, x)), np.int64(1))


def gram(n, x):
    return n.MatMul(x, n.Transpose(x, perm=[0, 2, 1]))


#: Each takes the cache as [2, length, 4], and what this run adds to it.
PADDED = {
    "sum": lambda n, x, _: n.ReduceSum(n.Exp(x), [1]),
    "softmax": lambda n, x, _: n.Softmax(x, axis=1),
    "log softmax": lambda n, x, _: n.LogSoftmax(x, axis=1),
    "cumulative sum": lambda n, x, _: n.CumSum(x, np.int64(1)),
    "inner product": lambda n, x, _: n.MatMul(
        n.Transpose(n.Reciprocal(n.Exp(x)), perm=[0, 2, 1]), x
    ),
    "outer product": lambda n, x, _: gram(n, x),
    "triangle": lambda n, x, _: n.Trilu(gram(n, x), upper=0),
    "positions": lambda n, x, _: n.ReduceSum(counting(n, x)),
    "length": lambda n, x, new: n.Mul(new, n.Cast(length(n, x), to=1)),
    "newest": lambda n, x, new: n.Slice(x, n.Sub(length(n, x), length(n, new)), length(n, x), [1]),
    "norm": lambda n, x, _: n.LayerNormalization(x, np.ones(4, "f")),
    "flat": lambda n, x, _: n.Softmax(n.Reshape(x, [2, -1])),
    "table": lambda n, x, _: n.Gather(Draw(0).array([40, 3]), counting(n, x)),
}
#: These may get a plan for each length.
OTHERS = {
    "mean": lambda n, x, _: n.ReduceMean(x, [1, 2]),
    "max": lambda n, x, _: n.ReduceMax(n.Neg(n.Abs(x)), [1]),
    "product": lambda n, x, _: n.ReduceProd(n.Cos(x), [1]),
    "argmin": lambda n, x, _: n.ArgMin(n.Abs(x), axis=1),
    "last": lambda n, x, _: n.Gather(x, np.int64(-1), axis=1),
    "last two": lambda n, x, _: n.Slice(x, [-2], [END], [1]),
    "first five": lambda n, x, _: n.Slice(x, [0], [5], [1]),
    "all but the last": lambda n, x, _: n.Slice(x, [0], [-1], [1]),
    "every other": lambda n, x, _: n.Slice(x, [1], [END], [1], [2]),
    "reversed": lambda n, x, _: n.Slice(x, [-1], [-END], [1], [-1]),
    "reversed sum": lambda n, x, _: n.CumSum(x, np.int64(1), reverse=1),
    "all in one row": lambda n, x, _: n.Reshape(x, [-1]),
    "rows": lambda n, x, _: n.Reshape(x, [-1, 4]),
    "twice": lambda n, x, _: n.Concat(x, x, axis=1),
    "joined in front": lambda n, x, new: n.Concat(new, x, axis=1),
    "tiled": lambda n, x, _: n.Tile(x, [1, 2, 1]),
    "padded": lambda n, x, _: n.Pad(x, [0, 1, 0, 0, 2, 0], np.float32(3)),
    "reflected": lambda n, x, _: n.Pad(x, [0, 0, 0, 0, 1, 0], mode="reflect"),
    "top": lambda n, x, _: n.TopK(x, [2], axis=1, outputs=2)[0],
    "convolved": lambda n, x, _: n.Conv(
        n.Transpose(x, perm=[0, 2, 1]), np.ones([1, 4, 3], "f"), pads=[1, 1]
    ),
    "normalised along": lambda n, x, _: n.MeanVarianceNormalization(x, axes=[1]),
    "instance norm": lambda n, x, _: n.InstanceNormalization(
        n.Transpose(x, perm=[0, 2, 1]), np.ones(4, "f"), np.ones(4, "f")
    ),
    "elements": lambda n, x, _: n.GatherElements(x, np.full([2, 1, 4], -2), axis=1),
    "scattered": lambda n, x, _: n.ScatterElements(
        x, np.full([2, 1, 4], -1), np.ones([2, 1, 4], "f"), axis=1
    ),
    "nonzero": lambda n, x, _: n.NonZero(n.Relu(x)),
    "shape": lambda n, x, _: n.Shape(x),
    "size": lambda n, x, _: n.Size(x),
}


def open_reader(device, read):
    net = Net()
    past = net.input(np.zeros([2, 0, 4], "f"), [2, "past", 4], "past")
    new = net.input(np.zeros([2, 1, 4], "f"), [2, "new", 4], "new")
    present = net.Concat(past, new, axis=1)
    y = read(net, present, new)
    model = net.model(y, present)
    session = syclone.Session(model, device)
    return model, session, session.state({present: past}), y


@pytest.mark.parametrize("name", [*PADDED, *OTHERS])
def test_readers(device, name):
    model, session, state, y = open_reader(device, (PADDED | OTHERS)[name])
    draw, past = Draw(0), np.zeros([2, 0, 4], "f")
    for count in (3, 1, 1, 4, 1):
        new = draw.array([2, count, 4])
        expected, past = oracle(model, {"past": past, "new": new})
        assert_close(session.run([y], {"new": new}, state=state)[0], expected, 1e-5)
        if name in PADDED:  # This leaves NaN in the room, and fails unless the cache has any.
            session.run([y], {"new": np.full([2, 3, 4], np.nan, "f")}, state=state)
            state.rewind(3)


def test_an_index_past_the_length_fails_and_changes_nothing(device):
    _, session, state, y = open_reader(device, lambda n, x, _: n.Gather(x, n.input([0]), axis=1))
    new = Draw(0).array([2, 3, 4])
    session.run([y], {"new": new, "x2": [2]}, state=state)
    with pytest.raises(syclone.InputError, match="range"):
        session.run([y], {"new": new, "x2": [6]}, state=state)
    np.testing.assert_array_equal(state.values()["past"].numpy(), new)


def test_what_cannot_be_rewound(device):
    _, session, state, y = open_reader(device, PADDED["sum"])
    with pytest.raises(syclone.InputError, match="holds nothing"):
        state.rewind(1)
    session.run([y], {"new": np.ones([2, 3, 4], "f")}, state=state)
    for count in (4, -1):
        with pytest.raises(syclone.InputError, match="expected 0 to 3"):
            state.rewind(count)
    state.rewind(3)
    assert state.values()["past"].shape == (2, 0, 4)

    net = Net()
    total = net.Add(net.input(np.float32([0]), name="sum"), np.float32(1))
    session = syclone.Session(net.model(total), device)
    state = session.state({total: "sum"})
    session.run(None, {}, state=state)
    with pytest.raises(syclone.InputError, match="'sum' does not grow"):
        state.rewind(1)


def test_an_empty_stand_in_keeps_the_state(device):
    """A merged decoder gives one for the cache of cross-attention, after its first run."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        main (float[batch, n] encoded, float[batch, m] past, bool[1] cached)
          => (float[] y, float[] present) {
          y, present = If(cached) <
            then_branch = later () => (float[] a, float[] b) {
              a = Neg(past)
              b = Constant<value = float[0, 1] {}>() },
            else_branch = first () => (float[] c, float[] d) {
              c = Abs(encoded)
              d = Exp(encoded) }> }""")
    session, encoded = syclone.Session(model, device), Draw(0).array([2, 5])
    state = session.state({"present": "past"})
    for run in range(3):
        (y,) = session.run(["y"], {"encoded": encoded, "cached": [run > 0]}, state=state)
        assert_close(y, -np.exp(encoded) if run else abs(encoded))
