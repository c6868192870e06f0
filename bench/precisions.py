"""Measures what storing numbers in less space gains: the accessor, block-Jacobi and pruning."""

import argparse
import itertools
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch.utils.dlpack import from_dlpack

import syclone
from bench import matrices, measure
from syclone import ops
from syclone.sparse import BlockJacobi
from syclone.torch import CSR

Runs = dict[str, Callable[[], Any]]


def report(title: str, runs: Runs, options: argparse.Namespace, *, is_long: bool = False) -> None:
    """Gives the first side's time, and its speed against each other one."""
    if is_long:
        rounds = [[timeit.timeit(run, number=1) for run in runs.values()] for _ in range(3)]
        times = dict(zip(runs, map(list, zip(*rounds, strict=True)), strict=True))
    else:
        times = measure.take_turns(runs, measure.timer_for(options.device), options.rounds, 0.05)
    own = times.pop(next(iter(runs)))
    speeds = ", ".join(f"{measure.speed(own, theirs)} {name}" for name, theirs in times.items())
    print(f"{title}: {statistics.median(own) * 1e3:.3f} ms, {speeds}", flush=True)


def runner(
    graph: syclone.Graph, feeds: dict[str, Any], options: argparse.Namespace
) -> Callable[[], Any]:
    session = syclone.Session(graph, options.device, options.threads)
    out = {"y": from_dlpack(session.run(None, feeds)[0]).clone()}
    stream = torch.cuda.current_stream() if options.device == "cuda" else None
    return lambda: session.run(None, feeds, out=out, stream=stream)[0]


def accessor(options: argparse.Namespace) -> bool:
    rng, size = np.random.default_rng(0), options.rows
    side = int((32 * size) ** 0.5)
    cases = {
        "SpMV, Poisson": matrices.poisson(size, "float32"),
        "SpMV, power law": matrices.power_law(size, "float32"),
        "dot": rng.standard_normal(16 * size, "float32"),
        "GEMV": rng.standard_normal((side, side), "float32"),
    }
    is_right = True
    for name, a in cases.items():
        x = rng.standard_normal(a.shape[-1], "float32")
        exact = torch.tensor(a.astype("float64") @ x)
        left = (
            CSR(a, device=options.device) if sp.issparse(a) else torch.tensor(a).to(options.device)
        )
        feeds: dict[str, Any] = {"a": left, "x": torch.tensor(x).to(options.device)}
        runs = {
            label: runner(
                syclone.trace(partial(ops.matvec, arithmetic=arithmetic), a=a, x=x), feeds, options
            )
            for label, arithmetic in (("wide", "float64"), ("fp32", "storage"))
        }
        peer = left.to_torch(torch.int32) if isinstance(left, CSR) else left
        runs["PyTorch"] = partial(torch.matmul, peer, feeds["x"])
        wide, plain = (measure.relative_error(runs[key](), exact) for key in ("wide", "fp32"))
        is_right &= wide <= plain < measure.FP32_BOUND
        report(f"{name}, error {wide:.1e} against {plain:.1e}", runs, options)
    return is_right


def block_jacobi(options: argparse.Namespace) -> bool:
    """Diffusion whose coefficient jumps more and more from one end of the grid to the other."""
    rng, grid = np.random.default_rng(0), matrices.poisson(options.rows, "float64")
    size, is_right = grid.shape[0], True
    edges = sp.triu(grid, 1).tocoo()
    edges.data *= 10 ** (rng.uniform(-1, 1, edges.nnz) * 2 * edges.row / size)
    edges = sp.csr_array(edges + edges.T)
    b = rng.standard_normal(size)
    mass = 0.1 * sp.eye_array(size)
    for name, matrix in (
        ("Poisson", grid + mass),
        ("jumps", edges - sp.diags_array(edges.sum(1)) + mass),
    ):
        a, side = CSR(matrix, device=options.device), torch.tensor(b).to(options.device)
        runs: Runs = {
            label: partial(
                a.solve_and_report,
                side,
                "cg",
                tolerance=1e-8,
                preconditioner=BlockJacobi(16, adaptive),
            )
            for label, adaptive in (("adaptive", True), ("float64", False))
        }
        own, full = (run() for run in runs.values())
        is_right &= bool(
            np.linalg.norm(matrix @ own.x.cpu().numpy() - b) < 2e-8 * np.linalg.norm(b)
        )
        title = f"CG, {name}, {own.iterations} iterations against {full.iterations}, {own.formats}"
        report(title, runs, options, is_long=True)
    return is_right


def pruning(options: argparse.Namespace) -> bool:
    """The dense form is the same model before pruning, as dense kernels take zeros no faster."""
    rng, is_right = np.random.default_rng(0), True
    sizes = [options.width // 2, options.width, options.width, options.width // 2]
    dense = [
        rng.standard_normal(shape, "float32") / shape[0] ** 0.5
        for shape in itertools.pairwise(sizes)
    ]
    pruned = [w * (abs(w) > np.quantile(abs(w), options.sparsity)) for w in dense]

    def network(weights: list[Any], x: Any, relu: Callable[[Any], Any] = ops.relu) -> Any:
        for index, w in enumerate(weights):
            x = (relu(x) if index else x) @ w + w[0]
        return x

    for batch in options.batches:
        x = rng.standard_normal((batch, sizes[0]), "float32")
        feeds = {"x": torch.tensor(x).to(options.device)}
        runs = {
            label: runner(
                syclone.Graph(bytes(syclone.trace(partial(network, weights), x=x))), feeds, options
            )
            for label, weights in (("pruned", pruned), ("dense", dense))
        }
        exact = torch.tensor(network(pruned, x.astype("float64"), lambda x: x.clip(0)))
        error = measure.relative_error(runs["pruned"](), exact)
        is_right &= error < measure.FP32_BOUND
        report(f"pruned MLP, batch {batch}, error {error:.0e}", runs, options)
    return is_right


PARTS = {"accessor": accessor, "block-jacobi": block_jacobi, "pruning": pruning}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.precisions", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=2048, help="of the MLP's hidden layers")
    parser.add_argument("--sparsity", type=float, default=0.95)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 64, 512])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    wrong = [part for part in options.parts or PARTS if not PARTS[part](options)]
    if wrong:
        print(f"WRONG: {wrong}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
