"""`syclone.torch.CSR`: its gradients by finite differences, and its exchange with PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import syclone
import syclone.torch
from matrices import assert_near, dominant, numbers, poisson, scattered
from paths import ROOT
from syclone.sparse import BlockJacobi, IncompleteLU, Multigrid
from syclone.torch import COO, CSR

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

EXACT = {"tolerance": 1e-13}

#: Of two sparse matrices, a dense one of three columns, and a number.
OPERATIONS = {
    "spmv": lambda a, b, x, s: a @ x[:, 0],
    "wide spmv": lambda a, b, x, s: a.matvec(x[:, 0], "float64"),
    "spmm": lambda a, b, x, s: a @ x,
    "dense times sparse": lambda a, b, x, s: x.T @ b,
    "sddmm": lambda a, b, x, s: b.sample(x, x.flip(0).T),
    "spgemm": lambda a, b, x, s: a @ b,
    "square": lambda a, b, x, s: b @ b,
    "sum": lambda a, b, x, s: s * a + 3 * b,
    "difference": lambda a, b, x, s: a - b / s,
    "product": lambda a, b, x, s: a * b,
    "transpose": lambda a, b, x, s: b.T,
    "triangles": lambda a, b, x, s: a.tril(-1) + b.triu(1),
    "diagonal": lambda a, b, x, s: b.diagonal(1),
    "sums": lambda a, b, x, s: b.sum(1) * a.sum(0) + b.sum(),
    "scaling": lambda a, b, x, s: x[:, :1] * b * x[:, 1],
    "map": lambda a, b, x, s: b.map(torch.tanh),
    "dense": lambda a, b, x, s: b.to_dense(),
    "lower": lambda a, b, x, s: a.solve_triangular(x),
    "unit upper": lambda a, b, x, s: b.solve_triangular(x[:, 0], lower=False, unit_diagonal=True),
    "direct": lambda a, b, x, s: a.solve(x),
    "cg": lambda a, b, x, s: (a + a.T).solve(x[:, 0], "cg", preconditioner=BlockJacobi(4), **EXACT),
    "bicgstab": lambda a, b, x, s: a.solve(x, "bicgstab", **EXACT),
    "gmres": lambda a, b, x, s: a.solve(
        x[:, 0], "gmres", preconditioner=a.detach().tril(), **EXACT
    ),
    "multigrid": lambda a, b, x, s: (a + a.T).solve(x, "cg", preconditioner=Multigrid(), **EXACT),
    "incomplete LU": lambda a, b, x, s: a.solve(
        x, "gmres", preconditioner=IncompleteLU(0.1), x0=x.detach(), **EXACT
    ),
    "einsum": lambda a, b, x, s: syclone.torch.einsum("ij,ir,jr,jk->ik", a, x, x, b),
    "indexing": lambda a, b, x, s: b[[2, 0, 2], 1:] * a[0, 0],
}


def check_gradients(operation, device, seed, dtype):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 8))
    a, b = (
        CSR(x, True, device=device)
        for x in (dominant(rng, size, dtype=dtype), scattered(rng, size, size, 0.5, dtype))
    )
    x, s = (
        torch.tensor(numbers(rng, shape, dtype), device=a.device, requires_grad=True)
        for shape in ((size, 3), ())
    )

    def function(first, second, x, s):
        result = operation(a.with_values(first), b.with_values(second), x, s)
        return result.values if isinstance(result, CSR) else result

    assert function(a.values, b.values, x, s).requires_grad
    inputs = a.values, b.values, x, s
    assert gradcheck(function, inputs, fast_mode="sycl" in device)
    if seed == 0 and device == "cpu":
        assert gradgradcheck(function, inputs, fast_mode=True)
        assert gradcheck(
            function, inputs, fast_mode=True, check_forward_ad=True, check_backward_ad=False
        )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", OPERATIONS)
def test_gradcheck(device, name, seed):
    check_gradients(OPERATIONS[name], device, seed, "float64")


@pytest.mark.parametrize("name", ["spmm", "spgemm", "sum", "direct", "bicgstab", "gmres", "einsum"])
def test_complex_gradcheck(device, name):
    check_gradients(OPERATIONS[name], device, 0, "complex128")


def test_gradients_of_a_tensor_with_duplicates(device):
    rng = np.random.default_rng(0)
    places = torch.tensor(rng.integers(3, size=(3, 30)))
    where = COO(places, np.ones(30), (3, 3, 3), device=device).device
    inputs = [torch.tensor(numbers(rng, x), device=where, requires_grad=True) for x in (30, (3, 2))]

    def function(values, x):
        t = COO(places, values, (3, 3, 3), device=device)
        return syclone.torch.einsum("ijk,jr,kr->ir", t, x, x)

    dense = inputs[0].new_zeros(3, 3, 3).index_put(tuple(places), inputs[0], accumulate=True)
    wanted = torch.einsum("ijk,jr,kr->ir", dense, inputs[1], inputs[1])
    torch.testing.assert_close(function(*inputs), wanted)
    assert gradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_gradients_through_an_operator(device, method):
    rng = np.random.default_rng(0)
    where = CSR(poisson(2), device=device).device
    m, b = (
        torch.tensor(numbers(rng, x), device=where, requires_grad=True) for x in ((6, 6), (6, 2))
    )

    def function(m, b):
        def times(x):
            return 9 * x + (m.T @ (m @ x) if method == "cg" else m @ x)

        return syclone.torch.solve(times, b, method, **EXACT).x

    assert gradcheck(function, (m, b), fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast(device, dtype):
    a = CSR(poisson(3, "float32"), requires_grad=True, device=device)
    layer = torch.nn.Linear(4, 5, device=a.device)
    with torch.autocast(a.device.type, dtype):
        hidden = layer(torch.ones(9, 4, device=a.device))
        found = a @ hidden
    torch.testing.assert_close(found, a.to_dense() @ hidden.float())
    found.sum().backward()
    assert (a.values.grad.dtype, layer.weight.grad.dtype) == (torch.float32, torch.float32)


def test_as_a_parameter_of_a_module(tmp_path):
    def make(matrix):
        return torch.nn.Sequential(CSR(matrix, requires_grad=True), CSR(poisson(3)))

    trained, fresh, x = make(2 * poisson(3)), make(poisson(3)), torch.ones(9).double()
    assert [name for name, _ in trained.named_parameters()] == ["0.values"]
    torch.save(trained.state_dict(), tmp_path / "state.pt")
    state = torch.load(tmp_path / "state.pt")
    fresh.load_state_dict(state)
    torch.testing.assert_close(fresh(x), trained(x))
    torch.testing.assert_close(copy.deepcopy(fresh).float()(x.float()), trained(x).float())
    with pytest.raises(RuntimeError, match="saved with another pattern"):
        make(poisson(3)[::-1]).load_state_dict(state)


def test_an_optimizer_trains_the_values(device):
    given = poisson(4, "float32")
    a = CSR(given, requires_grad=True, device=device)
    optimizer = torch.optim.SGD([a.values], lr=0.25)
    for _ in range(30):
        optimizer.zero_grad()
        (a @ torch.eye(16, device=a.device)).square().sum().backward()
        optimizer.step()
    assert a.values.is_leaf
    assert a.grad.pattern is a.pattern
    assert a.values.abs().max() < 1e-6
    assert given.max() == 4


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_to_and_from_torch(device, index_type):
    given = scattered(np.random.default_rng(0), 7, 9)
    a = CSR(given, device=device)
    tensor = a.to_torch(index_type)
    assert tensor.col_indices().dtype == index_type
    assert_near(tensor.to_dense().cpu().numpy(), given.toarray())
    coo = torch.sparse_coo_tensor(
        torch.stack(a.to_coo()[:2]).repeat(1, 2), a.values.repeat(2) / 2, a.shape
    )
    for form in (tensor, tensor.to_sparse_csc(), coo, tensor.to_dense(), a):
        assert_near(CSR(form), given)
    assert CSR(tensor).pattern is a.pattern


def test_gradients_reach_what_a_matrix_was_made_from():
    values = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    places, x = torch.tensor([[1, 0, 1], [0, 1, 0]]), torch.tensor([5.0, 7.0])
    for a in (
        CSR.from_coo(*places, values, (2, 2)),
        CSR(torch.sparse_coo_tensor(places, values, (2, 2))),
        CSR(torch.zeros(2, 2).index_put(tuple(places), values, accumulate=True)),
    ):
        assert (a @ x).tolist() == [14, 20]
        assert torch.autograd.grad((a @ x).sum(), values)[0].tolist() == [5, 7, 5]


def test_failures_come_at_once(device):
    a = CSR(poisson(3), requires_grad=True, device=device)
    b = torch.ones(9, dtype=torch.float64, device=a.device)
    for solve in ((0 * a).solve, (0 * a).solve_triangular):
        with pytest.raises(syclone.Error, match="singular"):
            solve(b)
    with pytest.raises(syclone.Error, match="float32: expected float64"):
        a @ b.float()
    with pytest.raises(syclone.Error, match="an operand is a sparse tensor"):
        a @ a.to_torch()
    with pytest.raises(syclone.Error, match="column indices have 9"):
        CSR(torch.sparse_csr_tensor([0, 1], [9], [1.0], (1, 2), check_invariants=False))


def test_a_lazily_conjugated_operand():
    a, x = CSR(poisson(2)), torch.tensor([1j, 2, 3j, 4], dtype=torch.complex128)
    assert_near((a @ x.conj()).numpy(), poisson(2) @ x.numpy().conj())


def test_within_a_converted_module():
    a = CSR(poisson(3, "float32"))

    class Layer(torch.nn.Linear):
        def forward(self, x):
            return (a @ super().forward(x)).relu()

    layer, x = Layer(4, 5), torch.randn(9, 4)
    expected, found = (module(x) for module in (layer, syclone.torch.convert(layer)))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), layer.weight) for y in (found, expected))
    )


@pytest.mark.parametrize(("kind", "squares"), [("poisson", True), ("power_law", False)])
def test_memory_follows_the_entries(python, monkeypatch, kind, squares):
    monkeypatch.chdir(ROOT)
    call = f"measure({kind!r}, 1_000_000, {squares})"
    entries, size = map(int, python(f"from bench.sparse.memory import *; print(*{call})").split())
    assert size < 150 * entries
