"""Kernels in float64, products of any layout, factorisations and dense solves."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch

import syclone
from gradients import check_finite_differences, pytorch_gradients
from networks import Draw, assert_close
from syclone import ops

TOLERANCES = {"float32": 2e-5, "float64": 1e-13}


def run(function, device, **feeds):
    session = syclone.Session(syclone.trace(function, **feeds), device, threads=3)
    (result,) = session.run(None, feeds)
    np.testing.assert_array_equal(result, session.run(None, feeds)[0])
    return result


def assert_near(found, wanted, dtype):
    assert (found.shape, found.dtype) == (wanted.shape, dtype)
    assert_close(found.astype("d"), wanted.astype("d"), TOLERANCES[dtype])


def positive_definite(rng, *shape):
    x = rng.standard_normal((*shape, shape[-1]))
    return x @ x.mT / max(shape[-1], 1) + np.eye(shape[-1])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("seed", range(24))
def test_products_in_any_layout(device, dtype, seed):
    draw = Draw(seed)
    sizes = [draw.choice(1, 2, 3, 4, 5, 9), draw.integer(130, 450), draw.integer(130, 600)]
    m, n, depth = draw.rng.permutation(sizes) if seed % 4 else draw.integers(1, 400, 3)
    batches = draw.choice(([], []), ([], []), ([2], []), ([2, 1], [3]))
    turned = draw.flag(), draw.flag()
    a, b = (
        draw.rng.standard_normal([*batch, *(shape[::-1] if turn else shape)]).astype(dtype)
        for batch, shape, turn in zip(batches, ([m, depth], [depth, n]), turned, strict=True)
    )

    def multiply(a, b, transpose=ops.transpose):
        left, right = (
            transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if turn else x
            for x, turn in zip((a, b), turned, strict=True)
        )
        return left @ right

    wanted = multiply(np.float64(a), np.float64(b), np.transpose)
    assert_near(run(multiply, device, a=a, b=b), wanted, dtype)


def test_products_of_odd_views_and_of_nothing(device):
    a = np.random.default_rng(0).standard_normal([40, 30000])
    for function in (
        lambda a: a[::2, :300:3] @ a[::-1, :200:2].T,
        lambda a: a[:3, ::2] @ a[:, :15000].T,
        lambda a: a[:, :0] @ a[:0, :7] + 1,
        lambda a: (lambda part: part.T @ part)(a[:, :777]),
        lambda a: a @ a.T,
    ):
        assert_near(run(function, device, a=a), function(a), "float64")


@pytest.mark.parametrize("shape", [[1, 1], [7, 21], [3, 70001], [2, 0]], ids=str)
def test_sums_of_doubles(device, shape):
    x = np.random.default_rng(0).uniform(size=shape)
    assert_near(run(lambda x: ops.sum(x, 1), device, x=x), x.sum(1), "float64")


FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "erf": scipy.special.erf,
    "sigmoid": scipy.special.expit,
    "round": np.round,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_doubles_on_the_whole_line(device, name):
    rng = np.random.default_rng(0)
    edges = [0, 1e-310, 1e-300, 0.5, 2.5, 708, 709.7, 710, 745, 800, 1e300, math.inf, math.nan]
    x = np.concatenate([edges, rng.uniform(0, 710, 500), 10 ** rng.uniform(-20, 3, 500)])
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        wanted = FUNCTIONS[name](x)
    np.testing.assert_allclose(
        run(lambda x: getattr(ops, name)(x), device, x=x), wanted, 2e-15, 1e-307
    )


def test_a_chain_of_doubles_is_one_kernel_and_keeps_its_constants(device):
    def chain(x, row, library=ops):
        return library.where(x > 0.1, library.exp(x * 0.1) + row, x / 3 - 1e-50)

    rng = np.random.default_rng(0)
    feeds = {"x": rng.standard_normal([33, 700]), "row": rng.standard_normal(700)}
    np.testing.assert_allclose(run(chain, device, **feeds), chain(**feeds, library=np), 0, 2e-15)
    assert len(syclone.Session(syclone.trace(chain, **feeds), device).prepare().kernels) == 1


def test_a_chain_does_not_mix_float_and_double(device):
    wide, narrow = np.float64([1, 1 + 1e-12] * 8), np.full(16, 1e-9, "f")
    found = run(lambda a, b: ops.where(a > 1, (b + 1) - 1, b), device, a=wide, b=narrow)
    np.testing.assert_array_equal(found, np.where(wide > 1, 0, narrow))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [[0], [1], [2, 3, 16], [2, 83], [259], [600]], ids=str)
def test_cholesky_reads_the_lower_triangle(device, kernels, dtype, shape):
    a = positive_definite(np.random.default_rng(0), *shape)
    given = np.where(np.tri(shape[-1]), a, np.nan).astype(dtype)
    assert_near(run(ops.cholesky, device, a=given), np.linalg.cholesky(a), dtype)


@pytest.mark.parametrize("seed", range(24))
def test_triangular_solves(device, seed):
    draw = Draw(seed)
    size, dtype = draw.choice(1, 17, 70, 300), draw.choice(*TOLERANCES)
    lower, unit, turned = draw.flag(), draw.flag(), draw.flag()
    a = draw.rng.standard_normal([*draw.choice([], [2]), size, size]) / size + 2 * np.eye(size)
    b = draw.rng.standard_normal(draw.choice([size], [size, 3], [size, 40], [3, 1, size, 5]))
    wanted = scipy.linalg.solve_triangular(
        a, b if b.ndim > 1 else b[:, None], lower=lower, unit_diagonal=unit
    )
    is_read = np.tri(size, k=-unit)
    a = np.where(is_read if lower else is_read.T, a, np.nan)

    def solve(a, b):
        order = [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2]
        return ops.solve_triangular(ops.transpose(a, order) if turned else a, b, lower, unit)

    found = run(solve, device, a=(a.mT if turned else a).astype(dtype, "C"), b=b.astype(dtype))
    assert_near(found, wanted if b.ndim > 1 else wanted[..., 0], dtype)


@pytest.mark.parametrize("unit", [False, True])
def test_gradients_of_a_solve_by_cholesky(device, unit):
    def solve(a, b):
        factor = ops.cholesky(a)
        halfway = ops.solve_triangular(factor, b, unit_diagonal=unit)
        return ops.solve_triangular(ops.transpose(factor, [0, 2, 1]), halfway, lower=False)

    def in_pytorch(a, b):
        factor = torch.linalg.cholesky(a.tril() + a.tril(-1).mT)
        halfway = torch.linalg.solve_triangular(factor, b, upper=False, unitriangular=unit)
        return torch.linalg.solve_triangular(factor.mT, halfway, upper=True)

    rng = np.random.default_rng(0)
    feeds = {"a": positive_definite(rng, 2, 21), "b": rng.standard_normal([3, 1, 21, 2])}
    graph = syclone.trace(solve, a=("float64", [2, "n", "n"]), b=("float64", [3, 1, "n", 2]))
    first, seeded, _ = check_finite_differences(graph, feeds, ["y"], ["a", "b"])
    check_finite_differences(first, seeded, ["a_grad", "b_grad"], ["a", "b"], tolerance=1e-5)
    found = syclone.Session(first, device).run(["a_grad", "b_grad"], seeded)
    wanted = pytorch_gradients(in_pytorch, feeds.values(), [seeded["y_grad"]])
    for ours, theirs in zip(found, wanted, strict=True):
        assert_near(ours, theirs, "float64")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [[1], [2, 3, 7], [2, 83], [300]], ids=str)
def test_lu_pivots_as_lapack_does(device, kernels, dtype, shape):
    a = np.random.default_rng(0).standard_normal([*shape, shape[-1]]).astype(dtype)
    p, lower, upper = syclone.Session(syclone.trace(ops.lu, a=a), device).run(None, {"a": a})
    assert (np.tril(lower) == lower).all()
    assert (np.triu(upper) == upper).all()
    assert abs(lower).max() == lower.diagonal(0, -2, -1).min() == 1
    error = np.take_along_axis(np.float64(lower), p[..., None], -2) @ upper - a
    bound = np.take_along_axis(abs(lower), p[..., None], -2) @ abs(upper)
    assert (abs(error) <= 8 * np.finfo(dtype).eps * bound).all()
    if dtype == "float64":
        np.testing.assert_array_equal(p, scipy.linalg.lu(a, p_indices=True)[0])


def test_lu_and_solve_have_pytorchs_gradients(device):
    def own(a, b):
        return *ops.lu(a)[1:], ops.solve(a, b)

    def in_pytorch(a, b):
        return *torch.linalg.lu(a)[1:], torch.linalg.solve(a, b)

    rng = np.random.default_rng(0)
    feeds = {"a": rng.standard_normal([2, 21, 21]), "b": rng.standard_normal([2, 21, 3])}
    graph, outputs = syclone.trace(own, **feeds), ["y0", "y1", "y2"]
    first, seeded, _ = check_finite_differences(graph, feeds, outputs, ["a", "b"], step=1e-7)
    found = syclone.Session(first, device).run(["a_grad", "b_grad"], seeded)
    wanted = pytorch_gradients(in_pytorch, feeds.values(), [seeded[f"{y}_grad"] for y in outputs])
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs, 1e-10)  # The condition number, squared, times the rounding.


@pytest.mark.parametrize("corner", [0, -1, math.nan])
def test_a_matrix_without_a_factor_fails_one_run(device, corner):
    a = np.eye(40)
    session = syclone.Session(syclone.trace(ops.cholesky, a=a), device)
    with pytest.raises(syclone.Error, match="not positive definite"):
        session.run(None, {"a": np.diag([*[1.0] * 39, corner])})
    np.testing.assert_array_equal(session.run(None, {"a": a})[0], a)


def test_refusals(device):
    with pytest.raises(syclone.Error, match="singular"):
        run(ops.solve, device, a=np.ones([3, 3]), b=np.ones(3))
    with pytest.raises(syclone.Error, match="singular"):
        run(ops.solve_triangular, device, a=np.diag([1.0, 0]), b=np.ones(2))
    with pytest.raises(syclone.Error, match=r"right side is float64\[3, 1\]"):
        syclone.trace(ops.solve_triangular, a=np.eye(2), b=np.ones(3))
    for a in (np.ones([2, 3]), np.ones(3), np.eye(2, dtype=int)):
        with pytest.raises(syclone.Error, match="square matrices of floats"):
            syclone.trace(ops.cholesky, a=a)
