"""Syclone runs ONNX models on CPUs and GPUs, with kernels of its own."""

from syclone._core import Error
from syclone.device import Device, devices, missing_backends
from syclone.graph import Graph, TensorInfo
from syclone.session import Plan, Session
from syclone.tensor import Tensor, to_device

__version__ = "0.1.0"

__all__ = [
    "Device",
    "Error",
    "Graph",
    "Plan",
    "Session",
    "Tensor",
    "TensorInfo",
    "devices",
    "missing_backends",
    "to_device",
]
