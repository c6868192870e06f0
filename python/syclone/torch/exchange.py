"""Tensors between PyTorch and Syclone, through DLPack and without copies."""

import torch
from torch._C import _to_dlpack as to_dlpack
from torch.utils.dlpack import from_dlpack

from syclone import _core
from syclone.tensor import stream_handle


def share(tensor: torch.Tensor, *, settled: bool = False) -> _core.Tensor:
    """Unless `settled`, the reader must be in order with PyTorch's current stream."""
    if settled and tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()
    return _core.Tensor.from_dlpack(to_dlpack(tensor), False)


def adopt(handle: _core.Tensor, device: torch.device) -> torch.Tensor:
    """A graph that has no input on the device gives its results on the host."""
    return from_dlpack(handle.to_dlpack(False)).to(device)


def stream_of(device: torch.device) -> int | None:
    return stream_handle(torch.cuda.current_stream(device)) if device.type == "cuda" else None
