"""Kernel ridge regression on many rows, by the Falkon algorithm (Rudi, Carratino, Rosasco 2017).

With K the kernel matrix of n rows and the centres, and C that of the centres, it solves
(K'K / n + penalty C) coef = K'y / n by conjugate gradients. K is made a block at a time, so the
rows may be a memory map. Under mpirun, all ranks are given the same data and each reads its part.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import syclone
from syclone import ops, ranks
from syclone.ops import Value

try:
    from sklearn.base import BaseEstimator, RegressorMixin
except ImportError:  # They only add `score`, and let scikit-learn's searches clone the estimator.
    BaseEstimator, RegressorMixin = type("BaseEstimator", (), {}), type("RegressorMixin", (), {})

Array = NDArray[Any]

#: Functions of the squared Euclidean distance and the bandwidth.
KERNELS: dict[str, Callable[[Value, Any], Any]] = {
    "gaussian": lambda squares, sigma: ops.exp(squares * (-0.5 / (sigma * sigma))),
    "laplacian": lambda squares, sigma: ops.exp(ops.sqrt(squares) * (-1 / sigma)),
}


def squared_distances(x: Value, centers: Array) -> Any:
    """|x|^2 - 2 x c + |c|^2 as one product. Near the origin, little of it cancels."""
    middle = centers.mean(0)
    x, c = x - middle, centers - middle
    norms = ops.sum(x * x, 1, keepdims=True)
    right = np.vstack([-2 * c.T, np.ones(len(c), c.dtype), (c * c).sum(1)])
    return ops.relu(ops.concat([x, norms, norms * 0 + 1], 1) @ right)


class KernelMatrix:
    """Products with the kernel matrix of any rows and the centres."""

    def __init__(self, centers: Array, kernel: str, device: str) -> None:
        def predict(x: Value, v: Value, sigma: Value) -> Any:
            return KERNELS[kernel](squared_distances(x, centers), sigma) @ v

        def residual(x: Value, y: Value, v: Value, sigma: Value) -> Any:
            k = KERNELS[kernel](squared_distances(x, centers), sigma)
            return k.T @ (k @ v - y)

        def form(x: Value, y: Value, u: Value, v: Value, sigma: Value) -> Value:
            k = KERNELS[kernel](squared_distances(x, centers), sigma)
            return ops.sum((k @ u) * (k @ v - y))

        self.centers, self.kernel = centers, kernel
        (m, features), dtype = centers.shape, centers.dtype
        y, v = (dtype, ["n", "outputs"]), (dtype, [m, "outputs"])
        common = {"x": (dtype, ["n", features]), "v": v, "sigma": (dtype, [])}
        slope = syclone.grad(
            syclone.trace(lambda **given: {"form": form(**given)}, y=y, u=v, **common),
            "form",
            "sigma",
        )
        self._predict = ranks.session(syclone.trace(predict, **common), device)
        self._residual = ranks.session(
            syclone.trace(lambda **given: {"sum": residual(**given)}, y=y, **common), device
        )
        self._slope = ranks.session(slope, device)
        self.device = self._predict.device
        # A block stays in the CPU's caches, or is large enough to fill a GPU.
        block_bytes = 1 << 29 if self.device.is_gpu else self._predict.threads << 20
        self._block_rows = max(block_bytes // (m * dtype.itemsize), 1)

    def _blocks(self, rows: range) -> Iterator[slice]:
        return itertools.starmap(slice, itertools.pairwise([*rows[:: self._block_rows], rows.stop]))

    def _cast(self, **arrays: Any) -> dict[str, Array]:
        return {name: np.asarray(x, self.centers.dtype) for name, x in arrays.items()}

    def _sum(
        self,
        session: syclone.Session,
        names: list[str],
        x: Array,
        y: Array,
        total: Array,
        **feeds: Any,
    ) -> Array:
        feeds = self._cast(**feeds)
        for rows in self._blocks(ranks.part(len(x))):
            total += session.run(names, feeds | self._cast(x=x[rows], y=y[rows]))[0]
        return ranks.sum(total)

    def predict(self, x: Array, v: Array, sigma: float) -> Array:
        """K v"""
        feeds = self._cast(v=v, sigma=sigma)
        result = np.empty((len(x), v.shape[1]), self.centers.dtype)
        for rows in self._blocks(range(len(x))):
            self._predict.run(None, feeds | self._cast(x=x[rows]), out={"y": result[rows]})
        return result

    def residual(self, x: Array, y: Array, v: Array, sigma: float) -> Array:
        """K'(K v - y)"""
        return self._sum(self._residual, ["sum"], x, y, np.zeros(v.shape), v=v, sigma=sigma)

    def slope(self, x: Array, y: Array, u: Array, v: Array, sigma: float) -> float:
        """The derivative of (K u)'(K v - y) by sigma."""
        return float(
            self._sum(
                self._slope, ["sigma_grad"], x, y, np.zeros(()), u=u, v=v, sigma=sigma, form_grad=1
            )
        )


class Preconditioner:
    """B = inverse(R'L'), for the Cholesky factors L L' = C and R R' = F'F / s + penalty I.

    F = K inverse(L') for s rows, which stand in for all: the centres, whose F is L, and `sample`.
    So B'(K'K / n + penalty C)B is near the identity.
    """

    def __init__(self, matrix: KernelMatrix, sample: Array, sigma: float, penalty: float) -> None:
        centers = matrix.centers.astype(np.float64)
        m = len(centers)
        self.jitter = m * max(float(np.finfo(matrix.centers.dtype).eps), 1e-13)

        def kernel(x: Value) -> Any:
            return KERNELS[matrix.kernel](squared_distances(x, centers), np.float64(sigma))

        def factor(a: Value, shift: float) -> Value:
            is_diagonal = ops.constant(np.arange(m)[:, None]) == np.arange(m)
            return ops.cholesky(ops.where(is_diagonal, a + shift, a))

        def add_rows(total: Value, left: Value, x: Value) -> Value:
            features = ops.solve_triangular(left, kernel(x).T)
            return total + features @ features.T

        def forward(left: Value, right: Value, v: Value) -> tuple[Value, Value]:
            halfway = ops.solve_triangular(right.T, v, lower=False)
            return ops.solve_triangular(left.T, halfway, lower=False), halfway

        def backward(left: Value, right: Value, v: Value, halfway: Value) -> Value:
            return ops.solve_triangular(right, ops.solve_triangular(left, v) + penalty * halfway)

        def run(function: Callable[..., Value], **feeds: Any) -> Any:
            with ranks.session(syclone.trace(function, **feeds), matrix.device) as session:
                return session.run(None, feeds)[0]

        left = run(
            lambda x: factor(kernel(x), self.jitter), x=syclone.to_device(centers, matrix.device)
        )
        total = run(lambda left: left.T @ left, left=left)
        for first in range(0, len(sample), 4096):
            total = run(
                add_rows, total=total, left=left, x=np.float64(sample[first : first + 4096])
            )
        right = run(lambda total: factor(total / (m + len(sample)), penalty), total=total)
        self._factors, v = {"left": left, "right": right}, ("float64", [m, "outputs"])
        self._forward = ranks.session(syclone.trace(forward, **self._factors, v=v), matrix.device)
        self._backward = ranks.session(
            syclone.trace(backward, **self._factors, v=v, halfway=v), matrix.device
        )

    def forward(self, v: Array) -> list[Array]:
        """B v, and L'B v."""
        return [x.numpy() for x in self._forward.run(None, self._factors | {"v": v})]

    def backward(self, v: Array, halfway: Array) -> Array:
        """B'(v + penalty L halfway)"""
        return np.asarray(self._backward.run(None, self._factors | {"v": v, "halfway": halfway})[0])


def conjugate_gradients(
    apply: Callable[[Array], Array], b: Array, tol: float, max_iter: int
) -> tuple[Array, int]:
    """Solves for each column of `b`, and counts the iterations."""
    x, residual, direction = np.zeros_like(b), b, b
    tiny = np.finfo(float).tiny
    start = squares = (b * b).sum(0)
    for iteration in range(max_iter):
        # The ranks stop together, even if they round differently.
        if ranks.sum(np.float64((squares > tol**2 * start).any())) == 0:
            return x, iteration
        image = apply(direction)
        step = squares / ((direction * image).sum(0) + tiny)
        x, residual = x + step * direction, residual - step * image
        earlier, squares = squares, (residual * residual).sum(0)
        direction = residual + squares / (earlier + tiny) * direction
    warnings.warn(f"Falkon has not converged in {max_iter} iterations", stacklevel=2)
    return x, max_iter


def draw_rows(x: Array, count: int, seed: int) -> Array:
    rng = np.random.default_rng(seed)
    return np.asarray(x[np.sort(rng.choice(len(x), min(count, len(x)), replace=False))])


def as_columns(x: Any, y: Any) -> tuple[Array, Array]:
    x, y = np.asarray(x), np.asarray(y)
    if x.ndim != 2 or y.ndim not in (1, 2) or len(x) != len(y) or 0 in x.shape + y.shape:
        raise ValueError(f"expected rows and a target for each, but got {x.shape} and {y.shape}")
    return x, y.reshape(len(y), -1)


@dataclass(eq=False, repr=False)
class Falkon(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`centers` is an array, or how many rows to draw. Rows of float32 are multiplied in that type.

    `tol` bounds the relative residual. By default it is 1e-3 for float32, and else 1e-6.
    """

    sigma: float = 1.0
    penalty: float = 1e-6
    centers: int | Array = 1000
    device: str = "auto"
    kernel: str = "gaussian"
    tol: float | None = None
    max_iter: int = 1000
    random_state: int = 0

    def fit(self, x: Any, y: Any) -> Self:
        self._fit(x, y)
        return self

    def predict(self, x: Any) -> Array:
        if not hasattr(self, "coef_"):
            raise ValueError("this Falkon is not fitted yet")
        x, features = np.asarray(x), self.centers_.shape[1]
        if x.shape[1:] != (features,):
            raise ValueError(f"expected rows of {features} features, but got the shape {x.shape}")
        matrix = KernelMatrix(self.centers_, self.kernel, self.device)
        result = matrix.predict(x, self.coef_.reshape(len(self.coef_), -1), self.sigma)
        return result.reshape(len(x), *self.coef_.shape[1:])

    def gradient(self, x: Any, y: Any, x_held: Any, y_held: Any) -> tuple[float, Array]:
        """Fits. Gives the mean squared error on held-out rows, and its gradient for the logarithms
        of sigma and the penalty. One more solve tells how the error moves with the system."""
        matrix, solve, jitter = self._fit(x, y)
        (x, y), (x_held, y_held) = as_columns(x, y), as_columns(x_held, y_held)
        coef, sigma = self.coef_.reshape(len(self.coef_), -1), self.sigma
        errors = matrix.predict(x_held, coef, sigma) - y_held
        adjoint, _ = solve(matrix.residual(x_held, y_held, coef, sigma) * 2 / errors.size)
        by_sigma = (
            matrix.slope(x_held, -errors, coef, 0 * coef, sigma) * 2 / errors.size
            - matrix.slope(x, y, adjoint, coef, sigma) / len(x)
            - matrix.slope(self.centers_, -adjoint, coef, 0 * coef, sigma) * self.penalty
        )
        by_penalty = -np.vdot(adjoint, matrix.predict(self.centers_, coef, sigma) + jitter * coef)
        return float(np.mean(errors**2)), np.array([by_sigma * sigma, by_penalty * self.penalty])

    def tune(self, x: Any, y: Any, x_held: Any, y_held: Any, steps: int = 15) -> Self:
        """Descends that gradient by Rprop, and fits with the best sigma and penalty that it met."""
        tried, rates, earlier = [], np.array([0.25, 1.0]), np.zeros(2)
        for _ in range(steps):
            error, gradient = self.gradient(x, y, x_held, y_held)
            tried.append((error, self.sigma, self.penalty))
            rates *= np.where(gradient * earlier < 0, 0.5, 1.2)
            factors, earlier = np.exp(-rates * np.sign(gradient)), gradient
            self.sigma, self.penalty = (factors * [self.sigma, self.penalty]).tolist()
        _, self.sigma, self.penalty = min(tried)
        return self.fit(x, y)

    def _choose_centers(self, x: Array) -> Array:
        centers = np.asarray(self.centers)
        if centers.ndim == 0 and centers.dtype.kind in "iu" and centers > 0:
            centers = draw_rows(x, int(centers), self.random_state)
        if centers.shape[1:] != x.shape[1:] or not centers.size or not np.isfinite(centers).all():
            raise ValueError(f"centers must be a count, or finite rows of {x.shape[1]} features")
        return centers.astype(np.float32 if x.dtype == np.float32 else np.float64)

    def _fit(
        self, x: Any, y: Any
    ) -> tuple[KernelMatrix, Callable[[Array], tuple[Array, int]], float]:
        if self.kernel not in KERNELS:
            raise ValueError(f"kernel is {self.kernel!r}: expected one of {list(KERNELS)}")
        if not (self.sigma > 0 and self.penalty > 0):
            raise ValueError(
                f"sigma and penalty must be positive: got {self.sigma}, {self.penalty}"
            )
        outputs, (x, y) = np.shape(y)[1:], as_columns(x, y)
        matrix = KernelMatrix(self._choose_centers(x), self.kernel, self.device)
        zeros, no_targets = np.zeros((len(matrix.centers), y.shape[1])), np.broadcast_to(0, y.shape)
        moments = -matrix.residual(x, y, zeros, self.sigma) / len(x)
        if not np.isfinite(moments).all():
            raise ValueError("the data holds NaN or infinity")
        # These rows cost as much as a few iterations, and save many.
        m = len(matrix.centers)
        sample = draw_rows(x, min(8 * m, 200 * len(x) // m), self.random_state + 1)
        preconditioner = Preconditioner(matrix, sample, self.sigma, self.penalty)
        tol = self.tol or (1e-3 if x.dtype == np.float32 else 1e-6)

        def apply(v: Array) -> Array:
            coef, halfway = preconditioner.forward(v)
            return preconditioner.backward(
                matrix.residual(x, no_targets, coef, self.sigma) / len(x), halfway
            )

        def solve(b: Array) -> tuple[Array, int]:
            v, count = conjugate_gradients(
                apply, preconditioner.backward(b, zeros), tol, self.max_iter
            )
            return preconditioner.forward(v)[0], count

        coef, self.n_iter_ = solve(moments)
        self.centers_: Array = matrix.centers
        self.coef_: Array = coef.reshape(len(coef), *outputs)
        return matrix, solve, preconditioner.jitter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("x", help="a .npy file of rows")
    parser.add_argument("y", help="a .npy file of their targets")
    parser.add_argument("--sigma", type=float, default=1.0)
    parser.add_argument("--penalty", type=float, default=1e-6)
    parser.add_argument("--centers", type=int, default=1000)
    parser.add_argument("--kernel", choices=KERNELS, default="gaussian")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tune", type=int, default=0, metavar="STEPS")
    given = parser.parse_args()
    model = Falkon(given.sigma, given.penalty, given.centers, given.device, given.kernel)
    try:
        x, y = (np.load(path, mmap_mode="r") for path in (given.x, given.y))
        split = len(as_columns(x, y)[0]) * 9 // 10
        fitted, held = (x[:split], y[:split]), (x[split:], y[split:])
        model = model.tune(*fitted, *held, given.tune) if given.tune > 0 else model.fit(*fitted)
    except (OSError, EOFError, ValueError, syclone.Error) as error:
        parser.exit(1, f"{error}\n")
    if ranks.rank() == 0:
        print(f"sigma {model.sigma:.4g}, penalty {model.penalty:.3g}, {model.n_iter_} iterations")
        squares = (model.predict(held[0]) - held[1]) ** 2
        print(f"mean squared error on the last tenth: {squares.mean():.6g}")


if __name__ == "__main__":
    main()
