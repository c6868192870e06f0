"""Calling a graph within a trace, and cutting one, against ONNX Runtime's runs of the parts."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import syclone
from networks import assert_close, oracle
from syclone import ops

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 3, 4, 6), np.float32)


def parse(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def layers(seed=0):
    w, v = np.random.default_rng(seed).standard_normal((2, 6, 6), np.float32)
    text = """m (float[n, 6] x, float[n, 6] z) => (float[n, 6] y) {
        h = MatMul(x, w)  r = Relu(h)  s = Add(r, z)  y = MatMul(s, v) }"""
    return parse(text, w=w, v=v), w, v


def check(graph, feeds, wanted):
    """In Syclone, and saved for ONNX Runtime."""
    onnx.checker.check_model(bytes(graph), full_check=True)
    for results in syclone.Session(graph, "cpu").run(None, feeds), oracle(bytes(graph), feeds):
        for found, right in zip(results, wanted, strict=True):
            assert_close(found, right, 1e-5)


def test_two_calls_share_weights_and_two_models_do_not():
    (first, w, v), (second, w2, v2) = layers(0), layers(1)
    a, b = syclone.Graph(first), syclone.Graph(second)
    graph = syclone.trace(lambda h: b(a(h, z=h), a(x=-h, z=h)), h=("float32", ["batch", 6]))
    assert [info.name for info in graph.weights] == ["v", "v_2", "w", "w_2"]
    h = X[0, 0]
    left, right = ((np.maximum(x @ w, 0) + h) @ v for x in (h, -h))
    check(graph, {"h": h}, [(np.maximum(left @ w2, 0) + right) @ v2])


def test_a_shared_weight_gets_the_gradient_of_both_calls():
    inner = syclone.Graph(parse("m (float[2] x) => (float[2] y) {y = Mul(x, w)}", w=X[0, 0, 0, :2]))
    graph = syclone.trace(lambda x: inner(inner(x)), x=("float32", [2]))
    x, seed = X[1, 0, :2, :2]
    feeds = {"x": x, "y_grad": seed}
    (found,) = syclone.Session(syclone.grad(graph, ["y"], ["w"]), "cpu").run(["w_grad"], feeds)
    assert_close(found, 2 * X[0, 0, 0, :2] * x * seed)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)"),
        (9, 'y = Upsample<mode = "linear">(x, scales)'),
        (10, 'y = Resize<mode = "linear">(x, scales)'),
        (9, "y = Slice<starts = [1], ends = [3], axes = [2]>(x)"),
        (9, "y, i = TopK<k = 2>(x)"),
        (10, "y = Clip<min = -0.5>(x)"),
        (10, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 3.0>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = Softmax<axis = 3>(x)"),
        (11, "y = LogSoftmax<axis = 2>(x)"),
        (11, "y = Hardmax<axis = -1>(x)"),
        (11, "u = Unsqueeze<axes = [1, 2]>(x)  y = Squeeze<axes = [2]>(u)"),
        (11, "a, y = Split<axis = 3, split = [2, 4]>(x)"),
        (13, "a, y = Split<axis = 3>(x)"),
        (11, "y = ReduceSum<axes = [1]>(x)"),
        (17, "y = ReduceMean<axes = [1, 2], keepdims = 0>(x)"),
        (11, "y = Dropout<ratio = 0.5>(x)"),
        (9, "y = BatchNormalization(x, c, c, c, c)"),
        (16, 'y = GridSample<mode = "bilinear">(x, grid)'),
        (11, "y = RoiAlign<sampling_ratio = 2>(x, boxes, images)"),
        (14, "y = SimplifiedLayerNormalization<axis = -1>(x, row)"),
        (
            11,
            "y = If(yes) <then_branch = t () => (float[] p) {p = Softmax<axis = 2>(x)},"
            "else_branch = e () => (float[] q) {q = Neg(x)}>",
        ),
        (23, "y = RMSNormalization(x, row)"),
    ],
)
def test_a_model_of_another_opset_means_the_same(opset, body):
    weights = {
        "scales": np.float32([1, 1, 2, 1.5]),
        "c": np.float32([0.5, 1, 2]),
        "row": X[0, 0, 0],
        "grid": X[..., :2] / 2,
        "boxes": np.float32([[0.5, 0.2, 3, 2.5]]),
        "images": np.int64([1]),
        "yes": np.array(True),
    }
    model = parse(f"m (float[2, 3, 4, 6] x) => (float[] y) {{ {body} }}", opset, **weights)
    graph = syclone.trace(lambda x: -syclone.Graph(model)(x), x=X)
    wanted = -oracle(model, {"x": X})[0]
    assert_close(syclone.Session(graph, "cpu").run(None, {"x": X})[0], wanted, 1e-5)
    if "RoiAlign" not in body:  # ONNX Runtime has no kernel for its latest version.
        assert_close(oracle(bytes(graph), {"x": X})[0], wanted, 1e-5)


@pytest.mark.parametrize(("opset", "body"), [(10, "Resize(x, scales)"), (11, "Hardmax(x)")])
def test_a_node_whose_meaning_has_changed_is_refused(opset, body):
    text = f"m (float[2, 3, 4, 6] x) => (float[] y) {{ y = {body} }}"
    inner = syclone.Graph(parse(text, opset, scales=np.float32([1, 1, 0.5, 0.5])))
    with pytest.raises(syclone.ModelError, match="has no equal in later opsets"):
        syclone.trace(lambda x: inner(x), x=X)


def test_functions_and_several_outputs():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 14, "own": 1]>
        m (float[n] x) => (float[n] a, float[n] x) { a = own.Twice(x) }
        <domain: "own", opset_import: ["": 14]> Twice (p) => (q) { q = Add(p, p) }"""
    )

    def function(a):
        results = syclone.Graph(model)(a)
        return {"x": results["a"] * results["x"]}

    x = X[0, 0, 0]
    check(syclone.trace(function, a=x), {"a": x}, [2 * x * x])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda g, x: g(x), r"takes \['x', 'z'\], but was given 1 by position"),
        (lambda g, x: g(x, x=x), "takes"),
        (
            lambda g, x: g(x, x[:, :3]),
            r"input 'z' is float32\[n, 6\], but was given float32\[4, 3\]",
        ),
        (lambda g, x: g(x, x > 0), "but was given bool"),
    ],
)
def test_bad_calls(function, message):
    with pytest.raises(syclone.ModelError, match=message):
        syclone.trace(lambda x: function(syclone.Graph(layers()[0]), x), x=X[0, 0])


def test_the_two_sides_of_a_cut_make_the_whole():
    model, w, v = layers()
    whole, (x, z) = syclone.Graph(model), X[0, :2]
    front, back = whole.cut(["r", "h"]), whole.cut(inputs="r")
    assert [(info.name, info.shape) for info in back.inputs] == [("r", ["n", 6]), ("z", ["n", 6])]
    assert [info.name for info in (*front.inputs, *front.weights)] == ["x", "w"]
    check(front, {"x": x}, [np.maximum(x @ w, 0), x @ w])
    joined = syclone.trace(lambda x, z: back(ops.tanh(front(x)["r"]), z), x=x, z=z)
    check(joined, {"x": x, "z": z}, [(np.tanh(np.maximum(x @ w, 0)) + z) @ v])


@pytest.mark.parametrize(
    ("outputs", "inputs", "message"),
    [
        ("nowhere", (), "no value named 'nowhere'"),
        ("h", "s", "do not depend on 's'"),
        (["h", "h"], (), "named twice"),
        ([3], (), "expected names"),
    ],
)
def test_bad_cuts(outputs, inputs, message):
    with pytest.raises(syclone.Error, match=message):
        syclone.Graph(layers()[0]).cut(outputs, inputs)


def test_metadata_and_weights_are_replaced_in_a_copy():
    model, w, v = layers()
    old = syclone.Graph(model).with_metadata({"a": "1", "b": "é"})
    new = old.with_metadata({"a": ""}).with_weights({"v": 2 * v})
    assert (old.metadata, syclone.Graph(bytes(new)).metadata) == ({"a": "1", "b": "é"}, {"b": "é"})
    x, z = X[0, :2]
    for graph, factor in (old, 1), (new, 2):
        check(graph, {"x": x, "z": z}, [(np.maximum(x @ w, 0) + z) @ v * factor])
    with pytest.raises(syclone.ModelError, match=r"weight 'v' is float32\[6, 6\], but was given"):
        old.with_weights({"v": v[:2]})
