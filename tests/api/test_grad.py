"""`grad` and `trace` as users call them: control flow, names, files and errors."""

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper

import syclone
from gradients import assert_all_close
from harness import Case
from networks import Draw, Net, oracle
from syclone import Error, ops


def body(nodes, inputs, outputs):
    """`nodes` are (operator, inputs, output), with attributes after them."""
    made = [
        helper.make_node(op, given.split(), [made], **dict(*rest))
        for op, given, made, *rest in nodes
    ]
    declared = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in inputs.items()]
    return helper.make_graph(
        made, "body", declared, [onnx.ValueInfoProto(name=n) for n in outputs.split()]
    )


@pytest.mark.parametrize("holds", [False, True])
def test_if(holds):
    draw, net = Draw(0), Net()
    net.input(draw.array([3, 4]), ["n", 4], "a")
    net.input(draw.array([4]), name="b")
    then = body([("Mul", "a b", "p"), ("Tanh", "p", "t")], {}, "t")
    otherwise = body([("Mul", "a a", "e")], {}, "e")
    y = net.If(net.input(holds), then_branch=then, else_branch=otherwise)
    Case.of(
        net, [net.Sin(y)], lambda a, b, c: ((a * b).tanh() if c else a * a).sin()
    ).check_gradients()


LOOP_INPUTS = {"i": TensorProto.INT64, "go": TensorProto.BOOL, "h": TensorProto.FLOAT}


@pytest.mark.parametrize("count", [0, 1, 4])
@pytest.mark.parametrize("has_condition", [False, True])
def test_counted_loop(count, has_condition):
    draw, net = Draw(0), Net()
    first, _ = net.input(draw.array([2, 3]), ["n", 3]), net.input(draw.array([3, 3]), name="w")
    net.input(draw.array([4, 3]), name="rows")
    step = [
        ("MatMul", "h w", "m"),
        ("Gather", "rows i", "r"),
        ("Add", "m r", "s"),
        ("Tanh", "s", "next"),
    ]
    graph = body([*step, ("Identity", "go", "on")], LOOP_INPUTS, "on next s")
    last, stacked = net.Loop(
        net.input(np.int64(count)),
        np.array(True) if has_condition else "",
        first,
        body=graph,
        outputs=2,
    )

    def function(h, w, rows, count):
        sums = []
        for index in range(count):
            sums.append(h @ w + rows[index])
            h = sums[-1].tanh()
        return (h, torch.stack(sums)) if count else h * 1

    Case.of(net, [last, stacked] if count else [last], function).check_gradients()


@pytest.mark.parametrize("seed", range(4))
def test_scan_around_a_branch(seed):
    draw, net = Draw(seed), Net()
    axis, turns_in, turns_out = seed % 2, seed // 2, int(draw.flag())
    first, xs = net.input(draw.array([4])), net.input(draw.array([4, 4]), ["a", "b"])
    net.input(draw.array([4]), name="w")
    branches = {
        "then_branch": body([("Mul", "x w", "t")], {}, "t"),
        "else_branch": body([("Sin", "x", "e")], {}, "e"),
    }
    nodes = [("ReduceSum", "x", "sum"), ("ReduceSum", "h", "own"), ("Less", "sum own", "is_less")]
    nodes += [
        ("If", "is_less", "chosen", branches),
        ("Mul", "chosen h", "y"),
        ("Add", "y x", "next"),
    ]
    outputs = net.Scan(
        first,
        xs,
        body=body(nodes, dict.fromkeys("hx", TensorProto.FLOAT), "next y"),
        outputs=2,
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[turns_in],
        scan_output_axes=[axis],
        scan_output_directions=[turns_out],
    )

    def function(h, xs, w):
        ys = []
        for x in xs.unbind(axis)[:: -1 if turns_in else 1]:
            ys.append((x * w if x.sum() < h.sum() else x.sin()) * h)
            h = ys[-1] + x
        return h, torch.stack(ys[:: -1 if turns_out else 1], axis)

    Case.of(net, outputs, function).check_gradients()


def halving_loop(net, first):
    """Halves until the sum is below one."""
    nodes = [("Mul", "h half", "next"), ("ReduceSum", "next", "sum"), ("Greater", "sum one", "on")]
    net.weight(np.float32(0.5), "half"), net.weight(np.float32(1), "one")
    return net.Loop(
        np.int64(100),
        np.array(True),
        first,
        body=body(nodes, LOOP_INPUTS, "on next"),
        name="halving",
    )


def test_a_loop_that_can_end_early_is_refused_only_on_the_path():
    net = Net()
    a, b = net.input(np.float32([3, 3])), net.input(np.float32([1, 2]))
    y = net.Mul(halving_loop(net, a), b)
    with pytest.raises(Error, match=r"'halving' \(Loop\).*only a counted loop"):
        syclone.grad(net.model(y), y, a)
    gradient, feeds = syclone.grad(net.model(y), y, b), net.feeds | {f"{y}_grad": np.ones(2, "f")}
    for results in syclone.Session(gradient).run(None, feeds), oracle(bytes(gradient), feeds):
        assert results[1].tolist() == [0.375, 0.375]


@pytest.mark.parametrize(
    "cut",
    [
        lambda n, x: n.Cast(n.ArgMax(x, name="culprit"), to=1),
        lambda n, x: n.Cast(n.Less(x, np.float32(0), name="culprit"), to=1),
        lambda n, x: n.Add(x, n.Cast(n.Cast(x, to=6), to=1, name="culprit")),
        lambda n, x: n.Add(
            x, n.DequantizeLinear(n.QuantizeLinear(x, np.float32(1)), np.float32(1), name="culprit")
        ),
    ],
)
def test_a_path_without_a_gradient_names_its_node(cut):
    net = Net()
    y = cut(net, net.input(np.ones(3, "f")))
    with pytest.raises(Error, match="node 'culprit'"):
        syclone.grad(net.model(y), y, "x0")


def linear(x):
    return ops.tanh(
        x @ ops.weight("w", np.float32([[1, 2], [3, 4]]) / 9)
        + ops.weight("unused", np.ones(2, "f")) * 0
    )


@pytest.fixture
def graph():
    return syclone.trace(linear, x=("float32", ["n", 2]))


def test_names_weights_and_the_saved_file(graph, tmp_path):
    gradient = syclone.grad(graph, of="y", wrt=["x", "w"])
    assert [(i.name, i.shape) for i in gradient.inputs] == [("x", ["n", 2]), ("y_grad", ["n", 2])]
    assert [(o.name, o.shape) for o in gradient.outputs] == [
        ("y", ["n", 2]),
        ("x_grad", ["n", 2]),
        ("w_grad", [2, 2]),
    ]
    x, seed, w = (Draw(seed).array(shape) for seed, shape in enumerate([[3, 2], [3, 2], [2, 2]]))
    session = syclone.Session(gradient)
    gradient.save(tmp_path / "grad.onnx")
    feeds = {"x": x, "y_grad": seed}
    assert_all_close(oracle(tmp_path / "grad.onnx", feeds), session.run(None, feeds), 1e-6)
    session.set_weight("w", w)
    inner = seed * (1 - np.tanh(x @ w) ** 2)
    assert_all_close(session.run(["x_grad", "w_grad"], feeds), [inner @ w.T, x.T @ inner], 1e-6)
    with pytest.raises(Error, match="y_grad"):
        session.run(None, {"x": x, "y_grad": seed[:1]})


def test_a_seed_of_a_computed_size_is_checked():
    gradient = syclone.grad(syclone.trace(lambda x: x[::2], x=("float32", ["n"])), "y", "x")
    session = syclone.Session(gradient)
    assert session.run(["x_grad"], {"x": np.zeros(3, "f"), "y_grad": [5, 7]})[0].tolist() == [
        5,
        0,
        7,
    ]
    with pytest.raises(Error, match=r"input 'y_grad': the shape is \[1\]: expected \[2\]"):
        session.run(None, {"x": np.zeros(3, "f"), "y_grad": [5]})


def test_the_third_derivative():
    graph, feeds, of = syclone.trace(lambda x: ops.sin(x), x=("float64", [])), {"x": 0.3}, "y"
    for _ in range(3):
        graph = syclone.grad(graph, of, "x")
        feeds[f"{of}_grad"] = 1.0
        # The next gradient needs a seed of its own.
        model = onnx.load_from_string(bytes(graph))
        of = f"d{len(feeds)}"
        model.graph.node.append(helper.make_node("Identity", ["x_grad"], [of]))
        model.graph.output.append(onnx.ValueInfoProto(name=of))
        graph = syclone.Graph(model)
    assert syclone.Session(graph, "cpu").run([of], feeds)[0] == pytest.approx(-np.cos(0.3))


def test_a_scalar_initializer_and_an_unconnected_input():
    net = Net()
    x, _ = net.input(np.float32([1, 2])), net.input(np.float32([1]), name="idle")
    y = net.Mul(x, net.weight(np.float32(3), "scale"))
    results = syclone.Session(syclone.grad(net.model(y), y, ["scale", "idle"])).run(
        None, net.feeds | {f"{y}_grad": [1, 10]}
    )
    assert [result.tolist() for result in results[1:]] == [21, [0]]


def test_dropout_masks_the_gradient_as_it_did_the_value(device):
    graph = syclone.trace(lambda x: ops.dropout(x, 0.5, True), x=("float32", [400]))
    ones = np.ones(400, "f")
    y, slope = syclone.Session(syclone.grad(graph, "y", "x"), device).run(
        None, {"x": ones, "y_grad": ones}
    )
    assert set(y) == {0, 2}
    np.testing.assert_array_equal(y, slope)


def test_a_query_that_sees_no_key_has_no_gradient(device):
    def attend(q, mask):
        weights = ops.softmax(q @ q.T + mask)
        return ops.where(ops.isnan(weights), 0, weights) @ q

    feeds = {"q": Draw(0).array([3, 8]), "mask": np.float32([[0], [-np.inf], [0]])}
    gradient = syclone.grad(syclone.trace(attend, **feeds), "y", "q")
    seed = np.float32([[0], [1], [0]]) * np.ones([3, 8], "f")
    assert not syclone.Session(gradient, device).run(["q_grad"], feeds | {"y_grad": seed})[0].any()


@pytest.mark.parametrize(
    ("of", "wrt", "message"),
    [
        ("z", "x", "no output 'z'"),
        ("y", "v", "no input or weight 'v'"),
        ("y", [], "needs"),
        (1, "x", "of is 1"),
    ],
)
def test_wrong_names(graph, of, wrt, message):
    with pytest.raises(Error, match=message):
        syclone.grad(graph, of, wrt)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: 2 * x - x / 3 + (1 - x) ** 2,
        lambda x, m: np.arange(4, dtype="f") * -abs(x),
        lambda x, m: x[1, ::-1, None, 1:3],
        lambda x, m: x[..., -1],
        lambda x, m: x[:, [2, 0]],
        lambda x, m: m.where(x > 0, x, 0.5),
        lambda x, m: m.sum(x, 1) + m.mean(x) + m.max(x, (0, 1)),
        lambda x, m: m.concat([x, x], 1).T,
        lambda x, m: m.reshape(x, [-1, 4]) @ m.transpose(x[0]),
        lambda x, m: m.maximum(m.tanh(x), 0),
    ],
)
def test_traced_functions_mean_what_numpy_does(function):
    x = Draw(0).array([2, 3, 4])
    graph = syclone.trace(lambda x: function(x, ops), x=("float32", ["n", 3, 4]))
    onnx.checker.check_model(bytes(graph), full_check=True)
    for results in (
        syclone.Session(graph, "cpu").run(None, {"x": x}),
        oracle(bytes(graph), {"x": x}),
    ):
        assert_all_close(results, [function(x, np)], 1e-6)


def test_traced_outputs_attributes_and_types():
    def function(x):
        values, places = ops.top_k(ops.leaky_relu(x, alpha=2), [1], outputs=2)
        return {"top": values, "place": ops.cast(places, "int32") + 1, "same": x}

    session = syclone.Session(syclone.trace(function, x=np.zeros(2, "f")))
    assert [(o.name, o.dtype) for o in session.get_outputs()] == [
        ("top", "float32"),
        ("place", "int32"),
        ("same", "float32"),
    ]
    assert [y.tolist() for y in session.run(None, {"x": [-3, -1]})] == [[-2], [2], [-3, -1]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x @ np.ones([3, 3], "f"), "MatMul: cannot multiply"),
        (lambda x: x + np.ones(3, "f"), "Add"),
        (lambda x: ops.leaky_relu(x, alpha="steep"), "LeakyRelu: .*alpha"),
        (lambda x: x if x > 0 else -x, "use ops.where"),
        (lambda x: ops.weight("x", np.ones(2, "f")), "'x' is defined twice"),
        (lambda x: 3, "expected values"),
        (lambda x: x[0, 0], "cannot index"),
        (lambda x: syclone.trace(lambda z: z + x, z=("float32", [2])), "one trace"),
    ],
)
def test_tracing_errors(function, message):
    with pytest.raises(Error, match=message):
        syclone.trace(function, x=("float32", [2]))
    with pytest.raises(Error, match="only within"):
        ops.relu(np.ones(2))


@pytest.mark.parametrize("rows", [1, 5])
def test_split_passes_give_the_whole_gradient(device, rows):
    rng = np.random.default_rng(0)
    values = {
        "x": rng.normal(size=(rows, 3)),
        "w": rng.normal(size=(3, 4)),
        "y_grad": rng.normal(size=(rows, 4)),
    }
    values = {name: np.float32(x) for name, x in values.items()}
    model = syclone.trace(
        lambda x: ops.tanh(ops.sin(x) @ ops.weight("w", values["w"] * 0)), x=("float32", ["n", 3])
    )
    for graph in syclone.split_grad(model, "y", "w"):
        results = syclone.Session(graph, device).run(
            None, {info.name: values[info.name] for info in graph.inputs}
        )
        values |= {info.name: result for info, result in zip(graph.outputs, results, strict=True)}
    assert "Tanh" not in graph.operators
    wanted = np.sin(values["x"]).T @ (
        values["y_grad"] / np.cosh(np.sin(values["x"]) @ values["w"]) ** 2
    )
    np.testing.assert_allclose(values["w_grad"], wanted, atol=1e-5)


def test_attention_of_constants_is_folded_in_float64():
    """Its definition holds a softmax, another fused op, which has no kernel for this type."""
    draw, net = Draw(0), Net(opset=23)
    q, k, v = (draw.array([1, 1, 3, 4], "float64") for _ in range(3))
    constants = [net.Constant(value=onnx.numpy_helper.from_array(x)) for x in (q, k, v)]
    y = net.Mul(net.input(np.ones_like(q), name="x"), net.Attention(*constants))
    gradient = syclone.grad(syclone.Graph(net.model(y)), [y], ["x"])
    feeds = net.feeds | {f"{y}_grad": np.ones_like(q)}
    found = syclone.Session(gradient, "cpu").run(["x_grad"], feeds)
    wanted = torch.nn.functional.scaled_dot_product_attention(*map(torch.from_numpy, (q, k, v)))
    np.testing.assert_allclose(found[0], wanted.numpy(), rtol=0, atol=1e-14)
