"""Lattices, spaces and operators, against matrices of Kronecker products."""

import functools
import itertools

import numpy as np
import pytest
from scipy.sparse.linalg import eigsh

from syclone.science import quantum as q

X, Y, Z = np.array([[[0, 1], [1, 0]], [[0, 1j], [-1j, 0]], [[-1, 0], [0, 1]]])  # Down comes first.


def on(sites, matrices, levels=2):
    return functools.reduce(np.kron, [matrices.get(at, np.eye(levels)) for at in range(sites)])


def within(space, matrix):
    """The part of a matrix over all levels that the space's sectors leave."""
    levels = (space.states() - space.lowest) // space.step
    places = np.ravel_multi_index(levels.astype(int).T, [space.levels] * space.sites)
    return matrix[np.ix_(places, places)]


def spectrum(operator):
    return np.linalg.eigvalsh(operator.to_sparse().toarray())


@pytest.mark.parametrize(
    ("lattice", "bonds", "seconds", "symmetries", "is_bipartite"),
    [
        (q.chain(6), 6, 6, 12, True),
        (q.chain(5), 5, 5, 10, False),
        (q.chain(5, periodic=False), 4, 3, 2, True),
        (q.square(4), 32, 32, 128, True),
        (q.square(3, 4, periodic=False), 17, 12, 4, True),
        (q.triangular(6), 108, 108, 432, False),
        (q.honeycomb(3), 27, 54, 108, True),
    ],
)
def test_lattices(lattice, bonds, seconds, symmetries, is_bipartite):
    pairs, group = lattice.neighbors(), lattice.symmetries()
    assert (len(pairs), len(lattice.neighbors(2)), len(group)) == (bonds, seconds, symmetries)
    assert (lattice.sublattice() is not None) == is_bipartite
    for permutation in group:
        assert sorted(np.sort(permutation[pairs]).tolist()) == pairs.tolist()


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (q.Spins(4), 16),
        (q.Spins(4, 1, magnetization=0), 19),
        (q.Bosons(4, 2, particles=5), 16),
        (q.Fermions(8, particles=(2, 1)), 24),
    ],
)
def test_spaces(space, size):
    states = set(map(tuple, space.states()))
    assert len(states) == space.size == size
    assert set(map(tuple, space.random_states(2000, np.random.default_rng(0)))) == states


@pytest.mark.parametrize("magnetization", [None, 1])
def test_sums_and_products_of_spins(magnetization):
    s = q.Spins(5, magnetization=magnetization)
    pair = np.random.default_rng(0).normal(size=(4, 4))
    operator = (s.x(0) * s.y(3) - 2j) * (s.z(3) + s.plus(1)) / 2 + q.Operator.local(s, pair, 0, 1)
    first = on(5, {0: X, 3: Y}) - 2j * np.eye(32)
    wanted = first @ (on(5, {3: Z}) + on(5, {1: (X + 1j * Y) / 2})) / 2 + np.kron(pair, np.eye(8))
    np.testing.assert_allclose(operator.to_sparse().toarray(), within(s, wanted), atol=1e-14)
    adjoint = operator.adjoint().to_sparse().toarray()
    np.testing.assert_allclose(adjoint, within(s, wanted).conj().T, atol=1e-14)


def test_fermions_anticommute():
    s = q.Fermions(4)
    for i, j in itertools.combinations_with_replacement(range(4), 2):
        both = s.create(i) * s.destroy(j) + s.destroy(j) * s.create(i)
        np.testing.assert_array_equal(both.to_sparse().toarray(), np.eye(16) * (i == j))


def test_free_fermions_fill_the_lowest_orbitals():
    orbitals = np.sort(-2 * np.cos(2 * np.pi * np.arange(5) / 5))
    assert spectrum(q.hubbard(5, (2, 3), 0))[0] == pytest.approx(
        orbitals[:2].sum() + orbitals[:3].sum()
    )
    assert spectrum(q.hubbard(2, (1, 1), 3))[0] == pytest.approx(1.5 - np.hypot(1.5, 2))


def test_bosons():
    operator = q.bose_hubbard(3, 4, 1.5, limit=3)
    up, n = np.diag(np.sqrt([1, 2, 3]), -1), np.diag(np.arange(4))
    hops = sum(on(3, {i: up, (i + 1) % 3: up.T}, 4) for i in range(3))
    wanted = sum(on(3, {i: 0.75 * (n @ n - n)}, 4) for i in range(3)) - hops - hops.T
    np.testing.assert_allclose(operator.to_sparse().toarray(), within(operator.space, wanted))


def test_marshalls_rule_keeps_the_spectrum():
    operator = q.heisenberg(6, j2=0.3)
    wanted = sum(
        coupling * on(6, {i: m, (i + step) % 6: m})
        for i, m, (step, coupling) in itertools.product(range(6), (X, Y, Z), [(1, 1), (2, 0.3)])
    )
    np.testing.assert_allclose(
        spectrum(operator), np.linalg.eigvalsh(within(operator.space, wanted)), atol=1e-12
    )


def test_the_frustrated_square_has_its_published_energy():
    matrix = q.heisenberg(q.square(4), j2=0.5).to_sparse()
    assert eigsh(matrix, 1, which="SA")[0][0] / 64 == pytest.approx(-0.528620, abs=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: q.chain(1), "2 to 4096 sites"),
        (lambda: q.chain(4).neighbors(3), "neighbours of 1 to 2"),
        (lambda: q.Spins(3, magnetization=0), "no state"),
        (lambda: q.Spins(40).states(), "past the limit"),
        (lambda: q.Spins(3).x(3), "below 3"),
        (lambda: q.Spins(3).x(0) + q.Spins(4).x(0), "same space"),
        (lambda: q.ising(4, np.nan), "not finite"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
