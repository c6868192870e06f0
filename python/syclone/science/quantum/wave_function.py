"""An ansatz on a device: its amplitudes, its derivatives, and operators' local values."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import syclone
from syclone import ops, ranks
from syclone.ops import Value
from syclone.science.programs import Array, Program
from syclone.science.quantum.ansatzes import Ansatz
from syclone.science.quantum.elements import Elements
from syclone.science.quantum.spaces import Space


def in_chunks(size: int, *arrays: Array) -> Iterator[list[Array]]:
    """The last is filled up with copies of a row, so that one plan serves all."""
    count = len(arrays[0])
    for first in range(0, count, size):
        rows = (
            slice(first, first + size)
            if first + size <= count
            else np.arange(first, first + size).clip(max=count - 1)
        )
        yield [x[rows] for x in arrays]


class WaveFunction:
    def __init__(self, ansatz: Ansatz, space: Space, device: str) -> None:
        self.ansatz, self.space = ansatz, space
        self.inputs = {
            "states": ("float64", ["n", space.sites]),
            "theta": ("float64", [ansatz.size]),
        }
        self._logarithms = Program(ansatz, device, **self.inputs)
        self.place, self.device = self._logarithms.session.device, device
        self.is_complex = self._logarithms.session.get_outputs()[0].dtype == "complex128"
        # What a batch of states needs stays in the CPU's caches, or fills a GPU.
        state_bytes = (
            self._logarithms.session.prepare({"states": [256, space.sites]}).arena_bytes // 256 + 1
        )
        budget = 1 << 30 if self.place.is_gpu else self._logarithms.session.threads << 21
        self.batch = 1 << min(max(budget // state_bytes, 32), 1 << 17).bit_length() - 1

    def batch_for(self, count: int) -> int:
        return min(self.batch, 1 << max(count - 1, 0).bit_length())

    def logarithms(self, states: Array, theta: Array) -> Array:
        chunks = in_chunks(self.batch_for(len(states)), states)
        return np.concatenate([self._logarithms(states=x, theta=theta) for (x,) in chunks])[
            : len(states)
        ]

    def jacobians(self, states: Array, theta: Array) -> list[Any]:
        """Of the log-amplitudes' real parts, and of any imaginary ones. They stay on the device."""
        feeds = {"states": states, "theta": theta, "y_grad": self._one}
        return [session.run(["theta_grad"], feeds)[0] for session in self._differentiators]

    @functools.cached_property
    def _one(self) -> syclone.Tensor:
        return syclone.to_device(np.ones(()), self.place)

    @functools.cached_property
    def _differentiators(self) -> list[syclone.Session]:
        def compile_(part: Any) -> syclone.Session:
            inputs = self.inputs | {"states": ("float64", [self.space.sites])}
            one = syclone.trace(
                lambda states, theta: part(self.ansatz(states[None], theta)[0]), **inputs
            )
            return ranks.session(
                syclone.vmap(syclone.grad(one, "y", "theta"), "states"), self.device
            )

        return list(map(compile_, (ops.real, ops.imag) if self.is_complex else (ops.real,)))


class LocalValues:
    """<state| operator |psi> / <state|psi>, whose mean over |psi|^2 is the expectation.

    Only the connections whose elements are not zero cost an amplitude.
    """

    def __init__(self, elements: Elements, psi: WaveFunction) -> None:
        def ratios(
            states: Value, theta: Value, logarithms: Value, owners: Value, connections: Value
        ) -> Value:
            connected = elements.connect(states[owners], connections)
            return ops.exp(psi.ansatz(connected, theta) - logarithms[owners])

        self.elements, self._psi = elements, psi
        self._elements = Program(elements, psi.device, states=psi.inputs["states"])
        logarithms, pairs = (
            ("complex128" if psi.is_complex else "float64", ["n"]),
            ("int64", ["pairs"]),
        )
        self._ratios = Program(
            ratios, psi.device, **psi.inputs, logarithms=logarithms, owners=pairs, connections=pairs
        )

    def __call__(self, states: Array, theta: Array) -> Array:
        step = max((1 << 22) // len(self.elements.shifts), 1)
        return np.concatenate(
            [self._of_some(x, theta) for x in np.split(states, range(step, len(states), step))]
        )

    def _of_some(self, states: Array, theta: Array) -> Array:
        elements = self._elements(states=states)
        owners, others = elements[:, 1:].nonzero()
        values: Array = elements[:, 0]
        if not len(owners):
            return values
        feeds = {
            "states": states,
            "theta": theta,
            "logarithms": self._psi.logarithms(states, theta),
        }
        chunks = in_chunks(self._psi.batch_for(len(owners)), owners, others + 1)
        ratios = np.concatenate([self._ratios(**feeds, owners=x, connections=y) for x, y in chunks])
        terms = ratios[: len(owners)] * elements[owners, others + 1]
        values = values + np.bincount(owners, terms.real, len(states))
        return (
            values + 1j * np.bincount(owners, terms.imag, len(states))
            if terms.dtype.kind == "c"
            else values
        )
