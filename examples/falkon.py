"""Fits a kernel model to the rows of a file, and scores it on their last tenth."""

import argparse

import numpy as np

import syclone
from syclone.science import Falkon


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("x", help="a .npy file of rows")
    parser.add_argument("y", help="a .npy file of their targets")
    parser.add_argument("--sigma", type=float, default=1.0)
    parser.add_argument("--penalty", type=float, default=1e-6)
    parser.add_argument("--centers", type=int, default=1000)
    parser.add_argument("--kernel", default="gaussian")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tune", type=int, default=0, metavar="STEPS")
    given = parser.parse_args()
    model = Falkon(given.sigma, given.penalty, given.centers, given.device, given.kernel)
    try:
        x, y = (np.load(path, mmap_mode="r") for path in (given.x, given.y))
        if x.ndim != 2 or y.shape[:1] != x.shape[:1]:
            raise ValueError(f"expected rows and a target for each: got {x.shape} and {y.shape}")
        split = len(x) * 9 // 10
        fitted, held = (x[:split], y[:split]), (x[split:], y[split:])
        model = model.tune(*fitted, *held, given.tune) if given.tune > 0 else model.fit(*fitted)
        squares = (model.predict(held[0]) - held[1]) ** 2
    except (OSError, EOFError, ValueError, syclone.Error) as error:
        parser.exit(1, f"{error}\n")
    if syclone.ranks.rank() == 0:
        print(f"sigma {model.sigma:.4g}, penalty {model.penalty:.3g}, {model.n_iter_} iterations")
        print(f"mean squared error on the last tenth: {squares.mean():.6g}")


if __name__ == "__main__":
    main()
