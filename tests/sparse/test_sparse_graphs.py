"""Sparsity as a property of a graph's tensors: traced operands, initializers and pruned weights."""

import numpy as np
import pytest
import scipy.sparse as sp
from onnx import helper, numpy_helper

import syclone
from matrices import assert_near, numbers, poisson, scattered
from networks import Draw, Net, add_tail, oracle
from syclone import ops
from syclone.sparse import CSR

FUNCTIONS = {
    "matmul": lambda a, b: ops.matmul(a, b.T),
    "add": lambda a, b: ops.add(2 * a, b * -3),
    "subtract": lambda a, b: a - b / 2,
    "multiply": lambda a, b: ops.multiply(a, b),
    "maps": lambda a, b: ops.tanh(a) + abs(b) ** 2 - ops.relu(-a),
    "sums": lambda a, b: ops.sum(a, 1, keepdims=True) * b + ops.mean(b, 0) * ops.sum(a) * a,
    "triangles": lambda a, b: ops.trilu(a, 1) @ ops.trilu(b.T, upper=0),
    "batches": lambda a, b: ops.reshape(ops.to_dense(a), [2, 3, 8]) @ b.T,
}


def with_gradient(function, **operands):
    return syclone.grad(
        syclone.trace(lambda a, b: ops.to_dense(function(a, b)), **operands), "y", ["a", "b"]
    )


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("sparse_ones", ["a", "b", "ab"])
def test_one_function_takes_both_kinds(device, name, sparse_ones):
    """The dense form gives the gradients, and ONNX Runtime runs the saved file."""
    rng = np.random.default_rng(0)
    matrices = {key: scattered(rng, 6, 8, dtype="float32") for key in "ab"}
    dense = {key: x.toarray() for key, x in matrices.items()}
    mixed = dense | {key: CSR(matrices[key]) for key in sparse_ones}
    reference, graph = (with_gradient(FUNCTIONS[name], **given) for given in (dense, mixed))
    seed = {"y_grad": numbers(rng, reference.outputs[0].shape, "float32")}
    expected = syclone.Session(reference, "cpu").run(None, dense | seed)
    for place, key in enumerate("ab", 1):
        if key in sparse_ones:
            assert graph.outputs[place].pattern is mixed[key].pattern
            expected[place] = expected[place][mixed[key].to_coo()[:2]]
    vectors = {key: getattr(x, "values", x) for key, x in mixed.items()}
    for found in (
        syclone.Session(graph, device).run(None, mixed | seed),
        oracle(bytes(graph), vectors | seed),
    ):
        for actual, wanted in zip(found, expected, strict=True):
            assert_near(actual, wanted, 1e-5)


def test_second_derivatives(device, kernels):
    rng = np.random.default_rng(0)
    a = CSR(scattered(rng, 9, 9) + 4 * sp.eye_array(9))
    b, direction = numbers(rng, 9), numbers(rng, a.nnz)

    def loss(a):
        return ops.sum(ops.solve_triangular(a, ops.solve(a @ a, b)) ** 2)

    first = syclone.grad(syclone.trace(loss, a=a), "y", "a")
    slope = syclone.Session(first, device)
    ahead, behind = (
        slope.run(["a_grad"], {"a": a.values + step * direction, "y_grad": 1.0})[0]
        for step in (1e-6, -1e-6)
    )
    second = syclone.Session(syclone.grad(first, "a_grad", "a"), device)
    (found,) = second.run(["a_grad"], {"a": a, "y_grad": 1.0, "a_grad_grad": direction})
    assert_near(found, (ahead - behind) / 2e-6, 1e-6)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_sparse_weights_open_sizes_and_new_values(device, precision):
    rng = np.random.default_rng(0)
    a, w = scattered(rng, 16, 24, dtype="float32"), numbers(rng, (24, 8), "float32")
    graph = syclone.trace(lambda x: ops.relu(x @ ops.weight("a", a)) @ w, x=("float32", ["n", 16]))
    session = syclone.Session(graph, device, precision=precision)
    for rows in (1, 5, 0):
        x, a = numbers(rng, (rows, 16), "float32"), 2 * a
        session.set_weight("a", a.data)
        assert_near(
            session.run(None, {"x": x})[0],
            (x @ a).clip(0) @ w,
            2e-3 if precision == "fp16" else None,
        )


def test_a_sparse_weight_is_trained_and_saved(device, tmp_path):
    rng = np.random.default_rng(0)
    a = scattered(rng, 6, 5, 0.5, "float32")
    x = numbers(rng, (64, 6), "float32")
    graph = syclone.trace(lambda x: x @ ops.weight("a", 0 * CSR(a)), x=("float32", ["n", 6]))
    trainer = syclone.Trainer(graph, "mse", syclone.SGD(lr=1.0), device)
    for _ in range(100):
        trainer.step({"x": x}, x @ a)
    trainer.save(tmp_path / "trained.onnx")
    assert_near(oracle(str(tmp_path / "trained.onnx"), {"x": x})[0], x @ a, 1e-4)


def test_what_would_go_dense_or_be_misread_is_refused():
    a = CSR(poisson(3))
    for function, message in (
        (lambda a: ops.exp(a), "Exp: it takes no sparse matrix"),
        (lambda a: a[0], "Gather: it takes no sparse matrix"),
        (lambda a: a**-1, "positive constant"),
        (lambda a: 1 / a, "divisor has zeros"),
        (lambda a: ops.cast(a, "int32"), "expected float32 or float64"),
        (lambda a: ops.sparse(a.pattern, np.ones(3)), "the values have the shape"),
    ):
        with pytest.raises(syclone.Error, match=message):
            syclone.trace(function, a=a)
    with pytest.raises(syclone.Error, match="its pattern is not the one"):
        syclone.Session(syclone.trace(lambda a: -a, a=a)).run(None, {"a": a.tril()})
    with pytest.raises(syclone.Error, match="it is a sparse matrix"):
        syclone.Session(syclone.trace(lambda a: -a, a=np.ones(a.nnz))).run(None, {"a": a})


def with_sparse_initializer(net, output, matrix, is_flat):
    rows, columns, values = CSR(matrix).to_coo()
    indices = np.int64(rows) * matrix.shape[1] + columns if is_flat else np.int64([rows, columns]).T
    model = net.model(output)
    tensors = numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*tensors, matrix.shape))
    return model


@pytest.mark.parametrize("side", [16, 500])
@pytest.mark.parametrize("operator", ["MatMul", "Gemm"])
def test_sparse_initializers_run_sparse(device, side, operator, tmp_path):
    """The larger one would be 250 GB if it were dense."""
    rng = np.random.default_rng(0)
    w = sp.csr_array(sp.triu(poisson(side, "float32")))
    net, x = Net(), numbers(rng, (1, side * side), "float32")
    y = (
        net.MatMul(net.input(x), "w")
        if operator == "MatMul"
        else net.Gemm(net.input(x), "w", transB=1, alpha=2.0)
    )
    graph = syclone.Graph(with_sparse_initializer(net, y, w, operator == "Gemm"))
    session, expected = (
        syclone.Session(graph, device),
        x @ w if operator == "MatMul" else 2 * x @ w.T,
    )
    assert_near(session.run(None, net.feeds)[0], expected)
    assert "SumRows" in str(session.prepare().kernels)
    graph.save(tmp_path / "saved.onnx")
    assert_near(oracle(str(tmp_path / "saved.onnx"), net.feeds)[0], expected)


def pruned(draw, shape, density):
    return draw.array(shape) * (draw.rng.random(shape) < density)


def runs_sparse(kernels):
    return any("SumRows" in name or "TimesDense" in name for name in kernels)


@pytest.mark.parametrize("seed", range(16))
def test_pruned_weights_run_sparse(check, seed):
    draw, net = Draw(seed), Net()
    k, n, m = draw.integer(130, 200), draw.integer(130, 200), draw.choice(1, 2, 8, 37, 100)
    w = pruned(draw, (k, n), 0.01)
    if seed % 4 == 0:
        y = net.MatMul(w, net.input(draw.array((n, m))))
    elif seed % 4 == 1:
        y = net.Gemm(net.input(draw.array((m, n))), w, draw.array([k]), transB=1, alpha=0.5)
    else:
        y = net.MatMul(net.input(draw.array((*draw.shape(0, 1), m, k))), w)
        y = net.MatMul(add_tail(net, draw, y), net.Mul(draw.array((n, k)), np.float32(w.T != 0)))
    kernels = check(net, add_tail(net, draw, y))
    assert runs_sparse(kernels)
    assert not any("Gem" in name or "::Product" in name for name in kernels)


@pytest.mark.parametrize("seed", range(8))
def test_pruned_weights_give_the_nans_of_dense_ones(check, seed):
    """Zero times an infinity is NaN. Where an infinity meets only other weights, it stays."""
    draw, net = Draw(seed), Net()
    k, n, m = draw.integer(130, 200), draw.integer(130, 200), draw.choice(1, 5, 37)
    w, x = pruned(draw, (k, n), 0.03), draw.array((m, k))
    for _ in range(1 + m // 2):
        x[draw.integer(0, m - 1), draw.integer(0, k - 1)] = draw.choice(np.nan, np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, None].astype("d") * w).sum(1).astype("f")
    if seed % 2:
        kernels = check(net, net.MatMul(net.input(x), w), expected=[expected])
    else:
        kernels = check(net, net.MatMul(w.T.copy(), net.input(x.T)), expected=[expected.T])
    assert runs_sparse(kernels)


def test_the_kernel_follows_the_weight(device):
    draw, net = Draw(0), Net()
    x = draw.array((1, 200))
    session = syclone.Session(net.model(net.MatMul(net.input(x), draw.array((200, 150)))), device)
    for density in (0.05, 0.9, 0, 0.1):
        w = pruned(draw, (200, 150), density)
        session.set_weight("w0", w)
        assert_near(session.run(None, net.feeds)[0], x @ w)
        assert runs_sparse(session.prepare().kernels) == (density < 0.5)
