"""Compares the Falkon example with scikit-learn, and the quantum states with NetKet."""

import argparse
import importlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The examples are scripts, which mypy knows by other names.
quantum_states = importlib.import_module("examples.quantum_states")
Falkon = importlib.import_module("examples.falkon").Falkon

FEATURES, SIGMA, PENALTY, NOISE = 20, 4.0, 1e-6, 0.1


def make_rows(count: int, dtype: str, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """A smooth function of all features, with noise."""
    directions = np.random.default_rng(0).standard_normal([FEATURES, 4]) / FEATURES**0.5
    rng = np.random.default_rng(seed)
    x = rng.standard_normal([count, FEATURES], np.float32).astype(dtype)
    return x, (np.sin(x @ directions).sum(1) + NOISE * rng.standard_normal(count)).astype(dtype)


def score(model: Any, x: NDArray[Any], y: NDArray[Any]) -> tuple[float, float]:
    """The seconds that fitting takes, and the mean squared error on new rows."""
    start = time.perf_counter()
    model.fit(x, y)
    seconds = time.perf_counter() - start
    unseen, targets = make_rows(20_000, x.dtype.name, seed=1)
    return seconds, float(np.mean((model.predict(unseen) - targets) ** 2))


def compare_falkon(given: argparse.Namespace) -> None:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    x, y = make_rows(given.rows, given.dtype, seed=2)
    for _ in range(given.rounds):
        features = Nystroem(gamma=0.5 / SIGMA**2, n_components=given.centers, random_state=0)
        ridge = Ridge(PENALTY * len(x), fit_intercept=False, copy_X=False)
        theirs, their_error = score(make_pipeline(features, ridge), x, y)
        model = Falkon(SIGMA, PENALTY, features.components_, given.device)
        ours, error = score(model, x, y)
        print(
            f"Falkon {ours:.2f} s ({model.n_iter_} iterations), error {error:.5f}; "
            f"scikit-learn {theirs:.2f} s, error {their_error:.5f}: {theirs / ours:.2f}x"
        )
        if not error <= 1.01 * their_error:
            sys.exit("Falkon's error is over 1% above scikit-learn's")


def stream_falkon(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, piece = Path(folder, "x.npy"), 100_000
        x = np.lib.format.open_memmap(path, "w+", given.dtype, (given.rows, FEATURES))
        y = np.empty(given.rows, given.dtype)
        for first in range(0, given.rows, piece):
            part = slice(first, first + piece)
            x[part], y[part] = make_rows(len(y[part]), given.dtype, seed=2 + first)
        del x
        model = Falkon(SIGMA, PENALTY, given.centers, given.device)
        seconds, error = score(model, np.load(path, mmap_mode="r"), y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.1f} s, {model.n_iter_} iterations, error {error:.5f}, {peak:.2f} GB resident")
    if not error < 0.1 * y.var():
        sys.exit("the fit explains under 90% of the variance")


def exact_ising_energy(sites: int) -> float:
    return -2 / float(np.sin(np.pi / (2 * sites)))


def compare_states(given: argparse.Namespace) -> None:
    samples, steps = 1024, 300
    for _ in range(given.rounds):
        start = time.perf_counter()
        problem = quantum_states.ising(given.sites), quantum_states.rbm(given.sites)
        run = quantum_states.MonteCarlo(*problem, chains=given.chains, device=given.device)
        run.step(samples)
        warm = time.perf_counter()
        for _ in range(steps - 1):
            run.step(samples)
        end = time.perf_counter()
        sides = {"Syclone": [end - start, end - warm, *run.measure(16 * samples)]}
        if given.netket:
            sizes = map(str, (given.sites, given.chains, samples, steps))
            command = [given.netket, "-P", Path(__file__).with_name("netket_side.py"), *sizes]
            sides["NetKet"] = json.loads(subprocess.check_output(command).splitlines()[-1])
        for name, (whole, later, energy, error) in sides.items():
            miss = abs(energy / exact_ising_energy(given.sites) - 1)
            print(
                f"{name}: {whole:.2f} s, {later:.2f} s after the first step; "
                f"energy {energy:.5f} +- {error:.5f}, off by {miss:.1e}"
            )
            if not miss < 1e-3:
                sys.exit(f"{name}'s energy is wrong")


def main() -> None:
    tasks = {"falkon": compare_falkon, "stream": stream_falkon, "states": compare_states}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks, help="`stream` fits a memory map, without a peer")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--centers", type=int, default=5000)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--chains", type=int, default=256)
    parser.add_argument("--netket", metavar="PYTHON", help="an interpreter that has NetKet")
    given = parser.parse_args()
    tasks[given.task](given)


if __name__ == "__main__":
    main()
