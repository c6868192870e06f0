"""The spaces of spins, bosons and fermions, with their operators at a site."""

from collections.abc import Iterable

import numpy as np

from syclone.science.quantum.operators import Operator
from syclone.science.quantum.spaces import Space


class Spins(Space):
    """A site's value is twice its spin along z. So are its operators, which are Pauli's for 1/2.

    `magnetization` fixes the sum of the values. The basis is turned about z at the sites `turned`,
    as Marshall's rule needs: that changes the signs of amplitudes, and no operator's meaning.
    """

    def __init__(
        self,
        sites: int,
        spin: float = 0.5,
        *,
        magnetization: int | None = None,
        turned: Iterable[int] = (),
    ) -> None:
        if spin * 2 % 1:
            raise ValueError(f"the spin is {spin}: expected a multiple of 1/2")
        top = int(2 * spin)
        total = None if magnetization is None else (magnetization + sites * top) / 2
        sectors = () if total is None else ((range(sites), int(total) if total % 1 == 0 else -1),)
        super().__init__(sites, top + 1, -top, 2, sectors, tuple(map(int, turned)))

    def plus(self, site: int) -> Operator:
        """(x + iy) / 2, which raises the spin."""
        steps = np.arange(1, self.levels)
        return Operator.local(self, np.diag(np.sqrt(steps * steps[::-1]), -1), site)

    def minus(self, site: int) -> Operator:
        """(x - iy) / 2, which lowers it."""
        return self.plus(site).adjoint()

    def x(self, site: int) -> Operator:
        """Twice the spin along x."""
        return self._combine(1, site)

    def y(self, site: int) -> Operator:
        """Twice the spin along y."""
        return self._combine(-1j, site)

    def z(self, site: int) -> Operator:
        """Twice the spin along z."""
        return Operator.local(self, np.diag(self.values_of(np.arange(self.levels))), site)

    def _combine(self, factor: complex, site: int) -> Operator:
        """As one term, so that products of many stay one."""
        raising = factor * self.plus(site).terms[0][1][site]
        return Operator(self, [(1, {site: raising + raising.conj().T})])


class Bosons(Space):
    """A site's value is its number of particles, up to `limit`. `particles` fixes their sum."""

    def __init__(self, sites: int, limit: int, *, particles: int | None = None) -> None:
        super().__init__(
            sites, limit + 1, sectors=() if particles is None else ((range(sites), particles),)
        )

    def create(self, site: int) -> Operator:
        """Adds a particle."""
        return Operator.local(self, np.diag(np.sqrt(np.arange(1, self.levels)), -1), site)

    def destroy(self, site: int) -> Operator:
        """Removes one."""
        return self.create(site).adjoint()

    def number(self, site: int) -> Operator:
        """Counts them."""
        return Operator.local(self, np.diag(np.arange(self.levels)), site)


class Fermions(Space):
    """A site is a mode, whose value is 0 or 1. Signs follow the order of the modes.

    `particles` fixes their number. Several numbers divide the modes into as many equal ranges, such
    as all of spin up and then all of spin down.
    """

    def __init__(self, modes: int, *, particles: int | tuple[int, ...] | None = None) -> None:
        counts = () if particles is None else tuple(np.atleast_1d(particles).tolist())
        each, rest = divmod(modes, max(len(counts), 1))
        if rest:
            raise ValueError(f"{modes} modes do not divide among {len(counts)} kinds of particle")
        sectors = tuple(
            (range(kind * each, (kind + 1) * each), count) for kind, count in enumerate(counts)
        )
        super().__init__(modes, 2, sectors=sectors)

    def create(self, mode: int) -> Operator:
        """Fills a mode, with a minus for each filled one before it."""
        raising = Operator.local(self, [[0, 0], [1, 0]], mode)
        return raising * Operator(self, [(1, dict.fromkeys(range(mode), np.diag([1, -1])))])

    def destroy(self, mode: int) -> Operator:
        """Empties it."""
        return self.create(mode).adjoint()

    def number(self, mode: int) -> Operator:
        """One if it is filled."""
        return Operator.local(self, np.diag([0, 1]), mode)
