"""A GPU's mean power and utilisation, where NVML is there."""

import os
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_INTERVAL_SECONDS = 0.05


def _open(device: str) -> tuple[Any, Any] | None:
    """NVML numbers all GPUs, and CUDA only the visible ones."""
    if not device.startswith("cuda"):
        return None
    try:
        import pynvml
    except ImportError:
        return None
    index, visible = int(device.partition(":")[2]), os.environ.get("CUDA_VISIBLE_DEVICES")
    name = visible.split(",")[index] if visible else str(index)
    try:
        pynvml.nvmlInit()
        if name.isdecimal():
            return pynvml, pynvml.nvmlDeviceGetHandleByIndex(int(name))
        return pynvml, pynvml.nvmlDeviceGetHandleByUUID(name)
    except pynvml.NVMLError:
        return None


@contextmanager
def watching(device: str) -> Iterator[dict[str, float]]:
    """Fills in the dict at the end, or leaves it empty."""
    means: dict[str, float] = {}
    opened, done = _open(device), threading.Event()
    samples: list[tuple[float, float]] = []

    def sample(nvml: Any, gpu: Any) -> None:
        while not done.wait(_INTERVAL_SECONDS):
            try:
                watts = nvml.nvmlDeviceGetPowerUsage(gpu) / 1000
                samples.append((watts, nvml.nvmlDeviceGetUtilizationRates(gpu).gpu))
            except nvml.NVMLError:  # A share of a GPU does not tell.
                return

    thread = threading.Thread(target=sample, args=opened or ())
    if opened:
        thread.start()
    try:
        yield means
    finally:
        done.set()
        if opened:
            thread.join()
    if samples:
        columns = map(statistics.fmean, zip(*samples, strict=True))
        means.update(zip(("power", "utilisation"), columns, strict=True))
