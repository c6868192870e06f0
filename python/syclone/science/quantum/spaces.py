"""The basis states of a system of equal sites."""

import math
from dataclasses import dataclass

import numpy as np

from syclone.science.programs import Array

MAX_LISTED = 1 << 22


@dataclass(frozen=True)
class Space:
    """A state is a row with a value for each site: `lowest`, plus `step` times the site's level.

    Each of the `sectors` fixes the sum of the levels over a range of sites.
    """

    sites: int
    levels: int
    lowest: int = 0
    step: int = 1
    sectors: tuple[tuple[range, int], ...] = ()
    turned: tuple[int, ...] = ()  #: The sites at which the basis states of odd levels have a minus.

    def __post_init__(self) -> None:
        if not (self.sites >= 1 and 2 <= self.levels <= 256):
            raise ValueError(
                f"there are {self.sites} sites of {self.levels} levels: "
                "expected 2 to 256 levels, and a site"
            )
        for sites, total in self.sectors:
            if total not in range(len(sites) * (self.levels - 1) + 1):
                raise ValueError(
                    f"no state of {len(sites)} sites has this magnetization, or this many particles"
                )

    @property
    def size(self) -> int:
        """The number of basis states."""
        count: int = self.levels ** (self.sites - sum(len(sites) for sites, _ in self.sectors))
        for (
            sites,
            total,
        ) in self.sectors:  # By inclusion and exclusion of the sites that are too full.
            n, rests = len(sites), enumerate(range(int(total), -1, -self.levels))
            count *= sum(
                (-1) ** k * math.comb(n, k) * math.comb(rest + n - 1, n - 1) for k, rest in rests
            )
        return count

    def states(self) -> Array:
        """All basis states, in lexical order. There may be up to 2^22."""
        if self.size > MAX_LISTED:
            raise ValueError(
                f"the space has {self.size} states, which is past the limit of {MAX_LISTED}"
            )
        rows = np.zeros((1, 0), np.uint8)
        for site in range(self.sites):
            levels = np.tile(np.arange(self.levels, dtype=np.uint8), len(rows))
            rows = np.column_stack([rows.repeat(self.levels, 0), levels])
            for sites, total in self.sectors:
                if site in sites:
                    missing = total - rows[:, sites.start :].sum(1, int)
                    rows = rows[
                        (missing >= 0) & (missing <= (sites[-1] - site) * (self.levels - 1))
                    ]
        return self.values_of(rows)

    def values_of(self, levels: Array) -> Array:
        """The states that have these levels."""
        return self.lowest + self.step * levels.astype(np.float64)

    def random_states(self, count: int, rng: np.random.Generator) -> Array:
        """Some basis states."""
        levels = rng.integers(self.levels, size=(count, self.sites))
        for sites, total in self.sectors:
            slots = np.arange(len(sites) * (self.levels - 1)) < total
            filled = rng.permuted(np.tile(slots, (count, 1)), axis=1)
            levels[:, sites] = filled.reshape(count, len(sites), -1).sum(2)
        return self.values_of(levels)
