"""Compares a step of training with PyTorch's: the same graph, optimizer, precision and batch.

Batch norms use the batch's statistics, and dropout is off, so that the first update can be checked.
PyTorch has its fused optimizers and channels-last images, and autocast for bf16.
"""

import argparse
import copy
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.models import resnet

import syclone
from bench import measure, models
from bench.models import architectures

CPU_BATCHES = {"resnet18": 16, "alexnet": 32, "minilm": 16}
GPU_BATCHES = {"resnet50": 64, "bert": 32}
RATE = 1e-3
MEANINGFUL_ERROR = 0.5  #: A gradient of zeros would be off by 1.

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
    from bench import train
    torch.set_num_threads(threads)
    idle = peak()
    module = torch.load(folder / "module.pt", weights_only=False)
    task = train.Task(module, {k: torch.tensor(x) for k, x in feeds.items()}, torch.tensor(labels))
    step = task.stepper(module, "cpu", "fp32")
for _ in range(3):
    step()
print(peak(), peak() - idle)
"""


@dataclass(frozen=True)
class Task:
    module: nn.Module
    feeds: models.Feeds
    labels: torch.Tensor

    @classmethod
    def of(cls, name: str, batch: int) -> "Task":
        model = models.build(name)
        module, classes = model.module, 1000
        if name in ("bert", "minilm"):
            module, classes = architectures.Classifier(module, 768 if name == "bert" else 384), 2
        for layer in module.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = 0.1
            if isinstance(layer, resnet.BasicBlock | resnet.Bottleneck):
                # With strong residual branches, rounding alone decides a random network's gradient.
                getattr(layer, "bn3", layer.bn2).weight.data *= 0.05
        return cls(module.train(), model.draw(batch), torch.randint(classes, [batch]))

    @property
    def adapts(self) -> bool:
        """Whether it is trained with AdamW, and not SGD with momentum."""
        return "input_ids" in self.feeds

    def export(self, path: Path) -> Path:
        """Keeps the weights' names."""
        module = copy.deepcopy(self.module)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                tuple(x[:2] for x in self.feeds.values()),
                path,
                input_names=list(self.feeds),
                output_names=["y"],
                dynamic_axes={name: {0: "batch"} for name in self.feeds},
                opset_version=18,
                dynamo=False,
                do_constant_folding=False,
                training=torch.onnx.TrainingMode.TRAINING,
            )
        return path

    def inputs_on(self, device: str) -> list[torch.Tensor]:
        return [
            x.to(
                device, memory_format=torch.channels_last if x.ndim == 4 else torch.preserve_format
            )
            for x in self.feeds.values()
        ]

    def stepper(
        self, module: nn.Module, device: str, precision: str, *, plain: bool = False
    ) -> Callable[[], float]:
        """Trains `module` in place. A `plain` optimizer's update is the gradient."""
        module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = self.inputs_on(device)
        labels = self.labels.to(device)
        optimizer = (
            torch.optim.AdamW(module.parameters(), RATE, fused=True)
            if self.adapts and not plain
            else torch.optim.SGD(module.parameters(), 1 if plain else RATE, 0.9, fused=True)
        )

        def step() -> float:
            optimizer.zero_grad()
            with torch.autocast(labels.device.type, torch.bfloat16, enabled=precision == "bf16"):
                loss = nn.functional.cross_entropy(module(*inputs), labels)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            return loss.item()

        return step


def gradient_errors(task: Task, path: Path, options: argparse.Namespace) -> tuple[float, float]:
    """Syclone's error and PyTorch's own, over all weights, against a more precise run."""
    start = {name: x.detach().double() for name, x in task.module.named_parameters()}

    def flatten(weights: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.cat(
            [(x - weights[name].detach().cpu()).flatten() for name, x in start.items()]
        )

    def ask_pytorch(precision: str) -> torch.Tensor:
        dtype = torch.float64 if precision == "fp64" else torch.float32
        feeds = {k: x.to(dtype) if x.is_floating_point() else x for k, x in task.feeds.items()}
        module = copy.deepcopy(task.module).to(dtype)
        Task(module, feeds, task.labels).stepper(module, options.device, precision, plain=True)()
        return flatten(dict(module.named_parameters()))

    with syclone.Trainer(
        path, "cross_entropy", syclone.SGD(1), options.device, options.threads, options.precision
    ) as trainer:
        trainer.step({name: x.numpy() for name, x in task.feeds.items()}, task.labels.numpy())
        ours = flatten({name: torch.from_numpy(x) for name, x in trainer.weights().items()})
    reference = ask_pytorch("fp64" if options.precision == "fp32" else "fp32")
    return measure.relative_error(ours, reference), measure.relative_error(
        ask_pytorch(options.precision), reference
    )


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


def compare(name: str, batch: int, folder: Path, options: argparse.Namespace) -> bool:
    task = Task.of(name, batch)
    path = task.export(folder / "model.onnx")
    error, peer_error = gradient_errors(task, path, options)
    is_right = error < min(measure.bound(peer_error), MEANINGFUL_ERROR)

    optimizer = syclone.AdamW(RATE) if task.adapts else syclone.SGD(RATE, 0.9)
    trainer = syclone.Trainer(
        path, "cross_entropy", optimizer, options.device, options.threads, options.precision
    )
    feeds = {key: syclone.to_device(x, options.device) for key, x in task.feeds.items()}
    labels = syclone.to_device(task.labels, options.device)
    runs = {
        "syclone": lambda: trainer.step(feeds, labels),
        "pytorch": task.stepper(copy.deepcopy(task.module), options.device, options.precision),
    }
    times = measure.take_turns(runs, measure.timer_for(options.device), options.rounds, 0.2)
    print(
        f"{name:10}{batch:4}{measure.Spread.of(times['syclone']).median * 1e3:9.1f} ms  "
        f"{measure.speed(times['syclone'], times['pytorch'])}  "
        f"error {error:.1e}, and PyTorch's {peer_error:.1e}{'' if is_right else '  WRONG'}",
        flush=True,
    )
    if options.memory:
        report_memory(task, folder, options.threads)
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.train", description=__doc__)
    parser.add_argument("models", nargs="*", help="bert, minilm or torchvision classifiers")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=("fp32", "bf16"), help="default: bf16 on cuda")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="on the CPU, also each side's peak")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    options.precision = options.precision or ("bf16" if on_gpu else "fp32")
    if not on_gpu:
        torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    all_right, batches = True, GPU_BATCHES if on_gpu else CPU_BATCHES
    for name in options.models or batches:
        with tempfile.TemporaryDirectory() as folder:
            all_right &= compare(
                name, options.batch or batches.get(name, 16), Path(folder), options
            )
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
