"""Stochastic reconfiguration: the change of parameters that best gives a change of log-amplitudes.

With the centred, weighted Jacobian X and targets e, it is inverse(X'X + shift) X'e, which equals
X' inverse(X X' + shift) e. Real and imaginary parts are rows of their own, so that the ansatz need
not be holomorphic.
"""

from typing import Any

import numpy as np

import syclone
from syclone import ops, ranks
from syclone.ops import Value
from syclone.science.programs import Array, Program, add_to_diagonal, agreed, solve_with
from syclone.science.quantum.samplers import Samples
from syclone.science.quantum.wave_function import WaveFunction

_MAX_UNKNOWNS = 1 << 15


class Reconfiguration:
    """At most `chunk` samples' gradients are made at once."""

    def __init__(self, psi: WaveFunction, chunk: int) -> None:
        self._psi, self._chunk, self._parts = psi, chunk, 1 + psi.is_complex
        size, device, parts = psi.ansatz.size, psi.device, self._parts

        def add_moments(moments: Value, jacobian: Value, others: Value, roots: Value) -> Any:
            rows = ops.concat([jacobian, others], 1) * roots
            return moments + rows.T @ rows

        def solve_for_parameters(moments: Value, shift: Value) -> Value:
            means = moments[size + 1 :, :size]
            factor = ops.cholesky(add_to_diagonal(moments[:size, :size] - means.T @ means, shift))
            return solve_with(factor, moments[size, :size])

        def solve_for_samples(jacobians: Value, targets: Value, roots: Value, shift: Value) -> Any:
            means = ops.sum(jacobians * (roots * roots), 1, keepdims=True)
            rows = ops.reshape((jacobians - means) * roots, [-1, size])
            factor = ops.cholesky(add_to_diagonal(rows @ rows.T, shift))
            return rows.T @ solve_with(factor, ops.reshape(targets * roots[:, 0], [-1]))

        def compile_(function: Any, **shapes: list[int | str]) -> Program:
            return Program(function, device, **{name: ("float64", x) for name, x in shapes.items()})

        # Beside the gradient, a row has its target, and a one for its part, which yields the means.
        square: list[int | str] = [size + 1 + parts] * 2
        self._add_moments = compile_(
            add_moments,
            moments=square,
            jacobian=["n", size],
            others=["n", 1 + parts],
            roots=["n", 1],
        )
        self._for_parameters = compile_(solve_for_parameters, moments=square, shift=[])
        self._for_samples = compile_(
            solve_for_samples,
            jacobians=[parts, "n", size],
            targets=[parts, "n"],
            roots=["n", 1],
            shift=[],
        )
        self._zeros: Any = None

    def __call__(self, theta: Array, samples: Samples, targets: Array, shift: float) -> Array:
        """`targets` have the mean zero."""
        rows = self._parts * samples.groups * samples.length
        if min(rows, len(theta)) > _MAX_UNKNOWNS:
            raise ValueError(
                f"there are {len(theta)} parameters and {rows} equations: "
                f"one must be at most {_MAX_UNKNOWNS}"
            )
        parts = np.stack([targets.real, targets.imag][: self._parts])
        solve = self._in_samples if rows < len(theta) else self._in_parameters
        try:
            direction = solve(theta, samples, parts, np.float64(shift))
        except syclone.InputError:  # Not positive definite.
            direction = np.full_like(theta, np.nan)
        direction = agreed(direction)
        if not np.isfinite(direction).all():
            raise FloatingPointError(
                f"the metric is singular at the shift {shift}, or the gradients are not finite: "
                "raise the shift"
            )
        return direction

    def _chunks(self, samples: Samples) -> list[slice]:
        return [
            slice(first, first + self._chunk)
            for first in range(0, len(samples.states), self._chunk)
        ]

    def _in_parameters(self, theta: Array, samples: Samples, targets: Array, shift: Any) -> Any:
        if self._zeros is None:
            self._zeros = syclone.to_device(
                np.zeros([len(theta) + 1 + self._parts] * 2), self._psi.place
            )
        moments = self._zeros
        for rows in self._chunks(samples):
            roots = np.sqrt(samples.weights[rows, None])
            for part, jacobian in enumerate(self._psi.jacobians(samples.states[rows], theta)):
                others = np.zeros((len(roots), 1 + self._parts))
                others[:, 0], others[:, 1 + part] = targets[part, rows], 1
                moments = self._add_moments(
                    moments=moments, jacobian=jacobian, others=others, roots=roots
                )
        return self._for_parameters(
            moments=ranks.sum(moments.numpy()) if ranks.count() > 1 else moments, shift=shift
        )

    def _in_samples(self, theta: Array, samples: Samples, targets: Array, shift: Any) -> Any:
        chunks = [
            self._psi.jacobians(samples.states[rows], theta) for rows in self._chunks(samples)
        ]
        return self._for_samples(
            jacobians=np.stack(
                [samples.gather(np.concatenate(part)) for part in zip(*chunks, strict=True)]
            ),
            targets=np.stack(list(map(samples.gather, targets))),
            roots=np.sqrt(samples.gather(samples.weights))[:, None],
            shift=shift,
        )
