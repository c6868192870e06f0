"""Models whose structure depends on their inputs, and state between runs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import syclone
from networks import Draw, assert_close, oracle


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]>' + text)


BRANCH_IN_A_LOOP = parse("""
main (int64 count, float[n] x) => (float[n] y, float[m, n] history) <float[1] w = {0.5}> {
    y, history = Loop(count, "", x) <body = body (int64 i, bool go, float[n] v)
                                     => (bool go, float[n] u, float[n] seen) {
        total = ReduceSum<keepdims = 0>(v)
        zero = Constant<value_float = 0.0>()
        positive = Greater(total, zero)
        u = If(positive) <then_branch = down () => (float[n] a) { a = Sub(v, w) },
            else_branch = up () => (float[n] b) { square = Mul(x, x)  b = Add(v, square) }>
        seen = Identity(v) }> }""")

SCAN = parse("""
main (float[2] start, float[2, t] x) => (float[2] last, float[2, t] sums) {
    last, sums = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
        body = body (float[2] s, float[2] v) => (float[2] n, float[2] o) {
            n = Add(s, v)  o = Neg(n) }> }""")

OPEN_RANK = parse("""
main (float[] x, int64[k] axes) => (float[] y, float[] z) {
    y = ReduceMax(x, axes)  flat = Squeeze(y)  z = Relu(flat) }""")


def agree(session, model, feeds):
    for actual, expected in zip(session.run(None, feeds), oracle(model, feeds), strict=True):
        assert_close(actual, expected)


def test_branches_in_a_loop_from_many_threads(device):
    session = syclone.Session(BRANCH_IN_A_LOOP, device)

    def work(seed):
        draw = Draw(seed)
        agree(
            session,
            BRANCH_IN_A_LOOP,
            {"count": np.array(draw.integer(1, 9)), "x": draw.array([draw.integer(1, 5)])},
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))
    y, history = session.run(None, {"count": 0, "x": [1, 2]})
    assert (y.tolist(), len(history)) == ([1, 2], 0)
    session.set_weight("w", np.array([2], "f"))
    assert session.run(["y"], {"count": 1, "x": [5]})[0].tolist() == [3]


def test_scan_along_other_axes_and_backwards(device):
    draw, session = Draw(0), syclone.Session(SCAN, device)
    for steps in (3, 1, 6):
        agree(session, SCAN, {"start": draw.array([2]), "x": draw.array([2, steps])})


def test_ranks_and_axes_that_only_a_run_tells(device):
    draw, session = Draw(0), syclone.Session(OPEN_RANK, device)
    for _ in range(40):
        shape = draw.integers(1, 3, draw.integer(1, 4))
        agree(
            session,
            OPEN_RANK,
            {
                "x": draw.array(shape),
                "axes": draw.rng.permutation(len(shape))[: draw.integer(1, 2)],
            },
        )


def test_sequences_in_and_out(device):
    session = syclone.Session(
        parse("""
    main (seq(float[n]) items, float[n] x) => (seq(float[n]) longer, float[m] joined) {
        longer = SequenceInsert(items, x)  joined = ConcatFromSequence<axis = 0>(longer) }"""),
        device,
    )
    assert session.get_inputs()[0].type == "seq(tensor(float))"
    for items in ([], [[1, 2], [3]], [[4]]):
        longer, joined = session.run(None, {"items": items, "x": [9]})
        assert [item.tolist() for item in longer] == [*items, [9]]
        assert joined.tolist() == [number for item in [*items, [9]] for number in item]


def test_an_input_with_a_default_may_be_fed_or_not(device):
    session = syclone.Session(
        parse("main (float[2] x, float[2] w = {1, 2}) => (float[2] y) { y = Mul(x, w) }"), device
    )
    for extra, expected in (({}, [3, 6]), ({"w": [5, 7]}, [15, 21]), ({}, [3, 6])):
        assert session.run(None, {"x": [3, 3], **extra})[0].tolist() == expected


def test_one_name_for_two_sizes():
    session = syclone.Session(
        parse("main (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
    )
    assert session.run(None, {"a": [1, 2], "b": [10]})[0].tolist() == [11, 12]
    with pytest.raises(
        syclone.Error, match=r"input 'b' has the shape \[3\], where n is 2.*do not broadcast"
    ):
        session.run(None, {"a": [1, 2], "b": [1, 2, 3]})


CACHE = parse("""
main (float[batch, tokens] x, float[batch, length] past)
    => (float[batch, 1] total, float[batch, more] present) {
    present = Concat<axis = 1>(past, x)
    axes = Constant<value_ints = [1]>()
    total = ReduceSum(present, axes) }""")


def test_a_state_carries_outputs_to_the_next_run(device):
    session = syclone.Session(CACHE, device)
    state = session.state({"present": "past"})

    def step(x, **more):
        return session.run(["total"], {"x": x, **more}, state=state)[0].ravel().tolist()

    assert [step([[1, 2], [0, 1]]), step([[3], [1]])] == [[3, 1], [6, 2]]
    assert (state.values()["past"].device, state.values()["past"].shape) == (device, (2, 3))
    with pytest.raises(syclone.Error, match="batch"):
        step([[1], [1], [1]])
    assert step([[1], [1]]) == [7, 3]
    assert [step([[1]], past=[[100]]), step([[1]])] == [[101], [102]]
    state.reset()
    assert step([[5]]) == [5]
    with pytest.raises(syclone.Error, match="no input 'history'"):
        session.state({"present": "history"})
