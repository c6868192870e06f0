"""A variational state: lowering its energy, measuring it, and following it in time."""

import dataclasses
import math
import weakref

import numpy as np

from syclone import ranks
from syclone.science.programs import Array
from syclone.science.quantum.ansatzes import Ansatz
from syclone.science.quantum.elements import Elements
from syclone.science.quantum.operators import Operator
from syclone.science.quantum.reconfiguration import Reconfiguration
from syclone.science.quantum.samplers import Enumeration, Exchange, Local, Metropolis, Rule, Samples
from syclone.science.quantum.statistics import Estimate, MixingError
from syclone.science.quantum.wave_function import LocalValues, WaveFunction

_MAX_R_HAT = 1.1
_LEAST_CHAIN_LENGTH = 16  # R-hat says little of shorter ones.
_THINNINGS = (1, 2, 4, 8, 16, 32)
_MAX_STILL_SWEEPS = 32
_FIRST_SWEEPS = 10


def _require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if not 0 < number < math.inf:
            raise ValueError(f"{name} is {number}: expected a positive number")


class MonteCarlo:
    """`theta` holds the parameters, as one real vector. `hamiltonian` may change, for a quench.

    The default `sampler` is `Exchange` for a space with a fixed sum, and else `Local`. At most
    `chunk` samples' gradients are made at once. Under mpirun, the ranks divide the `chains`.
    """

    def __init__(
        self,
        hamiltonian: Operator,
        ansatz: Ansatz,
        *,
        sampler: Rule | None = None,
        chains: int = 256,
        chunk: int = 1024,
        device: str = "auto",
        seed: int = 0,
    ) -> None:
        if chains < max(2, ranks.count()) or chunk < 1:
            raise ValueError(
                "expected at least two chains and one for each rank, "
                "and a chunk of at least one sample"
            )
        self.space, self.ansatz, self._chains = hamiltonian.space, ansatz, chains
        self._psi = WaveFunction(ansatz, self.space, device)
        self._observables = weakref.WeakKeyDictionary[Operator, tuple[LocalValues, bool]]()
        self._reconfigure = Reconfiguration(self._psi, chunk)
        self.hamiltonian = hamiltonian
        rng = np.random.default_rng(seed)
        self.theta = ansatz.initial(rng)
        rule = sampler or (Exchange() if self.space.sectors else Local())
        self._sampler: Metropolis | Enumeration
        if isinstance(rule, Local | Exchange):
            self._sampler = Metropolis(
                rule, self._psi, self._observe(hamiltonian)[0].elements, chains, rng
            )
            self._sampler.draw(self.theta, 1, _FIRST_SWEEPS)
        else:
            self._sampler = Enumeration(rule, self._psi, chains, rng)

    @property
    def hamiltonian(self) -> Operator:
        """The operator that `step` and `evolve` follow."""
        return self._hamiltonian

    @hamiltonian.setter
    def hamiltonian(self, operator: Operator) -> None:
        """Takes any Hermitian operator on the same space."""
        if not self._observe(operator)[1]:
            raise ValueError("the Hamiltonian is not Hermitian")
        self._hamiltonian = operator

    def log_amplitudes(self, states: Array) -> Array:
        """Of some states, such as `space.states()`. They are not normalised."""
        return self._psi.logarithms(np.asarray(states, np.float64), self.theta)

    def sample(self, count: int) -> Array:
        """States, at least `count` of them."""
        _require_positive(count=count)
        samples = self._sampler.draw(self.theta, count)
        return samples.gather(samples.states)

    def measure(self, samples: int, operator: Operator | None = None) -> Estimate:
        """The expectation of an operator, by default the energy.

        While R-hat is above 1.1, it starts again with twice the sweeps between samples. If 32 do
        not help, it raises `MixingError`.
        """
        _require_positive(samples=samples)
        count = max(samples, _LEAST_CHAIN_LENGTH * self._chains)
        for sweeps in _THINNINGS:
            drawn = self._sampler.draw(self.theta, count, sweeps)
            estimate = self._estimate(operator or self.hamiltonian, drawn, self.theta)[0]
            if estimate.r_hat <= _MAX_R_HAT:
                return estimate
        raise MixingError(
            f"the chains do not mix: R-hat is {estimate.r_hat:.3g} "
            f"with {sweeps} sweeps between samples"
        )

    def step(self, samples: int = 1024, rate: float = 0.02, shift: float = 0.01) -> Estimate:
        """Follows the energy's natural gradient, and gives the energy before that.

        `shift` is added to the metric's diagonal.
        """
        _require_positive(samples=samples, rate=rate, shift=shift)
        velocity, energy = self._velocity(self.theta, -2, samples, shift)
        self.theta = self.theta + rate * velocity
        return energy

    def evolve(
        self, time: float, dt: float = 0.01, samples: int = 4096, shift: float = 1e-6
    ) -> Estimate:
        """Follows Schrödinger's equation for a `time`, by Heun's method in steps of at most `dt`.

        It gives the last step's energy, which should not drift.
        """
        _require_positive(time=time, dt=dt, samples=samples, shift=shift)
        if not self._psi.is_complex:
            raise ValueError(
                "evolution in real time needs complex amplitudes: give the ansatz dtype=complex"
            )
        steps = math.ceil(time / dt - 1e-9) or 1
        for _ in range(steps):
            first, _ = self._velocity(self.theta, -1j, samples, shift)
            second, energy = self._velocity(self.theta + time / steps * first, -1j, samples, shift)
            self.theta = self.theta + time / steps * (first + second) / 2
        return energy

    def _observe(self, operator: Operator) -> tuple[LocalValues, bool]:
        """Also tells whether it is Hermitian."""
        if operator.space != self.space:
            raise ValueError(
                "the operator acts on another space: make it from the Hamiltonian's `space`"
            )
        if operator not in self._observables:
            elements = Elements(self.space, operator.terms)
            is_hermitian = elements.is_hermitian_at(
                self.space.random_states(32, np.random.default_rng(0))
            )
            self._observables[operator] = LocalValues(elements, self._psi), is_hermitian
        return self._observables[operator]

    def _estimate(
        self, operator: Operator, samples: Samples, theta: Array
    ) -> tuple[Estimate, Array]:
        """Also gives the local values less their mean."""
        local_values, is_hermitian = self._observe(operator)
        values = local_values(samples.states, theta)
        estimate = samples.estimate(values)
        mean = estimate.mean.real if is_hermitian else complex(estimate.mean)
        return dataclasses.replace(estimate, mean=mean), values - estimate.mean

    def _velocity(
        self, theta: Array, factor: complex, count: int, shift: float
    ) -> tuple[Array, Estimate]:
        """The change of parameters that best gives d psi = factor H psi."""
        samples = self._sampler.draw(theta, count)
        energy, deviations = self._estimate(self.hamiltonian, samples, theta)
        if self._sampler.still_sweeps >= _MAX_STILL_SWEEPS and energy.error > 1e-6 * abs(
            energy.mean
        ):
            raise MixingError(
                "the chains do not mix: they differ, "
                f"and none has moved in {self._sampler.still_sweeps} sweeps"
            )
        return self._reconfigure(theta, samples, factor * deviations, shift), energy
