"""The snapshots of weights that `freeze` asks for."""

import itertools
from collections.abc import Mapping

import torch

from syclone import _core
from syclone.torch.exchange import share

_generations = itertools.count(1)
_generation = 0


def weights_changed() -> None:
    """Makes each module that was converted with `freeze` take a new snapshot of its weights."""
    global _generation
    _generation = next(_generations)


def _state_of(weight: torch.Tensor) -> tuple[int, int, int]:
    return _generation, weight._version, weight.data_ptr()


class Snapshot:
    """The copies that a session holds. It also follows the writes that PyTorch counts."""

    def __init__(self, session: _core.Session, weights: Mapping[str, torch.Tensor]) -> None:
        self._session = session
        self._states = {name: _state_of(x) for name, x in weights.items()}

    def update(self, weights: Mapping[str, torch.Tensor]) -> None:
        for name, weight in weights.items():
            if (state := _state_of(weight)) != self._states[name]:
                self._session.set_weight(name, share(weight, settled=True))
                self._states[name] = state
