"""Sparse tensors whose values are NumPy arrays. `syclone.torch` has them with autograd."""

from syclone.ops.solvers import BlockJacobi, IncompleteCholesky, IncompleteLU, Multigrid
from syclone.pattern import Pattern
from syclone.sparse.csr import COO, CSR
from syclone.sparse.functions import solve
from syclone.sparse.solving import Factor, Solution

__all__ = [
    "COO",
    "CSR",
    "BlockJacobi",
    "Factor",
    "IncompleteCholesky",
    "IncompleteLU",
    "Multigrid",
    "Pattern",
    "Solution",
    "solve",
]
