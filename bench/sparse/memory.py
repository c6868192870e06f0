"""Measures the host's peak memory for sparse operations with their backward passes.

It is counted from the moment that SciPy's matrix exists, and includes the analysis of the patterns.
"""

import argparse
import multiprocessing
from pathlib import Path

import torch

from bench import matrices
from syclone.torch import CSR


def resident_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measure(kind: str, rows: int, squares: bool) -> tuple[int, int]:
    """Gives the entries of the matrix and of its square, if that is computed, and the bytes."""
    matrix = getattr(matrices, kind)(rows, "float32")
    x = torch.ones(matrix.shape[0], requires_grad=True)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_bytes("VmRSS")
    a = CSR(matrix, requires_grad=True)
    b = a @ a if squares else 2 * a + a.T
    (b @ a.solve_triangular(x)).sum().backward()
    return a.nnz + squares * b.nnz, resident_bytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.sparse.memory", description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000_000, 10_000_000])
    for rows in parser.parse_args().rows:
        for kind, squares in (("poisson", False), ("power_law", False), ("poisson", True)):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                entries, size = pool.apply(measure, (kind, rows, squares))
            title = f"{kind:10}{rows:9} {'A @ A' if squares else '2 A + A.T':10}"
            print(f"{title}{size >> 20:6} MiB, {size / entries:.0f} bytes an entry", flush=True)


if __name__ == "__main__":
    main()
