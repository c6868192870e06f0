"""Finds the ground state of a periodic spin chain by variational Monte Carlo.

A network gives the logarithm of a positive wave function (Carleo and Troyer 2017). Metropolis
chains sample its square, and stochastic reconfiguration lowers the energy. Spins are +1 and -1.
"""

import argparse
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import syclone
from syclone import ops
from syclone.ops import Value

Array = NDArray[Any]


@dataclass(frozen=True)
class Ansatz:
    """`function(spins, **parameters)` is traced. It gives a log-amplitude for each row of spins."""

    function: Callable[..., Value]
    shapes: dict[str, tuple[int, ...]]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def __call__(self, spins: Value, theta: Value) -> Value:
        """Takes all the parameters as one vector."""
        parameters, end = {}, 0
        for name, shape in self.shapes.items():
            start, end = end, end + math.prod(shape)
            parameters[name] = ops.reshape(theta[start:end], list(shape))
        return self.function(spins, **parameters)


def sum_log_cosh(x: Value) -> Value:
    """Up to a constant, in a form that cannot overflow."""
    return ops.sum(abs(x) + ops.log(1 + ops.exp(-2 * abs(x))), 1)


def rbm(sites: int, density: int = 1) -> Ansatz:
    """A restricted Boltzmann machine, with `density` hidden units for each site."""

    def function(spins: Value, weights: Value, hidden: Value, visible: Value) -> Value:
        return sum_log_cosh(spins @ weights + hidden) + spins @ visible

    units = density * sites
    return Ansatz(function, {"weights": (sites, units), "hidden": (units,), "visible": (sites,)})


def symmetric_rbm(sites: int, density: int = 1) -> Ansatz:
    """The same with `density` filters that slide along the chain, so no translation changes it."""
    shifts = (np.arange(sites)[:, None] - np.arange(sites)) % sites

    def function(spins: Value, filters: Value, hidden: Value, visible: Value) -> Value:
        weights = ops.reshape(filters[shifts], [sites, -1])
        biases = ops.tile(hidden, [sites])
        return sum_log_cosh(spins @ weights + biases) + ops.sum(spins, 1) * visible

    return Ansatz(function, {"filters": (sites, density), "hidden": (density,), "visible": (1,)})


@dataclass(frozen=True)
class Hamiltonian:
    """Each row of `flips` multiplies the spins to give a connected state.

    `elements(spins)` gives the diagonal element, and the one for each flip. The chains move by the
    same flips, and begin at shuffles of `start`. With `keeps_sector` they flip only where that
    element is not zero, which keeps what the Hamiltonian conserves.
    """

    flips: Array
    elements: Callable[[Value], tuple[Value, Value]]
    start: Array
    keeps_sector: bool = True


def bonds(spins: Value) -> Value:
    return spins * ops.concat([spins[:, 1:], spins[:, :1]], 1)


def ising(sites: int, field: float = 1.0) -> Hamiltonian:
    """-sum(Z Z) - field sum(X), in Pauli matrices. The field's sign does not change the energy."""
    if not math.isfinite(field):
        raise ValueError(f"the field is {field}: expected a finite number")
    return Hamiltonian(
        1 - 2 * np.eye(sites),
        lambda spins: (-ops.sum(bonds(spins), 1), -abs(field) * abs(spins)),
        np.resize([1.0, -1.0], sites),
        keeps_sector=False,  # Without a field, each state would be a sector of its own.
    )


def heisenberg(sites: int) -> Hamiltonian:
    """sum(X X + Y Y + Z Z), without magnetisation. Marshall's rule gives the signs."""
    if sites % 2 != 0:
        raise ValueError("the Heisenberg chain needs an even number of sites")
    single = 1 - 2 * np.eye(sites)
    return Hamiltonian(
        single * np.roll(single, 1, 1),
        lambda spins: (ops.sum(bonds(spins), 1), bonds(spins) - 1),
        np.resize([1.0, -1.0], sites),
    )


class Estimate(NamedTuple):
    energy: float
    error: float  #: The standard error of the mean, from the spread between the chains.


class MonteCarlo:
    """`theta` holds the parameters. At most `chunk` samples' gradients are in memory at once."""

    def __init__(
        self,
        hamiltonian: Hamiltonian,
        ansatz: Ansatz,
        *,
        chains: int = 256,
        chunk: int = 1024,
        device: str = "auto",
        seed: int = 0,
    ) -> None:
        if chains < 2 or chunk < 1:
            raise ValueError("expected at least two chains, and a chunk of at least one sample")
        terms, sites = self._moves = hamiltonian.flips.shape
        size = ansatz.size

        def sweep(spins: Value, theta: Value, moves: Value, thresholds: Value) -> Value:
            current = ansatz(spins, theta)
            for move, threshold in zip(moves, thresholds, strict=True):
                proposal = spins * ops.constant(hamiltonian.flips)[move]
                proposed = ansatz(proposal, theta)
                accepts = 2 * (proposed - current) > threshold
                if hamiltonian.keeps_sector:
                    others = hamiltonian.elements(spins)[1]
                    accepts &= ops.gather_elements(others, move[:, None], axis=1)[:, 0] != 0
                spins = ops.where(accepts[:, None], proposal, spins)
                current = ops.where(accepts, proposed, current)
            return spins

        def local_energy(spins: Value, theta: Value) -> Value:
            connected = ops.reshape(spins[:, None] * hamiltonian.flips, [-1, sites])
            logarithms = ops.reshape(ansatz(connected, theta), [-1, terms])
            diagonal, others = hamiltonian.elements(spins)
            return diagonal + ops.sum(
                others * ops.exp(logarithms - ansatz(spins, theta)[:, None]), 1
            )

        def add_moments(moments: Value, jacobian: Value, energies: Value) -> Value:
            rows = ops.concat([jacobian, energies[:, None], energies[:, None] * 0 + 1], 1)
            return moments + rows.T @ rows

        def reconfigure(moments: Value, shift: Value) -> Value:
            means = moments[-1] / moments[-1, -1]
            covariance = moments / moments[-1, -1] - means[:, None] * means
            factor = ops.cholesky(covariance[:size, :size] + shift * np.eye(size))
            halfway = ops.solve_triangular(factor, 2 * covariance[size, :size])
            return ops.solve_triangular(factor.T, halfway, lower=False)

        def compile_(
            function: Callable[..., Value], **shapes: Sequence[int | str]
        ) -> syclone.Session:
            types = {
                name: ("int64" if name == "moves" else "float64", shape)
                for name, shape in shapes.items()
            }
            return syclone.Session(syclone.trace(function, **types), device)

        draws, square = [sites, "n"], [size + 2, size + 2]
        self._sweep = compile_(
            sweep, spins=["n", sites], theta=[size], moves=draws, thresholds=draws
        )
        self._local_energy = compile_(local_energy, spins=["n", sites], theta=[size])
        self._add_moments = compile_(
            add_moments, moments=square, jacobian=["n", size], energies=["n"]
        )
        self._reconfigure = compile_(reconfigure, moments=square, shift=[])
        one = syclone.trace(
            lambda spins, theta: ansatz(spins[None], theta)[0],
            spins=("float64", [sites]),
            theta=("float64", [size]),
        )
        self._jacobian = syclone.Session(
            syclone.vmap(syclone.grad(one, "y", "theta"), "spins"), device
        )
        # A feed on the device keeps a run's results there.
        self._one = syclone.to_device(np.ones(()), self._sweep.device)
        self._no_moments = syclone.to_device(np.zeros(square), self._sweep.device)

        self._chunk, self._rng = chunk, np.random.default_rng(seed)
        self.theta = self._rng.normal(0, 0.01, size)
        self._spins = self._rng.permuted(np.tile(hamiltonian.start, (chains, 1)), axis=1)
        sweeps = self.sample(10 * chains).reshape(10, chains, sites)
        if (sweeps == sweeps[0]).all():
            raise ValueError("the chains cannot move: no flip of the Hamiltonian is accepted")

    def sample(self, count: int) -> Array:
        """Each chain gives a sample after each sweep, so `count` is rounded up to whole sweeps."""
        if count < 1:
            raise ValueError("expected at least one sample")
        (terms, sites), chains, samples = self._moves, len(self._spins), []
        for _ in range(math.ceil(count / chains)):
            thresholds = -self._rng.standard_exponential((sites, chains))
            # If all flips were taken, a chain would keep its parity. So half skip their first.
            thresholds[0, self._rng.random(chains) < 0.5] = np.inf
            feeds = {
                "spins": self._spins,
                "theta": self.theta,
                "moves": self._rng.integers(terms, size=(sites, chains)),
                "thresholds": thresholds,
            }
            (self._spins,) = self._sweep.run(None, feeds)
            samples.append(self._spins)
        return np.concatenate(samples)

    def measure(self, samples: int) -> Estimate:
        return self._estimate([self._energies(spins) for spins in self._draw_chunks(samples)])

    def step(self, samples: int = 1024, rate: float = 0.02, shift: float = 0.01) -> Estimate:
        """Follows the energy's natural gradient. `shift` is added to the metric's diagonal."""
        moments, energies = self._no_moments, []
        for spins in self._draw_chunks(samples):
            energies.append(self._energies(spins))
            feeds = {"spins": spins, "theta": self.theta, "y_grad": self._one}
            (jacobian,) = self._jacobian.run(["theta_grad"], feeds)
            feeds = {"moments": moments, "jacobian": jacobian, "energies": energies[-1]}
            (moments,) = self._add_moments.run(None, feeds)
        (direction,) = self._reconfigure.run(None, {"moments": moments, "shift": np.float64(shift)})
        self.theta = self.theta - rate * direction.numpy()
        return self._estimate(energies)

    def _draw_chunks(self, count: int) -> list[Array]:
        spins = self.sample(count)
        return np.split(spins, range(self._chunk, len(spins), self._chunk))

    def _energies(self, spins: Array) -> Any:
        return self._local_energy.run(None, {"spins": spins, "theta": self.theta})[0]

    def _estimate(self, energies: list[Array]) -> Estimate:
        means = np.concatenate(energies).reshape(-1, len(self._spins)).mean(0)
        return Estimate(float(means.mean()), float(means.std(ddof=1) / math.sqrt(len(means))))


def plot(history: Sequence[Estimate], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    energies, errors = np.reshape(history, (-1, 2)).T
    axes = figure.add_subplot(xlabel="step", ylabel="energy")
    axes.fill_between(range(len(history)), energies - errors, energies + errors, alpha=0.3)
    axes.plot(energies, linewidth=1)
    figure.savefig(path)


def main() -> None:
    ansatzes = {"rbm": rbm, "symmetric": symmetric_rbm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=20)
    parser.add_argument("--model", choices=["ising", "heisenberg"], default="ising")
    parser.add_argument("--field", type=float, default=1.0, help="of the Ising chain")
    parser.add_argument("--ansatz", choices=ansatzes, default="rbm")
    parser.add_argument("--density", type=int, default=1, help="hidden units for each site")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--samples", type=int, default=1024, help="for each step")
    parser.add_argument("--chains", type=int, default=256)
    parser.add_argument("--chunk", type=int, default=1024)
    parser.add_argument("--rate", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--plot", metavar="FILE", help="draws the energy of each step")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if given.sites < 2 or given.density < 1:
        parser.error("expected at least two sites, and a density of at least one")
    try:
        run = MonteCarlo(
            ising(given.sites, given.field) if given.model == "ising" else heisenberg(given.sites),
            ansatzes[given.ansatz](given.sites, given.density),
            chains=given.chains,
            chunk=given.chunk,
            device=given.device,
            seed=given.seed,
        )
        history = [run.step(given.samples, given.rate) for _ in range(given.steps)]
        final = run.measure(16 * given.samples)
        print(
            json.dumps(final._asdict())
            if given.json
            else f"energy {final.energy:.5f} +- {final.error:.5f}"
        )
        if given.plot:
            plot(history, given.plot)
    except (OSError, ValueError, syclone.Error) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
