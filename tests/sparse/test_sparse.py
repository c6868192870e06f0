"""Sparse algebra against SciPy, on every device and with both families of kernels."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import syclone
from matrices import assert_near, numbers, poisson, scattered, skewed
from syclone.sparse import CSR

REAL = ("float32", "float64")


@pytest.fixture
def csr(device, kernels):
    # A program is kept by its thread count, so that of each family has its own.
    return lambda matrix: CSR(matrix, device=device, threads=3 if kernels == "tuned" else 2)


@pytest.mark.parametrize("seed", range(12))
def test_algebra_matches_scipy(csr, seed):
    rng = np.random.default_rng(seed)
    dtype = (*REAL, "complex128")[seed % 3]
    m, n, p, k = (
        int(rng.choice([0, 1, 2, 7, 19, 40], p=[0.04, 0.1, 0.1, 0.26, 0.25, 0.25]))
        for _ in range(4)
    )
    a, b, c = (scattered(rng, *shape, dtype=dtype) for shape in ((m, n), (m, n), (n, p)))
    x, u, row, column = (numbers(rng, shape, dtype) for shape in ((n, k), (k, m), n, (m, 1)))
    whole, offset = numbers(rng, (m, n), dtype), int(rng.integers(-4, 5))
    first, second = csr(a), csr(b)
    mask = sp.csr_array((np.ones(a.nnz, dtype), a.indices, a.indptr), a.shape)
    for actual, expected in (
        (first @ row, a @ row),
        (first @ x, a @ x),
        (u @ first, u @ a),
        (first @ csr(c), a @ c),
        (2 * first + second * -3, 2 * a - 3 * b),
        (first - second, a - b),
        (first + first, 2 * a),
        (first + whole, a + whole),
        (whole - first, whole - a),
        (first * second, a * b),
        (first * row, a * row),
        (column * first, a * column),
        (first * whole, a * whole),
        (first / 4, a * 0.25),
        (first / column, a / column),
        (-first, -a),
        (first.T, a.T),
        (first.tril(offset), sp.tril(a, offset)),
        (first.triu(offset), sp.triu(a, offset)),
        (first.diagonal(offset), a.toarray().diagonal(offset)),
        (first.sum(1), a.sum(1)),
        (first.sum(0), a.sum(0)),
        (first.to_dense(), a.toarray()),
        (first.map(np.tanh), a.tanh()),
        (first.sample(u.T, x.T), mask * (u.T @ x.T)),
    ):
        assert_near(actual, expected)
    assert first.sum() == pytest.approx(a.sum(), abs=1e-4)


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("width", [1, 3, 4, 8, 20, 64, 150])
def test_long_rows_are_split(csr, dtype, width):
    rng = np.random.default_rng(width)
    a = skewed(rng, 300, 17000, dtype)
    x, u = numbers(rng, (17000, width), dtype), numbers(rng, (300, width), dtype)
    matrix, exact = csr(a), a.astype("float64")
    assert_near(matrix @ x, (exact @ x).astype(dtype))
    assert_near(matrix.T @ u, (exact.T @ u).astype(dtype))
    rows, columns, _ = matrix.to_coo()
    assert_near(matrix.sample(u, x.T).values, (u[rows] * x[columns]).sum(1))
    np.testing.assert_array_equal(matrix @ x, matrix @ x)


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("kind", ["stencil", "hubs", "nearly dense"])
def test_sparse_products_and_their_gradients(device, kernels, dtype, kind):
    rng = np.random.default_rng(0)
    if kind == "stencil":
        a = b = poisson(40, dtype)
    elif kind == "hubs":
        a, b = skewed(rng, 60, 3000, dtype), skewed(rng, 50, 3000, dtype).T
    else:
        a, b = scattered(rng, 70, 90, 0.8, dtype), scattered(rng, 90, 80, 0.8, dtype)
    graph = syclone.trace(lambda a, b: a @ b, a=a, b=b)
    pattern = graph.outputs[0].pattern
    seed = CSR.from_pattern(pattern, numbers(rng, pattern.nnz, dtype))
    session = syclone.Session(syclone.grad(graph, "y", ["a", "b"]), device, threads=3)
    product, of_a, of_b = session.run(None, {"a": a, "b": b, "y_grad": seed})
    assert_near(CSR.from_pattern(pattern, product), a @ b)
    assert_near(of_a, (seed.to_dense() @ b.T)[CSR(a).to_coo()[:2]])
    assert_near(of_b, (a.T @ seed.to_dense())[CSR(b).to_coo()[:2]])
    lists_terms = "PairedEntries" in str(session.prepare().kernels)
    assert not (lists_terms and kind == "nearly dense"), "the list would outgrow the matrices"


def test_cancelled_entries_stay_and_missing_ones_spread_no_nan(csr):
    a = csr(sp.csr_array([[1.0, -1.0], [0.0, 2.0]]))
    assert (a - a).values.tolist() == [0, 0, 0]
    assert (a @ np.array([np.nan, 1.0]))[1] == 2
    assert (a * np.inf + a.T).to_dense().tolist() == [[np.inf, -np.inf], [-1, np.inf]]


@pytest.mark.parametrize("shape", [(5000,), (70001,), (9, 70001), (300, 77), (3, 0)])
def test_wide_arithmetic_rounds_once(device, kernels, shape):
    rng = np.random.default_rng(0)
    a, x = numbers(rng, shape, "float32"), numbers(rng, shape[-1], "float32")
    exact = (a.astype("float64") @ x).astype("float32")
    for left in (a, sp.csr_array(a)) if a.ndim == 2 else (a,):
        graph = syclone.trace(
            lambda a, x: [syclone.ops.matvec(a, x, each) for each in ("storage", "float64")],
            a=left,
            x=x,
        )
        plain, wide = syclone.Session(graph, device).run(None, {"a": left, "x": x})
        np.testing.assert_array_equal(wide, exact)
        np.testing.assert_allclose(plain, exact, atol=1e-5 * shape[-1] ** 0.5)


@pytest.mark.parametrize("index_type", ["int32", "int64", "uint8"])
def test_unsorted_and_repeated_entries(index_type):
    rng = np.random.default_rng(0)
    rows, columns = (rng.integers(0, size, 60).astype(index_type) for size in (9, 7))
    values = numbers(rng, 60)
    expected = np.zeros((11, 7))
    np.add.at(expected, (rows, columns), values)
    order = rows.argsort(kind="stable")
    offsets = np.searchsorted(rows[order], np.arange(12)).astype(index_type)
    coo = sp.coo_array((values, (rows, columns)), (11, 7))
    for matrix in (
        CSR.from_coo(rows, columns, values, (11, 7)),
        CSR.from_arrays(offsets, columns[order], values[order], (11, 7)),
        CSR(sp.csr_matrix((values[order], columns[order], offsets), (11, 7))),
        *(CSR(coo.copy().asformat(name)) for name in ("coo", "csc", "lil", "dok")),
        CSR(expected),
    ):
        assert_near(matrix.to_dense(), expected)
        assert matrix.pattern is CSR(coo).pattern
        assert matrix.to_scipy("int64").has_canonical_format
    assert coo.nnz == 60, "the caller's matrix is left as it was"


def test_explicit_zeros_and_empty_matrices():
    assert CSR.from_coo([0, 1], [1, 0], [0, 5], (2, 2)).values.tolist() == [0.0, 5.0]
    empty = CSR.from_coo([], [], [], (3, 4))
    assert (empty @ np.ones(4)).tolist() == [0, 0, 0]
    assert (empty @ empty.T).nnz == 0


@pytest.mark.parametrize(
    ("offsets", "indices", "values", "shape", "message"),
    [
        ([0, 1, 2], [0, 3], [1, 1], (2, 3), "column indices have 3 at 1: expected from 0 to 2"),
        ([0, 1, 2], [0, -1], [1, 1], (2, 3), "column indices have -1 at 1"),
        ([0, 1, 2], [0, 2**32], [1, 1], (2, 3), "column indices have 4294967296"),
        ([0, 2], [0, 1], [1, 1], (2, 3), "2 row offsets for 2 rows"),
        ([0, 2, 1, 2], [0, 1], [1, 1], (3, 3), "row offsets decrease at 2"),
        ([1, 1, 2], [0, 1], [1, 1], (2, 3), "run from 1 to 2"),
        ([0, 1, 9], [0, 1], [1, 1], (2, 3), "row offsets have 9"),
        ([0, 1, 2], [0.0, 1.0], [1, 1], (2, 3), "indices are float64"),
        ([0, 1, 2], [[0, 1]], [1, 1], (2, 3), "expected a vector"),
        ([0, 1, 2], [0, 1], [1], (2, 3), r"shape \[1\]: expected \[2\]"),
        ([0, 1, 2], [0, 1], ["a", "b"], (2, 3), "cannot hold"),
        ([0, 1, 2], [0, 1], [1, 1], (2, 2**40), "expected sizes from 0"),
        ([0, 1, 2], [0, 1], [1, 1], (2, 3, 1), "expected two sizes"),
    ],
)
def test_malformed_arrays(offsets, indices, values, shape, message):
    with pytest.raises(syclone.Error, match=message):
        CSR.from_arrays(offsets, indices, values, shape)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_damaged_scipy_matrix(form):
    matrix = poisson(3).asformat(form)
    matrix.indices[4] = 10**9
    with pytest.raises(syclone.Error, match="have 1000000000 at 4"):
        CSR(matrix)


def test_operands_that_do_not_fit():
    a = CSR(scattered(np.random.default_rng(0), 4, 5))
    for action, message in (
        (lambda: a @ np.ones(4), "a size of 4 where the sparse one has 5"),
        (lambda: a @ np.ones(5, "f"), "float32: expected float64"),
        (lambda: a @ a, r"cannot multiply the shape \[4, 5\] by \[4, 5\]"),
        (lambda: a + a.T, "differ"),
        (lambda: a * np.ones(4), "does not broadcast"),
        (lambda: a + 1, "would make the matrix dense"),
        (lambda: a @ a.to_scipy().T, "an operand is a csc_array"),
        (lambda: a.with_values(np.ones(1)), "the values have the shape"),
    ):
        with pytest.raises(syclone.Error, match=message):
            action()


def test_results_past_the_limits_are_refused():
    size = 100_000
    column = CSR.from_coo(np.arange(size), np.zeros(size, int), np.ones(size), (size, size))
    with pytest.raises(syclone.Error, match="at least 10000000000 entries"):
        column @ column.T
    with pytest.raises(syclone.Error, match="limit"):
        column.to_dense()


def test_work_on_a_pattern_is_done_once(monkeypatch):
    a = CSR(poisson(7))
    square = a @ a.T
    monkeypatch.setattr(syclone.sparse.engine, "trace", None)
    other = CSR(3 * poisson(7))
    assert (other @ other.T).pattern is square.pattern
    assert_near(other @ other.T, 9 * square.to_scipy())
    with pytest.raises(ValueError, match="read-only"):
        a.pattern.indices[0] = 5


def test_copies_and_threads():
    a = CSR(poisson(11))
    for other in (copy.deepcopy(a), pickle.loads(pickle.dumps(a))):
        assert other.pattern is a.pattern
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda scale: (scale * a @ a).solve(np.ones(121)), range(1, 17)))
    for scale, x in enumerate(found, 1):
        assert_near(scale * x, found[0], 1e-10)
