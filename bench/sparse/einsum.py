"""Compares one `einsum` with the best that PyTorch, SciPy and pydata's `sparse` offer for it.

The peers get their operands in the form that suits them, such as a tensor unfolded into a matrix.
"""

import argparse
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

import syclone.torch
from bench import matrices, measure
from bench.sparse.operations import to_torch
from syclone.torch import COO, CSR

Peers = dict[str, Callable[[], Any]]


def make_tensor(entries: int) -> tuple[Any, Any, tuple[int, ...]]:
    """Its slices' sizes follow a power law, as in tables of users, items and words."""
    rng, shape = np.random.default_rng(0), (entries // 100, entries // 200, entries // 400)
    places = [
        rng.permutation(size)[(size * rng.random(entries) ** 3).astype(int)] for size in shape
    ]
    coords = np.stack(np.unravel_index(np.unique(np.ravel_multi_index(places, shape)), shape))
    return coords, rng.random(coords.shape[1], np.float32), shape


def tensor_case(name: str, options: argparse.Namespace) -> tuple[str, list[Any], Peers]:
    (coords, values, shape), device = make_tensor(options.entries), options.device
    b, c = (torch.rand(size, options.width, device=device) for size in shape[1:])
    tensor, (i, j, k) = (
        COO(coords, values, shape, device=device),
        torch.tensor(coords, device=device),
    )
    pairs, fibres = np.unique(coords[0] * shape[1] + coords[1], return_inverse=True)
    unfolded = sp.csr_array((values, (fibres, coords[2])))
    in_torch, peers = to_torch(unfolded, device), Peers()
    if name == "ttm":
        peers["torch"] = lambda: in_torch @ c
        if device == "cpu":
            peers["scipy"] = lambda: unfolded @ c.numpy()
        return "ijk,kr->ijr", [tensor, c], peers

    slices = sp.csr_array((values, (coords[0], range(len(values)))), (shape[0], len(values)))
    owners = sp.csr_array(
        (np.ones(len(pairs), "f"), (pairs // shape[1], range(len(pairs)))), (shape[0], len(pairs))
    )
    sums, fibre_sums = to_torch(slices, device), to_torch(owners, device)
    middles = torch.tensor(pairs % shape[1], device=device)
    peers["torch index_add"] = lambda: b.new_zeros(shape[0], options.width).index_add_(
        0, i, b.index_select(0, j).mul_(c.index_select(0, k)).mul_(tensor.values[:, None])
    )
    peers["torch by entries"] = lambda: sums @ b.index_select(0, j).mul_(c.index_select(0, k))
    peers["torch by fibres"] = lambda: fibre_sums @ (in_torch @ c).mul_(b.index_select(0, middles))
    if device == "cpu":
        peers["scipy"] = lambda: owners @ (unfolded @ c.numpy() * b.numpy()[middles.numpy()])
        if options.pydata:
            import sparse

            listed = sparse.COO(coords, values, shape)
            peers["sparse"] = lambda: (
                (listed[..., None] * b.numpy()[:, None] * c.numpy()).sum((1, 2)).todense()
            )
    return "ijk,jr,kr->ir", [tensor, b, c], peers


def matrix_case(name: str, options: argparse.Namespace) -> tuple[str, list[Any], Peers]:
    a = matrices.power_law(options.entries // 9, "float32")
    u, v, w = (torch.rand(a.shape[0], options.width, device=options.device) for _ in range(3))
    mask, matrix = to_torch(a, options.device), CSR(a, device=options.device)

    def sample() -> Any:
        product = torch.sparse.sampled_addmm(mask, u, v.T, beta=0)
        product.values().mul_(mask.values())
        return product

    if name == "sddmm":
        return "ij,ir,jr->ij", [matrix, u, v], {"torch": lambda: sample().values()}
    return "ij,ir,jr,js->is", [matrix, u, v, w], {"torch": lambda: sample() @ w}


CASES = {"mttkrp": tensor_case, "ttm": tensor_case, "sddmm": matrix_case, "sddmm-spmm": matrix_case}


def compare(name: str, options: argparse.Namespace) -> bool:
    equation, operands, peers = CASES[name](name, options)

    def own() -> Any:
        result = syclone.torch.einsum(equation, *operands)
        return result if isinstance(result, torch.Tensor) else result.values

    error = max(
        measure.relative_error(own(), torch.as_tensor(peer()).reshape(own().shape).double())
        for peer in peers.values()
    )
    times = measure.take_turns(
        {"syclone": own, **peers}, measure.timer_for(options.device), options.rounds, 0.05
    )
    ours = times.pop("syclone")
    best = min(times, key=lambda peer: statistics.median(times[peer]))
    print(
        f"{name:11}{statistics.median(ours) * 1e3:8.3f} ms; "
        f"{measure.speed(ours, times[best])} {best}; error {error:.0e}",
        flush=True,
    )
    return error < 1e-5


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse.einsum", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--entries", type=int, default=4_000_000)
    parser.add_argument("--width", type=int, default=32, help="of the dense operands")
    parser.add_argument(
        "--pydata", action="store_true", help="also its `sparse`, which is far slower"
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.filterwarnings("ignore", "Sparse")
    outcomes = [compare(name, options) for name in options.cases or CASES]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
