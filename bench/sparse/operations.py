"""Compares `syclone.torch.CSR` with torch.sparse and, on the CPU, with SciPy.

The peers have 32-bit indices, and a triangle that was taken beforehand. The mode "once" includes
the analysis: both sides start from the arrays of a matrix that they have not seen, on the device.
"""

import argparse
import itertools
import multiprocessing
import statistics
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import spsolve_triangular

from bench import matrices, measure
from syclone.torch import CSR

MATRICES: dict[str, Callable[..., Any]] = {
    "poisson": matrices.poisson,
    "poisson-3d": partial(matrices.poisson, axes=3),
    "power-law": matrices.power_law,
}
MODES = ("once", "forward", "backward")
OPERATIONS = ("spmv", "spmm", "sddmm", "spgemm", "sum", "triangular")

#: A hub's square is dense, and torch.sparse's gradient has the pattern of a cube. So for products
#: with itself, the graph has fewer nodes by these factors.
SQUARED_GRAPH_SHARES = {"once": 20, "forward": 20, "backward": 200}


@dataclass
class Case:
    operands: list[Any]  #: SciPy's matrices, and arrays.
    own: Callable[..., Any]
    in_torch: Callable[..., Any]
    in_scipy: Callable[..., Any] | None
    constant: int = 0  #: How many of the first operands need no gradient.


def make_case(operation: str, a: Any, width: int) -> Case:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((a.shape[0], width), a.dtype)
    vector = x[:, 0].copy()

    def times(left: Any, right: Any) -> Any:
        return left @ right

    if operation in ("spmv", "spmm", "spgemm"):
        other = {"spmv": vector, "spmm": x, "spgemm": 0.5 * a}[operation]
        return Case([a, other], times, times, times)
    if operation == "sddmm":
        return Case(
            [a, x, x[::-1].copy()],
            lambda a, u, v: a.sample(u, v.T),
            lambda a, u, v: torch.sparse.sampled_addmm(a, u, v.T, beta=0),
            None,
            constant=1,
        )
    if operation == "sum":
        shifted = a[:, np.roll(np.arange(a.shape[1]), 1)].sorted_indices()
        return Case(
            [a, shifted],
            lambda a, b: 2 * a + b,
            lambda a, b: torch.add(b, a, alpha=2),
            lambda a, b: 2 * a + b,
        )
    return Case(
        [sp.csr_array(sp.tril(a)), vector],
        lambda a, b: a.solve_triangular(b),
        lambda a, b: torch.triangular_solve(b[:, None], a, upper=False).solution[:, 0],
        spsolve_triangular,
    )


def to_torch(x: Any, device: str, index_type: torch.dtype = torch.int32) -> torch.Tensor:
    if not sp.issparse(x):
        return torch.tensor(x, device=device)
    offsets, indices = (torch.tensor(each, dtype=index_type) for each in (x.indptr, x.indices))
    return torch.sparse_csr_tensor(offsets, indices, torch.tensor(x.data), x.shape).to(device)


def to_host(x: Any) -> Any:
    if isinstance(x, CSR):
        return x.to_scipy()
    if not isinstance(x, torch.Tensor):
        return x
    x = x.detach().cpu()
    if x.layout == torch.strided:
        return x.numpy()
    x = x.to_sparse_csr()
    return sp.csr_array((x.values(), x.col_indices(), x.crow_indices()), x.shape)


def difference(own: Any, peer: Any) -> float:
    """On Syclone's pattern, since torch.sparse gives some gradients on a larger one."""
    a, b = to_host(own), to_host(peer)
    if sp.issparse(a):
        b.sum_duplicates()  # Lets the search below bisect.
        a, b = a.data, b[own.pattern.row_indices, own.pattern.indices]
    return float(np.linalg.norm(np.float64(a - b)) / np.linalg.norm(np.float64(b)))


def with_backward(
    function: Callable[..., Any], operands: list[Any], constant: int
) -> Callable[[], Any]:
    """The result is its own seed, as for half its squared norm."""
    leaves = [(x.values if isinstance(x, CSR) else x).requires_grad_() for x in operands[constant:]]

    def run() -> Any:
        result = function(*operands)
        result = result.values if isinstance(result, CSR) else result
        return torch.autograd.grad(result, leaves, result.detach())

    return run


def backward_peers(case: Case, operation: str, device: str) -> dict[str, Callable[[], Any]]:
    """The fastest of torch.sparse's layouts, each with its operator and with `sparse.mm`."""
    functions = {"": case.in_torch}
    if operation in ("spmm", "spgemm"):
        functions[" mm"] = torch.sparse.mm
    if operation == "spmv":
        functions[" mm"] = lambda a, x: torch.sparse.mm(a, x[:, None])[:, 0]
    peers = {}
    for layout in ("csr", "coo"):
        for name, function in functions.items():
            operands = [
                to_torch(x, device, torch.int32 if layout == "csr" else torch.int64)
                for x in case.operands
            ]
            if layout == "coo":
                operands = [x.to_sparse() if x.is_sparse_csr else x for x in operands]
            run = with_backward(function, operands, case.constant)
            try:
                layouts = [x.layout for x in run()]
            except RuntimeError:  # It has no such gradient, or one that is dense and too large.
                continue
            if layouts.count(torch.strided) == sum(not sp.issparse(x) for x in case.operands):
                peers[f"torch {layout}{name}"] = run

    def seconds(name: str) -> float:
        start = time.perf_counter()
        peers[name]()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    return {name: peers[name] for name in sorted(peers, key=seconds)[:1]}


def from_arrays(function: Callable[..., Any], operands: list[torch.Tensor]) -> Any:
    """The last call's patterns are gone before the next makes its own."""
    return function(*(CSR(x) if x.is_sparse_csr else x for x in operands))


def compare(
    operation: str, a: Any, mode: str, options: argparse.Namespace
) -> tuple[bool, float | None]:
    case, device = make_case(operation, a, options.width), options.device
    backward = mode == "backward"
    given = [to_torch(x, device) for x in case.operands]
    run: Callable[[], Any] = partial(from_arrays, case.own, given)
    if mode != "once":
        own = [
            CSR(x, device=device) if sp.issparse(x) else y
            for x, y in zip(case.operands, given, strict=True)
        ]
        run = with_backward(case.own, own, case.constant) if backward else partial(case.own, *own)
    if backward:
        peers = backward_peers(case, operation, device)
    else:
        peers = {"torch": partial(case.in_torch, *given)}
        if device == "cpu" and case.in_scipy:
            peers["scipy"] = partial(case.in_scipy, *case.operands)
    found = run()

    errors = [0.0]
    if backward:
        found = [
            x.with_values(g) if isinstance(x, CSR) else g
            for x, g in zip(own[case.constant :], found, strict=True)
        ]
    for peer in peers.values():
        errors += map(difference, found, peer()) if backward else [difference(found, peer())]
    del found
    is_right = max(errors) < 200 * np.finfo(a.dtype).eps

    times = measure.take_turns(
        {"syclone": run, **peers}, measure.timer_for(device), options.rounds, 0.05
    )
    ours = times.pop("syclone")
    line = f"{statistics.median(ours) * 1e3:8.3f} ms, "
    if not times:
        print(line + "torch.sparse has none that fits", flush=True)
        return True, None
    best = min(times, key=lambda name: statistics.median(times[name]))
    print(
        line
        + f"{measure.speed(ours, times[best])} {best}; error {max(errors):.0e}"
        + ("" if is_right else "  WRONG"),
        flush=True,
    )
    return is_right, measure.ratios(ours, times[best]).median


def run_case(
    name: str, operation: str, mode: str, options: argparse.Namespace
) -> tuple[bool, float | None]:
    torch.set_num_threads(options.threads)
    warnings.filterwarnings("ignore", "Sparse|torch.triangular_solve")
    share = SQUARED_GRAPH_SHARES[mode] if (name, operation) == ("power-law", "spgemm") else 1
    print(f"{name:11}{operation:11}{mode:9}", end="")
    return compare(operation, MATRICES[name](options.rows // share, options.dtype), mode, options)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse", description=__doc__)
    parser.add_argument("operations", nargs="*", choices=OPERATIONS, help="default: all")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--matrices", nargs="+", choices=MATRICES, default=["poisson", "power-law"])
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--dtype", default="float32", choices=("float32", "float64"))
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=32, help="of dense operands")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    all_right, speeds = True, defaultdict[str, list[float]](list)
    for name, operation, mode in itertools.product(
        options.matrices, options.operations or OPERATIONS, options.modes
    ):
        if options.device == "cuda":
            is_right, speed = run_case(name, operation, mode, options)
        else:  # A process each, since torch.sparse's products here do not give their memory back.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                is_right, speed = pool.submit(run_case, name, operation, mode, options).result()
        all_right &= is_right
        speeds[mode] += [speed] if speed else []
    for mode, found in speeds.items():
        if found:
            mean = statistics.geometric_mean(found)
            print(f"{mode}: geometric mean {mean:.2f}x, lowest {min(found):.2f}x")
    return 0 if all_right else 1
