"""The usual Hamiltonians. A number in place of a lattice is the length of a periodic chain."""

from collections.abc import Iterable

from syclone.science.quantum.lattices import Lattice, as_lattice
from syclone.science.quantum.operators import Operator
from syclone.science.quantum.particles import Bosons, Fermions, Spins
from syclone.science.quantum.spaces import Space


def _total(space: Space, parts: Iterable[Operator]) -> Operator:
    return Operator(space, (term for part in parts for term in part.terms))


def ising(lattice: Lattice | int, field: float = 1.0) -> Operator:
    """-sum(Z Z) - field sum(X), in Pauli matrices."""
    lattice = as_lattice(lattice)
    sites = range(lattice.sites)
    s = Spins(lattice.sites, turned=sites if field < 0 else ())
    bonds = _total(s, (s.z(i) * s.z(j) for i, j in lattice.neighbors()))
    return -bonds - field * _total(s, map(s.x, sites))


def heisenberg(
    lattice: Lattice | int, j1: float = 1.0, j2: float = 0.0, *, spin: float = 0.5
) -> Operator:
    """sum(X X + Y Y + Z Z) over nearest neighbours times `j1`, and over the next times `j2`.

    Its space has the least magnetization, and follows Marshall's rule if the lattice has one.
    """
    lattice = as_lattice(lattice)
    turned = lattice.sublattice() if j1 > 0 else None
    least = round(2 * spin * lattice.sites) % 2
    s = Spins(lattice.sites, spin, magnetization=least, turned=() if turned is None else turned)
    return _total(
        s,
        (
            coupling * axis(i) * axis(j)
            for order, coupling in enumerate((j1, j2), 1)
            if coupling
            for i, j in lattice.neighbors(order)
            for axis in (s.x, s.y, s.z)
        ),
    )


def bose_hubbard(
    lattice: Lattice | int, particles: int, u: float, t: float = 1.0, *, limit: int | None = None
) -> Operator:
    """-t sum(hops between neighbours) + u / 2 sum(n (n - 1)), with up to `limit` at a site."""
    lattice = as_lattice(lattice)
    s = Bosons(lattice.sites, limit or particles, particles=particles)
    hops = _total(s, (s.create(i) * s.destroy(j) for i, j in lattice.neighbors()))
    pairs = _total(s, (n * (n - 1) for n in map(s.number, range(lattice.sites))))
    return u / 2 * pairs - t * (hops + hops.adjoint())


def hubbard(
    lattice: Lattice | int, particles: tuple[int, int], u: float, t: float = 1.0
) -> Operator:
    """-t sum(hops between neighbours) + u sum(n_up n_down), for so many of spin up and down."""
    lattice = as_lattice(lattice)
    if len(particles) != 2:
        raise ValueError(f"particles is {particles}: expected the numbers of spin up and down")
    sites, bonds = lattice.sites, lattice.neighbors()
    s = Fermions(2 * sites, particles=particles)
    hops = _total(s, (s.create(i) * s.destroy(j) for i, j in [*bonds, *(bonds + sites)]))
    pairs = _total(s, (s.number(i) * s.number(sites + i) for i in range(sites)))
    return u * pairs - t * (hops + hops.adjoint())
