"""The memory that each side needs for its steps."""

import gc
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from bench.train.task import Task

_MEMORY_PROBE = """
import pathlib, re, sys, numpy
folder, threads, adapts = pathlib.Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4] == "True"
feeds = dict(numpy.load(folder / "batch.npz"))
labels = feeds.pop("labels")
def peak():
    status = pathlib.Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]) / 1024
if sys.argv[1] == "syclone":
    import syclone
    idle = peak()
    optimizer = syclone.AdamW(1e-3) if adapts else syclone.SGD(1e-3, 0.9)
    trainer = syclone.Trainer(folder / "model.onnx", "cross_entropy", optimizer, "cpu", threads)
    step = lambda: trainer.step(feeds, labels)
else:
    import torch
    from bench.train.task import Task
    torch.set_num_threads(threads)
    idle = peak()
    module = torch.load(folder / "module.pt", weights_only=False)
    task = Task(module, {k: torch.tensor(x) for k, x in feeds.items()}, torch.tensor(labels))
    step = task.stepper(module, "cpu", "fp32")
for _ in range(3):
    step()
print(peak(), peak() - idle)
"""


def report_memory(task: Task, folder: Path, threads: int) -> None:
    torch.save(task.module, folder / "module.pt")
    np.savez(
        folder / "batch.npz",
        allow_pickle=False,
        labels=task.labels.numpy(),
        **{k: x.numpy() for k, x in task.feeds.items()},
    )
    setup = [str(folder), str(threads), str(task.adapts)]
    for side in ("syclone", "pytorch"):
        command = [sys.executable, "-c", _MEMORY_PROBE, side, *setup]
        peak, growth = map(float, subprocess.check_output(command, text=True).split())
        print(f"  {side}: peak {peak:.0f} MiB, {growth:.0f} MiB of it after the imports")


def _free_on_gpu() -> int:
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def gpu_mebibytes(runs: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Drops each side in turn, and gives what the driver gets back."""
    sizes = {}
    for side in list(runs):
        before = _free_on_gpu()
        del runs[side]
        sizes[side] = (_free_on_gpu() - before) / 2**20
    return sizes
