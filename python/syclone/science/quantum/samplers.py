"""Drawing states by their squared amplitudes.

All ranks draw all random numbers and use their own, so the samples do not depend on the ranks.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from syclone import ops, ranks
from syclone.ops import Value
from syclone.science.programs import Array, Program
from syclone.science.quantum import statistics
from syclone.science.quantum.elements import Elements
from syclone.science.quantum.spaces import Space
from syclone.science.quantum.statistics import Estimate, MixingError, gather
from syclone.science.quantum.wave_function import WaveFunction

_MAX_UNROLLED = 40


@dataclass(frozen=True)
class Local:
    """Metropolis chains that change one site at a time."""


@dataclass(frozen=True, eq=False)
class Exchange:
    """Metropolis chains that move a particle, or a step of spin, between one of these `pairs`.

    By default they are the pairs of sites between which the Hamiltonian does so.
    """

    pairs: Any = None


@dataclass(frozen=True)
class Exact:
    """Independent samples, from the amplitudes of all states."""


@dataclass(frozen=True)
class FullSum:
    """All states with their weights, and so no noise."""


Rule = Local | Exchange | Exact | FullSum


@dataclass(frozen=True)
class Samples:
    """This rank's states and their weights. All ranks have `groups` of `length` states together."""

    states: Array
    weights: Array
    groups: int
    length: int
    is_whole: bool = False

    def gather(self, own: Array) -> Array:
        """Takes a row for each of this rank's states, and gives one for each of all."""
        whole = gather(own.reshape(-1, self.length, *own.shape[1:]), self.groups)
        return whole.reshape(-1, *own.shape[1:])

    def estimate(self, values: Array) -> Estimate:
        values = self.gather(values)
        if not np.isfinite(values).all():
            raise FloatingPointError(
                "the wave function's local values are not finite: "
                "lower the rate, or raise the shift"
            )
        if self.is_whole:
            return statistics.of_all_states(values, self.gather(self.weights))
        return statistics.of_chains(values.reshape(self.groups, self.length))


def _own(x: Array, axis: int = 0) -> Array:
    rows = ranks.part(x.shape[axis])
    return x[(slice(None),) * axis + (slice(rows.start, rows.stop),)]


def _evenly(states: Array, chains: int) -> Samples:
    """`states` is [own chain, sample, site]."""
    own, length, sites = states.shape
    return Samples(
        states.reshape(-1, sites), np.full(own * length, 1 / (chains * length)), chains, length
    )


def _exchanges(space: Space, pairs: Any, hamiltonian: Elements) -> Array:
    if not space.sectors:
        raise MixingError(
            "exchanges keep the sum of the sites, which this space does not: use Local"
        )
    kinds = np.zeros(space.sites, int)
    for kind, (sites, _) in enumerate(space.sectors):
        kinds[sites] = kind

    def connects(pairs: Array) -> bool:
        graph = sp.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (space.sites, space.sites))
        return bool(sp.csgraph.connected_components(graph, directed=False)[0] == len(space.sectors))

    def within_kinds(pairs: Array) -> Array:
        return np.unique(pairs[kinds[pairs[:, 0]] == kinds[pairs[:, 1]]], axis=0)

    if pairs is None:
        moves = hamiltonian.shifts[np.count_nonzero(hamiltonian.shifts, axis=1) == 2]
        pairs = within_kinds(moves.nonzero()[1].reshape(-1, 2))
        pairs = pairs if connects(pairs) else np.column_stack(np.triu_indices(space.sites, 1))
    pairs = np.asarray(pairs)
    if (
        pairs.shape[1:] != (2,)
        or not np.isin(pairs, range(space.sites)).all()
        or pairs.dtype.kind not in "iu"
    ):
        raise ValueError(f"expected pairs of sites below {space.sites}")
    pairs = within_kinds(pairs)
    if not len(pairs) or not connects(pairs):
        raise MixingError("the chains cannot mix: the pairs do not connect all sites")
    directions: Array = np.eye(space.sites)[pairs[:, 0]] - np.eye(space.sites)[pairs[:, 1]]
    return directions


class Metropolis:
    """A proposal adds a multiple of a *direction* to the state. A sweep has one for each site."""

    def __init__(
        self,
        rule: Local | Exchange,
        psi: WaveFunction,
        hamiltonian: Elements,
        chains: int,
        rng: np.random.Generator,
    ) -> None:
        space = psi.space
        if isinstance(rule, Exchange):
            directions = _exchanges(space, rule.pairs, hamiltonian)
        elif space.sectors:
            raise MixingError(
                "the chains cannot move: a change at one site leaves the space, so use Exchange"
            )
        else:
            directions = np.eye(space.sites)
        if space.levels > 2:
            directions = space.step * np.concatenate([directions, -directions])
        highest = space.lowest + space.step * (space.levels - 1)

        def propose(states: Value, direction: Value) -> Any:
            if space.levels > 2:
                moved = states + direction
                is_inside = (
                    ops.max(abs(2 * moved - (space.lowest + highest)), 1, keepdims=True)
                    <= highest - space.lowest
                )
                return ops.where(is_inside, moved, states)
            # Two levels leave one way to go: a flip, or a swap.
            along = ops.sum(states * direction, 1, keepdims=True)
            return states + direction * (
                -along if isinstance(rule, Exchange) else space.lowest + highest - 2 * along
            )

        def advance(states: Value, theta: Value, moves: Value, thresholds: Value) -> Value:
            current = psi.ansatz(states, theta).real
            for direction, threshold in zip(
                ops.constant(directions)[moves], thresholds, strict=True
            ):
                proposal = propose(states, direction)
                proposed = psi.ansatz(proposal, theta).real
                # A chain that starts where the amplitude is zero must find its way out.
                accepts = (proposed - current > threshold) | (current == -np.inf)
                states = ops.where(accepts[:, None], proposal, states)
                current = ops.where(accepts, proposed, current)
            return states

        self._runs = math.ceil(space.sites / _MAX_UNROLLED)
        self._draws, self._moves, self._rng = (
            (math.ceil(space.sites / self._runs), chains),
            len(directions),
            rng,
        )
        draws = [self._draws[0], "n"]
        self._advance = Program(
            advance, psi.device, **psi.inputs, moves=("int64", draws), thresholds=("float64", draws)
        )
        self._states = _own(space.random_states(chains, rng))
        #: For how many sweeps no chain has moved.
        self.still_sweeps = 0

    def draw(self, theta: Array, count: int, sweeps: int = 1) -> Samples:
        """Each chain gives a sample after so many sweeps. `count` is rounded up to suit that."""
        chains, samples, start = self._draws[1], [], self._states
        for _ in range(math.ceil(count / chains)):
            for _ in range(sweeps * self._runs):
                thresholds = -0.5 * self._rng.standard_exponential(self._draws)
                # If all flips were taken, a chain would keep its parity. So half skip their first.
                thresholds[0, self._rng.random(chains) < 0.5] = np.inf
                moves = self._rng.integers(self._moves, size=self._draws)
                self._states = self._advance(
                    states=self._states,
                    theta=theta,
                    moves=_own(moves, 1),
                    thresholds=_own(thresholds, 1),
                )
            samples.append(self._states)
        states = np.stack(samples, 1)
        has_moved = ranks.sum(np.float64((states != start[:, None]).any()))
        self.still_sweeps = 0 if has_moved else self.still_sweeps + sweeps * len(samples)
        return _evenly(states, chains)


class Enumeration:
    still_sweeps = 0

    def __init__(
        self, rule: Exact | FullSum, psi: WaveFunction, chains: int, rng: np.random.Generator
    ) -> None:
        self._rule, self._psi, self._chains, self._rng = rule, psi, chains, rng
        self._states = psi.space.states()

    def draw(self, theta: Array, count: int, sweeps: int = 1) -> Samples:
        sizes = gather(self._psi.logarithms(_own(self._states), theta).real, len(self._states))
        if not np.isfinite(sizes.max()):
            raise FloatingPointError("the wave function's amplitudes are not finite, or all zero")
        weights = np.exp(2 * (sizes - sizes.max()))
        weights /= weights.sum()
        if isinstance(self._rule, FullSum):
            present = weights > 1e-200  # Ratios to the others could overflow.
            return Samples(
                _own(self._states[present]),
                _own(weights[present]),
                int(present.sum()),
                1,
                is_whole=True,
            )
        chosen = self._rng.choice(
            len(weights), (self._chains, math.ceil(count / self._chains)), p=weights
        )
        return _evenly(self._states[_own(chosen)], self._chains)
