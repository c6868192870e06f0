"""Many samples at once. `Case.check_gradients` also maps every operator and its gradient."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import syclone
from gradients import assert_all_close, check_vmap
from networks import oracle
from syclone import ops


def test_per_sample_gradients_of_a_network(device):
    rng = np.random.default_rng(0)
    shapes = {"table": [7, 3], "filter": [4, 3, 3, 3], "matrix": [36, 5]}
    weights = {name: np.float32(rng.standard_normal(shape) / 3) for name, shape in shapes.items()}

    def loss(pixels, label):
        table, filter_, matrix = (ops.weight(*item) for item in weights.items())
        image = ops.transpose(table[pixels], [2, 0, 1])[None]
        features = ops.relu(ops.conv(image, filter_, pads=[1, 1, 1, 1]))
        pooled = ops.max_pool(features, kernel_shape=[2, 2], strides=[2, 2])
        return -ops.log_softmax(ops.flatten(pooled) @ matrix)[0][label]

    def in_pytorch(pixels, label):
        table, filter_, matrix = leaves = [
            torch.tensor(x).requires_grad_() for x in weights.values()
        ]
        features = F.conv2d(table[pixels].permute(2, 0, 1), filter_, padding=1).relu()
        scores = F.max_pool2d(features, 2).flatten() @ matrix
        return torch.autograd.grad(-scores.log_softmax(0)[label], leaves)

    one = syclone.trace(loss, pixels=("int64", [6, 6]), label=("int64", []))
    many = syclone.vmap(syclone.grad(one, "y", list(weights)), ["pixels", "label"])
    assert [x.shape for x in many.inputs] == [["samples", 6, 6], ["samples"], []]
    assert "Loop" not in syclone.Graph(bytes(many)).operators
    pixels, labels = rng.integers(7, size=[9, 6, 6]), rng.integers(5, size=9)
    feeds = {"pixels": pixels, "label": labels, "y_grad": np.ones((), "f")}
    wanted = [np.stack(x) for x in zip(*map(in_pytorch, pixels, labels), strict=True)]
    assert_all_close(syclone.Session(many, device).run(None, feeds)[1:], wanted, 1e-5)
    assert_all_close(oracle(bytes(many), feeds)[1:], wanted, 1e-5)


INDEXING = {
    "slices": lambda x, i: x[:, i],
    "elements": lambda x, i: ops.gather_elements(x[:, :, 0], i, axis=1),
    "tuples": lambda x, i: ops.gather_nd(x, i),
    "stored": lambda x, i: ops.scatter_elements(x[:, :, 0], i, x[:2, :2, 1], axis=1),
    "added": lambda x, i: ops.scatter_nd(x, i, x[0, :2], reduction="add"),
}


@pytest.mark.parametrize("name", INDEXING)
@pytest.mark.parametrize("over", [["x"], ["i"], ["x", "i"]], ids=str)
def test_indices_of_each_sample(name, over):
    feeds = {
        "x": np.random.default_rng(0).standard_normal([3, 4, 5]),
        "i": np.array([[0, 2], [1, -1]]),
    }
    graph = syclone.grad(
        syclone.trace(lambda x, i: ops.sum(INDEXING[name](x, i) ** 2), **feeds), "y", "x"
    )
    check_vmap(graph, feeds | {"y_grad": np.ones(())}, over)


def count_loops(graph):
    return sum(
        (node.op_type == "Loop") + sum(count_loops(field.g) for field in node.attribute)
        for node in graph.node
    )


@pytest.mark.parametrize(("samples", "steps"), [(3, 4), (0, 4), (3, 0)])
def test_samples_take_each_recurrent_step_together(device, samples, steps):
    torch.manual_seed(0)
    peer = torch.nn.RNN(5, 6).double()
    w, r, *biases = (p.detach().numpy()[None] for p in peer.parameters())
    layer = ops.RecurrentLayer(w, r, np.hstack(biases))
    one = syclone.trace(lambda x: ops.rnn(x, [layer])[0], x=("float64", ["steps", 1, 5]))
    many = syclone.vmap(one, "x")
    assert count_loops(onnx.load_from_string(bytes(many)).graph) == 1
    x = torch.randn(samples, steps, 1, 5).double()
    (y,) = syclone.Session(many, device).run(None, {"x": x.numpy()})
    assert y.shape == (samples, steps, 1, 6)
    for ours, sample in zip(y, x if steps else [], strict=False):
        assert_all_close([ours], [peer(sample)[0].detach().numpy()], 1e-12)


#: Each gives `on` and `next`. With those that begin with "own", the samples cannot share steps.
BODIES = {
    "masked": "on = Identity(go) twice = Add(h, h) next = Where(mask, twice, h)",
    "shared end": "next = Mul(h, x) twice = Add(i, i) on = Less(twice, count)",
    "own end": "next = Mul(h, h) sum = ReduceSum<keepdims=0>(next) on = Less(sum, limit)",
    "own shapes": """on = Identity(go) kept = Compress(h, mask)
                     sum = ReduceSum<keepdims=0>(kept) next = Add(h, sum)""",
}


@pytest.mark.parametrize("name", BODIES)
def test_loops(name):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        g (double[3] x, bool[3] mask) => (double[3] y)
        <int64 count = {{4}}, bool start = {{1}}, double limit = {{5}}> {{
          y = Loop(count, start, x) <body = step (int64 i, bool go, double[3] h)
                                            => (bool on, double[3] next) {{ {BODIES[name]} }}>
        }}""")
    x, mask = np.array([[0.5, 1, 1.2], [3, 2, 1]]), np.array([[1, 0, 0], [0, 1, 1]], bool)
    many = syclone.vmap(model, ["x", "mask"])
    assert count_loops(onnx.load_from_string(bytes(many)).graph) == 1 + name.startswith("own")
    wanted = [oracle(model, {"x": x[i], "mask": mask[i]})[0] for i in range(2)]
    found = syclone.Session(many, "cpu").run(None, {"x": x, "mask": mask})
    assert_all_close(found, [np.stack(wanted)], 1e-14)


def test_an_open_shape_comes_from_a_real_sample():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (double[n, m] table, int64 i, bool holds, double[4] x) => (double[?] y) {
          row = Gather(table, i)
          y = If(holds) <then_branch = a () => (double[?] p) { p = Mul(row, x) },
                         else_branch = b () => (double[?] q) { q = Neg(row) }>
        }""")
    table, rows = np.arange(12.0).reshape(3, 4), np.array([2, 1, 2])
    feeds = {"table": table, "i": rows, "holds": np.array(True), "x": np.full(4, 2.0)}
    (y,) = syclone.Session(syclone.vmap(model, "i"), "cpu").run(None, feeds)
    np.testing.assert_array_equal(y, 2 * table[rows])


def test_it_nests_and_has_gradients(device):
    def solve(a, b):
        return ops.solve_triangular(ops.cholesky(a), b)

    rng = np.random.default_rng(0)
    a, b = np.eye(4) * rng.uniform(1, 2, [3, 1, 1]) + 0.1, rng.standard_normal([2, 4])
    pairs = syclone.vmap(syclone.vmap(syclone.trace(solve, a=a[0], b=b[0]), "b"), "a")
    assert pairs.outputs[0].shape == ["samples_", "samples", 4]
    session = syclone.Session(syclone.grad(pairs, "y", "b"), device)
    inverses, seed = np.linalg.inv(np.linalg.cholesky(a)), rng.standard_normal([3, 2, 4])
    wanted = [b @ inverses.mT, (seed @ inverses).sum(0)]
    assert_all_close(session.run(None, {"a": a, "b": b, "y_grad": seed}), wanted, 1e-13)


def test_an_op_that_onnx_lacks_beside_a_loop_over_the_samples(device):
    def factor_and_filter(x, w, a):
        return ops.cholesky(a), ops.Conv(x, w)

    rng = np.random.default_rng(0)
    x, w, root = map(rng.standard_normal, ([4, 1, 1, 6], [4, 1, 1, 3], [4, 3, 3]))
    feeds = {"x": x, "w": w, "a": root @ root.mT + np.eye(3)}
    one = syclone.trace(factor_and_filter, **{name: value[0] for name, value in feeds.items()})
    many = syclone.vmap(one, list(feeds))
    filtered = [np.correlate(p.ravel(), q.ravel()) for p, q in zip(x, w, strict=True)]
    wanted = [np.linalg.cholesky(feeds["a"]), np.stack(filtered)[:, None, None]]
    assert_all_close(syclone.Session(many, device).run(None, feeds), wanted, 1e-13)

    name = many.outputs[1].name
    session = syclone.Session(syclone.grad(many, name, "w"), device)
    factor, w_grad = session.run(
        [many.outputs[0].name, "w_grad"], feeds | {f"{name}_grad": np.ones([4, 1, 1, 4])}
    )
    windows = np.lib.stride_tricks.sliding_window_view(x, 4, axis=-1)
    assert_all_close([factor, w_grad], [wanted[0], windows.sum(-1)], 1e-13)


def test_no_samples_and_unequal_counts(device):
    graph = syclone.trace(lambda a, b, c: (a + b, -c), a=np.ones(2), b=np.ones(2), c=np.ones(3))
    session = syclone.Session(syclone.vmap(graph, ["a", "b"]), device)
    feeds = {"a": np.ones([0, 2]), "b": np.ones([0, 2]), "c": np.ones(3)}
    assert [y.shape for y in session.run(None, feeds)] == [(0, 2), (0, 3)]
    with pytest.raises(syclone.Error, match="samples"):
        session.run(None, feeds | {"a": np.ones([1, 2]), "b": np.ones([3, 2])})


@pytest.mark.parametrize(
    ("function", "over", "message"),
    [
        (lambda x: -x, "z", "no input 'z'"),
        (lambda x: -x, [], "needs the name of an input"),
        (lambda x: ops.non_zero(x), "x", "NonZero.* shape that the samples' values decide"),
        (lambda x: x + ops.random_uniform_like(x), "x", "draws random numbers"),
    ],
)
def test_refusals(function, over, message):
    with pytest.raises(syclone.Error, match=message):
        syclone.vmap(syclone.trace(function, x=np.ones(3, "f")), over)
