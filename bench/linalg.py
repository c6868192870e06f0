"""Compares dense linear algebra in float64 with PyTorch's."""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch

import syclone
from bench import measure
from syclone import ops

#: Of a positive definite matrix and a general one.
CASES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "product": (lambda a, b: a @ b, lambda a, b: a @ b),
    "cholesky": (lambda a, b: ops.cholesky(a), lambda a, b: torch.linalg.cholesky(a)),
    "solve": (lambda a, b: ops.solve(b, a[0]), lambda a, b: torch.linalg.solve(b, a[0])),
}


def compare(name: str, a: torch.Tensor, b: torch.Tensor, options: argparse.Namespace) -> bool:
    own, peer = CASES[name]
    square = "float64", list(a.shape)
    session = syclone.Session(
        syclone.trace(own, a=square, b=square), options.device, options.threads
    )
    sides = {"syclone": lambda: session.run(None, {"a": a, "b": b})[0], "torch": lambda: peer(a, b)}
    error = measure.relative_error(sides["syclone"](), sides["torch"]())
    ours, theirs = measure.take_turns(
        sides, measure.timer_for(options.device), options.rounds, 0.05
    ).values()
    print(
        f"{name:9}{statistics.median(ours) * 1e3:9.2f} ms; {measure.speed(ours, theirs)}; "
        f"error {error:.0e}",
        flush=True,
    )
    return error < 1e-8  # A random matrix's condition grows with its size.


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.linalg", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--size", type=int, default=5000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    b = torch.randn(options.size, options.size, dtype=torch.float64, device=options.device)
    a = b @ b.T / options.size + torch.eye(options.size, device=options.device)
    outcomes = [compare(name, a, b, options) for name in options.cases or CASES]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
