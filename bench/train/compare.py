"""Checking and timing both sides on one model."""

import argparse
import copy
import statistics
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import syclone
from bench import measure
from bench.generate.decoder import SIZES
from bench.train import memory
from bench.train.lora import LoraTask
from bench.train.task import MEANINGFUL_ERROR, Task

CPU_BATCHES = {"resnet18": 16, "alexnet": 32, "minilm": 16}
GPU_BATCHES = {"resnet50": 64, "bert": 32, "vit": 64, "lora": 8}


def make_task(name: str, batch: int, device: str) -> Task:
    if name.startswith("lora"):
        return LoraTask.of_sizes(
            SIZES[name.removeprefix("lora").strip("-") or "llama"], batch, device
        )
    return Task.of(name, batch)


def gradient_errors(
    task: Task, model: Path | syclone.Graph, options: argparse.Namespace
) -> tuple[float, float]:
    """Syclone's error and PyTorch's own, over all weights, against a more precise run."""
    start = {name: x.detach().cpu().double() for name, x in task.parameters_of(task.module).items()}

    def flatten(weights: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.cat(
            [(x - weights[name].detach().cpu()).flatten() for name, x in start.items()]
        )

    def ask_pytorch(precision: str) -> torch.Tensor:
        dtype = torch.float64 if precision == "fp64" else torch.float32
        feeds = {k: x.to(dtype) if x.is_floating_point() else x for k, x in task.feeds.items()}
        module = copy.deepcopy(task.module)
        if precision != "bf16":
            module.to(dtype)
        replace(task, feeds=feeds).stepper(module, options.device, precision, plain=True)()
        return flatten(task.parameters_of(module))

    with syclone.Trainer(
        model, "cross_entropy", syclone.SGD(1), options.device, options.threads, options.precision
    ) as trainer:
        trainer.step({name: x.numpy() for name, x in task.feeds.items()}, task.labels.numpy())
        ours = flatten({name: torch.from_numpy(x) for name, x in trainer.weights().items()})
    reference = ask_pytorch("fp64" if options.precision == "fp32" else "fp32")
    return measure.relative_error(ours, reference), measure.relative_error(
        ask_pytorch(options.precision), reference
    )


def make_sides(
    task: Task, model: Path | syclone.Graph, options: argparse.Namespace
) -> dict[str, Callable[[], float]]:
    device, precision = options.device, options.precision
    trainer = syclone.Trainer(
        model, "cross_entropy", task.optimizer(), device, options.threads, precision
    )
    feeds = {key: syclone.to_device(x, device) for key, x in task.feeds.items()}
    runs: dict[str, Callable[[], float]] = {
        "syclone": partial(trainer.step, feeds, syclone.to_device(task.labels, device)),
        "pytorch": task.stepper(
            copy.deepcopy(task.module), device, precision, compiled=device == "cuda"
        ),
    }
    for run in [*runs.values()] * 3:
        run()
    return runs


def compare(
    name: str,
    options: argparse.Namespace,
    ready: threading.Barrier,
    turn: AbstractContextManager[object],
) -> float | None:
    """Gives the speed, or None for a wrong gradient. It times in `turn`, once all are `ready`."""
    on_gpu = options.device == "cuda"
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    batch = options.batch or (CPU_BATCHES | GPU_BATCHES).get(name, 16)
    with tempfile.TemporaryDirectory() as folder:
        try:
            task = make_task(name, batch, options.device)
            model = task.model(Path(folder))
            error, peer_error = gradient_errors(task, model, options)
            runs = make_sides(task, model, options)
        except BaseException:
            ready.abort()
            raise
        ready.wait()
        is_right = error < min(measure.bound(peer_error), MEANINGFUL_ERROR)
        with turn:
            times = measure.take_turns(runs, measure.timer_for(options.device), options.rounds, 0.2)
            print(
                f"{name:10}{batch:4}{statistics.median(times['syclone']) * 1e3:9.2f} ms  "
                f"{measure.speed(times['syclone'], times['pytorch'])}  "
                f"error {error:.1e}, and PyTorch's {peer_error:.1e}{'' if is_right else '  WRONG'}"
            )
            if on_gpu:
                print(*(f"  {k}: {x:.0f} MiB" for k, x in memory.gpu_mebibytes(runs).items()))
            elif options.memory:
                memory.report_memory(task, Path(folder), options.threads)
            sys.stdout.flush()
        ready.wait()  # A process that ended now would change the free memory.
    return measure.ratios(times["syclone"], times["pytorch"]).median if is_right else None
