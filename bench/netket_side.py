"""NetKet's side of `bench.applications`. It runs in an environment of its own, as it brings JAX."""

import json
import sys
import time

import jax
import netket as nk

sites, chains, samples, steps = map(int, sys.argv[1:])
start = time.perf_counter()
space = nk.hilbert.Spin(1 / 2, sites)
hamiltonian = nk.operator.IsingJax(space, nk.graph.Chain(sites), h=1.0, J=-1.0)
state = nk.vqs.MCState(
    nk.sampler.MetropolisLocal(space, n_chains=chains),
    nk.models.RBM(alpha=1, param_dtype=float),
    n_samples=samples,
    n_discard_per_chain=0,
    seed=0,
    sampler_seed=0,
)
driver = nk.driver.VMC_SR(
    hamiltonian, nk.optimizer.Sgd(0.02), variational_state=state, diag_shift=0.01
)
driver.run(1, show_progress=False)
jax.block_until_ready(state.parameters)
warm = time.perf_counter()
driver.run(steps - 1, show_progress=False)
jax.block_until_ready(state.parameters)
end = time.perf_counter()
state.n_samples = 16 * samples
energy = state.expect(hamiltonian)
print(json.dumps([end - start, end - warm, float(energy.mean), float(energy.error_of_mean)]))
