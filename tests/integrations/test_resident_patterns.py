"""Matrices whose indices stay on their device, against dense algebra."""

import copy
import gc
import weakref

import numpy as np
import onnx
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import syclone
from syclone.torch import CSR
from syclone.torch.resident import analysis

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def place(request, monkeypatch):
    """The CPU runs the same graphs, though only here."""
    monkeypatch.setattr(analysis, "DEVICE_TYPES", ("cpu", "cuda"))
    torch.manual_seed(0)
    return request.param


def uneven(seed, place, dtype=torch.float64):
    """Rows of any length: empty ones in runs, and hubs about as long as the kernels' pieces."""
    rng = np.random.default_rng(seed)
    height, width = rng.choice([1, 7, 300]), rng.choice([3, 600, 20_000])
    lengths = rng.choice([0, 0, 0, 1, 5, 32, 33, 512, 513, 1025, 8192, 8193, width], height)
    lengths[0] += 1
    mask = np.stack([rng.permutation(width) < length for length in lengths])
    return torch.tensor(mask * rng.integers(1, 9, mask.shape), dtype=dtype, device=place)


def shuffled(dense, index_type=torch.int64):
    places = dense.nonzero()[torch.randperm(int(dense.count_nonzero()))].T
    return CSR.from_coo(*places.to(index_type), dense[tuple(places)], dense.shape)


@pytest.mark.parametrize("seed", range(24))
def test_products_and_their_gradients(place, seed):
    """Small integers make every order of a sum exact."""
    dense = uneven(seed, place, [torch.float32, torch.float64][seed % 2])
    a = [lambda x: CSR(x.to_sparse_csr()), CSR, shuffled, lambda x: shuffled(x, torch.int32)][
        seed % 4
    ](dense)
    assert torch.equal(a.values, dense[dense != 0])
    a = a.with_values(a.values.requires_grad_())
    for columns in ([], [3], [24]):
        x, y = (torch.randint(-4, 5, [size, *columns]).to(dense) for size in dense.shape[::-1])
        product = a @ x.requires_grad_()
        found = product, *torch.autograd.grad(product, [a.values, x], y)
        outer = y.reshape(len(y), -1) @ x.reshape(len(x), -1).T
        for ours, wanted in zip(found, [dense @ x, outer[dense != 0], dense.T @ y], strict=True):
            assert torch.equal(ours, wanted)
    assert torch.equal(a.sample(y, x.T).values, outer[dense != 0])
    assert "pattern" not in vars(a)


def check(found, wanted, *leaves):
    """Also the gradients. The wanted matrix has no entry that is zero."""
    if isinstance(found, CSR):
        *places, values = found.to_coo()
        assert torch.equal(torch.stack(places, 1), wanted.nonzero())
        assert torch.equal(
            found.to_torch().crow_indices(), wanted.detach().to_sparse_csr().crow_indices()
        )
        assert "pattern" not in vars(found)
        found, wanted = values, wanted[wanted != 0]
    assert torch.equal(found, wanted)
    seed = torch.randint_like(wanted, -4, 5)
    ours, theirs = (
        torch.autograd.grad(y, leaves, seed, allow_unused=True, materialize_grads=True)
        for y in (found, wanted)
    )
    assert all(map(torch.equal, ours, theirs))


ALGEBRA = {
    "sum": lambda a, b, d, e: 2 * a + b,
    "difference": lambda a, b, d, e: a - 9 * b,
    "sum with itself": lambda a, b, d, e: a + a,
    "product": lambda a, b, d, e: a @ b.T,
    "scaled": lambda a, b, d, e: d[:, None] * a * e,
    "scaled by a tensor": lambda a, b, d, e: -a * d[0],
    "row sums": lambda a, b, d, e: a.sum(1),
    "column sums": lambda a, b, d, e: a.sum(-2),
    "vector on the left": lambda a, b, d, e: d @ a,
    "matrix on the left": lambda a, b, d, e: torch.stack([d, -d, d]) @ a,
}


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (40, 40), (70, 1300)])
@pytest.mark.parametrize("name", ALGEBRA)
def test_algebra_and_its_gradients(place, name, shape):
    def make():
        """Some rows are empty and some full."""
        mask = torch.rand(shape, device=place) < torch.randn(shape[0], 1, device=place)
        mask[-1, -1] = True
        values = torch.randint(1, 9, [int(mask.sum())], device=place).double().requires_grad_()
        return (
            CSR.from_coo(*mask.nonzero().T, values, shape),
            values.new_zeros(shape).masked_scatter(mask, values),
            values,
        )

    sparse, dense, values = zip(make(), make(), strict=True)
    factors = [
        torch.randint(1, 5, [size], device=place).double().requires_grad_() for size in shape
    ]
    check(ALGEBRA[name](*sparse, *factors), ALGEBRA[name](*dense, *factors), *values, *factors)
    assert not any("pattern" in vars(x) for x in sparse)


def test_a_product_without_terms_or_with_too_many(place, monkeypatch):
    dense = torch.ones(3, 3, device=place).triu(2)
    assert (shuffled(dense) @ shuffled(dense)).nnz == 0
    monkeypatch.setattr(analysis, "_MAX_TERMS", 26)
    assert (shuffled(dense + 1) @ shuffled(dense + 1)).to_dense().equal((dense + 1) @ (dense + 1))


def test_an_analysis_lives_as_long_as_both_patterns(place):
    a, b = (shuffled(torch.ones(3, 3, device=place)) for _ in range(2))
    gc.disable()
    try:
        kept = [weakref.ref(x._resident) for x in (a + b, b @ a)]
        assert [(a + b)._resident, (b @ a)._resident] == [x() for x in kept]
        del b
        assert [x() for x in kept] == [None, None]
    finally:
        gc.enable()


def test_shapes_that_do_not_fit_are_named(place):
    a = shuffled(torch.ones(2, 3, device=place))
    for wrong in (lambda: a @ a, lambda: a + a.T, lambda: a * a.values, lambda: a.values @ a):
        with pytest.raises(syclone.Error, match=r"shape|size|rows|columns"):
            wrong()


def test_attention_along_edges_has_two_derivatives(place):
    a = shuffled(torch.rand(6, 5, dtype=torch.float64, device=place).round())
    u, v = (
        torch.rand(size, 2, dtype=a.dtype, device=place, requires_grad=True) for size in a.shape
    )

    def attend(u, v):
        return a.sample(u, v.T).map(torch.exp) @ v

    assert gradcheck(attend, (u, v), check_forward_ad=True)
    assert gradgradcheck(attend, (u, v))


def test_other_operations_take_the_pattern_to_the_host(place):
    dense = torch.rand(9, 9, device=place).round()
    x = torch.ones(9, device=place)
    a = shuffled(dense)
    assert torch.equal(torch.func.grad(lambda x: (a @ x).sum())(x), dense.sum(0))
    assert torch.equal((shuffled(dense).tril() * dense).to_dense(), dense.tril())
    assert torch.equal(
        (shuffled(dense) + CSR(dense.cpu().numpy(), device=place)).to_dense(), 2 * dense
    )
    assert torch.equal(copy.deepcopy(shuffled(dense)) @ x, dense @ x)
    assert torch.equal(shuffled(dense).to("cpu") @ x.cpu(), (dense @ x).cpu())


def test_later_writes_to_the_indices_do_not_reach_it(place):
    offsets, indices = (torch.arange(size, dtype=torch.int32, device=place) for size in (4, 3))
    x = torch.arange(3.0, device=place)
    a = CSR.from_arrays(offsets, indices, x + 1, (3, 3))
    offsets.zero_(), indices.fill_(10**9)
    assert (a @ x).tolist() == [0, 2, 6]


def test_columns_in_any_order(place):
    arrays = (torch.tensor(x, device=place) for x in ([0, 0, 2, 3], [2, 0, 1], [1.0, 2.0, 3.0]))
    a = CSR.from_arrays(*arrays, (3, 3))
    assert a.values.tolist() == [2, 1, 3]
    assert a.to_dense().tolist() == [[0, 0, 0], [2, 0, 1], [0, 3, 0]]


@pytest.mark.parametrize("count", [2, 40, 30_000])
def test_duplicates_are_summed(place, count):
    places = torch.randint(1 + count // 1000, [2, count], device=place)
    values = torch.randint(1, 9, [count], device=place).double().requires_grad_()
    a = CSR.from_coo(*places, values, (31, 33))
    check(a, values.new_zeros(31, 33).index_put(tuple(places), values, accumulate=True), values)


@pytest.mark.parametrize(
    ("make", "rows", "columns", "message"),
    [
        (CSR.from_arrays, [0, 1, 2], [0, 2], "column indices have 2"),
        (CSR.from_arrays, [0, 1, 2], [-1, 0], "column indices have -1"),
        (CSR.from_arrays, [0, 1, 2], [0, 2**32], "column indices have 4294967296"),
        (CSR.from_arrays, [1, 1, 2], [0, 1], "run from 1"),
        (CSR.from_arrays, [0, 1, 1], [0, 1], "to 1: expected"),
        (CSR.from_arrays, [0, 2**32 + 1, 2], [0, 1], "row offsets have"),
        (CSR.from_coo, [0, 2], [0, 1], "row indices have 2"),
        (CSR.from_coo, [0, 1 - 2**32], [0, 1], "row indices have -"),
    ],
)
def test_faults_are_named(place, make, rows, columns, message):
    arrays = (torch.tensor(x, device=place) for x in (rows, columns, [1.0, 2.0]))
    with pytest.raises(syclone.InputError, match=message):
        make(*arrays, (2, 2))


def test_no_file_can_name_the_operators_that_trust_indices():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20, "syclone": 1]>
    main (int32[1] i, float[1, 1] x) => (float[1] y) { y = syclone.UncheckedSample(i, i, x, x) }""")
    with pytest.raises(syclone.ModelError, match="trust their indices"):
        syclone.Session(model)
