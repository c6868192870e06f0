"""Tensors between PyTorch and Syclone, through DLPack and without copies."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch._C import _to_dlpack as to_dlpack
from torch.utils.dlpack import from_dlpack

from syclone import _core, tensor

Feeds = dict[str, _core.Tensor]

_MAX_LAYOUTS = 64
_DEFAULT_STREAM = tensor.stream_handle(0)


def share(x: torch.Tensor, *, settled: bool = False) -> _core.Tensor:
    """Unless `settled`, the reader must be in order with PyTorch's current stream."""
    x = tensor.resolve(x)
    if settled and x.is_cuda:
        torch.cuda.current_stream(x.device).synchronize()
    return _core.Tensor.from_dlpack(to_dlpack(x), False)


def share_all(tensors: Mapping[str, torch.Tensor], *, settled: bool = False) -> Feeds:
    return {name: share(x, settled=settled) for name, x in tensors.items()}


def stream_of(device: torch.device) -> int | None:
    if device.type != "cuda":
        return None
    # `current_stream` takes longer than a launch.
    return torch._C._cuda_getCurrentRawStream(device.index) or _DEFAULT_STREAM


class Caller:
    """Runs a session on PyTorch's current stream. Only `results` become PyTorch's tensors.

    On a GPU, those whose shapes it has seen take PyTorch's cached memory, and so spare the driver.
    """

    def __init__(
        self,
        session: _core.Session,
        device: torch.device,
        results: Sequence[str],
        extras: Sequence[str] = (),
    ) -> None:
        self._session, self._device = session, device
        self._results, self._extras = list(results), list(extras)
        self._names = [*results, *extras]
        self._layouts: dict[Hashable, list[tuple[str, tuple[int, ...], torch.dtype]]] = {}

    def __call__(
        self, feeds: Feeds, sizes: Hashable, out: Feeds | None = None
    ) -> tuple[list[torch.Tensor], Feeds]:
        """`sizes` must be equal only for calls whose results have the same shapes."""
        out, results = dict(out or ()), []
        for name, shape, dtype in self._layouts.get(sizes, ()):
            results.append(torch.empty(shape, dtype=dtype, device=self._device))
            out[name] = _core.Tensor.from_dlpack(to_dlpack(results[-1]), False)
        found: list[Any] = self._session.run(self._names, feeds, out, stream_of(self._device), None)
        count = len(self._results)
        if not results:
            # A graph that has no input on the device gives its results on the host.
            results = [from_dlpack(x.to_dlpack(False)).to(self._device) for x in found[:count]]
            self._remember(sizes, results)
        return results, dict(zip(self._extras, found[count:], strict=True)) if self._extras else {}

    def _remember(self, sizes: Hashable, results: Sequence[torch.Tensor]) -> None:
        if len(self._layouts) == _MAX_LAYOUTS:
            self._layouts.clear()
        if self._device.type == "cuda":
            self._layouts[sizes] = [
                (name, tuple(x.shape), x.dtype)
                for name, x in zip(self._results, results, strict=True)
            ]
