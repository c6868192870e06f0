"""Trains the cluster suite's networks on a GPU, in Syclone and in PyTorch with the same weights."""

import argparse
import importlib
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

import syclone
from bench import measure

sys.path.append(str(Path(__file__).parents[1] / "cluster/workloads"))
NETWORKS = importlib.import_module("networks").NETWORKS
Layers: Any = importlib.import_module("layers").Layers

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class TorchLayers(Layers):  # type: ignore[misc]
    def __init__(self, device: str) -> None:
        super().__init__()
        self.device, self.weights = device, list[torch.Tensor]()

    def run(self, network: Any, x: torch.Tensor) -> Any:
        self._count = 0
        return network.function(self, x)

    def weight(self, shape: Sequence[int], fan_in: int | None = None, fill: float = 0) -> Any:
        if self._count == len(self.weights):
            layout = _FORMATS.get(len(shape), torch.contiguous_format)
            drawn = torch.from_numpy(self.draw(shape, fan_in, fill))
            self.weights.append(drawn.to(self.device, memory_format=layout).requires_grad_())
        self._count += 1
        return self.weights[self._count - 1]

    def _conv(self, x: Any, w: Any, stride: int, pad: int, dilation: int, groups: int) -> Any:
        conv = functional.conv2d if x.ndim == 4 else functional.conv3d
        return conv(x, w, None, stride, pad, dilation, groups)

    def bias(self, x: Any) -> Any:
        return x + self.weight([x.shape[1], *[1] * (x.ndim - 2)]).to(x.dtype)

    def _double(self, x: Any, w: Any) -> Any:
        return functional.conv_transpose2d(x, w, None, 2, 1, 1)

    def _norm(self, x: Any, scale: Any, shift: Any, mean: Any, variance: Any) -> Any:
        return functional.batch_norm(x, mean.detach(), variance.detach(), scale, shift, True)

    def relu(self, x: Any, slope: float = 0) -> Any:
        return functional.leaky_relu(x, slope) if slope else x.relu()

    def tanh(self, x: Any) -> Any:
        return x.tanh()

    def pool(self, x: Any, size: int) -> Any:
        pool = functional.max_pool2d if x.ndim == 4 else functional.max_pool3d
        return pool(x, size, 2, (size - 1) // 2)

    def average(self, x: Any) -> Any:
        return x.mean((2, 3), keepdim=True)

    def spread(self, x: Any, like: Any) -> Any:
        return x.expand(-1, -1, *like.shape[2:]).contiguous(memory_format=torch.channels_last)

    def flatten(self, x: Any) -> Any:
        return x.flatten(1)

    def join(self, parts: Sequence[Any]) -> Any:
        return torch.cat(list(parts), 1)


def compare(name: str, options: argparse.Namespace) -> bool:
    network, device = NETWORKS[name][options.size], options.device
    x, labels = (torch.from_numpy(each).to(device) for each in network.draw(network.batch))
    trainer = syclone.Trainer(
        network.trace()[0],
        network.loss,
        syclone.AdamW(lr=1e-4, weight_decay=0),
        device,
        precision=options.precision,
        class_axis=1 if network.classes else None,
        batch_statistics=True,
    )
    layers, own_x = TorchLayers(device), x.contiguous(memory_format=_FORMATS[x.ndim])
    with torch.no_grad():
        layers.run(network, own_x)
    optimizer = torch.optim.AdamW(layers.weights, 1e-4, weight_decay=0, fused=True)
    criterion: Any = functional.cross_entropy if network.classes else functional.mse_loss

    def step_in_torch() -> float:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=options.precision == "bf16"):
            loss = criterion(layers.run(network, own_x), labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    runs = {"syclone": lambda: trainer.step({"x": x}, labels), "torch": step_in_torch}
    own, theirs = ([run() for _ in range(3)] for run in runs.values())
    bound = 1e-2 if options.precision == "fp32" else 5e-2
    is_right = all(abs(a - b) < bound * b for a, b in zip(own, theirs, strict=True))
    times = measure.take_turns(runs, measure.timer_for(device), options.rounds, 0.2)
    rates = [network.batch / statistics.median(each) for each in times.values()]
    print(
        f"{name:10}{rates[0]:8.1f} samples/s against {rates[1]:.1f}, "
        f"{measure.speed(*times.values())}; "
        f"losses {own[0]:.4f} to {own[-1]:.4f} against {theirs[0]:.4f} to {theirs[-1]:.4f}"
        + ("" if is_right else "  WRONG"),
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.workloads", description=__doc__)
    parser.add_argument("models", nargs="*", choices=NETWORKS, help="default: all")
    parser.add_argument("--size", choices=("small", "full"), default="full")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="bf16")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    checks = [compare(name, options) for name in options.models or NETWORKS]
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
