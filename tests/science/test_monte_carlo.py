"""Variational states, against exact diagonalisation and exact evolution."""

import json
import sys

import numpy as np
import pytest
from scipy.sparse.linalg import eigsh, expm_multiply

from networks import relative_error
from paths import EXAMPLES
from processes import MPIRUN, launch, output_of
from syclone import ops
from syclone.science import quantum as q


def ground_energy(operator):
    return eigsh(operator.to_sparse(), 1, which="SA")[0][0]


def state_of(run):
    state = np.exp(run.log_amplitudes(run.space.states()))
    return state / np.linalg.norm(state)


def expectation(state, operator):
    return state.conj() @ operator.to_sparse() @ state


def layer(sites, dtype=float):
    return q.Ansatz(
        lambda states, w: ops.sum(ops.tanh(states @ w), 1), {"w": (sites, 3)}, dtype, 0.12
    )


@pytest.mark.parametrize(
    ("operator", "sampler", "dtype"),
    [
        (q.ising(6, 0.7), None, float),
        (q.ising(6, 0.7), q.Exact(), complex),
        (q.heisenberg(6), None, complex),
        (q.heisenberg(4, spin=1), None, float),
        (q.bose_hubbard(4, 4, 2.0, limit=3), None, float),
        (q.hubbard(3, (1, 2), 2.0), None, float),
        (sum(map(q.Spins(3, 1).x, range(3))), None, float),
    ],
)
def test_samples_give_a_states_energy_within_the_error_bars(device, operator, sampler, dtype):
    run = q.MonteCarlo(
        operator, layer(operator.space.sites, dtype), sampler=sampler, chains=128, device=device
    )
    exact = expectation(state_of(run), operator).real
    energies, errors = np.array([tuple(run.measure(2048)) for _ in range(16)]).T
    assert abs(energies.mean() - exact) < errors.mean()
    assert 0.5 < energies.std() / errors.mean() < 1.6


def test_observables_need_not_be_hermitian(device):
    run = q.MonteCarlo(q.ising(4), layer(4, complex), sampler=q.FullSum(), device=device)
    for operator in (run.space.plus(0) * run.space.z(1), run.space.y(2)):
        assert run.measure(1, operator).mean == pytest.approx(expectation(state_of(run), operator))


def test_autocorrelation_is_that_of_the_chain():
    """Each step keeps a value with the probability 1/2, so tau is (1 + 1/2) / (1 - 1/2)."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 400))
    for step in range(1, 400):
        values[:, step] = np.where(rng.random(2000) < 0.5, values[:, step - 1], values[:, step])
    estimate = q.statistics.of_chains(values)
    assert estimate.tau == pytest.approx(3, 0.1)
    assert 1 < estimate.r_hat < 1.01


def test_ansatzes_are_their_formulas(device):
    lattice = q.chain(4)
    group, characters = lattice.translations(), np.exp(0.5j * np.pi * np.arange(4))
    states = q.Spins(4).states()[[1, 3, 7]]

    def compare(ansatz, formula):
        run = q.MonteCarlo(q.ising(4), ansatz, sampler=q.FullSum(), device=device)
        wanted = formula(states, **ansatz.unpack(run.theta))
        np.testing.assert_allclose(np.exp(run.log_amplitudes(states)), wanted, 1e-10)

    def machine(x, weights, hidden, visible):
        return (2 * np.cosh(x @ weights + hidden)).prod(-1) * np.exp(x @ visible)

    plain = q.rbm(4, 2, dtype=complex, scale=0.5)
    compare(plain, machine)
    compare(
        q.symmetrized(plain, group, characters),
        lambda x, **p: machine(x[:, group], **p) @ characters,
    )
    compare(
        q.symmetric_rbm(lattice, 2, biases=False, scale=0.5) * q.jastrow(4),
        lambda x, filters, couplings: (
            (2 * np.cosh(x[:, group] @ filters)).prod((1, 2)) * np.exp((x * (x @ couplings)).sum(1))
        ),
    )


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("density", [1, 6], ids=["in parameters", "in samples"])
def test_a_step_is_the_natural_gradient(device, dtype, density):
    operator, ansatz = q.ising(4, 0.7), q.rbm(4, density, dtype=dtype, scale=0.1)
    if density == 1:
        ansatz = layer(4, dtype)
    run = q.MonteCarlo(operator, ansatz, sampler=q.FullSum(), chunk=5, device=device)
    theta, state, columns = run.theta, state_of(run), []
    for step in 1e-5 * np.eye(len(theta)):
        run.theta = theta + step
        ahead = state_of(run)
        run.theta = theta - step
        columns.append((ahead - state_of(run)) / 2e-5)
    tangents = np.array(columns) - np.outer(columns @ state.conj(), state)
    metric = (tangents.conj() @ tangents.T).real + 0.01 * np.eye(len(theta))
    gradient = 2 * (tangents.conj() @ operator.to_sparse() @ state).real
    run.theta = theta
    assert run.step(rate=1, shift=0.01).mean == pytest.approx(expectation(state, operator))
    np.testing.assert_allclose(theta - run.theta, np.linalg.solve(metric, gradient), atol=1e-6)


@pytest.mark.parametrize("model", [q.ising, q.heisenberg])
@pytest.mark.parametrize("ansatz", [q.rbm, q.symmetric_rbm])
def test_reconfiguration_finds_the_ground_state(model, ansatz):
    run = q.MonteCarlo(model(6), ansatz(6, 3), device="cpu")
    for _ in range(300):
        run.step()
    assert run.measure(16384).mean == pytest.approx(ground_energy(model(6)), 2e-3)


@pytest.mark.parametrize("j2", [0.8, 1.0])
def test_frustrated_chains_need_signs(j2):
    lattice = q.chain(8)
    operator = q.heisenberg(lattice, j2=j2)
    ansatz = q.symmetrized(
        q.rbm(8, 1, dtype=complex, biases=False, scale=0.1), lattice.translations()
    )
    run = q.MonteCarlo(operator, ansatz, sampler=q.FullSum(), device="cpu")
    for _ in range(400):
        energy = run.step(rate=0.02, shift=1e-3)
    assert energy.mean == pytest.approx(ground_energy(operator), 1e-3)


def test_a_determinant_is_exact_for_free_fermions(device):
    operator = q.hubbard(q.chain(4, periodic=False), (2, 1), 0)
    run = q.MonteCarlo(operator, q.slater(operator.space), device=device)
    for _ in range(80):
        run.step(256, 0.1, 1e-3)
    assert run.measure(256).mean == pytest.approx(ground_energy(operator), 1e-4)


def test_a_quench_follows_schroedingers_equation(device):
    run = q.MonteCarlo(
        q.ising(6, 2), q.symmetric_rbm(6, 3, dtype=complex), sampler=q.FullSum(), device=device
    )
    for _ in range(150):
        run.step(shift=1e-4)
    run.hamiltonian, magnetization = q.ising(6, 1), sum(map(run.space.x, range(6))) / 6
    exact = expm_multiply(-0.5j * run.hamiltonian.to_sparse(), state_of(run))
    run.evolve(0.5)
    assert abs(np.vdot(exact, state_of(run))) > 0.999
    assert run.measure(1, magnetization).mean == pytest.approx(
        expectation(exact, magnetization), abs=0.01
    )


@pytest.mark.parametrize("field", [0, 1e-300])
def test_the_ising_chain_without_a_field(field):
    run = q.MonteCarlo(q.ising(6, field), q.rbm(6), device="cpu")
    for _ in range(200):
        run.step()
    assert run.measure(4096).mean == pytest.approx(-6, abs=0.02)


def test_chains_reach_both_parities_of_a_flat_state():
    run = q.MonteCarlo(q.ising(2, 1), q.rbm(2), device="cpu")
    run.theta[:] = 0
    energy, error = run.measure(8192)
    assert abs(energy + 2) < 4 * error < 0.15


def test_chains_that_do_not_mix_are_an_error():
    with pytest.raises(q.MixingError, match="cannot move"):
        q.MonteCarlo(q.heisenberg(4), q.rbm(4), sampler=q.Local())
    with pytest.raises(q.MixingError, match="do not connect"):
        q.MonteCarlo(q.heisenberg(4), q.rbm(4), sampler=q.Exchange([[0, 1], [2, 3]]))
    s = q.Spins(6)
    run = q.MonteCarlo(sum(map(s.z, range(6))), q.jastrow(6), device="cpu")
    run.theta[:] = 1  # All up and all down, with no way between.
    with pytest.raises(q.MixingError, match="R-hat"):
        run.measure(1024)
    with pytest.raises(q.MixingError, match="none has moved"):
        run.step()


def test_refusals():
    s = q.Spins(3)
    with pytest.raises(ValueError, match="not Hermitian"):
        q.MonteCarlo(s.plus(0), q.rbm(3))
    with pytest.raises(ValueError, match="one for each state"):
        q.MonteCarlo(s.x(0), q.Ansatz(lambda states, w: states * w, {"w": (3,)}))
    with pytest.raises(ValueError, match="needs complex amplitudes"):
        q.MonteCarlo(s.x(0), q.rbm(3), device="cpu").evolve(1)


def test_chunks_and_devices_take_the_same_steps(device):
    def descend(**options):
        run = q.MonteCarlo(q.ising(5, 0.7), q.rbm(5), **options)
        for _ in range(3):
            run.step(500)
        return run.theta

    assert relative_error(descend(device=device, chunk=100), descend(device="cpu")) < 1e-9


@pytest.mark.skipif(MPIRUN is None, reason="needs Open MPI")
@pytest.mark.parametrize("samples", ["16", "256"], ids=["in samples", "in parameters"])
def test_ranks_take_the_same_steps(samples, tmp_path):
    options = f"--sites 6 --steps 5 --chains 16 --samples {samples} --device cpu --json"
    found = []
    for ranks in (1, 3):
        done = launch(ranks, [EXAMPLES / "quantum_states.py", *options.split()], tmp_path)
        assert done.returncode == 0, done.stderr
        found.append(json.loads(done.stdout))
    assert found[1] == pytest.approx(found[0], 1e-8)


@pytest.mark.parametrize(("sites", "exact"), [("8", -10.25166), ("20", -25.49099)])
def test_the_critical_ising_chain(sites, exact, tmp_path):
    arguments = ["--sites", sites, "--json", "--plot", tmp_path / "energy.png"]
    found = json.loads(output_of(sys.executable, EXAMPLES / "quantum_states.py", *arguments))
    assert found["energy"] == pytest.approx(exact, 1e-3)
    assert 0 < found["error"] < -1e-3 * exact
    assert (tmp_path / "energy.png").read_bytes().startswith(b"\x89PNG")
