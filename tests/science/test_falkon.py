"""Falkon, against dense algebra and scikit-learn."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from paths import EXAMPLES
from processes import MPIRUN, launch
from syclone.science import Falkon, FalkonClassifier


def regression(rows, outputs=(), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal([rows, 4])
    y = np.sin(x @ np.random.default_rng(1).standard_normal([4, *outputs]) / 2)
    return x + 50, y + 0.1 * rng.standard_normal(y.shape)


def dense_features(model, x):
    """Those whose plain squared norm is the model's."""
    centers = model.centers_.toarray() if sp.issparse(model.centers_) else model.centers_
    kernel = {
        "gaussian": RBF(),
        "laplacian": lambda a, b: np.exp(-cdist(a, b)),
        "matern": Matern(nu=model.nu),
        "polynomial": lambda a, b: polynomial_kernel(a, b, model.degree, 1),
    }[model.kernel]
    values, vectors = np.linalg.eigh(kernel(centers / model.sigma, centers / model.sigma))
    kept = values > 1e-14 * values.max()
    return kernel(x / model.sigma, centers / model.sigma) @ (vectors[:, kept] / values[kept] ** 0.5)


def dense_predictions(model, x, y, unseen, weights=None):
    total = len(x) if weights is None else weights.sum()
    ridge = Ridge(model.penalty * total, fit_intercept=model.fit_intercept, solver="svd")
    return ridge.fit(dense_features(model, x), y, weights).predict(dense_features(model, unseen))


@parametrize_with_checks([Falkon(device="cpu"), FalkonClassifier(device="cpu")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize(
    ("outputs", "dtype", "bound"), [((), "d", 1e-4), ((6,), "d", 1e-4), ((2,), "f", 2e-2)]
)  # The jitter that covers float32's rounding moves the rows furthest from all centres by 1e-2.
def test_falkon_solves_the_nystroem_system(device, solver, kernel, outputs, dtype, bound):
    (x, y), unseen = regression(6000, outputs), regression(500, seed=2)[0]
    model = Falkon(1.5, 1e-4, 150, device, kernel, solver=solver).fit(x.astype(dtype), y)
    found = pickle.loads(pickle.dumps(model)).predict(unseen.astype(dtype))
    assert (found.shape, found.dtype, model.solver_) == ((500, *outputs), dtype, solver)
    assert abs(found - dense_predictions(model, x, y, unseen)).max() < bound


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "options",
    [
        {"sigma": np.linspace(2, 5, 12)},
        {"fit_intercept": False},
        *({"kernel": "matern", "nu": nu} for nu in (0.5, 1.5, 2.5)),
        {"kernel": "polynomial", "degree": 2},
        {"centers": 3},
    ],
    ids=str,
)
def test_kernels_weights_and_sparse_rows(device, form, options):
    rng = np.random.default_rng(0)
    x = rng.standard_normal([700, 12]) * (rng.random([700, 12]) < 0.3)
    y, weights = 100 + np.sin(x.sum(1)), rng.integers(4, size=600)
    model = Falkon(3, 1e-3, 40, device).set_params(**options).fit(form(x[:600]), y[:600], weights)
    wanted = dense_predictions(model, x[:600], y[:600], x[600:], weights)
    np.testing.assert_allclose(model.predict(form(x[600:])), wanted, atol=1e-5)


@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize("penalty", [1e-6, 1e-9, 1e-12])
def test_float32_does_not_smooth_the_model(solver, penalty):
    x = np.random.default_rng(0).random([3000, 2], np.float32)
    y = np.sin(12 * x[:, 0]) * np.cos(9 * x[:, 1])
    model = Falkon(0.2, penalty, 150, "cpu", solver=solver).fit(x, y)
    wide = x.astype("d")
    assert (
        abs(model.predict(x) - y).std()
        < 1.1 * abs(dense_predictions(model, wide, y, wide) - y).std()
    )


@pytest.mark.parametrize("solver", ["direct", "cg"])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_classifier_is_logistic_regression_on_the_features(device, solver, classes):
    x, y = regression(800, [classes])
    labels, weights = np.array(list("abc"))[y.argmax(1)], 1.0 + np.arange(800) % 3
    model = FalkonClassifier(2, 1e-4, 40, device, solver=solver).fit(x, labels, weights)
    features = dense_features(model, x)
    peer = LogisticRegression(C=1e4 / weights.sum(), solver="newton-cholesky", tol=1e-10)
    wanted = [
        peer.fit(features, labels == label, weights).decision_function(features)
        for label in "abc"[:classes]
    ]
    wanted = wanted[1] if classes == 2 else np.column_stack(wanted)
    np.testing.assert_allclose(model.decision_function(x), wanted, atol=1e-3)


def test_falkon_takes_repeated_centres_lists_and_a_target_of_zeros():
    x, y = regression(300, [2])
    y[:, 1] = 0
    model = Falkon(2, 1e-3, np.tile(x[:20], (2, 1)), "cpu").fit(x.tolist(), y.tolist())
    assert abs(model.predict(x) - dense_predictions(model, x, y, x)).max() < 1e-4
    assert len(Falkon(centers=1000, device="cpu").fit(x, y).centers_) == 300


def test_falkon_takes_centres_that_nearly_coincide():
    x, y = regression(40)
    x = np.tile(x, (10, 1)) + 1e-9 * np.random.default_rng(0).standard_normal([400, 4])
    model = Falkon(0.5, 1e-9, 200, "cpu", "laplacian").fit(x, np.tile(y, 10))
    assert abs(model.predict(x[:40]) - y).max() < 1e-4


@pytest.mark.parametrize("sigma", [1.5, np.array([1, 1.5, 2, 3])], ids=["one", "each"])
@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "matern"])
def test_falkons_gradient_is_the_slope_of_the_held_out_error(device, kernel, sigma):
    data, held = regression(500, [2]), regression(200, [2], seed=2)
    model = Falkon(sigma, 1e-3, 40, device, kernel)
    error, gradient = model.gradient(*data, *held)

    def dense_error(logarithms):
        moved = np.exp(logarithms) * np.append(sigma, 1e-3)
        model.sigma, model.penalty = moved[:-1], moved[-1]
        return np.mean((dense_predictions(model, *data, held[0]) - held[1]) ** 2)

    steps = 1e-4 * np.eye(len(gradient))
    slopes = [(dense_error(step) - dense_error(-step)) / 2e-4 for step in steps]
    np.testing.assert_allclose([error, *gradient], [dense_error(0), *slopes], 1e-4)


def test_tuning_matches_a_grid_search():
    data, held = regression(1500), regression(500, seed=2)
    start = Falkon(0.4, 0.1, 60, "cpu")
    grid = {"sigma": [1, 2, 4], "penalty": [1e-3, 1e-5]}
    searched = GridSearchCV(start, grid, cv=2).fit(*data).score(*held)
    assert start.fit(*data).score(*held) < 0.5
    assert start.tune(*data, *held).score(*held) > searched - 0.005 > 0.9


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"kernel": "cubic"}, lambda x, y: (x, y), "expected one of"),
        ({"sigma": 0}, lambda x, y: (x, y), "must be positive"),
        ({"centers": 0}, lambda x, y: (x, y), "centers must be"),
        ({"centers": np.ones([3, 2])}, lambda x, y: (x, y), "rows of 4 features"),
        ({}, lambda x, y: (x, y[1:]), "inconsistent numbers"),
        ({}, lambda x, y: (x, np.where(y > 0, y, np.nan)), "contains NaN"),
    ],
)
def test_falkon_refuses(options, change, message):
    with pytest.raises(ValueError, match=message):
        Falkon(device="cpu", **options).fit(*change(*regression(50)))


def test_falkon_says_when_it_has_not_converged():
    with pytest.warns(UserWarning, match="not converged in 2"):
        Falkon(centers=30, device="cpu", max_iter=2, solver="cg").fit(*regression(500))


@pytest.mark.skipif(MPIRUN is None, reason="needs Open MPI")
def test_ranks_split_the_rows_of_a_file(tmp_path):
    for name, array in zip("xy", regression(2001), strict=True):
        np.save(tmp_path / name, array)
    command = [EXAMPLES / "falkon.py", *"x.npy y.npy --centers 50 --tune 3 --device cpu".split()]
    errors = []
    for ranks in (1, 3):
        done = launch(ranks, command, tmp_path)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("last tenth") == 1
        errors.append(float(done.stdout.split()[-1]))
    assert errors[1] == pytest.approx(errors[0], 1e-4)
    assert errors[0] < 0.1
