"""Optimizers, and schedules for their learning rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from syclone._core import Error

#: Gives the factor of the learning rate, from the number of updates so far.
Schedule = Callable[[int], float]


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, by PyTorch's formulas."""

    lr: float = 1e-3
    momentum: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False


@dataclass(frozen=True)
class AdamW:
    """Adam with decoupled weight decay, by PyTorch's formulas."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 1e-2


@dataclass(frozen=True)
class LinearSchedule:
    """Rises to 1 over `warmup` updates, and falls to `final` at `updates`, where it stays."""

    updates: int
    warmup: int = 0
    final: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.warmup <= self.updates:
            raise Error(f"warmup is {self.warmup}: expected a number from 0 to {self.updates}")

    def __call__(self, update: int) -> float:
        if update < self.warmup:
            return (update + 1) / self.warmup
        progress = min((update - self.warmup) / max(self.updates - self.warmup, 1), 1)
        return self.final + (1 - self.final) * self._remaining(progress)

    def _remaining(self, progress: float) -> float:
        return 1 - progress


class CosineSchedule(LinearSchedule):
    """Rises as `LinearSchedule` does, and falls along half a cosine."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class StepSchedule:
    """Multiplies the rate by `factor` after every so many updates."""

    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        if self.every < 1:
            raise Error(f"every is {self.every}: expected a positive number")

    def __call__(self, update: int) -> float:
        return self.factor ** (update // self.every)
