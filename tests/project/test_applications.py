"""The two scientific programs, against dense algebra."""

import dataclasses
import functools
import itertools
import json
import pickle
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.model_selection import GridSearchCV

from examples import quantum_states
from examples.falkon import Falkon
from networks import relative_error
from paths import EXAMPLES
from processes import MPIRUN, launch, output_of
from syclone import ops


def regression(rows, outputs=(), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal([rows, 4])
    y = np.sin(x @ np.random.default_rng(1).standard_normal([4, *outputs]) / 2)
    return x + 50, y + 0.1 * rng.standard_normal(y.shape)


def dense_predictions(model, x, y, unseen):
    def kernel(rows):
        distances = cdist(rows, model.centers_) / model.sigma
        return np.exp(-(distances**2) / 2 if model.kernel == "gaussian" else -distances)

    k = kernel(x)
    system = k.T @ k / len(x) + model.penalty * kernel(model.centers_)
    return kernel(unseen) @ np.linalg.lstsq(system, k.T @ y / len(x))[0]


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
@pytest.mark.parametrize(
    ("outputs", "dtype", "bound"), [((), "d", 1e-4), ((6,), "d", 1e-4), ((2,), "f", 1e-2)]
)
def test_falkon_solves_the_nystroem_system(device, kernel, outputs, dtype, bound):
    (x, y), unseen = regression(6000, outputs), regression(500, seed=2)[0]
    model = Falkon(sigma=1.5, penalty=1e-4, centers=150, device=device, kernel=kernel)
    found = pickle.loads(pickle.dumps(model.fit(x.astype(dtype), y))).predict(unseen)
    assert (found.shape, found.dtype) == ((500, *outputs), dtype)
    assert abs(found - dense_predictions(model, x, y, unseen)).max() < bound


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


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian"])
def test_falkons_gradient_is_the_slope_of_the_held_out_error(device, kernel):
    data, held = regression(500, [2]), regression(200, [2], seed=2)
    model = Falkon(1.5, 1e-3, 40, device, kernel, tol=1e-10)
    error, gradient = model.gradient(*data, *held)

    def dense_error(logarithms):
        model.sigma, model.penalty = np.exp(logarithms) * [1.5, 1e-3]
        return np.mean((dense_predictions(model, *data, held[0]) - held[1]) ** 2)

    slopes = [(dense_error(step) - dense_error(-step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose([error, *gradient], [dense_error([0, 0]), *slopes], 1e-4)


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
        ({}, lambda x, y: (x, y[1:]), "a target for each"),
        ({}, lambda x, y: (x, np.where(y > 0, y, np.nan)), "NaN or infinity"),
    ],
)
def test_falkon_refuses(options, change, message):
    with pytest.raises(ValueError, match=message):
        Falkon(device="cpu", **options).fit(*change(*regression(50)))


def test_falkon_says_when_it_has_not_converged():
    with pytest.warns(UserWarning, match="not converged in 2"):
        Falkon(centers=30, device="cpu", max_iter=2).fit(*regression(500))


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


def pauli_chain(model, sites):
    """As a dense matrix. The Heisenberg chain is turned by Marshall's rule."""
    x, iy, z = np.array([[[0, 1], [1, 0]], [[0, 1], [-1, 0]], [[1, 0], [0, -1]]])

    def on(places, matrix):
        return functools.reduce(
            np.kron, [matrix if at in places else np.eye(2) for at in range(sites)]
        )

    pairs = [(site, (site + 1) % sites) for site in range(sites)]
    if model == "ising":
        return -sum(on(pair, z) + 0.7 * on(pair[:1], x) for pair in pairs)
    return sum(on(pair, z) - on(pair, x) + on(pair, iy) for pair in pairs)


def chain(model, sites):
    return (
        quantum_states.ising(sites, 0.7) if model == "ising" else quantum_states.heisenberg(sites)
    )


@pytest.mark.parametrize("model", ["ising", "heisenberg"])
def test_samples_give_a_states_energy_within_the_error_bars(device, model):
    ansatz = quantum_states.Ansatz(lambda spins, w: ops.sum(ops.tanh(spins @ w), 1), {"w": (6, 3)})
    run = quantum_states.MonteCarlo(chain(model, 6), ansatz, device=device)
    run.theta = np.random.default_rng(1).normal(0, 0.2, 18)
    run.sample(5000)
    spins = np.array(list(itertools.product([1, -1], repeat=6)))
    state = np.exp(np.tanh(spins @ run.theta.reshape(6, 3)).sum(1))
    state *= (model == "ising") | (spins.sum(1) == 0)
    exact = state @ pauli_chain(model, 6) @ state / (state @ state)
    energies, errors = np.array([run.measure(2048) for _ in range(16)]).T
    assert abs(energies.mean() - exact) < errors.mean()
    assert 0.5 < energies.std() / errors.mean() < 1.6


@pytest.mark.parametrize("model", ["ising", "heisenberg"])
@pytest.mark.parametrize("ansatz", [quantum_states.rbm, quantum_states.symmetric_rbm])
def test_reconfiguration_finds_the_ground_state(model, ansatz):
    run = quantum_states.MonteCarlo(chain(model, 6), ansatz(6, 3), device="cpu")
    for _ in range(300):
        run.step()
    exact = np.linalg.eigvalsh(pauli_chain(model, 6))[0]
    assert run.measure(16384).energy == pytest.approx(exact, 2e-3)


@pytest.mark.parametrize("field", [0, 1e-300])
def test_the_ising_chain_without_a_field(field):
    run = quantum_states.MonteCarlo(
        quantum_states.ising(6, field), quantum_states.rbm(6), device="cpu"
    )
    for _ in range(200):
        run.step()
    assert run.measure(4096).energy == pytest.approx(-6, abs=0.02)


def test_chains_reach_both_parities_of_a_flat_state():
    run = quantum_states.MonteCarlo(quantum_states.ising(2, 1), quantum_states.rbm(2), device="cpu")
    run.theta[:] = 0
    energy, error = run.measure(8192)
    assert abs(energy + 2) < 4 * error < 0.15


def test_chains_that_cannot_move_are_refused():
    frozen = dataclasses.replace(quantum_states.ising(4, 0), keeps_sector=True)
    with pytest.raises(ValueError, match="cannot move"):
        quantum_states.MonteCarlo(frozen, quantum_states.rbm(4), device="cpu")


def test_chunks_and_devices_take_the_same_steps(device):
    def descend(**options):
        run = quantum_states.MonteCarlo(chain("ising", 5), quantum_states.rbm(5), **options)
        for _ in range(3):
            run.step(500)
        return run.theta

    assert relative_error(descend(device=device, chunk=100), descend(device="cpu")) < 1e-9


@pytest.mark.parametrize(("sites", "exact"), [("8", -10.25166), ("20", -25.49099)])
def test_the_critical_ising_chain(sites, exact, tmp_path):
    arguments = ["--sites", sites, "--json", "--plot", tmp_path / "energy.png"]
    found = json.loads(output_of(sys.executable, EXAMPLES / "quantum_states.py", *arguments))
    assert found["energy"] == pytest.approx(exact, 1e-3)
    assert 0 < found["error"] < -1e-3 * exact
    assert (tmp_path / "energy.png").read_bytes().startswith(b"\x89PNG")
