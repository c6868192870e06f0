"""Notices when the weights that a session has packed are out of date."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from syclone import _core
from syclone.torch.exchange import share

_SAMPLES = 8
_counter = itertools.count(1)
_last_call = 0
_last_steps: dict[int, int] = {}  #: By the identity of a tensor.


def weights_changed() -> None:
    """Makes converted modules read their weights again, after writes that PyTorch does not count.

    Those are writes through `.data`, NumPy or a raw pointer.
    """
    global _last_call
    _last_call = next(_counter)


def _note_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Fused and older optimizers leave a tensor's version as it is."""
    trained = (
        id(x) for group in optimizer.param_groups for x in group["params"] if x.grad is not None
    )
    _last_steps.update(dict.fromkeys(trained, next(_counter)))


register_optimizer_step_post_hook(_note_step)


class _Watch:
    """On the host, a few elements also show most writes that PyTorch does not count."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._address = tensor.data_ptr()
        self._samples = None
        if tensor.is_cpu:
            words = torch.empty(0, dtype=torch.int16).set_(
                tensor.untyped_storage(), *self._spread(tensor)
            )
            self._samples = words.numpy()
        self._state = self._read(tensor)

    @staticmethod
    def _spread(tensor: torch.Tensor) -> tuple[int, tuple[int, int], tuple[int, int]]:
        width = tensor.element_size() // 2
        span = 1 + sum(
            (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        count = min(span, _SAMPLES)
        return int(tensor.storage_offset()) * width, (count, width), (span // count * width, 1)

    def _read(self, tensor: torch.Tensor) -> tuple[Any, ...]:
        samples = self._samples is None or self._samples.tobytes()
        return tensor._version, _last_call, _last_steps.get(id(tensor)), samples

    def is_current(self, tensor: torch.Tensor) -> bool:
        return tensor.data_ptr() == self._address and self._read(tensor) == self._state


class PackedWeights:
    """The copies that a session holds."""

    def __init__(self, session: _core.Session, weights: Mapping[str, torch.Tensor]) -> None:
        self._session = session
        self._watches = {name: _Watch(x) for name, x in weights.items()}

    def update(self, weights: Mapping[str, torch.Tensor]) -> None:
        for name, watch in self._watches.items():
            if not watch.is_current(weights[name]):
                self._session.set_weight(name, share(weights[name], settled=True))
                self._watches[name] = _Watch(weights[name])
