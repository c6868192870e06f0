"""Loops and scans whose values change shape, nest, or take no step."""

import numpy as np
import onnx
import pytest

import syclone
from networks import Draw, assert_close, oracle


def parse(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]>' + text)


def agree(session, model, feeds):
    for actual, expected in zip(session.run(None, feeds), oracle(model, feeds), strict=True):
        assert_close(actual, expected)


def test_the_stack_of_no_steps_has_the_shape_of_a_step(device):
    model = parse("""
    main (float[n, 3] x, int64 count) => (float[k, n, 3] y) <int64[1] zero = {0}, bool yes = {1}> {
        last, later = Loop(count, yes, x) <body = step (int64 i, bool go, float[n, 3] v)
                                          => (bool on, float[n, 3] sum, float[n, 3] kept) {
            on = Identity(go)  sum = Add(v, x)  kept = Identity(sum) }>
        first = Unsqueeze(x, zero)
        y = Concat<axis = 0>(first, later) }""")
    session = syclone.Session(model, device)
    for rows, count in [(2, 0), (2, 2), (5, 0), (4, -1), (0, 0), (0, 3)]:
        x = Draw(rows).eighths([rows, 3])
        (y,) = session.run(None, {"x": x, "count": count})
        expected = np.stack([x * (1 + step) for step in range(1 + max(count, 0))])
        np.testing.assert_array_equal(y, expected, strict=True)


def test_a_body_that_does_not_run_need_not_fit():
    model = parse("""
    main (float[n] x, bool go) => (float[k, 2, 3] y) <int64[2] shape = {2, 3}> {
        y = Loop("", go) <body = step (int64 i, bool c) => (bool on, float[2, 3] kept) {
            on = Not(c)  kept = Reshape(x, shape) }> }""")
    session = syclone.Session(model, "cpu")
    assert session.run(None, {"x": np.ones(5, "f"), "go": False})[0].shape == (0, 2, 3)
    with pytest.raises(syclone.Error, match=r"Loop.*Reshape.*cannot reshape"):
        session.run(None, {"x": np.ones(5, "f"), "go": True})


def test_nested_loops_whose_inner_count_is_the_outer_step(device):
    model = parse("""
    main (float[n, 4] x, int64 count) => (float[n, 4] y, float[k, 4] all)
    <float[4, 4] w = {1, 2, 0, -1, 0, 1, 1, 0, -2, 0, 1, 1, 1, 0, 0, -1}, int64[2] flat = {-1, 4}> {
        y, all = Loop(count, "", x, x) <
            body = outer (int64 i, bool go, float[n, 4] h, float[?, 4] a)
                => (bool on, float[n, 4] next, float[?, 4] longer) {
            on = Identity(go)
            last = Loop(i, "", h) <body = inner (int64 j, bool c, float[n, 4] v)
                                  => (bool d, float[n, 4] u) {
                d = Identity(c)  product = MatMul(v, w)  u = Tanh(product) }>
            next = Add(last, x)
            rows = Reshape(next, flat)
            longer = Concat<axis = 0>(a, rows) }> }""")
    draw, session = Draw(0), syclone.Session(model, device)
    for rows, count in [(2, 3), (1, 0), (3, 4), (2, 1)]:
        agree(session, model, {"x": draw.array([rows, 4]), "count": np.array(count)})


def test_a_loop_that_filters_until_nothing_is_left(device):
    model = parse("""
    main (float[n] x) => (float[m] rest, float[k] sums, int64[k] sizes)
    <bool yes = {1}, int64 one = {1}, int64[1] first = {0}> {
        rest, sums, sizes = Loop("", yes, x) <body = step (int64 i, bool go, float[?] v)
                                             => (bool on, float[?] kept, float sum, int64 size) {
            mean = ReduceMean<keepdims = 0>(v)
            above = Greater(v, mean)
            found = NonZero(above)
            positions = Squeeze(found, first)
            kept = Gather(v, positions)
            sum = ReduceSum<keepdims = 0>(kept)
            size = Size(kept)
            on = Greater(size, one) }> }""")
    session = syclone.Session(model, device)
    for size in (40, 2, 100):
        agree(session, model, {"x": Draw(size).eighths([size])})


def test_a_carried_value_may_change_its_rank(device):
    model = parse("""
    main (float[2] x, int64 count) => (float[] y) <int64[1] first = {0}> {
        y = Loop(count, "", x) <body = step (int64 i, bool go, float[] v) => (bool go, float[] u) {
            row = Unsqueeze(v, first)  negative = Neg(row)
            u = Concat<axis = 0>(row, negative) }> }""")
    expected = x = np.float32([1, 2])
    for _ in range(3):
        expected = np.stack([expected, -expected])
    (y,) = syclone.Session(model, device).run(None, {"x": x, "count": 3})
    np.testing.assert_array_equal(y, expected, strict=True)


def test_a_scan_of_two_inputs_in_opposite_directions(device):
    model = parse("""
    main (float[b, 3] start, float[t, b, 3] x, float[b, 3, t] z)
        => (float[b, 3] last, float[b, t, 3] p, float[t, b, 3] q) {
        last, p, q = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [1, 0], scan_output_axes = [1, 0],
            scan_output_directions = [0, 1],
            body = step (float[b, 3] h, float[b, 3] u, float[b, 3] v)
                => (float[b, 3] next, float[b, 3] product, float[b, 3] same) {
                product = Mul(h, u)  next = Sub(product, v)  same = Identity(u) }> }""")
    draw, session = Draw(0), syclone.Session(model, device)

    def feeds(b, t, other):
        shapes = {"start": [b, 3], "x": [t, b, 3], "z": [b, 3, other]}
        return {name: draw.eighths(shape) for name, shape in shapes.items()}

    for b, t in [(2, 4), (1, 1), (3, 5)]:
        agree(session, model, feeds(b, t, t))
    assert [y.shape for y in session.run(None, feeds(2, 0, 0))] == [(2, 3), (2, 0, 3), (0, 2, 3)]
    with pytest.raises(syclone.Error, match=r"Scan.*differ in length"):
        session.run(None, feeds(2, 3, 4))


def test_steps_must_stack():
    model = parse("""
    main (int64 count) => (int64[k, ?] y) <int64 zero = {0}, int64 one = {1}> {
        y = Loop(count, "") <body = step (int64 i, bool go) => (bool go, int64[?] kept) {
            kept = Range(zero, i, one) }> }""")
    with pytest.raises(syclone.Error, match=r"Loop.*cannot stack int64\[0\] and int64\[1\]"):
        syclone.Session(model, "cpu").run(None, {"count": 2})


def test_each_step_draws_new_numbers_though_its_shapes_change():
    model = parse("""
    main (float[n] x) => (float[m] all, float[k, 2] draws) <int64 count = {6}> {
        all, draws = Loop(count, "", x) <body = step (int64 i, bool go, float[?] v)
                                        => (bool go, float[?] longer, float[2] drawn) {
            drawn = RandomUniform<shape = [2], seed = 1.0>()
            longer = Concat<axis = 0>(v, drawn) }> }""")
    _, draws = syclone.Session(model, "cpu").run(None, {"x": np.ones(1, "f")})
    assert len(np.unique(draws)) == 12
