"""NetKet's side of `bench.science.quantum`. It has an environment of its own, as it brings JAX."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import netket as nk

model, dtype = sys.argv[1:3]
length, chains, samples, steps = map(int, sys.argv[3:])
if model == "ising":
    space = nk.hilbert.Spin(1 / 2, length)
    hamiltonian = nk.operator.IsingJax(space, nk.graph.Chain(length), h=1.0, J=-1.0)
    sampler = nk.sampler.MetropolisLocal(space, n_chains=chains)
else:
    space, graph = nk.hilbert.Spin(1 / 2, length**2, total_sz=0), nk.graph.Square(length)
    hamiltonian = nk.operator.Heisenberg(space, graph).to_jax_operator()
    sampler = nk.sampler.MetropolisExchange(space, graph=graph, n_chains=chains)

DRIVERS: dict[str, Callable[..., Any]] = {
    "VMC_SR": lambda *x, **y: nk.driver.VMC_SR(*x, **y, diag_shift=0.01),
    "VMC": lambda *x, **y: nk.VMC(
        *x, **y, preconditioner=nk.optimizer.SR(diag_shift=0.01, holomorphic=dtype == "complex128")
    ),
}
results = {}
for name, make_driver in DRIVERS.items():
    ansatz = nk.models.RBM(alpha=1, param_dtype=dtype)
    state = nk.vqs.MCState(
        sampler, ansatz, n_samples=samples, n_discard_per_chain=0, seed=0, sampler_seed=0
    )
    driver = make_driver(hamiltonian, nk.optimizer.Sgd(0.01), variational_state=state)
    driver.run(2, show_progress=False)
    jax.block_until_ready(state.parameters)
    start = time.perf_counter()
    driver.run(steps, show_progress=False)
    jax.block_until_ready(state.parameters)
    seconds = (time.perf_counter() - start) / steps
    state.n_samples = 16 * samples
    energy = state.expect(hamiltonian)
    results[name] = seconds, float(energy.mean.real), float(energy.error_of_mean)
print(json.dumps(results))
