"""Neural quantum states by variational Monte Carlo (Carleo and Troyer 2017)."""

from syclone.science.quantum.ansatzes import (
    Ansatz,
    jastrow,
    log_cosh,
    rbm,
    slater,
    symmetric_rbm,
    symmetrized,
)
from syclone.science.quantum.lattices import Lattice, chain, honeycomb, square, triangular
from syclone.science.quantum.models import bose_hubbard, heisenberg, hubbard, ising
from syclone.science.quantum.monte_carlo import MonteCarlo
from syclone.science.quantum.operators import Operator
from syclone.science.quantum.particles import Bosons, Fermions, Spins
from syclone.science.quantum.samplers import Exact, Exchange, FullSum, Local
from syclone.science.quantum.statistics import Estimate, MixingError

__all__ = [
    "Ansatz",
    "Bosons",
    "Estimate",
    "Exact",
    "Exchange",
    "Fermions",
    "FullSum",
    "Lattice",
    "Local",
    "MixingError",
    "MonteCarlo",
    "Operator",
    "Spins",
    "bose_hubbard",
    "chain",
    "heisenberg",
    "honeycomb",
    "hubbard",
    "ising",
    "jastrow",
    "log_cosh",
    "rbm",
    "slater",
    "square",
    "symmetric_rbm",
    "symmetrized",
    "triangular",
]
