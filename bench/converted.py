"""Compares converted PyTorch modules with eager ones and with `torch.compile`'s default back end.

A step of training includes PyTorch's own optimizer on every side. The peers have channels-last
images, and `torch.compile` freezes the weights for inference, which Syclone does both ways.
"""

import argparse
import copy
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch._inductor import config

import syclone.torch
from bench import measure
from bench.models import architectures
from bench.train.task import MEANINGFUL_ERROR, Task

MODELS = ("alexnet", "vgg11", "googlenet", "resnet50", "bert", "lstm")


def make_task(name: str, batch: int) -> Task:
    if name != "lstm":
        return Task.of(name, batch)
    torch.manual_seed(0)
    return Task(
        architectures.Reader(256), {"x": torch.randn(batch, 100, 256)}, torch.randint(2, [batch])
    )


def inferring(module: nn.Module, task: Task, device: str) -> Callable[[], Any]:
    module.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = task.inputs_on(device)
    return torch.no_grad()(lambda: module(*inputs))


def gradient_of(module: nn.Module, task: Task, device: str, dtype: torch.dtype) -> torch.Tensor:
    module.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in task.inputs_on(device)]
    loss = nn.functional.cross_entropy(module(*inputs), task.labels.to(device))
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(module.parameters()))])


def gradient_errors(modules: list[nn.Module], task: Task, device: str) -> list[float]:
    """Each module's median over three batches of images or sequences.

    A single ReLU whose input rounds to the other side of zero can decide one batch's error.
    """
    tasks = [task]
    while len(tasks) < 3 and all(x.is_floating_point() for x in task.feeds.values()):
        tasks.append(
            replace(task, feeds={name: torch.randn_like(x) for name, x in task.feeds.items()})
        )
    errors = []
    for each in tasks:
        reference = gradient_of(copy.deepcopy(task.module), each, device, torch.float64).cpu()
        found = (gradient_of(module, each, device, torch.float32) for module in modules)
        errors.append([measure.relative_error(gradient, reference) for gradient in found])
    return [statistics.median(column) for column in zip(*errors, strict=True)]


def compare(name: str, trains: bool, options: argparse.Namespace) -> tuple[bool, dict[str, float]]:
    """Gives whether the results are right, and the speed of each of our sides against each peer."""
    task = make_task(name, options.training_batch if trains else options.batch)
    device = options.device
    ours: dict[str, Any] = {
        side: syclone.torch.convert(
            copy.deepcopy(task.module), strict=True, freeze=side == "frozen"
        )
        for side in (["default"] if trains else ["default", "frozen"])
    }
    peers: dict[str, Any] = {"eager": copy.deepcopy(task.module)}
    if options.compiled:
        peers["torch.compile"] = torch.compile(copy.deepcopy(task.module))
    sides = ours | peers
    if trains:
        *errors, peer_error = gradient_errors([*ours.values(), peers["eager"]], task, device)
        runs = {side: task.stepper(module, device, "fp32") for side, module in sides.items()}
    else:
        runs = {side: inferring(module, task, device) for side, module in sides.items()}
        reference = torch.as_tensor(runs["eager"]()).cpu().double()
        errors, peer_error = [measure.relative_error(runs[side](), reference) for side in ours], 0

    with config.patch(freezing=not trains):
        times = measure.take_turns(runs, measure.timer_for(device), options.rounds, 0.1)
    bound = min(measure.bound(peer_error), MEANINGFUL_ERROR)
    for side, error in zip(ours, errors, strict=True):
        print(
            f"{name:10}{'training' if trains else 'inference':10}{side:8}"
            f"{statistics.median(times[side]) * 1e3:9.2f} ms  "
            + ", ".join(f"{peer} {measure.speed(times[side], times[peer])}" for peer in peers)
            + f"; error {error:.1e}"
            + (f", and PyTorch's {peer_error:.1e}" if trains else "")
            + ("" if error < bound else "  WRONG"),
            flush=True,
        )
    torch.compiler.reset()
    return all(error < bound for error in errors), {
        f"{side} against {peer}": measure.ratios(times[side], times[peer]).median
        for side in ours
        for peer in peers
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.converted", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument(
        "--modes", nargs="+", choices=("inference", "training"), default=["inference", "training"]
    )
    parser.add_argument("--compiled", action="store_true", help="also torch.compile")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--training-batch", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    all_right = True
    for mode in options.modes:
        checks, speeds = zip(
            *(compare(name, mode == "training", options) for name in options.models), strict=True
        )
        for pair in speeds[0]:
            mean = statistics.geometric_mean(each[pair] for each in speeds)
            print(f"{mode}, geometric mean, {pair}: {mean:.2f}x")
        all_right &= all(checks)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
