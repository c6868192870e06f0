"""Compares Falkon with scikit-learn's `Nystroem` and `Ridge`."""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_sample_image
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

from syclone.science import Falkon

Data = tuple[NDArray[Any], NDArray[Any]]

HELD_OUT = 10_000
FEATURES, SIGMA, PENALTY, NOISE = 20, 4.0, 1e-6, 0.1


def make_rows(count: int, dtype: str, seed: int) -> Data:
    """A smooth function of all features, with noise."""
    directions = np.random.default_rng(0).standard_normal([FEATURES, 4]) / FEATURES**0.5
    rng = np.random.default_rng(seed)
    x = rng.standard_normal([count, FEATURES], np.float32).astype(dtype)
    return x, (np.sin(x @ directions).sum(1) + NOISE * rng.standard_normal(count)).astype(dtype)


def read_photo() -> Data:
    """A pixel's brightness, from the 24 pixels around it."""
    grey = load_sample_image("china.jpg").mean(2)
    patches = np.lib.stride_tricks.sliding_window_view(grey, (5, 5)).reshape(-1, 25)
    return np.delete(patches, 12, 1), patches[:, 12]


def read_diamonds() -> Data:
    """The logarithm of a diamond's price, from nine features. It needs plotnine."""
    from plotnine.data import diamonds

    codes = {name: diamonds[name].cat.codes for name in ("cut", "color", "clarity")}
    return diamonds.assign(**codes).drop(columns="price").to_numpy(float), np.log(
        diamonds.price.to_numpy()
    )


DATA: dict[str, Callable[[], Data]] = {
    "photo": read_photo,
    "diamonds": read_diamonds,
    "smooth": lambda: make_rows(300_000, "float64", 2),
}


def score(model: Any, fitted: Data, held: Data) -> tuple[float, float]:
    """The seconds that fitting takes, and the mean squared error on new rows."""
    start = time.perf_counter()
    model.fit(*fitted)
    return time.perf_counter() - start, float(np.mean((model.predict(held[0]) - held[1]) ** 2))


def compare_falkon(given: argparse.Namespace) -> None:
    from bench import measure  # It imports PyTorch, which would count as `stream`'s memory.

    x, y = (scale(each).astype(given.dtype) for each in DATA[given.data]())
    held, rest = np.split(np.random.default_rng(0).permutation(len(x)), [HELD_OUT])
    for count in given.rows:
        rows, rounds = rest[:count], []
        data = (x[rows], y[rows]), (x[held], y[held])
        for _ in range(given.rounds):
            features = Nystroem(gamma=0.5 / SIGMA**2, n_components=given.centers, random_state=0)
            peer = score(make_pipeline(features, Ridge(PENALTY * len(rows), copy_X=False)), *data)
            model = Falkon(SIGMA, PENALTY, features.components_, given.device)
            rounds.append((*score(model, *data), *peer))
        ours, errors, theirs, their_errors = map(list, zip(*rounds, strict=True))
        print(
            f"{len(rows):7} rows: {model.solver_} {statistics.median(ours):.2f} s, "
            f"error {errors[0]:.5f}; "
            f"scikit-learn {statistics.median(theirs):.2f} s, {their_errors[0]:.5f}: "
            f"{measure.speed(ours, theirs)}",
            flush=True,
        )
        if not errors[0] <= 1.01 * their_errors[0]:
            sys.exit("Falkon's error is over 1% above scikit-learn's")


def stream_falkon(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, piece = Path(folder, "x.npy"), 100_000
        x = np.lib.format.open_memmap(path, "w+", given.dtype, (max(given.rows), FEATURES))
        y = np.empty(len(x), given.dtype)
        for first in range(0, len(x), piece):
            part = slice(first, first + piece)
            x[part], y[part] = make_rows(len(y[part]), given.dtype, seed=2 + first)
        del x
        model = Falkon(SIGMA, PENALTY, given.centers, given.device)
        seconds, error = score(
            model, (np.load(path, mmap_mode="r"), y), make_rows(HELD_OUT, given.dtype, seed=1)
        )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.1f} s, {model.n_iter_} iterations, error {error:.5f}, {peak:.2f} GB resident")
    if not error < 0.1 * y.var():
        sys.exit("the fit explains under 90% of the variance")


def main() -> None:
    tasks = {"compare": compare_falkon, "stream": stream_falkon}
    parser = argparse.ArgumentParser(prog="python -m bench.science.falkon", description=__doc__)
    parser.add_argument("task", choices=tasks, help="`stream` fits a memory map, without a peer")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 40_000, 200_000])
    parser.add_argument("--centers", type=int, default=1000)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--data", choices=DATA, default="photo")
    given = parser.parse_args()
    tasks[given.task](given)


if __name__ == "__main__":
    main()
