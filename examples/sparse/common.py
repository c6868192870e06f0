"""What the sparse examples share: a model problem, a training loop and a plot."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import scipy.sparse as sp
import torch
from matplotlib.figure import Figure

from syclone.torch import CSR

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

torch.manual_seed(0)


def poisson(side: int) -> CSR:
    """The five-point Laplacian of a square grid."""
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return CSR(sp.kronsum(line, line, format="csr"), device=DEVICE)


def noise(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64, device=DEVICE)


def minimise(
    loss: Callable[[], torch.Tensor], parameters: Iterable[torch.Tensor], steps: int, lr: float
) -> list[float]:
    """Gives each step's loss."""
    optimizer = torch.optim.Adam(parameters, lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss()
        torch.autograd.backward(value)
        optimizer.step()
        schedule.step()
        losses.append(value.item())
    return losses


def plot(curves: Mapping[str, Sequence[float]], x: str, y: str) -> None:
    """Writes a picture that is named after the script, in the working folder."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y, yscale="log")
    for label, values in curves.items():
        axes.plot(values, label=label)
    axes.legend()
    path = f"{Path(sys.argv[0]).stem}.png"
    figure.savefig(path)
    print(f"wrote {path}")
