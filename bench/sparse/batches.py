"""Compares a graph convolution with torch.sparse's, where each batch brings a new graph.

Both sides start from an edge list on the device, of a size that they have not seen, and end with
the gradient of the features.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from bench import measure
from syclone.torch import CSR

DEGREE, WIDTH, GRAPHS = 10, 64, 20

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def make_batch(nodes: int, device: str) -> Batch:
    keys = torch.unique(torch.randint(nodes**2, [DEGREE * nodes], device=device))
    keys = keys[torch.randperm(len(keys), device=device)]
    features = torch.rand(nodes, WIDTH, device=device, requires_grad=True)
    return (
        torch.stack([keys // nodes, keys % nodes]),
        torch.rand(len(keys), device=device),
        features,
    )


def own(edges: torch.Tensor, weights: torch.Tensor, x: torch.Tensor) -> Any:
    return CSR.from_coo(edges[0], edges[1], weights, (len(x), len(x))) @ x


def in_coo(edges: torch.Tensor, weights: torch.Tensor, x: torch.Tensor) -> Any:
    return torch.sparse_coo_tensor(edges, weights, (len(x), len(x))) @ x


def in_csr(edges: torch.Tensor, weights: torch.Tensor, x: torch.Tensor) -> Any:
    return torch.sparse_coo_tensor(edges, weights, (len(x), len(x))).to_sparse_csr() @ x


def compare(nodes: int, options: argparse.Namespace) -> bool:
    wait, is_right = torch.get_device_module(options.device).synchronize, True
    times: dict[Callable[..., Any], list[float]] = {own: [], in_coo: [], in_csr: []}
    for extra in range(GRAPHS):
        batch, gradients = make_batch(nodes + extra, options.device), list[torch.Tensor]()
        for side, seconds in times.items():
            wait()
            start = time.perf_counter()
            y = side(*batch)
            gradients += torch.autograd.grad(y, batch[2], y.detach())
            wait()
            seconds.append(time.perf_counter() - start)
        is_right &= measure.relative_error(gradients[0], gradients[-1]) < 1e-5
    ours = times.pop(own)
    best = min(times.values(), key=statistics.median)
    print(f"{nodes:8} nodes: {statistics.median(ours) * 1e3:.2f} ms; {measure.speed(ours, best)}")
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse.batches", description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    torch.manual_seed(0)
    outcomes = [compare(nodes, options) for nodes in options.nodes]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
