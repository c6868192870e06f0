"""Falkon as scikit-learn's estimators."""

import warnings
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_consistent_length, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from syclone.science.falkon import kernels
from syclone.science.falkon.matrix import Basis, KernelMatrix
from syclone.science.falkon.system import Options, System
from syclone.science.programs import Array, agreed


def _check_choice(name: str, value: Any, options: tuple[Any, ...]) -> None:
    if not np.isscalar(value) or value not in options:
        raise ValueError(f"{name} is {value!r}: expected one of {list(options)}")


def _read_weights(given: Any, y: Array) -> Array:
    """As a column that sums to one."""
    if given is None or isinstance(given, Real):
        given = np.full(len(y), 1 if given is None else given)
    weights = check_array(
        given,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.ndim != 1:
        raise ValueError(f"sample_weight has the shape {weights.shape}: expected a vector")
    check_consistent_length(weights, y)
    if not weights.any():
        raise ValueError("all sample weights are zero")
    column: Array = weights[:, None] / weights.max()
    return column / float(column.sum())


@dataclass(eq=False, repr=False)
class KernelModel(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share."""

    sigma: Any = 1.0
    penalty: float = 1e-6
    centers: Any = 1000
    device: str = "auto"
    kernel: str = "gaussian"
    tol: float | None = None
    max_iter: int = 1000
    random_state: Any = 0
    fit_intercept: bool = True
    solver: str = "auto"
    nu: float = 1.5
    degree: int = 3

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _check_options(self) -> Options:
        self.__dict__.pop("coef_", None)  # A fit that fails leaves no stale model.
        _check_choice("kernel", self.kernel, kernels.NAMES)
        _check_choice("nu", self.nu, kernels.SMOOTHNESSES)
        _check_choice("solver", self.solver, ("auto", "direct", "cg"))
        _check_choice("fit_intercept", self.fit_intercept, (True, False))
        check_scalar(self.degree, "degree", Integral, min_val=1, max_val=64)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if not (isinstance(self.penalty, Real) and 0 < self.penalty < np.inf):
            raise ValueError(f"penalty is {self.penalty!r}: it must be positive")
        if self.tol is not None:
            check_scalar(self.tol, "tol", Real, min_val=0, max_val=1, include_boundaries="neither")
        return Options(float(self.penalty), self.solver, self.tol, int(self.max_iter), self.device)

    def _choose_basis(self, x: Any, weights: Array) -> Basis:
        sigma, features = np.array(self.sigma, np.float64), x.shape[1]
        if sigma.shape not in ((), (features,)) or not np.all((sigma > 0) & (sigma < np.inf)):
            raise ValueError(
                f"sigma is {self.sigma!r}: it must be positive, and one number or {features}"
            )
        if isinstance(self.centers, int | np.integer) and self.centers > 0:
            (rows,), rng = weights[:, 0].nonzero(), np.random.default_rng(self.random_state)
            if len(rows) > self.centers:
                rows = rng.choice(rows, int(self.centers), replace=False, p=weights[rows, 0])
                rows = np.sort(agreed(rows).astype(np.int64))
            # A repeated centre would add nothing.
            probe = (
                np.asarray(x[rows] @ np.random.default_rng(0).standard_normal([features, 2]))
                if sp.issparse(x)
                else x[rows]
            )
            centers = x[rows[np.unique(probe, axis=0, return_index=True)[1]]]
        elif np.ndim(self.centers) == 2 and np.shape(self.centers)[1] == features:
            centers = check_array(self.centers, accept_sparse="csr", input_name="centers")
        else:
            raise ValueError(f"centers must be a count, or rows of {features} features")
        self.centers_ = (
            sp.csr_array(centers, dtype=np.float64, copy=True)
            if sp.issparse(centers)
            else np.array(centers, np.float64)
        )
        kernel = kernels.Kernel(self.kernel, self.nu, int(self.degree))
        return Basis(kernel, self.centers_, sigma, bool(self.fit_intercept))

    def _keep(self, system: System, solution: Array, outputs: tuple[int, ...]) -> None:
        self._basis, self._dtype = system.matrix.basis, system.matrix.dtype
        self._solution = solution
        shaped, count = solution.reshape(len(solution), *outputs), self.centers_.shape[0]
        self.intercept_, self.coef_ = shaped[count:].sum(0), shaped[:count]
        self.solver_ = "direct" if system.is_direct else "cg"
        self.n_iter_ = max(system.iterations, 1)

    def _evaluate(self, given: Any) -> Array:
        check_is_fitted(self)
        x = validate_data(self, given, accept_sparse="csr", reset=False)
        values = KernelMatrix(self._basis, self._dtype, self.device).times(x, self._solution)
        dtype = np.float32 if x.dtype == np.float32 else np.float64
        return values.astype(dtype).reshape(-1, *self.coef_.shape[1:])


class Falkon(MultiOutputMixin, RegressorMixin, KernelModel):  # type: ignore[misc]
    """Kernel ridge regression on `centers`: an array, or how many rows to draw.

    `penalty` weighs the model's squared norm against the mean squared error. `sigma` is the
    bandwidth, or one for each feature. `kernel` is "gaussian", "laplacian", "matern" with the
    smoothness `nu`, or "polynomial" of the `degree`. `solver` is "direct", "cg", or "auto" for the
    cheaper one. `tol` and `max_iter` end CG.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """`X` may be sparse, or a memory map. Under mpirun, all ranks pass the same data."""
        self._fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:  # noqa: N803
        """The model's value at each row."""
        return self._evaluate(X)

    def gradient(
        self, x: Any, y: Any, x_held: Any, y_held: Any, sample_weight: Any = None
    ) -> tuple[float, Array]:
        """Fits. Gives the mean squared error on held-out rows, and its gradient for the logarithms
        of each sigma and of the penalty. It costs one more solve."""
        system, x, y, weights = self._fit(x, y, sample_weight)
        x_held, y_held = self._validate(x_held, y_held, reset=False)
        if y_held.shape[1] != y.shape[1]:
            raise ValueError(
                f"the held-out rows have {y_held.shape[1]} targets: expected {y.shape[1]}"
            )
        k, coef, basis = system.matrix, self._solution, self._basis
        errors = k.times(x_held, coef) - y_held
        shares = np.full((len(errors), 1), 2 / errors.size)
        adjoint = system.solve(k.residual(x_held, shares, y_held, coef))
        count, own = self.centers_.shape[0], basis.penalized[:, None]
        by_sigma = (
            k.slope(x_held, shares, -errors, coef, 0 * coef)
            - k.slope(x, weights, y, adjoint, coef)
            - k.slope(self.centers_, own[:count], -adjoint[:count], own * coef, 0 * coef)
            * self.penalty
        )
        by_penalty = np.vdot(-adjoint, system.penalty_times(coef))
        return float(agreed(np.mean(errors**2))), agreed(
            np.append(by_sigma * basis.sigma, by_penalty)
        )

    def tune(
        self, x: Any, y: Any, x_held: Any, y_held: Any, steps: int = 15, sample_weight: Any = None
    ) -> Self:
        """Descends that gradient by Rprop, and fits with the best sigma and penalty that it met."""
        check_scalar(steps, "steps", Integral, min_val=1)
        rates, tried, earlier = np.append(np.full(np.size(self.sigma), 0.25), 1), [], np.zeros(1)
        for _ in range(steps):
            error, gradient = self.gradient(x, y, x_held, y_held, sample_weight)
            tried.append((error, self.sigma, self.penalty))
            rates *= np.where(gradient * earlier < 0, 0.5, 1.2)
            earlier = gradient
            moved = np.append(self.sigma, self.penalty) * np.exp(-rates * np.sign(gradient))
            self.sigma = moved[:-1] if np.ndim(self.sigma) else float(moved[0])
            self.penalty = float(moved[-1])
        _, self.sigma, self.penalty = min(tried, key=lambda trial: trial[0])
        return self.fit(x, y, sample_weight)

    def _validate(self, x: Any, y: Any, *, reset: bool) -> tuple[Any, Array]:
        x, y = validate_data(
            self, x, y, accept_sparse="csr", multi_output=True, y_numeric=True, reset=reset
        )
        y = check_array(y, ensure_2d=False, input_name="y")
        if reset:
            self._outputs = y.shape[1:]
        return x, y.reshape(len(y), -1)

    def _fit(self, x: Any, y: Any, sample_weight: Any) -> tuple[System, Any, Array, Array]:
        options = self._check_options()
        x, y = self._validate(x, y, reset=True)
        weights = _read_weights(sample_weight, y)
        system = System(self._choose_basis(x, weights), x, options)
        system.weigh(weights)
        # Solving for what the mean leaves keeps a large one out of the tolerance.
        solution = np.zeros((system.matrix.basis.size, y.shape[1]))
        solution[-1] = (weights * y).sum(0) * self.fit_intercept
        solution += system.solve(-system.matrix.residual(x, weights, y, solution))
        self._keep(system, solution, self._outputs)
        return system, x, y, weights


class FalkonClassifier(ClassifierMixin, KernelModel):  # type: ignore[misc]
    """Kernel logistic regression, with the arguments of `Falkon`.

    `penalty` weighs half the model's squared norm against the mean logistic loss. With several
    classes, each is told from the rest.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Each step of Newton's method is a weighted `Falkon` fit."""
        options = self._check_options()
        x, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        weights = _read_weights(sample_weight, y)
        self.classes_ = np.unique(y)
        if len(np.unique(y[weights[:, 0] > 0])) < 2:
            raise ValueError("the data has only one class: expected at least two")
        system = System(self._choose_basis(x, weights), x, options)
        positives = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        signs = (np.where(y == label, 1.0, -1.0)[:, None] for label in positives)
        solution = np.hstack([_minimize_logistic_loss(system, x, each, weights) for each in signs])
        self._keep(system, solution, solution.shape[1:] if len(positives) > 1 else ())
        return self

    def decision_function(self, X: Any) -> Array:  # noqa: N803
        """The logit of each class, or for two classes that of the second."""
        return self._evaluate(X)

    def predict_proba(self, X: Any) -> Array:  # noqa: N803
        """Each class's probability, in the order of `classes_`."""
        probabilities: Array = softmax(log_expit(self._logits(X)), 1)
        return probabilities

    def predict(self, X: Any) -> Array:  # noqa: N803
        """The likeliest class of each row."""
        best = self._logits(X).argmax(1)
        labels: Array = self.classes_[best]
        return labels

    def _logits(self, x: Any) -> Array:
        logits = self._evaluate(x)
        return logits if logits.ndim == 2 else np.column_stack([-logits, logits])


def _minimize_logistic_loss(system: System, x: Any, signs: Array, weights: Array) -> Array:
    """By Newton's method, with a backtracking line search."""
    max_steps, least_promise, share = 100, 1e-9, 0.25
    k, zeros = system.matrix, np.zeros((system.matrix.basis.size, 1))
    coef, pull, logits = zeros, zeros, 0 * signs

    def objective(coef: Array, pull: Array, logits: Array) -> float:
        return float(agreed((coef * pull).sum() / 2 - (weights * log_expit(signs * logits)).sum()))

    for _ in range(max_steps):
        descent = k.residual(x, weights, -signs * expit(-signs * logits), zeros) - pull
        system.weigh(weights * np.maximum(expit(logits) * expit(-logits), 1e-12))
        step = system.solve(descent)
        promise = float(agreed((step * descent).sum()))
        if promise < least_promise:
            return coef + step
        state = coef, pull, logits
        moves = step, system.penalty_times(step), k.times(x, step)
        before, length = objective(*state), 1.0
        while True:
            coef, pull, logits = (
                old + length * move for old, move in zip(state, moves, strict=True)
            )
            if objective(coef, pull, logits) <= before - share * length * promise:
                break
            length /= 2
            if length * promise < least_promise:  # Only rounding is left to gain.
                return state[0]
    warnings.warn(
        f"Newton's method has not converged in {max_steps} steps", ConvergenceWarning, stacklevel=2
    )
    return coef
