"""What samples say of an expectation value, and how far to trust it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from syclone import ranks
from syclone.science.programs import Array


class MixingError(ValueError):
    """The Markov chains do not sample one distribution, so their mean is no expectation value."""


@dataclass(frozen=True)
class Estimate:
    """It unpacks as its mean and its error."""

    mean: Any  #: Real for a Hermitian operator, and else complex.
    error: float  #: The mean's standard error, from the spread between the chains.
    variance: float  #: Of the local values. For the energy, it is zero in an eigenstate.
    tau: float = 1.0  #: How many successive samples are worth an independent one.
    r_hat: float = 1.0  #: Gelman and Rubin's, of the chains' halves. NaN below four samples each.

    def __iter__(self) -> Iterator[Any]:
        return iter((self.mean, self.error))

    def __str__(self) -> str:
        return f"{self.mean:.6f} +- {self.error:.6f}"


def gather(own: Array, total: int) -> Array:
    """Joins the ranks' parts of `total` rows."""
    if ranks.count() == 1:
        return own
    if own.dtype.kind == "c":
        return gather(own.real, total) + 1j * gather(own.imag, total)
    whole, rows = np.zeros((total, *own.shape[1:])), ranks.part(total)
    whole[rows.start : rows.stop] = own
    return ranks.sum(whole)


def of_chains(values: Array) -> Estimate:
    """`values` has a row for each chain."""
    chains, length = values.shape
    mean, variance, between = values.mean(), values.var(), values.mean(1).var(ddof=1)
    error, half = math.sqrt(between / chains), length // 2
    if variance <= (1e-8 * abs(values).max()) ** 2:  # Only rounding could tell the chains apart.
        return Estimate(mean.item(), error, float(variance))
    r_hat = math.nan
    if half >= 2:
        halves = np.concatenate([values[:, :half], values[:, -half:]])
        within, across = halves.var(1, ddof=1).mean(), halves.mean(1).var(ddof=1)
        r_hat = math.sqrt((half - 1) / half + across / within) if within else math.inf
    return Estimate(mean.item(), error, float(variance), float(length * between / variance), r_hat)


def of_all_states(values: Array, weights: Array) -> Estimate:
    mean = (weights * values).sum()
    return Estimate(mean.item(), 0.0, float((weights * abs(values - mean) ** 2).sum()))
