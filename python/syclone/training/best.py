"""Choosing the best epoch, and storing its weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error
from syclone.data.datasets import load_npz
from syclone.files import replacing

Weights = dict[str, NDArray[Any]]

_FORMAT = 1


@dataclass(frozen=True)
class Selection:
    """What makes an epoch the best, and how many others may follow it before the run stops."""

    measure: str
    patience: int | None

    @classmethod
    def of(cls, keep_best: bool, patience: int | None, best_by: str) -> Self | None:
        """Gives None for a run that ends with its last weights."""
        if best_by not in ("loss", "accuracy"):
            raise Error(f"best_by is {best_by!r}: expected 'loss' or 'accuracy'")
        if patience is not None and (type(patience) is not int or patience < 1):
            raise Error(f"patience is {patience!r}: expected a positive number of epochs")
        return cls(best_by, patience) if keep_best or patience else None

    def _cost(self, epoch: Mapping[str, Any]) -> tuple[float, float]:
        """Of equal accuracies, the lower loss wins. Without any, as for mse, the loss decides."""
        score = epoch["validation"]
        accuracy = score["accuracy"] or 0 if self.measure == "accuracy" else 0
        return -accuracy, math.inf if math.isnan(score["loss"]) else score["loss"]

    def is_better(self, epochs: Sequence[Mapping[str, Any]], best: int | None) -> bool:
        """Whether the last epoch beats the best, which counts from 1."""
        return best is None or self._cost(epochs[-1]) < self._cost(epochs[best - 1])


def write_weights(path: Path, weights: Weights) -> None:
    """The arrays go by number, since a weight's name need not be one that an archive can hold."""
    with replacing(path) as file:
        np.savez(file, *weights.values(), format=_FORMAT, names=list(weights))


def read_weights(path: Path) -> Weights:
    try:
        arrays = load_npz(path)
        if arrays["format"] != _FORMAT:
            raise Error(f"'{path}' is in format {arrays['format']}, of a later Syclone")
        return {str(name): arrays[f"arr_{place}"] for place, name in enumerate(arrays["names"])}
    except (Error, KeyError) as error:
        reason = f"'{path}' lacks {error}" if isinstance(error, KeyError) else error
        raise Error(f"the checkpoint needs its best epoch's weights: {reason}") from None
