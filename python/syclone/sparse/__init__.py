"""Sparse matrices whose values are NumPy arrays. `syclone.torch.CSR` adds autograd."""

from syclone.ops.linalg import BlockJacobi
from syclone.pattern import Pattern
from syclone.sparse.csr import CSR
from syclone.sparse.matrix import Solution

__all__ = ["CSR", "BlockJacobi", "Pattern", "Solution"]
