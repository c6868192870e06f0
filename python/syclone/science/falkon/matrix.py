"""The kernel matrix of any rows and the centres. It is made a block at a time, and never kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

import syclone
from syclone import ops, ranks
from syclone.ops import Value
from syclone.science.falkon.kernels import Kernel, squared_distances
from syclone.science.programs import Array, Gradient, Program, run_once


@dataclass(frozen=True)
class Basis:
    """The functions that a model sums: a kernel at each centre, and then any constant."""

    kernel: Kernel
    centers: Any
    sigma: Array
    has_constant: bool

    @property
    def size(self) -> int:
        return int(self.centers.shape[0]) + self.has_constant

    @property
    def penalized(self) -> Array:
        """One for each centre, and zero for the constant."""
        return np.float64(np.arange(self.size) < self.centers.shape[0])  # type: ignore[return-value]


class KernelMatrix:
    """Products with K, which has a column for each basis function. W holds the rows' weights.

    Sums over the rows are divided among the ranks.
    """

    def __init__(self, basis: Basis, dtype: str, device: str) -> None:
        self.basis, self.dtype = basis, dtype
        centers = basis.centers[np.arange(basis.size) % basis.centers.shape[0]]
        self._is_sparse, self._columns = sp.issparse(centers), None
        if self._is_sparse and basis.sigma.ndim == 0:
            # Features that no centre has count only through their norm, which is one more.
            self._columns = np.unique(centers.indices)
            centers = sp.hstack([centers[:, self._columns], sp.csr_array((basis.size, 1))], "csr")
        is_centered = basis.kernel.is_radial and not self._is_sparse
        self._middle = centers.mean(0, np.float64) if is_centered else 0
        self._centers = (centers - self._middle).astype(dtype)
        self.features = centers.shape[1]
        #: About how many multiply-adds an element costs.
        self.cost = 60 + (centers.nnz / basis.size if self._is_sparse else self.features)

        rows = {"x": (dtype, ["n", self.features]), "sigma": (dtype, basis.sigma.shape)}
        weighted = rows | {"weights": (dtype, ["n", 1])}
        targets, v = (dtype, ["n", "outputs"]), (dtype, [basis.size, "outputs"])
        self._times = Program(lambda x, sigma, v: self._block(x, sigma) @ v, device, **rows, v=v)
        self._residual = Program(self._residual_of, device, **weighted, targets=targets, v=v)
        self._slope = Gradient(
            self._form_of, "sigma", device, **weighted, targets=targets, u=v, v=v
        )
        self._device_name, self._weighted = device, weighted

        place = self._times.session
        self.device = place.device
        # A block stays in the CPU's caches, or is large enough to fill a GPU.
        block_bytes = 1 << 29 if self.device.is_gpu else place.threads << 21
        self._block_rows = max(
            block_bytes // self._centers.dtype.itemsize // (basis.size + self.features), 1
        )

    def of_centers(self) -> Any:
        """Its rows for the centres, on the device. The constant has that of the first."""
        x = self._centers.toarray() if self._is_sparse else self._centers
        sigma = self.basis.sigma.astype(self.dtype)
        return run_once(
            self._block, self._device_name, x=syclone.to_device(x, self.device), sigma=sigma
        )

    def times(self, x: Any, v: Array) -> Array:
        """K v"""
        blocks = self._blocks(range(x.shape[0]), x, v=v)
        return np.concatenate([self._times(**feeds) for feeds in blocks])

    def residual(self, x: Any, weights: Array, targets: Array, v: Array) -> Array:
        """K'W(K v - targets)"""
        blocks = self._own_blocks(x, {"weights": weights, "targets": targets}, v=v)
        return ranks.sum(sum((self._residual(**feeds) for feeds in blocks), np.zeros(v.shape)))

    def slope(self, x: Any, weights: Array, targets: Array, u: Array, v: Array) -> Array:
        """The gradient of (K u)'W(K v - targets) for sigma."""
        blocks = self._own_blocks(x, {"weights": weights, "targets": targets}, u=u, v=v)
        return ranks.sum(sum((self._slope(**feeds)[1] for feeds in blocks), 0 * self.basis.sigma))

    def gram(self, x: Any, weights: Array, factor: Any = None) -> Any:
        """F'W F on the device, where F is K, or K inverse(factor')."""
        # Deep products spend less on adding to the total.
        rows = max(self._block_rows, min(4096, (1 << 24) // self.features + 1))
        total = syclone.to_device(np.zeros([self.basis.size] * 2), self.device)
        extra = {} if factor is None else {"factor": factor}
        squares = dict.fromkeys(["total", *extra], (self.dtype, total.shape))
        add = Program(self._add_gram, self._device_name, **self._weighted, **squares)
        with add.session:  # Its workspace is several times the result, so it is not kept.
            for feeds in self._blocks(ranks.part(x.shape[0]), x, {"weights": weights}, rows):
                total = add(**feeds, total=total, **extra)
        return (
            syclone.to_device(ranks.sum(total.numpy()), self.device) if ranks.count() > 1 else total
        )

    def _block(self, x: Value, sigma: Value) -> Any:
        kernel, centers = self.basis.kernel, ops.constant(self._centers)
        x, centers = x / sigma, centers / sigma
        if not self._is_sparse:
            values = kernel(squared_distances(x, centers) if kernel.is_radial else x @ centers.T)
        elif kernel.is_radial:
            norms = ops.sum(x * x, 1, keepdims=True) + ops.sum(centers * centers, 1)
            values = kernel(norms - 2 * (x @ centers.T))
        else:
            values = kernel(x @ centers.T)
        return (
            ops.where(self.basis.penalized > 0, values, 1.0) if self.basis.has_constant else values
        )

    def _residual_of(self, x: Value, sigma: Value, weights: Value, targets: Value, v: Value) -> Any:
        block = self._block(x, sigma)
        return block.T @ (weights * (block @ v - targets))

    def _form_of(
        self, x: Value, sigma: Value, weights: Value, targets: Value, u: Value, v: Value
    ) -> Value:
        block = self._block(x, sigma)
        return ops.sum(weights * (block @ u) * (block @ v - targets))

    def _add_gram(
        self, x: Value, sigma: Value, weights: Value, total: Value, factor: Value | None = None
    ) -> Any:
        features = (self._block(x, sigma) * ops.sqrt(weights)).T
        features = features if factor is None else ops.solve_triangular(factor, features)
        return total + features @ features.T

    def _own_blocks(
        self, x: Any, data: dict[str, Array], **shared: Any
    ) -> Iterator[dict[str, Array]]:
        return self._blocks(ranks.part(x.shape[0]), x, data, **shared)

    def _blocks(
        self,
        rows: range,
        x: Any,
        data: dict[str, Array] | None = None,
        step: int = 0,
        **shared: Array,
    ) -> Iterator[dict[str, Array]]:
        """Gives the feeds of each block. `data` has a row for each of `x`."""
        step = step or self._block_rows
        shared = {
            name: np.asarray(y, self.dtype)
            for name, y in (shared | {"sigma": self.basis.sigma}).items()
        }
        for first in rows[::step]:
            block = slice(first, min(first + step, rows.stop))
            parts = {"x": self._arrange(x[block])} | {
                name: y[block] for name, y in (data or {}).items()
            }
            yield shared | {name: np.asarray(y, self.dtype) for name, y in parts.items()}

    def _arrange(self, x: Any) -> Any:
        if self._columns is None:
            return (x.toarray() if sp.issparse(x) else x) - self._middle
        others = sp.csr_array(x, dtype=np.float64, copy=True)
        others.sum_duplicates()
        known = others[:, self._columns].toarray()
        others.data = np.where(np.isin(others.indices, self._columns), 0, others.data**2)
        return np.column_stack([known, np.sqrt(others.sum(1))])
