"""Kernel ridge regression on many rows, by the Falkon algorithm (Rudi, Carratino, Rosasco 2017).

With K the kernel matrix of n rows and the centres, and C that of the centres, it solves
(K'K / n + penalty C) coef = K'y / n by conjugate gradients. K is made a block at a time, so the
rows may be a memory map. Under mpirun, all ranks are given the same data and each reads its part.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import syclone
from syclone import Session, ops, ranks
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
    """Products with K, the kernel matrix of any rows and the centres."""

    def __init__(self, centers: Array, kernel: str, sigma: float, device: str) -> None:
        def k(x: Value, sigma: Value) -> Any:
            return KERNELS[kernel](squared_distances(x, centers), sigma)

        def residual(x: Value, targets: Value, v: Value, sigma: Value) -> Any:
            block = k(x, sigma)
            return block.T @ (block @ v - targets)

        def form(x: Value, targets: Value, u: Value, v: Value, sigma: Value) -> Value:
            block = k(x, sigma)
            return ops.sum((block @ u) * (block @ v - targets))

        (m, features), dtype = centers.shape, centers.dtype
        targets, v = (dtype, ["n", "outputs"]), (dtype, [m, "outputs"])
        inputs = {"x": (dtype, ["n", features]), "v": v, "sigma": (dtype, [])}
        graphs = (
            syclone.trace(lambda x, v, sigma: k(x, sigma) @ v, **inputs),
            syclone.trace(residual, targets=targets, **inputs),
            syclone.grad(syclone.trace(form, targets=targets, u=v, **inputs), "y", "sigma"),
        )
        self._times, self._residual, self._slope = (ranks.session(g, device) for g in graphs)
        self.centers, self.kernel, self.sigma = centers, kernel, sigma
        self.device = self._times.device
        # A block stays in the CPU's caches, or is large enough to fill a GPU.
        block_bytes = 1 << 29 if self.device.is_gpu else self._times.threads << 21
        self._block_rows = max(block_bytes // (m * dtype.itemsize), 1)

    def times(self, x: Array, v: Array) -> Array:
        """K v"""
        return np.concatenate([*self._run(self._times, "y", range(len(x)), {"x": x}, v=v)])

    def residual(self, x: Array, targets: Array, v: Array) -> Array:
        """K'(K v - targets)"""
        return self._sum(self._residual, "y", x, targets, v=v)

    def slope(self, x: Array, targets: Array, u: Array, v: Array) -> float:
        """The derivative of (K u)'(K v - targets) by sigma."""
        return float(self._sum(self._slope, "sigma_grad", x, targets, u=u, v=v, y_grad=1))

    def _sum(self, session: Session, output: str, x: Array, targets: Array, **feeds: Any) -> Array:
        terms = self._run(
            session, output, ranks.part(len(x)), {"x": x, "targets": targets}, **feeds
        )
        return ranks.sum(sum(terms, np.zeros(())))

    def _run(
        self, session: Session, output: str, rows: range, data: dict[str, Array], **feeds: Any
    ) -> Iterator[Array]:
        """Gives the output for each block of rows. Without rows, there is one empty block."""
        dtype, step = self.centers.dtype, self._block_rows
        feeds = {name: np.asarray(x, dtype) for name, x in (feeds | {"sigma": self.sigma}).items()}
        for first in rows[::step] or [rows.start]:
            block = slice(first, min(first + step, rows.stop))
            feeds |= {name: np.asarray(x[block], dtype) for name, x in data.items()}
            yield session.run([output], feeds)[0]


class System:
    """H = K'K / n + penalty C, and a B that brings B'H B near the identity.

    B = inverse(R'L'), for the Cholesky factors L L' = C and R R' = F'F / s + penalty I. Here
    F = K inverse(L') for s rows that stand in for all: the centres, whose F is L, and a sample.
    """

    def __init__(self, matrix: KernelMatrix, x: Array, penalty: float) -> None:
        centers, m = matrix.centers.astype(np.float64), len(matrix.centers)
        self.matrix, self._x = matrix, x
        eps = float(np.finfo(matrix.centers.dtype).eps)
        #: What C gets on its diagonal, so that B does not magnify the rounding of K.
        self.jitter = max(m * eps, (30 * eps) ** 2 / penalty)

        def k(x: Value) -> Any:
            return KERNELS[matrix.kernel](squared_distances(x, centers), np.float64(matrix.sigma))

        def factor(a: Value, shift: float) -> Value:
            is_diagonal = ops.constant(np.arange(m)[:, None]) == np.arange(m)
            return ops.cholesky(ops.where(is_diagonal, a + shift, a))

        def add_rows(total: Value, left: Value, x: Value) -> Value:
            features = ops.solve_triangular(left, k(x).T)
            return total + features @ features.T

        def forward(left: Value, right: Value, v: Value) -> tuple[Value, Value]:
            """B v, and inverse(L) penalty C B v."""
            halfway = ops.solve_triangular(right.T, v, lower=False)
            return ops.solve_triangular(left.T, halfway, lower=False), penalty * halfway

        def backward(left: Value, right: Value, v: Value, w: Value) -> Value:
            """B'(v + L w)"""
            return ops.solve_triangular(right, ops.solve_triangular(left, v) + w)

        def compile_(function: Callable[..., Any], **inputs: Any) -> Session:
            return ranks.session(syclone.trace(function, **inputs), matrix.device)

        def run(function: Callable[..., Value], **feeds: Any) -> Any:
            with compile_(function, **feeds) as session:
                return session.run(None, feeds)[0]

        while True:
            try:
                on_device = syclone.to_device(centers, matrix.device)
                left = run(lambda x: factor(k(x), self.jitter), x=on_device)
                break
            except syclone.InputError:  # Not positive definite: near-equal centres need more.
                self.jitter *= 100
                if self.jitter > 1:
                    raise
        # The sample costs about as much as the iterations that remain.
        count = min(8 * m, (200 if eps > 1e-10 else 1000) * len(x) // m)
        sample = draw_rows(x, count, seed=(1, m)).astype(np.float64)
        total = run(lambda left: left.T @ left, left=left)
        for first in range(0, len(sample), 4096):
            total = run(add_rows, total=total, left=left, x=sample[first : first + 4096])
        right = run(lambda total: factor(total / (m + len(sample)), penalty), total=total)
        self._factors, v = {"left": left, "right": right}, ("float64", [m, "outputs"])
        self._forward = compile_(forward, **self._factors, v=v)
        self._backward = compile_(backward, **self._factors, v=v, w=v)

    def solve(self, b: Array, tol: float, max_iter: int) -> tuple[Array, int]:
        """Gives inverse(H) b, and the number of iterations."""
        zeros = np.broadcast_to(0, (len(self._x), b.shape[1]))

        def run(session: Session, **feeds: Array) -> list[Array]:
            return [y.numpy() for y in session.run(None, self._factors | feeds)]

        def apply(v: Array) -> Array:
            coef, w = run(self._forward, v=v)
            return run(
                self._backward, v=self.matrix.residual(self._x, zeros, coef) / len(zeros), w=w
            )[0]

        v, count = solve_together(apply, run(self._backward, v=b, w=0 * b)[0], tol, max_iter)
        return run(self._forward, v=v)[0], count


def solve_together(
    apply: Callable[[Array], Array], b: Array, tol: float, max_iter: int
) -> tuple[Array, int]:
    """CG for an operator that all ranks must apply at once. It also gives the iterations.

    Ranks may round differently, so the first one solves, and hands the others what to apply.
    """

    def lead(v: Array) -> Array:
        ranks.sum(np.float64(v.size // len(b)))
        return apply(ranks.sum(v.reshape(len(b), -1))).reshape(v.shape)

    found: Any = SimpleNamespace(x=np.zeros_like(b), iterations=0)
    if ranks.rank() == 0:
        operator = SimpleNamespace(matvec=lead, matmat=lead)
        try:
            found = syclone.sparse.solve(operator, b, "cg", tolerance=tol, max_iterations=max_iter, threads=1)
        except syclone.ConvergenceError as error:
            warnings.warn(f"Falkon has not converged in {error.iterations} iterations", stacklevel=2)
            found = error
    while columns := int(ranks.sum(np.float64(0))):
        apply(ranks.sum(np.zeros((len(b), columns))))
    return ranks.sum(found.x), int(ranks.sum(np.float64(found.iterations)))


def draw_rows(x: Array, count: int, seed: Any) -> Array:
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

    `tol` bounds the relative residual. By default it is 1e-3 for float32, and else 3e-6.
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
        result = self._matrix().times(x, self.coef_.reshape(len(self.coef_), -1))
        return result.reshape(len(x), *self.coef_.shape[1:])

    def gradient(self, x: Any, y: Any, x_held: Any, y_held: Any) -> tuple[float, Array]:
        """Fits. Gives the mean squared error on held-out rows, and its gradient for the logarithms
        of sigma and the penalty. One more solve tells how the error moves with the system."""
        system = self._fit(x, y)
        (x, y), (x_held, y_held) = as_columns(x, y), as_columns(x_held, y_held)
        k, coef = system.matrix, self.coef_.reshape(len(self.coef_), -1)
        errors = k.times(x_held, coef) - y_held
        adjoint, _ = self._solve(system, k.residual(x_held, y_held, coef) * 2 / errors.size)
        by_sigma = (
            k.slope(x_held, -errors, coef, 0 * coef) * 2 / errors.size
            - k.slope(x, y, adjoint, coef) / len(x)
            - k.slope(k.centers, -adjoint, coef, 0 * coef) * self.penalty
        )
        by_penalty = -np.vdot(adjoint, k.times(k.centers, coef) + system.jitter * coef)
        return float(np.mean(errors**2)), np.array([by_sigma * k.sigma, by_penalty * self.penalty])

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

    def _matrix(self) -> KernelMatrix:
        return KernelMatrix(self.centers_, self.kernel, self.sigma, self.device)

    def _solve(self, system: System, b: Array) -> tuple[Array, int]:
        tol = self.tol or (1e-3 if self.centers_.dtype == np.float32 else 3e-6)
        return system.solve(b, tol, self.max_iter)

    def _fit(self, x: Any, y: Any) -> System:
        if self.kernel not in KERNELS:
            raise ValueError(f"kernel is {self.kernel!r}: expected one of {list(KERNELS)}")
        if not (self.sigma > 0 and self.penalty > 0):
            raise ValueError(f"sigma {self.sigma} and penalty {self.penalty} must be positive")
        self.__dict__.pop("coef_", None)  # A fit that fails leaves no stale model.
        outputs, (x, y) = np.shape(y)[1:], as_columns(x, y)
        self.centers_: Array = self._choose_centers(x)
        matrix = self._matrix()
        b = -matrix.residual(x, y, np.zeros((len(self.centers_), y.shape[1]))) / len(x)
        if not np.isfinite(b).all():
            raise ValueError("the data holds NaN or infinity")
        system = System(matrix, x, self.penalty)
        coef, self.n_iter_ = self._solve(system, b)
        self.coef_: Array = coef.reshape(len(coef), *outputs)
        return system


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
