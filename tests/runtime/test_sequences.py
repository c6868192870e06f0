"""Sequences that a run builds, changes and joins."""

import numpy as np
import onnx
import pytest

import syclone
from networks import Draw, oracle


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]>' + text)


#: How a step makes `t` from `s`. In the last two, something else holds `s` meanwhile.
APPENDS = {
    "plainly": "t = SequenceInsert(s, item)  size = SequenceLength(t)",
    "before a read": """t = SequenceInsert(s, item)  before = SequenceLength(s)
                        size = Add(before, one)""",
    "in a branch": """t = If(go) <
                          then_branch = a () => (seq(int64) u) { u = SequenceInsert(s, item) },
                          else_branch = b () => (seq(int64) v) { v = Identity(s) }>
                      size = SequenceLength(t)""",
}


@pytest.mark.parametrize("way", APPENDS)
def test_a_long_loop_of_appends(way):
    """If each append copied the sequence, this would copy a billion tensors."""
    model = parse(f"""
    main (int64 count) => (int64[k] y, int64[k] sizes) <int64 one = {{1}}> {{
        empty = SequenceEmpty<dtype = 7>()
        all, sizes = Loop(count, "", empty) <body = step (int64 item, bool go, seq(int64) s)
                                            => (bool go, seq(int64) t, int64 size) {{
            {APPENDS[way]} }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all) }}""")
    y, sizes = syclone.Session(model, "cpu").run(None, {"count": 45_000})
    np.testing.assert_array_equal(y, np.arange(45_000), strict=True)
    np.testing.assert_array_equal(sizes, y + 1)


def test_a_sequence_keeps_its_value_when_others_are_made_from_it(device):
    model = parse("""
    main (seq(float[1]) s, float[1] x, float[1] z, int64 at)
        => (seq(float[1]) a, seq(float[1]) b, seq(float[1]) c, seq(float[1]) d, seq(float[1]) e,
            seq(float[1]) f, seq(float[1]) g, seq(float[1]) same) {
        a = SequenceInsert(s, x)  b = SequenceInsert(s, z)  c = SequenceErase(a)
        d = SequenceInsert(c, z)  e = SequenceInsert(a, z, at)  f = SequenceErase(a, at)
        g = SequenceInsert(a, x)  same = Identity(s) }""")
    session = syclone.Session(model, device)
    feeds = {"s": list(np.float32([[1], [2]])), "x": np.float32([8]), "z": np.float32([9])}
    for at in (0, 2, -1, -3):
        given = feeds | {"at": np.array(at)}
        for ours, theirs in zip(session.run(None, given), oracle(model, given), strict=True):
            np.testing.assert_array_equal(ours, theirs)
    with pytest.raises(syclone.Error, match="position 4 is out of range for a sequence of 3"):
        session.run(None, feeds | {"at": 4})


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_joining_along_any_axis(device, axis, new_axis):
    model = parse(f"""main (seq(float[?, ?, ?]) s) => (float[] y) {{
        y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(s) }}""")
    draw, session = Draw(0), syclone.Session(model, device)
    parts = []
    for length in (3, 0, 1, 2):
        shape = [2, 3, 5]
        shape[axis] = 2 if new_axis else length
        parts.append(draw.array(shape))
    for given in parts, [part[::-1] for part in parts]:
        expected = (np.stack if new_axis else np.concatenate)(given, axis)
        np.testing.assert_array_equal(session.run(None, {"s": given})[0], expected, strict=True)
    with pytest.raises(syclone.Error, match=r"ConcatFromSequence.*cannot (join|stack) float32"):
        session.run(None, {"s": [parts[0], draw.array([7, 7, 7])]})
    with pytest.raises(syclone.Error, match=r"ConcatFromSequence.*the sequence is empty"):
        session.run(None, {"s": []})


def test_splitting_into_ever_more_parts(device):
    model = parse("""
    main (float[n, 3] x) => (float[3] y) <float[3] start = {0, 0, 0}> {
        rows = SplitToSequence<axis = 0, keepdims = 0>(x)
        count = SequenceLength(rows)
        y = Loop(count, "", start) <body = step (int64 i, bool go, float[3] h)
                                   => (bool go, float[3] next) {
            row = SequenceAt(rows, i)  next = Sub(row, h) }> }""")
    session = syclone.Session(model, device)
    for rows in [*range(1, 13), 3]:
        feeds = {"x": Draw(rows).eighths([rows, 3])}
        np.testing.assert_array_equal(session.run(None, feeds), oracle(model, feeds))
