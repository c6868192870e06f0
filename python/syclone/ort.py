"""Syclone as an execution provider of ONNX Runtime 1.24 and later."""

import os
import threading
from pathlib import Path
from typing import Any

from syclone import _core, hub
from syclone._core import Error, ModelError
from syclone.device import Device
from syclone.graph import Graph, Model
from syclone.session import Folder, make_options

__all__ = ["PROVIDER", "library_path", "session"]

PROVIDER = "SycloneExecutionProvider"

_registering = threading.Lock()


def library_path() -> str:
    """The plugin, for `onnxruntime.register_execution_provider_library`."""
    return str(Path(_core.__file__).with_name("lib") / "libsyclone_ort.so")


def _import_host() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise Error("syclone.ort needs a package: pip install onnxruntime") from None
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24):
        raise Error(f"ONNX Runtime is {onnxruntime.__version__}: expected 1.24 or later")
    return onnxruntime


def _find_entry(host: Any) -> Any:
    """Registers the library, unless the program has done so."""
    with _registering:
        if all(entry.ep_name != PROVIDER for entry in host.get_ep_devices()):
            host.register_execution_provider_library(PROVIDER, library_path())
        return next(entry for entry in host.get_ep_devices() if entry.ep_name == PROVIDER)


def _as_source(model: Model) -> str | bytes:
    if isinstance(model, str) and model.startswith(hub.PREFIX):
        return str(hub.download(model))
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    if isinstance(model, bytes | bytearray | memoryview | Graph):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return model.SerializeToString()
    raise ModelError(
        f"the model is of type {type(model).__name__}: expected a path, bytes or a model"
    )


def session(
    model: Model,
    device: str | Device = "auto",
    threads: int | None = None,
    precision: str = "fp32",
    *,
    tuning_cache: Folder | None = None,
    strict: bool = False,
    sess_options: Any = None,
) -> Any:
    """Gives an `onnxruntime.InferenceSession` in which Syclone runs all that it can.

    The other nodes are logged as warnings and left to ONNX Runtime, or if `strict` are an error.
    A failure is raised, and never tried again on the CPU. The provider is added to `sess_options`,
    which therefore serve one session.
    """
    make_options(device, threads, precision, tuning_cache)
    host = _import_host()
    options = host.SessionOptions() if sess_options is None else sess_options
    if strict:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    given = {
        "device": device,
        "threads": threads,
        "precision": precision,
        "tuning_cache": tuning_cache,
    }
    options.add_provider_for_devices(
        [_find_entry(host)],
        {name: str(value) for name, value in given.items() if value is not None},
    )
    made = host.InferenceSession(_as_source(model), options, enable_fallback=False)
    made.disable_fallback()
    return made
