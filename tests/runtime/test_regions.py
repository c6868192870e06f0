"""The straight-line regions of a model with control flow are planned like any other graph."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import syclone
from networks import Draw, Net, assert_close, oracle

HEADS, DEPTH = 2, 16
WIDTH = HEADS * DEPTH


def kernels_of(session, feeds):
    return [kernel.name for kernel in session.profile(feeds, 1).kernels]


def as_graph(net, build, prefix, inputs=()):
    """Moves the nodes that `build` adds to a graph of their own. Their weights stay outside."""
    first = len(net.nodes)
    outputs = build()
    nodes, net.nodes[first:] = net.nodes[first:], []
    own = {name for node in nodes for name in node.output}
    for node in nodes:
        node.input[:] = [prefix + name if name in own else name for name in node.input]
        node.output[:] = [prefix + name for name in node.output]
    declared = [onnx.ValueInfoProto(name=prefix + n if n in own else n) for n in outputs]
    return helper.make_graph(nodes, prefix, inputs, declared)


def decoder(use_cache):
    """One layer of attention, with or without a past. None merges the two with an If."""
    draw, net = Draw(0), Net()
    x = net.input(np.float32([]), ["batch", "tokens", WIDTH], "x")
    past = [net.input(np.float32([]), ["batch", HEADS, "past", DEPTH], name) for name in "kv"]
    net.input(True, name="use_cache")
    weights = [net.weight(draw.array([WIDTH, WIDTH]) / 6) for _ in range(4)]
    # As exporters do, it computes sizes once, outside the branches.
    split = net.Concat(net.Shape(x, end=2), np.int64([HEADS, DEPTH]), axis=0)
    whole = net.Shape(x)

    def layer(has_past):
        q, k, v = (
            net.Transpose(net.Reshape(net.MatMul(x, w), split), perm=[0, 2, 1, 3])
            for w in weights[:3]
        )
        if has_past:
            k, v = (net.Concat(old, new, axis=2) for old, new in zip(past, (k, v), strict=True))
        scores = net.Mul(net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2])), np.float32(0.25))
        mixed = net.Transpose(net.MatMul(net.Softmax(scores, axis=-1), v), perm=[0, 2, 1, 3])
        return net.Add(net.MatMul(net.Reshape(mixed, whole), weights[3]), x), k, v

    if use_cache is not None:
        return net.model(*layer(use_cache))
    then = as_graph(net, lambda: layer(True), "then.")
    otherwise = as_graph(net, lambda: layer(False), "else.")
    return net.model(*net.If("use_cache", then_branch=then, else_branch=otherwise, outputs=3))


def test_each_side_of_a_merged_decoder_has_the_kernels_of_its_own_model(device):
    draw, model = Draw(1), decoder(None)
    merged = syclone.Session(model, device)
    apart = {flag: syclone.Session(decoder(flag), device) for flag in (False, True)}
    for batch in (1, 2):
        k = v = np.zeros([batch, HEADS, 0, DEPTH], "f")
        for tokens, use_cache in [(5, False), (1, True), (1, True), (3, True)]:
            feeds = {"x": draw.array([batch, tokens, WIDTH]), "k": k, "v": v}
            feeds["use_cache"] = np.array(use_cache)
            _, k, v = results = merged.run(None, feeds)
            for ours, theirs in zip(results, oracle(model, feeds), strict=True):
                assert_close(ours, theirs)
            assert kernels_of(merged, feeds) == kernels_of(apart[use_cache], feeds)


def with_branch(width, holds=None):
    """A product with one of two matrices, a bias, a Relu, and a product of this width."""
    draw, net = Draw(0), Net()
    x = net.input(draw.array([3, 64]), ["n", 64], "x")
    net.input(True, name="holds")
    first, second, bias = (net.weight(draw.array(shape)) for shape in ([64, 64], [64, 64], [64]))
    if holds is None:
        y = net.If(
            "holds",
            then_branch=as_graph(net, lambda: [net.MatMul(x, first)], "then."),
            else_branch=as_graph(net, lambda: [net.MatMul(x, second)], "else."),
        )
    else:
        y = net.MatMul(x, first if holds else second)
    return net.model(net.MatMul(net.Relu(net.Add(y, bias)), draw.array([64, width]))), net.feeds


@pytest.mark.parametrize(("width", "is_fused"), [(8, True), (70_000, False)])
def test_what_follows_a_branch_fuses_with_it_unless_that_would_copy_large_weights(width, is_fused):
    model, feeds = with_branch(width)
    session = syclone.Session(model, "cpu")
    for holds in (True, False, True):
        feeds["holds"] = np.array(holds)
        assert_close(session.run(None, feeds)[0], oracle(model, feeds)[0])
        straight = kernels_of(syclone.Session(with_branch(width, holds)[0], "cpu"), feeds)
        assert len(kernels_of(session, feeds)) == len(straight) + (0 if is_fused else 1)


def test_weights_that_were_folded_before_a_loop_stay_weights_within_it():
    draw, net = Draw(0), Net()
    x = net.input(draw.array([4, 32]), ["n", 32], "x")
    turned = net.Transpose(net.Mul(net.weight(draw.array([32, 32]), "w"), np.float32(0.125)))
    ports = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "h": TensorProto.FLOAT}
    body = as_graph(
        net,
        lambda: [net.Identity("go"), net.Relu(net.MatMul("h", turned))],
        "body.",
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in ports.items()],
    )
    session = syclone.Session(net.model(net.Loop(np.int64(3), "", x, body=body)), "cpu")
    assert len(kernels_of(session, net.feeds)) == 3
    w, expected = draw.array([32, 32]), net.feeds["x"].astype("d")
    session.set_weight("w", w)
    for _ in range(3):
        expected = np.maximum(expected @ w.T / 8, 0)
    assert_close(session.run(None, net.feeds)[0], expected.astype("f"))


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 20]>' + text)


def test_sizes_that_were_equal_may_come_apart(device):
    model = parse("""
    main (float[] a, float[] b, bool holds) => (float[] y, int64[2] sizes) {
        rows = Shape<end = 1>(a)  others = Shape<end = 1>(b)
        y, sizes = If(holds) <
            then_branch = p () => (float[] sum, int64[2] both) {
                sum = Add(a, b)  both = Concat<axis = 0>(rows, others) },
            else_branch = q () => (float[] flat, int64[2] signed) {
                flat = Flatten<axis = 0>(a)  gap = Sub(rows, others)
                signed = Concat<axis = 0>(gap, rows) }> }""")
    draw, session = Draw(0), syclone.Session(model, device)
    for rows, others in [(2, 2), (3, 3), (4, 4), (4, 1), (1, 5), (2, 2)]:
        for holds in (True, False):
            a, b = draw.eighths([rows, 2]), draw.eighths([others, 2])
            y, sizes = session.run(None, {"a": a, "b": b, "holds": holds})
            np.testing.assert_array_equal(y, a + b if holds else a.reshape(1, -1), strict=True)
            assert sizes.tolist() == ([rows, others] if holds else [rows - others, rows])


def test_a_difference_of_sizes_may_turn_negative_between_regions(device):
    model = parse("""
    main (float[n] a, float[m] b, int64 count) => (int64 y) <int64 zero = {0}> {
        n = Size(a)  m = Size(b)  gap = Sub(n, m)
        y = Loop(count, "", zero) <body = step (int64 i, bool go, int64 v) => (bool go, int64 u) {
            positive = Max(gap, zero)  size = Abs(gap)  sum = Add(positive, size)
            u = Add(v, sum) }> }""")
    session = syclone.Session(model, device)
    for n, m in [(5, 2), (4, 3), (1, 6), (7, 2), (2, 3)]:
        feeds = {"a": np.ones(n, "f"), "b": np.ones(m, "f"), "count": 2}
        assert session.run(None, feeds)[0] == 2 * (max(n - m, 0) + abs(n - m))


def test_results_share_memory_with_nothing():
    model = parse("""
    main (float[2] x, bool holds) => (float[2] a, float[2] b, float[2] c, float[2] d)
    <float[2] w = {1, 2}> {
        a, c, d = If(holds) <
            then_branch = p () => (float[2] e, float[2] f, float[2] g) {
                e = Neg(x)  f = Identity(x)  g = Identity(w) },
            else_branch = q () => (float[2] h, float[2] i, float[2] j) {
                h = Abs(x)  i = Abs(x)  j = Abs(x) }>
        b = Identity(a) }""")
    session, x = syclone.Session(model, "cpu"), np.float32([3, 4])
    for _ in range(2):
        results = session.run(None, {"x": x, "holds": True})
        for result, expected in zip(results, [[-3, -4], [-3, -4], [3, 4], [1, 2]], strict=True):
            assert result.tolist() == expected
            result[:] = 0
