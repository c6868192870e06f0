"""Solving (K'W K + penalty C) coef = b, where C is the kernel matrix of the centres.

With the Cholesky factor L L' = C, the features F = K inverse(L') have the covariance F'W F, and
R R' = F'W F + penalty I makes R'L' a factor of the whole matrix. From all rows, that solves it.
From a sample, it preconditions conjugate gradients.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import syclone
from syclone import ops, ranks
from syclone.ops import Value
from syclone.science.falkon.matrix import Basis, KernelMatrix
from syclone.science.programs import Array, Program, add_to_diagonal, agreed, run_once

_EPSILON = {dtype: float(np.finfo(dtype).eps) for dtype in ("float32", "float64")}
_SAMPLE_PER_CENTER = 8
_USUAL_ITERATIONS = 25

# Below these penalties, the jitter that covers the rounding of K in float32, or that of K'K, would
# smooth the model.
_LEAST_FOR_FLOAT32 = 1e-5
_LEAST_FOR_PLAIN_GRAM = 3e-7


@dataclass(frozen=True)
class Options:
    penalty: float
    solver: str
    tol: float | None
    max_iter: int
    device: str


class System:
    """`weigh` must come before `solve`. `matrix` is K, in the type that serves the penalty."""

    def __init__(self, basis: Basis, x: Any, options: Options) -> None:
        self._x, self._options, self.iterations = x, options, 0
        self.matrix = self._exact = KernelMatrix(basis, "float64", options.device)
        size, rows, penalized = basis.size, x.shape[0], basis.penalized
        of_centers = self._exact.of_centers()
        scale = float(np.mean(of_centers.numpy().diagonal()))
        if not np.isfinite(scale):
            raise ValueError("the kernel overflows: scale the features, or raise sigma")
        penalty = options.penalty / scale
        self._whitens_rows = penalty < _LEAST_FOR_PLAIN_GRAM

        # In multiply-adds for each element of K.
        direct_cost, iteration_cost = size * (1 if self._whitens_rows else 0.5), self._exact.cost
        self._break_even = max(int(direct_cost / iteration_cost), 1)
        sample_share = (_SAMPLE_PER_CENTER + 1) * size / rows
        is_cheaper = self._break_even * (1 - sample_share) < _USUAL_ITERATIONS
        self.is_direct = options.solver == "direct" or (options.solver == "auto" and is_cheaper)
        if not self.is_direct and x.dtype == np.float32 and penalty >= _LEAST_FOR_FLOAT32:
            self.matrix = KernelMatrix(basis, "float32", options.device)

        epsilon = _EPSILON[self.matrix.dtype]
        gram_noise = 0 if self._whitens_rows else size * _EPSILON["float64"]
        #: What C gets on its diagonal, so that inverse(L) does not magnify rounding.
        self.jitter = scale * max(size * epsilon, max((30 * epsilon) ** 2, gram_noise) / penalty)
        self._left = self._factor_centers(of_centers, scale)

        def forward(left: Value, right: Value, v: Value) -> tuple[Value, Value]:
            """The coefficients inverse(R'L') v, and inverse(L) penalty C times them."""
            halfway = ops.solve_triangular(right.T, v, lower=False)
            coef = ops.solve_triangular(left.T, halfway, lower=False)
            return coef, options.penalty * penalized[:, None] * halfway

        def backward(left: Value, right: Value, v: Value, w: Value) -> Value:
            """inverse(L R) (v + L w)"""
            return ops.solve_triangular(right, ops.solve_triangular(left, v) + w)

        square, v = ("float64", [size, size]), ("float64", [size, "outputs"])
        self._forward = Program(forward, options.device, left=square, right=square, v=v)
        self._backward = Program(backward, options.device, left=square, right=square, v=v, w=v)

    def weigh(self, weights: Array) -> None:
        """Takes W as a column."""
        self._weights, x = weights, self._x
        if not self.is_direct:
            centers = self.matrix.basis.centers
            rng, total = np.random.default_rng(0), weights.sum()
            chosen = rng.choice(
                len(weights), _SAMPLE_PER_CENTER * centers.shape[0], p=weights[:, 0] / total
            )
            parts = [centers, x[np.sort(chosen)]]
            x = (
                sp.vstack([*map(sp.csr_array, parts)])
                if any(map(sp.issparse, parts))
                else np.vstack(parts)
            )
            weights = np.full((x.shape[0], 1), total / x.shape[0])
        gram = self._exact.gram(x, weights, self._left if self._whitens_rows else None)
        try:
            self._right = run_once(
                self._factor_covariance, self._options.device, left=self._left, gram=gram
            )
        except syclone.InputError:
            raise ValueError(
                f"penalty is {self._options.penalty}: too small for float64 on this data"
            ) from None

    def solve(self, b: Array) -> Array:
        factors = {"left": self._left, "right": self._right}
        v, count = self._backward(**factors, v=b, w=0 * b).numpy(), 1
        if not self.is_direct:
            options, zeros = self._options, np.broadcast_to(0, (self._x.shape[0], b.shape[1]))

            def apply(v: Array) -> Any:
                coef, w = self._forward(**factors, v=v)
                image = self.matrix.residual(
                    self._x, self._weights, zeros[:, : v.shape[1]], coef.numpy()
                )
                return self._backward(**factors, v=image, w=w).numpy()

            # A sample can miss what matters. Then all rows take over, at twice the cost at most.
            may_switch = options.solver == "auto" and self._break_even < options.max_iter
            tol = options.tol or (1e-3 if self.matrix.dtype == "float32" else 3e-6)
            v, count, residual = _solve_together(
                apply, v, tol, self._break_even if may_switch else options.max_iter
            )
            # The rounding of float32 can stop it just short of the default.
            has_converged = residual <= (options.tol or 3 * tol)
            if not has_converged and may_switch:
                self.is_direct = True
                self.weigh(self._weights)
                return self.solve(b)
            if not has_converged:
                warnings.warn(
                    f"Falkon has not converged in {count} iterations",
                    ConvergenceWarning,
                    stacklevel=2,
                )
        self.iterations += count
        return agreed(self._forward(**factors, v=v)[0].numpy())

    def penalty_times(self, coef: Array) -> Array:
        """penalty C coef"""
        basis = self.matrix.basis
        own = coef * basis.penalized[:, None]
        product = self.jitter * own
        product[: basis.centers.shape[0]] += self._exact.times(basis.centers, own)
        return np.asarray(self._options.penalty * product)

    def _factor_centers(self, of_centers: Any, scale: float) -> Any:
        """The constant is a feature as it is."""
        penalized = self.matrix.basis.penalized

        def factor(c: Value) -> Value:
            shift = np.where(penalized, self.jitter, 1)
            return ops.cholesky(add_to_diagonal(c * penalized * penalized[:, None], shift))

        while True:
            try:
                left = run_once(factor, self._options.device, c=of_centers)
            except syclone.InputError:  # Not positive definite: near-equal centres need more.
                left = None
            if not ranks.sum(np.float64(left is None)):
                return left
            self.jitter *= 100
            if self.jitter > scale:
                raise ValueError("the centres' kernel matrix is not positive definite")

    def _factor_covariance(self, left: Value, gram: Value) -> Value:
        if not self._whitens_rows:
            gram = ops.solve_triangular(left, ops.solve_triangular(left, gram).T)
        return ops.cholesky(
            add_to_diagonal(gram, self._options.penalty * self.matrix.basis.penalized)
        )


def _solve_together(
    apply: Callable[[Array], Array], b: Array, tol: float, max_iter: int
) -> tuple[Array, int, float]:
    """CG for an operator that all ranks must apply at once, with its iterations and residual.

    The first rank solves, and hands the others what to apply.
    """

    def lead(v: Array) -> Array:
        agreed(v.size // len(b))
        return apply(agreed(v.reshape(len(b), -1))).reshape(v.shape)

    found: Any = SimpleNamespace(x=b, iterations=0, residuals=0)
    if ranks.rank() == 0:
        operator = SimpleNamespace(matvec=lead, matmat=lead)
        try:
            found = syclone.sparse.solve(
                operator, b, "cg", tolerance=tol, max_iterations=max_iter, threads=1
            )
        except syclone.ConvergenceError as error:
            found = error
    while columns := int(agreed(0)):
        apply(agreed(np.zeros((len(b), columns))))
    iterations, residual = agreed([found.iterations, np.max(found.residuals)])
    return agreed(found.x), int(iterations), float(residual)
