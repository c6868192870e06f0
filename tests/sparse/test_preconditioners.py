"""Preconditioners, operators, first guesses, several right sides, and factors to reuse."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import syclone
from matrices import assert_near, dominant, numbers, poisson
from syclone.sparse import CSR, BlockJacobi, IncompleteCholesky, IncompleteLU, Multigrid

KRYLOV = ("cg", "bicgstab", "gmres")


def residuals(a, x, b):
    return np.linalg.norm(a @ x - b, axis=0) / np.linalg.norm(b, axis=0)


def diffusion(rng, side, ratio=1.0, jump=1.0):
    """On a square, `ratio` times as fast along one axis, with squares of two conductivities."""
    step = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side))
    patches = np.kron(np.where(rng.random((8, 8)) < 0.5, jump, 1), np.ones([side // 8 + 1] * 2))
    across, down = sp.kron(sp.eye_array(side), step), sp.kron(step, sp.eye_array(side))
    return sp.csr_array(
        ratio * across.T @ sp.diags_array(patches[:side, : side + 1].ravel()) @ across
        + down.T @ sp.diags_array(patches[: side + 1, :side].ravel()) @ down
    )


@pytest.mark.parametrize(("axes", "sides"), [(2, (30, 250)), (3, (10, 40))])
def test_multigrid_takes_as_many_iterations_at_any_size(device, kernels, axes, sides):
    counts = []
    for side in sides:
        a = poisson(side, axes=axes)
        b = numbers(np.random.default_rng(0), a.shape[0])
        found = CSR(a, device=device).solve_and_report(b, "cg", preconditioner=Multigrid())
        assert residuals(a, found.x, b) <= 1e-10
        counts.append(found.iterations)
    assert counts[1] <= min(counts[0] + 4, 17)


@pytest.mark.parametrize(("ratio", "jump"), [(1e-3, 1), (1, 1e4), (100, 100)])
def test_multigrid_on_rough_problems(ratio, jump):
    rng = np.random.default_rng(0)
    a, b = diffusion(rng, 120, ratio, jump), numbers(rng, 120**2)
    found = CSR(a).solve_and_report(b, "cg", preconditioner=Multigrid(), tolerance=1e-8)
    assert residuals(a, found.x, b) <= 1e-8
    assert found.iterations <= 30


def test_multigrid_on_a_singular_laplacian_with_hubs():
    rng = np.random.default_rng(0)
    ends = (3000 * rng.random((2, 15000)) ** 3).astype(int)
    edges = sp.csr_array((rng.random(15000), tuple(ends)), (3000, 3000))
    a = sp.csr_array(sp.csgraph.laplacian(edges + edges.T))
    b = a @ numbers(rng, 3000)
    found = CSR(a).solve_and_report(b, "cg", preconditioner=Multigrid(), tolerance=1e-8)
    assert residuals(a, found.x, b) <= 1e-8
    assert found.iterations <= 40


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(
    ("method", "helper"),
    [
        ("cg", Multigrid()),
        ("cg", IncompleteCholesky()),
        ("gmres", Multigrid()),
        ("gmres", IncompleteLU()),
        ("bicgstab", IncompleteLU(drop_tol=1e-2, fill_factor=3)),
    ],
    ids=str,
)
def test_built_preconditioners_save_iterations(device, method, helper, dtype):
    rng = np.random.default_rng(0)
    drift = sp.diags_array([-0.2, 0.2], offsets=[-1, 1], shape=(900, 900))
    if "complex" in dtype:
        drift = drift * (0.1j if method == "cg" else 1 + 0.3j)
    a = sp.csr_array(
        poisson(30) + (0 if method == "cg" and "float" in dtype else drift), dtype=dtype
    )
    b, matrix = numbers(rng, (900, 3), dtype), CSR(a, device=device)
    plain, found = (matrix.solve_and_report(b, method, preconditioner=x) for x in (None, helper))
    # Incomplete Cholesky drops more of a complex matrix, whose parts are rows of their own.
    assert found.iterations < (0.6 if "complex" in dtype else 0.4) * plain.iterations
    assert residuals(a, found.x, b).max() <= (1.1e-4 if dtype == "float32" else 1.1e-10)


def test_incomplete_factors_without_fill_are_exact():
    line = sp.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    for method, helper in (("cg", IncompleteCholesky()), ("gmres", IncompleteLU(0))):
        assert (
            CSR(line).solve_and_report(np.ones(50), method, preconditioner=helper).iterations == 1
        )


@pytest.mark.parametrize("helper", [Multigrid(), IncompleteCholesky()], ids=str)
def test_a_kept_preconditioner_follows_the_values(device, helper):
    rng = np.random.default_rng(0)
    first, second, b = poisson(24), diffusion(rng, 24, jump=1e4), numbers(rng, 576)
    second.eliminate_zeros()
    alone = CSR(second, device=device).solve_and_report(b, "cg", preconditioner=helper).iterations
    a = CSR(first, device=device)
    a.solve(b, "cg", preconditioner=helper)
    a.values[:] = CSR(second).values
    assert a.solve_and_report(b, "cg", preconditioner=helper).iterations == alone


@pytest.mark.parametrize("sides", [2, 9, 140])
@pytest.mark.parametrize("method", KRYLOV)
def test_several_right_sides_of_any_size(device, method, sides):
    rng = np.random.default_rng(0)
    a = poisson(9)
    b = numbers(rng, (81, sides)) * 10.0 ** rng.integers(-100, 100, sides)
    b[:, 1] = 0
    found = CSR(a, device=device).solve_and_report(b, method, preconditioner=BlockJacobi(3))
    assert not found.x[:, 1].any()
    measured = residuals(a, *(np.delete(x, 1, 1) for x in (found.x, b)))
    assert measured.max() <= 1.01e-10
    np.testing.assert_allclose(found.residuals, np.insert(measured, 1, 0), 0, 1e-14)


@pytest.mark.parametrize("method", KRYLOV)
def test_a_failed_solve_goes_on_from_its_last_iterate(device, method):
    given, b = poisson(20), numbers(np.random.default_rng(0), 400)
    a = CSR(given, device=device)
    with pytest.raises(syclone.ConvergenceError) as caught:
        a.solve(b, method, max_iterations=25)
    last = caught.value
    assert (last.iterations, last.x.shape) == (25, b.shape)
    assert last.residuals == pytest.approx([residuals(given, last.x, b)])
    found = a.solve_and_report(b, method, x0=last.x)
    assert found.iterations < a.solve_and_report(b, method).iterations
    assert a.solve_and_report(b, method, x0=found.x).iterations == 0
    assert residuals(given, a.solve(b, method, x0=1e200 * b), b) <= 1e-10


@pytest.mark.parametrize("helper", [None, Multigrid()], ids=str)
def test_the_default_tolerance_is_within_reach_of_float32(helper):
    a, b = poisson(200), np.ones(40_000)
    x = CSR(a, dtype="float32").solve(np.float32(b), "cg", preconditioner=helper)
    assert_near(x, np.float32(linalg.spsolve(a, b)), 1e-3)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("method", KRYLOV)
def test_operators_as_matrix_and_preconditioner(device, method, dtype):
    rng = np.random.default_rng(0)
    a = dominant(rng, 70, dtype=dtype)
    a = sp.csc_array(a + a.conj().T if method == "cg" else a)
    b, inverse = numbers(rng, (70, 3), dtype), linalg.splu(a).solve
    for matrix, helper in (
        (linalg.aslinearoperator(a), None),
        (lambda x: a @ x, inverse),
        (a, linalg.LinearOperator(a.shape, inverse, dtype=dtype)),
        (a, CSR(a).factorized()),
    ):
        found = syclone.sparse.solve(matrix, b, method, preconditioner=helper, device=device)
        assert_near(found.x, inverse(b), 1e-9)
        assert helper is None or found.iterations == 1


@pytest.mark.parametrize(
    ("matrix", "options", "error", "message"),
    [
        (lambda x: x[1:], {}, syclone.InputError, r"gives the shape \[8\] for \[9\]"),
        (lambda x: None, {}, syclone.InputError, "function gives"),
        (lambda x: 1j * x, {}, syclone.InputError, "gives complex128 for float64"),
        (lambda x: 1 // 0, {}, ZeroDivisionError, "zero"),
        (lambda x: x, {"preconditioner": Multigrid()}, syclone.Error, "needs the matrix's entries"),
        (lambda x: x, {"method": "direct"}, syclone.Error, "needs the matrix's entries"),
        (poisson(3), {"preconditioner": np.eye(9)}, syclone.InputError, "preconditioner is dense"),
        (poisson(3), {"preconditioner": IncompleteLU()}, syclone.Error, "Hermitian preconditioner"),
        (poisson(3), {"preconditioner": Multigrid(2)}, syclone.Error, "strength is 2"),
        (poisson(3), {"x0": np.ones(8)}, syclone.Error, "x0 must have"),
        (poisson(3), {"x0": np.full(9, np.inf)}, syclone.Error, "x0 has an infinity"),
        (poisson(3) * np.nan, {"preconditioner": Multigrid()}, syclone.Error, "NaN"),
        (-poisson(3), {"preconditioner": IncompleteCholesky()}, syclone.Error, "positive definite"),
    ],
)
def test_bad_operators_and_options(matrix, options, error, message):
    with pytest.raises(error, match=message):
        syclone.sparse.solve(matrix, np.ones(9), **{"method": "cg"} | options)


def test_factors_are_choleskys_where_they_can_be():
    rng = np.random.default_rng(0)
    symmetric, b = poisson(40), numbers(rng, (1600, 2))
    indefinite = symmetric - 1.01 * sp.eye_array(1600)
    for a, kind in ((symmetric, "cholesky"), (indefinite, "lu"), (sp.tril(symmetric), "lu")):
        matrix = CSR(a)
        factor = matrix.factorized()
        matrix.values[:] = 0
        assert factor.kind == kind
        assert_near(factor.solve(b), linalg.spsolve(sp.csc_array(a), b), 1e-10)
    band = 1600 * 40
    assert CSR(symmetric).factorized().nnz < band / 2
