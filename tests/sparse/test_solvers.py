"""Sparse solvers, and the inverse of a dense triangle."""

import contextlib
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import linalg

import syclone
from matrices import assert_near, dominant, numbers, poisson, scattered
from syclone import ops
from syclone.sparse import CSR, BlockJacobi

KRYLOV = ("cg", "bicgstab", "gmres")


@pytest.fixture
def csr(device, kernels):
    return lambda matrix: CSR(matrix, device=device, threads=4 if kernels == "tuned" else 2)


@pytest.mark.parametrize("seed", range(16))
def test_triangular_solves(csr, seed):
    rng = np.random.default_rng(seed)
    dtype, lower, unit = ("float32", "float64")[seed % 2], seed & 2 == 0, seed & 4 == 0
    size, sides = int(rng.choice([1, 5, 60])), rng.choice([1, 3, 18, 70], rng.integers(2))
    a, b = (
        dominant(rng, size, dtype=dtype) * (1 / 8 if unit else 1),
        numbers(rng, (size, *sides), dtype),
    )
    expected = scipy.linalg.solve_triangular(a.toarray(), b, lower=lower, unit_diagonal=unit)
    assert_near(csr(a).solve_triangular(b, lower, unit), expected)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("sides", [1, 5])
def test_wide_and_narrow_levels(csr, lower, sides):
    rng = np.random.default_rng(0)
    size = 60_000
    a = sp.random_array((size, size), density=1.2 / size, rng=rng) + 2 * sp.eye_array(size)
    b = numbers(rng, (size, sides))
    expected = linalg.spsolve_triangular((sp.tril if lower else sp.triu)(a, format="csr"), b, lower)
    assert_near(csr(a).solve_triangular(b, lower), expected)


def test_singular_triangles(csr):
    a = csr(sp.csr_array(([1.0, 1.0, 0.0], [0, 0, 1], [0, 1, 3])))
    with pytest.raises(syclone.Error, match="singular: row 1 has a zero on the diagonal"):
        a.solve_triangular(np.ones(2))
    assert a.with_values(np.ones(3)).solve_triangular(np.ones(2)).tolist() == [1, 0]
    with pytest.raises(syclone.Error, match="singular: row 0 has no entry on the diagonal"):
        a.tril(-1).solve_triangular(np.ones(2))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("method", ["direct", *KRYLOV])
def test_general_solves(csr, method, dtype):
    rng = np.random.default_rng(0)
    a = dominant(rng, 1100, 0.01, dtype)
    a = sp.csr_array(a + a.conj().T) if method == "cg" else a
    helpers = [None, BlockJacobi(1), BlockJacobi(7), csr(sp.diags_array(1 / a.diagonal()))]
    factors = scipy.linalg.lu_factor(a.toarray())  # Sparse ones would fill up, and take far longer.
    for helper, sides in zip(helpers, ((), (3,), (), (2,)), strict=True):
        b = numbers(rng, (1100, *sides), dtype)
        x = csr(a).solve(b, method, preconditioner=None if method == "direct" else helper)
        tolerance = 1e-3 if np.finfo(dtype).bits == 32 else 1e-9
        wanted = scipy.linalg.lu_solve(factors, b)
        assert (x.shape, x.dtype) == (wanted.shape, wanted.dtype)
        # An iterative method stops by a norm, so only that is bounded.
        assert np.linalg.norm(x - wanted) <= tolerance * np.linalg.norm(wanted)


@pytest.mark.parametrize("method", KRYLOV)
def test_iterations_are_those_of_scipy(csr, method):
    a, b, steps = poisson(20), numbers(np.random.default_rng(0), 400), []
    options = {"restart": 30, "callback_type": "pr_norm"} if method == "gmres" else {}
    getattr(linalg, method)(a, b, rtol=1e-8, callback=steps.append, **options)
    found = csr(a).solve_and_report(b, method, tolerance=1e-8)
    assert found.iterations == pytest.approx(len(steps), rel=0.15 if method == "bicgstab" else 0.02)
    assert np.linalg.norm(a @ found.x - b) <= 1e-8 * np.linalg.norm(b)


@pytest.mark.parametrize("method", ["direct", *KRYLOV])
def test_extreme_right_sides(csr, method):
    a, b = csr(poisson(4)), np.arange(16.0)
    x = a.solve(b, method)
    for scale in (1e-250, 1e250):
        assert_near(a.solve(scale * b, method) / scale, x, 1e-8)
    assert not a.solve(0 * b, method).any()
    assert a.solve(np.ones((16, 0)), method).shape == (16, 0)
    with pytest.raises(syclone.Error, match="right side has an infinity or a NaN"):
        a.solve(b + np.nan, method)


def test_pivoting_and_bad_scaling():
    rows, columns = np.array([1e-30, 1e30, 1]), np.array([1e20, 1, 1e-20])
    a = CSR(rows[:, None] * np.array([[0, 1, 0], [2, 0, 1], [1, 1, 3]]) * columns)
    np.testing.assert_allclose(a.solve(rows * [2, 5, 12]) * columns, [1, 2, 3])


@pytest.mark.parametrize("method", ["direct", *KRYLOV])
def test_singular_systems_are_reported(csr, method):
    rng = np.random.default_rng(0)
    weights = abs(sp.triu(poisson(9), 1)) * rng.random(81)
    laplacian = sp.csgraph.laplacian(sp.csr_array(weights + weights.T))
    message = "singular" if method == "direct" else "did not converge|stalled|broke down"
    for a in (laplacian, sp.csr_array(np.ones((5, 5))), sp.csr_array((5, 5))):
        with pytest.raises(syclone.Error, match=message):
            csr(a).solve(numbers(rng, a.shape[0]), method)
    with pytest.raises(syclone.Error, match=r"NaN|broke down|stalled"):
        (csr(poisson(3)) * np.nan).solve(np.ones(9), method)


def singular_before_rounding(rng, dtype):
    size = int(rng.choice([2, 3, 5, 12]))
    yield numbers(rng, (size, size - 1), dtype) @ numbers(rng, (size - 1, size), dtype)
    factor = numbers(rng, (size, size - 1), dtype)
    yield factor @ factor.conj().T
    weights = abs(sp.triu(poisson(size), 1)) * rng.uniform(0.5, 2, size**2)
    laplacian = sp.csgraph.laplacian(sp.csr_array(weights + weights.T).astype(dtype))
    yield laplacian
    yield sp.block_diag([laplacian, poisson(3, dtype)])


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("method", ["direct", *KRYLOV])
def test_rounding_makes_no_singular_system_solvable(method, dtype):
    rng = np.random.default_rng(0)
    for _ in range(12):
        for a in singular_before_rounding(rng, dtype):
            with pytest.raises(syclone.Error, match=r"singular|not converge|stalled|broke down"):
                CSR(a).solve(numbers(rng, a.shape[0], dtype) + 1, method)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("method", KRYLOV)
def test_a_residual_that_vanishes_by_rounding_is_no_solution(method, dtype):
    rng = np.random.default_rng(0)
    for _ in range(100):
        column = (rng.integers(1, 9, (2, 1)) / 10).astype(dtype)
        a, b = CSR(column @ column.T), np.array([1, -rng.integers(3)], dtype)
        for helper in (None, BlockJacobi(2)):
            with contextlib.suppress(syclone.Error):  # Or else it solves the rounded matrix.
                x = a.solve(b, method, preconditioner=helper)
                exact = np.vectorize(lambda number: Fraction(float(number)), "O")
                assert abs(exact(a.to_dense()) @ exact(x) - exact(b)).max() < 1e-2


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_bad_units_are_no_singularity_in_float32(dtype):
    rng = np.random.default_rng(0)
    for a in (poisson(12, dtype), dominant(rng, 150, 0.03, dtype)):
        size = a.shape[0]
        rows, columns = np.float32(2) ** rng.integers(-25, 25, (2, size)).astype("f")
        b = numbers(rng, size, dtype)
        x = CSR(a * rows[:, None] * columns).solve(rows * b)
        assert_near(x * columns, np.linalg.solve(np.complex128(a.toarray()), b).astype(dtype), 1e-5)


def test_a_matrix_is_singular_in_float32_only_near_its_precision():
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(2000, 2000))
    places = np.arange(1, 2001)
    x = CSR(line, dtype="float32").solve(np.ones(2000, "f"))
    np.testing.assert_allclose(x, places * (2001 - places) / 2, 1e-6)
    # The same values, and so the same factors, serve for both types.
    nearly = np.array([[1, 1], [1, 1 + 2**-23]])
    # Cholesky's roots round.
    np.testing.assert_allclose(CSR(nearly).solve(np.array([0, 2.0**-23])), [-1, 1], 1e-15)
    with pytest.raises(syclone.Error, match="singular to the precision of its type"):
        CSR(nearly, dtype="float32").solve(np.ones(2, "f"))


@pytest.mark.parametrize("method", KRYLOV)
def test_no_answer_without_convergence(csr, method):
    a = csr(poisson(20))
    with pytest.raises(syclone.Error, match="did not converge: after 5 iterations the relative"):
        a.solve(np.ones(400), method, max_iterations=5)
    with pytest.raises(syclone.Error, match="stalled"):
        csr(poisson(20, "float32")).solve(np.ones(400, "f"), method, tolerance=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "qr"}, "qr"),
        ({"tolerance": 1e-3}, "the direct method takes no"),
        ({"method": "cg", "tolerance": 0.0}, "between 0 and 1"),
        ({"method": "gmres", "restart": 0}, "restart is 0"),
        ({"method": "cg", "preconditioner": BlockJacobi(33)}, "from 1 to 32"),
        ({"method": "cg", "preconditioner": CSR(poisson(2))}, "type and shape"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(syclone.Error, match=message):
        CSR(poisson(3)).solve(np.ones(9), **options)


@pytest.mark.parametrize(
    ("scale", "condition", "expected"),
    [
        (1, 2, "float16"),
        (1e9, 2, "float32 in 16"),
        (1e60, 1, "float64 in 16"),
        (1, 1e3, "float32"),
        (1e60, 1e3, "float64 in 32"),
        (1, 1e7, "float64"),
    ],
)
def test_each_block_takes_the_smallest_format_that_serves(csr, scale, condition, expected):
    rng = np.random.default_rng(0)
    # Permuted, so that inverting needs pivots.
    blocks = [
        scale * np.diag(np.geomspace(1, condition, 11))[rng.permutation(11)] for _ in range(40)
    ]
    a = sp.csr_array(scipy.linalg.block_diag(*blocks))
    found = csr(a).solve_and_report(
        np.ones(440), "gmres", preconditioner=BlockJacobi(11), tolerance=1e-8
    )
    assert found.formats == {expected: 40}
    assert found.iterations <= 6
    assert_near(a @ found.x, np.ones(440), 1e-8)


def test_adaptive_blocks_cost_few_iterations(csr):
    rng = np.random.default_rng(0)
    scales = sp.diags_array(10 ** rng.uniform(0, np.linspace(0, 1.5, 900)))
    a, b = csr(scales @ poisson(30) @ scales), numbers(rng, 900)
    plain, full, adaptive = (
        a.solve_and_report(b, "cg", preconditioner=helper)
        for helper in (None, BlockJacobi(16, adaptive=False), BlockJacobi(16))
    )
    assert full.formats == {"float64": 57}
    assert set(adaptive.formats) == {"float16", "float32"}
    assert adaptive.iterations <= 1.05 * full.iterations < plain.iterations / 2


def test_a_singular_block_is_named(csr):
    a = csr(sp.csr_array([[1.0, 0, 0], [0, 0, 1], [0, 1, 0]]))
    with pytest.raises(syclone.Error, match="block at row 1 is singular"):
        a.solve(np.ones(3), "gmres", preconditioner=BlockJacobi(1))


def test_solves_within_a_graph_are_profiled_and_repeated(device):
    rng = np.random.default_rng(0)
    a = poisson(5) + scattered(rng, 25, 25) / 20
    graph = syclone.trace(
        lambda b: ops.solve(a, 2 * b, "gmres") + ops.solve(a, np.ones(25)), b=("float64", [25])
    )
    session = syclone.Session(graph, device)
    for _ in range(3):
        b = numbers(rng, 25)
        assert_near(session.run(None, {"b": b})[0], linalg.spsolve(a, 2 * b + 1), 1e-8)
    assert sum("HostDriven" in kernel.name for kernel in session.profile({"b": b}, 2).kernels) == 1
    with pytest.raises(syclone.Error, match="standard operators"):
        bytes(graph)


@pytest.mark.parametrize("size", [1, 5, 32, 33, 67, 200])
@pytest.mark.parametrize("lower", [True, False])
def test_inverse_of_a_dense_triangle(device, size, lower):
    rng = np.random.default_rng(size)
    dtype = "float32" if size % 2 else "float64"
    x = numbers(rng, (2, size, size), dtype) / size + np.eye(size, dtype=dtype)
    x[:, range(size), range(size)] += 3
    seed, triangle = numbers(rng, x.shape, dtype), np.tril if lower else np.triu
    graph = syclone.trace(lambda x: ops.invert_triangular(x, lower), x=x)
    session = syclone.Session(syclone.grad(graph, "y", "x"), device)
    inverse, gradient = session.run(None, {"x": x, "y_grad": seed})
    expected = np.linalg.inv(triangle(x))
    assert_near(inverse, expected)
    assert_near(gradient, -triangle(expected.mT @ triangle(seed) @ expected.mT))
    x[1, -1, -1] = 0
    with pytest.raises(syclone.Error, match="singular"):
        session.run(None, {"x": x, "y_grad": seed})
