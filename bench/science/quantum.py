"""Times variational Monte Carlo beside NetKet's, and checks results against exact ones."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.linalg import eigsh, expm_multiply

from bench import measure
from syclone.science import quantum as q

#: By exact diagonalisation (Schulz, Ziman and Poilblanc 1996), for each site and spins of 1/2.
SIX_BY_SIX = -0.678872


def compare_steps(given: argparse.Namespace) -> bool:
    """The sides take turns, each with a whole run from new parameters."""
    chains, samples, steps, length = 256, 1024, given.steps or 200, given.length or 20
    hamiltonian = q.ising(length) if given.model == "ising" else q.heisenberg(q.square(length))
    ansatz, rounds = q.rbm(hamiltonian.space.sites, dtype=given.dtype), []
    for _ in range(given.rounds):
        run, ends = q.MonteCarlo(hamiltonian, ansatz, chains=chains, device=given.device), []
        for _ in range(steps + 2):
            run.step(samples, 0.01)
            ends.append(time.perf_counter())
        sides = {"Syclone": ((ends[-1] - ends[1]) / steps, *run.measure(16 * samples))}
        if given.netket:
            settings = map(str, (given.model, given.dtype, length, chains, samples, steps))
            command = [given.netket, "-P", Path(__file__).with_name("netket_side.py"), *settings]
            sides |= json.loads(subprocess.check_output(command).splitlines()[-1])
        rounds.append(sides)
    for name, (_, energy, error) in sides.items():
        ours, theirs = ([each[side][0] for each in rounds] for side in ("Syclone", name))
        print(
            f"{name:8}{np.median(theirs) * 1e3:7.1f} ms a step, {measure.speed(ours, theirs)}; "
            f"energy {energy:.4f} +- {error:.4f}"
        )
    return all(abs(sides["Syclone"][1] / side[1] - 1) < 0.01 for side in sides.values())


def find_ground_state(given: argparse.Namespace) -> bool:
    lattice, steps = q.square(given.length or 4), given.steps or 300
    hamiltonian = q.heisenberg(lattice, j2=given.j2)
    if (given.length, given.j2) == (6, 0):
        exact = 4 * lattice.sites * SIX_BY_SIX
    else:
        exact = eigsh(hamiltonian.to_sparse(), 1, which="SA")[0][0]
    start = time.perf_counter()
    machine = q.rbm(
        lattice.sites,
        given.density,
        dtype=given.dtype,
        biases=False,
        scale=0.35 / lattice.sites**0.5,
    )
    run = q.MonteCarlo(
        hamiltonian,
        q.symmetrized(machine, lattice.symmetries()),
        chains=given.chains,
        device=given.device,
    )
    for _ in range(steps):
        run.step(given.samples, 0.01, 1e-3)
    energy, error = run.measure(16 * given.samples)
    miss, scale = abs(energy / exact - 1), 4 * lattice.sites
    print(
        f"{energy / scale:.6f} +- {error / scale:.6f} a site, against {exact / scale:.6f}: "
        f"off by {miss:.3%}, in {time.perf_counter() - start:.0f} s"
    )
    return bool(miss < 1e-3)


def quench(given: argparse.Namespace) -> bool:
    """From the Ising chain's ground state at the field 2 to the critical field."""
    sites, interval = given.length or 10, 0.1
    before, after = q.ising(sites, 2), q.ising(sites, 1)
    run = q.MonteCarlo(before, q.symmetric_rbm(sites, 2, dtype=complex), device=given.device)
    for _ in range(200):
        run.step(4096, shift=1e-4)
    run.hamiltonian = after
    magnetization: Any = sum(map(q.Spins(sites).x, range(sites))) / sites
    state, rows = eigsh(before.to_sparse(), 1, which="SA")[1][:, 0], []
    for moment in interval * np.arange(11):
        if moment:
            run.evolve(interval)
            state = expm_multiply(-1j * interval * after.to_sparse(), state)
        exact = np.vdot(state, magnetization.to_sparse() @ state).real
        rows.append((moment, exact, *run.measure(65536, magnetization)))
        print("t = {:.1f}: exact {:.4f}, found {:.4f} +- {:.4f}".format(*rows[-1]), flush=True)
    if given.plot:
        plot(np.array(rows), given.plot)
    return all(abs(exact - found) < 0.01 for _, exact, found, _ in rows)


def plot(rows: Any, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="time", ylabel="magnetisation along x")
    axes.plot(*rows[:, :2].T, label="exact")
    axes.errorbar(rows[:, 0], rows[:, 2], rows[:, 3], fmt="o", markersize=4, label="variational")
    axes.legend()
    figure.savefig(path)


def main() -> int:
    tasks = {"steps": compare_steps, "ground": find_ground_state, "quench": quench}
    parser = argparse.ArgumentParser(prog="python -m bench.science.quantum", description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--model", choices=["ising", "heisenberg"], default="ising", help="for `steps`"
    )
    parser.add_argument("--length", type=int, help="of the Ising chain, or of the square's side")
    parser.add_argument("--j2", type=float, default=0.0)
    parser.add_argument("--dtype", choices=["float64", "complex128"], default="float64")
    parser.add_argument("--density", type=float, default=0.5)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--rounds", type=int, default=5, help="for `steps`")
    parser.add_argument("--samples", type=int, default=1024)
    parser.add_argument("--chains", type=int, default=256)
    parser.add_argument("--netket", metavar="PYTHON", help="an interpreter that has NetKet")
    parser.add_argument("--plot", metavar="FILE", help="draws the quench")
    given = parser.parse_args()
    return 0 if tasks[given.task](given) else 1


if __name__ == "__main__":
    sys.exit(main())
