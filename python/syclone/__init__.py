"""Syclone runs and trains ONNX models on CPUs and GPUs, with kernels of its own."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from syclone import ops, ranks, sparse
from syclone._core import (
    ConvergenceError,
    DeviceError,
    Error,
    InputError,
    ModelError,
    OutOfMemoryError,
)
from syclone.adapters import load_adapters, lora, merge_adapters
from syclone.compat.binding import IOBinding, OrtValue
from syclone.compat.inference import InferenceSession, ModelMetadata
from syclone.compat.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
)
from syclone.compat.providers import get_available_providers, get_device
from syclone.data.chats import Chats
from syclone.data.datasets import Dataset
from syclone.data.texts import Texts
from syclone.device import Device, devices, missing_backends
from syclone.generation.generator import Generator
from syclone.gradient import grad, split_grad, vmap
from syclone.graph import Graph, TensorInfo, supported_operators
from syclone.heads import with_head
from syclone.images import ImageFolder
from syclone.profiling import Kernel, Profile, Roofline
from syclone.session import Plan, Session, State
from syclone.sparse.functions import einsum
from syclone.tensor import Tensor, to_device
from syclone.tracing.values import trace
from syclone.training.companions import save_companions
from syclone.training.fitting import fit
from syclone.training.optimizers import SGD, AdamW, CosineSchedule, LinearSchedule, StepSchedule
from syclone.training.run import Epoch
from syclone.training.trainer import Score, Times, Trainer
from syclone.training.validation import validate
from syclone.tuning import TunedProblem, Tuning, tune

if TYPE_CHECKING:  # For editors. A program gets them from `__getattr__`, below.
    from syclone import backend as backend
    from syclone import ort as ort
    from syclone import reframe as reframe
    from syclone import torch as torch

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "AdamW",
    "Chats",
    "ConvergenceError",
    "CosineSchedule",
    "Dataset",
    "Device",
    "DeviceError",
    "Epoch",
    "Error",
    "ExecutionMode",
    "Generator",
    "Graph",
    "GraphOptimizationLevel",
    "IOBinding",
    "ImageFolder",
    "InferenceSession",
    "InputError",
    "Kernel",
    "LinearSchedule",
    "ModelError",
    "ModelMetadata",
    "OrtValue",
    "OutOfMemoryError",
    "Plan",
    "Profile",
    "Roofline",
    "RunOptions",
    "Score",
    "Session",
    "SessionOptions",
    "State",
    "StepSchedule",
    "Tensor",
    "TensorInfo",
    "Texts",
    "Times",
    "Trainer",
    "TunedProblem",
    "Tuning",
    "devices",
    "einsum",
    "fit",
    "get_available_providers",
    "get_device",
    "grad",
    "load_adapters",
    "lora",
    "merge_adapters",
    "missing_backends",
    "ops",
    "ranks",
    "save_companions",
    "set_default_logger_severity",
    "sparse",
    "split_grad",
    "supported_operators",
    "to_device",
    "trace",
    "tune",
    "validate",
    "vmap",
    "with_head",
]


def __getattr__(name: str) -> ModuleType:
    """Imports the modules that need other packages when they are first used."""
    if name not in ("backend", "ort", "reframe", "torch"):
        raise AttributeError(f"module 'syclone' has no attribute '{name}'")
    return importlib.import_module(f"syclone.{name}")
