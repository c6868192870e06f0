"""Runs and trains PyTorch modules with Syclone's kernels.

`convert(module)` and `torch.compile(module, backend="syclone")` take the same route: Dynamo
captures a graph, each region of it that has lowerings becomes a Syclone graph, and the rest stays.
"""

from syclone.torch.compiler import backend
from syclone.torch.conversion import convert
from syclone.torch.settings import FallbackWarning
from syclone.torch.sparse import COO, CSR
from syclone.torch.sparse_functions import einsum, solve
from syclone.torch.weights import weights_changed

__all__ = [
    "COO",
    "CSR",
    "FallbackWarning",
    "backend",
    "convert",
    "einsum",
    "solve",
    "weights_changed",
]
