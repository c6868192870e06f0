"""The snapshots of weights that `freeze` asks for."""

import itertools
import threading
import weakref
from collections.abc import Mapping

import torch

from syclone import _core
from syclone.torch.exchange import share

_generations = itertools.count(1)
_generation = 0


#: By a tensor's id and its state: the copy that all graphs of it share, while a snapshot has it.
_copies = weakref.WeakValueDictionary[tuple[int, ...], "_Copy"]()
_copying = threading.Lock()


def weights_changed() -> None:
    """Makes each module that was converted with `freeze` take a new snapshot of its weights."""
    global _generation
    _generation = next(_generations)


def _state_of(weight: torch.Tensor) -> tuple[int, ...]:
    return id(weight), _generation, weight._version, weight.data_ptr()


class _Copy:
    def __init__(self, weight: torch.Tensor) -> None:
        self.source, self.state = weakref.ref(weight), _state_of(weight)
        self.handle = _core.Weight(share(weight, settled=True))


def _copy_of(weight: torch.Tensor) -> _Copy:
    with _copying:
        copy = _copies.get(_state_of(weight))
        if copy is None or copy.source() is not weight:  # A new tensor can get an old one's id.
            copy = _Copy(weight)
            _copies[copy.state] = copy
        return copy


class Snapshot:
    """The copies that a session holds. It also follows the writes that PyTorch counts."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        self._copies = {name: _copy_of(x) for name, x in weights.items()}

    def handles(self) -> dict[str, _core.Weight]:
        return {name: copy.handle for name, copy in self._copies.items()}

    def update(self, session: _core.Session, weights: Mapping[str, torch.Tensor]) -> None:
        for name, weight in weights.items():
            if _state_of(weight) != self._copies[name].state:
                copy = _copy_of(weight)
                session.set_weight(name, copy.handle)
                self._copies[name] = copy
