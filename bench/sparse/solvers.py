"""Compares CG under `Multigrid` with pyamg's smoothed aggregation, on Poisson problems in float64.

Whole times begin at SciPy's matrix, so they hold the analysis, compiling and the set-up.
"""

import argparse
import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bench import matrices, measure
from syclone.sparse import Multigrid
from syclone.torch import CSR

TOLERANCE = 1e-8
OPTIONS: dict[str, Any] = {"preconditioner": Multigrid(), "tolerance": TOLERANCE}


def timed(solve: Callable[[], tuple[Any, int]], a: Any, b: Any) -> tuple[float, int]:
    gc.collect()  # So that no pattern keeps its work.
    start = time.perf_counter()
    x, iterations = solve()
    seconds = time.perf_counter() - start
    if not np.linalg.norm(a @ x - b) <= 1.01 * TOLERANCE * np.linalg.norm(b):
        sys.exit("a residual is above the tolerance")
    return seconds, iterations


def compare(a: Any, options: argparse.Namespace) -> str:
    b = np.random.default_rng(0).standard_normal(a.shape[0])
    side = torch.tensor(b, device=options.device)

    def own() -> tuple[Any, int]:
        found = CSR(a, device=options.device).solve_and_report(side, "cg", **OPTIONS)
        return found.x.cpu().numpy(), found.iterations

    def peer() -> tuple[Any, int]:
        import pyamg

        residuals: list[float] = []
        x = pyamg.smoothed_aggregation_solver(a).solve(
            b, tol=TOLERANCE, accel="cg", residuals=residuals
        )
        return x, len(residuals) - 1

    sides = (own, peer) if options.device == "cpu" else (own,)
    rounds = [[timed(solve, a, b) for solve in sides] for _ in range(options.rounds)]
    wholes = [[each[place][0] for each in rounds] for place in range(len(sides))]
    line = f"whole {statistics.median(wholes[0]):.3f} s, {rounds[0][0][1]} iterations; "
    if len(sides) > 1:
        line += (
            f"pyamg {statistics.median(wholes[1]):.3f} s, {rounds[0][1][1]}: "
            f"{measure.speed(*wholes)}; "
        )

    matrix = CSR(a, requires_grad=True, device=options.device)
    x = matrix.solve(side.requires_grad_(), "cg", **OPTIONS)
    phases: dict[str, Callable[[], Any]] = {
        "solve": lambda: matrix.solve(side, "cg", **OPTIONS),
        "gradient": lambda: torch.autograd.grad(
            x, [matrix.values, side], side.detach(), retain_graph=True
        ),
    }
    # The matrix is symmetric, so the right side's gradient is the solution.
    if measure.relative_error(phases["gradient"]()[1], x.detach()) > 1e-6:
        sys.exit("the gradient is wrong")
    times = measure.take_turns(phases, measure.timer_for(options.device), 1, 0)
    return line + ", ".join(f"{name} {each[0] * 1e3:.1f} ms" for name, each in times.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse.solvers", description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--rows", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--axes", type=int, nargs="+", default=[2, 3])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    for axes in options.axes:
        for rows in options.rows:
            a = matrices.poisson(rows, "float64", axes)
            print(f"{axes}-D {a.shape[0]:8}: {compare(a, options)}", flush=True)


if __name__ == "__main__":
    main()
