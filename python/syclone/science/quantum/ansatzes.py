"""Wave functions with parameters, as traced functions that give the logarithm of an amplitude."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from syclone import ops
from syclone.ops import Value
from syclone.science.programs import Array
from syclone.science.quantum.lattices import Lattice, as_lattice
from syclone.science.quantum.spaces import Space


@dataclass(frozen=True)
class Ansatz:
    """`function(states, **parameters)` gives a log-amplitude, real or complex, for each row.

    Parameters have these `shapes`, and are complex if `dtype` is. They start at random, with the
    deviation `scale`, or one for each name. A product of ansatzes multiplies their amplitudes.
    """

    function: Callable[..., Value]
    shapes: Mapping[str, tuple[int, ...]]
    dtype: Any = float
    scale: float | Mapping[str, float] = 0.01

    @property
    def size(self) -> int:
        """The number of real parameters. A complex one counts as two."""
        return self._parts * sum(map(math.prod, self.shapes.values()))

    @property
    def _parts(self) -> int:
        return 2 if np.dtype(self.dtype).kind == "c" else 1

    def initial(self, rng: np.random.Generator) -> Array:
        """A first vector of parameters."""
        scales = (
            self.scale
            if isinstance(self.scale, Mapping)
            else dict.fromkeys(self.shapes, self.scale)
        )
        return np.concatenate(
            [
                rng.normal(0, scales[name], self._parts * math.prod(shape))
                for name, shape in self.shapes.items()
            ]
        )

    def unpack(self, theta: Any) -> dict[str, Any]:
        """The parameters by name, from a vector that is an array or traced."""
        parameters, end = {}, 0
        for name, shape in self.shapes.items():
            start, end = end, end + self._parts * math.prod(shape)
            reshape = ops.reshape if isinstance(theta, Value) else np.reshape
            parts = reshape(theta[start:end], [self._parts, *shape])
            join = ops.complex if isinstance(theta, Value) else lambda real, imag: real + 1j * imag
            parameters[name] = parts[0] if self._parts == 1 else join(parts[0], parts[1])
        return parameters

    def __call__(self, states: Value, theta: Value) -> Value:
        result = self.function(states, **self.unpack(theta))
        if (
            not isinstance(result, Value)
            or result.ndim != 1
            or result.dtype not in ("float64", "complex128")
        ):
            raise ValueError(
                f"the ansatz gives {result!r}: expected float64 or complex128, one for each state"
            )
        return result

    def __mul__(self, other: "Ansatz") -> "Ansatz":
        if self.shapes.keys() & other.shapes or self._parts != other._parts:
            raise ValueError(
                "a product's ansatzes must have one dtype, and other names for their parameters"
            )

        def function(states: Value, **parameters: Value) -> Any:
            return sum(
                x.function(states, **{name: parameters[name] for name in x.shapes})
                for x in (self, other)
            )

        scales = {
            name: x.scale[name] if isinstance(x.scale, Mapping) else x.scale
            for x in (self, other)
            for name in x.shapes
        }
        return Ansatz(function, {**self.shapes, **other.shapes}, self.dtype, scales)


def log_cosh(z: Value) -> Any:
    """log(2 cosh(z)), in a form that cannot overflow."""
    sign = ops.where(z.real < 0, np.float64(-1), np.float64(1))
    size = z.real * sign
    decay = ops.exp(-2 * size)
    if "complex" not in z.dtype:
        return size + ops.log(1 + decay)
    cosine, gap = ops.cos(z.imag), 1 - decay
    phase = ops.angle(ops.complex((1 + decay) * cosine, gap * sign * ops.sin(z.imag)))
    return ops.complex(size + 0.5 * ops.log(gap * gap + 4 * decay * (cosine * cosine)), phase)


def _count_units(density: float, sites: int = 1) -> int:
    if not round(density * sites) >= 1:
        raise ValueError(f"the density is {density}: expected one that gives a hidden unit")
    return round(density * sites)


def rbm(
    sites: int, density: float = 1, *, dtype: Any = float, biases: bool = True, scale: float = 0.01
) -> Ansatz:
    """A restricted Boltzmann machine, with `density` hidden units for each site.

    Without `biases`, reversing all spins does not change it.
    """

    def function(states: Value, weights: Value, hidden: Any = 0, visible: Any = None) -> Any:
        units = ops.sum(log_cosh(states @ weights + hidden), 1)
        return units + states @ visible if biases else units

    units = _count_units(density, sites)
    extra = {"hidden": (units,), "visible": (sites,)} if biases else {}
    return Ansatz(function, {"weights": (sites, units), **extra}, dtype, scale)


def _read_permutations(given: Any) -> Array:
    table = np.asarray(given)
    if (
        table.ndim != 2
        or not table.size
        or table.dtype.kind not in "iu"
        or (np.sort(table) != np.arange(table.shape[1])).any()
    ):
        raise ValueError("expected rows that are permutations of the sites")
    return table


def symmetric_rbm(
    symmetries: Any,
    density: int = 1,
    *,
    dtype: Any = float,
    biases: bool = True,
    scale: float = 0.01,
) -> Ansatz:
    """One whose `density` filters see the sites under each of a group's permutations.

    For a lattice, or the length of a chain, the group is its translations.
    """
    is_lattice = isinstance(symmetries, Lattice | int)
    group = as_lattice(symmetries).translations() if is_lattice else _read_permutations(symmetries)
    count, sites = group.shape

    def function(states: Value, filters: Value, hidden: Any = 0, visible: Any = None) -> Any:
        if (
            states.shape[0] == 1
        ):  # One state's gradient need not pass through all copies of a filter.
            inputs = (states[0][group] @ filters)[None]
        else:
            weights = ops.reshape(filters[np.argsort(group).T], [sites, -1])
            inputs = ops.reshape(states @ weights, [0, count, density])
        units = ops.sum(log_cosh(ops.reshape(inputs + hidden, [0, count * density])), 1)
        return units + ops.sum(states, 1) * visible if biases else units

    extra = {"hidden": (density,), "visible": (1,)} if biases else {}
    return Ansatz(function, {"filters": (sites, _count_units(density)), **extra}, dtype, scale)


def symmetrized(ansatz: Ansatz, permutations: Any, characters: Any = None) -> Ansatz:
    """Sums an ansatz's amplitudes over permutations of the sites, times their `characters`."""
    group = _read_permutations(permutations)
    count, sites = group.shape
    factors = np.ones(count) if characters is None else np.asarray(characters)
    if factors.shape != (count,) or not np.allclose(abs(factors), 1):
        raise ValueError(f"expected {count} characters of modulus one")

    def function(states: Value, **parameters: Value) -> Value:
        terms = ansatz.function(ops.reshape(states[:, group], [-1, sites]), **parameters)
        terms = ops.reshape(terms, [-1, count])
        terms = terms if (factors == 1).all() else terms + 1j * np.angle(factors)
        return ops.reduce_log_sum_exp(terms, [1], keepdims=0)

    return dataclasses.replace(ansatz, function=function)


def jastrow(sites: int, *, dtype: Any = float, scale: float = 0.01) -> Ansatz:
    """A coupling between each pair of sites."""
    return Ansatz(
        lambda states, couplings: ops.sum(states * (states @ couplings), 1),
        {"couplings": (sites, sites)},
        dtype,
        scale,
    )


def slater(space: Space) -> Ansatz:
    """A determinant of real orbitals for each kind of fermion, whose numbers must be fixed."""
    if space.levels != 2 or space.lowest or not space.sectors:
        raise ValueError("a Slater determinant needs fixed numbers of fermions")
    kinds = {f"orbitals{kind}": sector for kind, sector in enumerate(space.sectors) if sector[1]}

    def function(states: Value, **orbitals: Value) -> Any:
        logarithms = []
        for name, (modes, count) in kinds.items():
            keys = states[:, modes.start : modes.stop] * np.arange(len(modes), 0.0, -1)
            filled = ops.top_k(keys, [count], outputs=2)[1]
            logarithms.append(ops.log(ops.cast(ops.det(orbitals[name][filled]), "complex128")))
        return sum(logarithms)

    return Ansatz(
        function, {name: (len(modes), count) for name, (modes, count) in kinds.items()}, scale=0.5
    )
