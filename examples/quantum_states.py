"""Finds the ground state of a periodic spin chain by variational Monte Carlo."""

import argparse
import json
from collections.abc import Callable, Sequence

import numpy as np

import syclone
from syclone.science.quantum import (
    Ansatz,
    Estimate,
    MonteCarlo,
    heisenberg,
    ising,
    rbm,
    symmetric_rbm,
)


def plot(history: Sequence[Estimate], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    energies, errors = np.reshape(list(map(tuple, history)), (-1, 2)).T
    axes = figure.add_subplot(xlabel="step", ylabel="energy")
    axes.fill_between(range(len(history)), energies - errors, energies + errors, alpha=0.3)
    axes.plot(energies, linewidth=1)
    figure.savefig(path)


def main() -> None:
    ansatzes: dict[str, Callable[..., Ansatz]] = {"rbm": rbm, "symmetric": symmetric_rbm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--model", choices=["ising", "heisenberg"], default="ising")
    parser.add_argument("--field", type=float, default=1.0, help="of the Ising chain")
    parser.add_argument("--ansatz", choices=ansatzes, default="rbm")
    parser.add_argument("--density", type=int, default=1, help="hidden units for each site")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--samples", type=int, default=1024, help="for each step")
    parser.add_argument("--chains", type=int, default=256)
    parser.add_argument("--chunk", type=int, default=1024)
    parser.add_argument("--rate", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--plot", metavar="FILE", help="draws the energy of each step")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    try:
        ansatz: Ansatz = ansatzes[given.ansatz](given.sites, given.density)
        run = MonteCarlo(
            ising(given.sites, given.field) if given.model == "ising" else heisenberg(given.sites),
            ansatz,
            chains=given.chains,
            chunk=given.chunk,
            device=given.device,
            seed=given.seed,
        )
        history = [run.step(given.samples, given.rate) for _ in range(given.steps)]
        final = run.measure(16 * given.samples)
        if syclone.ranks.rank() > 0:
            return
        print(
            json.dumps({"energy": final.mean, "error": final.error})
            if given.json
            else f"energy {final}"
        )
        if given.plot:
            plot(history, given.plot)
    except (OSError, ValueError, FloatingPointError, syclone.Error) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
