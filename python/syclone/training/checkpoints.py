"""Where a run keeps its work, and what it may go on from."""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from syclone._core import Error
from syclone.files import check_writable
from syclone.training.batching import counting_io
from syclone.training.best import Weights, read_weights, write_weights
from syclone.training.curve import Point
from syclone.training.trainer import Trainer


@dataclass
class Position:
    """What a checkpoint's note holds. Older notes lack the fields from `data` on."""

    samples: int
    batch_size: int
    seed: int | None  #: Of the shuffling, if any.
    batch: int = 0
    loss_sum: float = 0.0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    data: str | None = None  #: Its fingerprint, if it has one.
    settings: dict[str, Any] = field(default_factory=dict)  #: The command's flags.
    held_out: int = 0  #: The number of samples in the validation split.
    curve: list[Point] = field(default_factory=list)
    best: int | None = None  #: The epoch whose weights are kept beside the checkpoint.
    validation: str | None = None  #: The fingerprint of the data that chooses the best epoch.

    def difference(self, other: "Position") -> str | None:
        """Why `other` cannot go on from here. Only the settings that both have are compared."""
        if self.data and other.data and self.data != other.data:
            return "from other data"
        if self.validation and other.validation and self.validation != other.validation:
            return "with other validation data"
        theirs, ours = (
            {"held-out samples": x.held_out, "samples": x.samples, "batch_size": x.batch_size}
            | {"shuffle": x.seed is not None}
            | x.settings
            for x in (self, other)
        )
        for name, value in ours.items():
            if theirs.get(name, value) != value:
                return f"with {name} {theirs[name]}, not {value}"
        return None


class Checkpoints:
    """A checkpoint's file. All ranks read it, and the first writes it.

    A write that fails is told to `warn`: it is no reason to give up the weights in memory.
    """

    def __init__(
        self, trainer: Trainer, path: Path, seconds: float, warn: Callable[[str], None]
    ) -> None:
        if trainer.rank == 0:
            check_writable(path)
        self.path, self._trainer, self._seconds, self._warn = path, trainer, seconds, warn
        self._last_written = time.monotonic()
        self._best: int | None = None  #: The best epoch of the checkpoint on disk.

    def _best_path(self, epoch: int) -> Path:
        """Each epoch has its own, so that the last checkpoint stays whole until it is replaced."""
        return Path(f"{self.path}.epoch-{epoch}.npz")

    def resume(self, start: Position, keeps_best: bool) -> tuple[Position, Weights | None]:
        """Gives the position and the best epoch's weights, or `start` if there is no file.

        One that is refused leaves the trainer as it was.
        """
        best = None
        if not self.path.exists():
            return start, best

        def check(note: str) -> None:
            nonlocal best
            try:
                stored = Position(**json.loads(note))
                difference = stored.difference(start)
            except (ValueError, TypeError):
                raise Error(f"checkpoint '{self.path}' holds no position in the data") from None
            if difference:
                raise Error(
                    f"checkpoint '{self.path}' was made {difference}: remove it to start anew"
                )
            if keeps_best and stored.best:
                best = read_weights(self._best_path(stored.best))

        with counting_io(self._trainer):
            stored = Position(**json.loads(self._trainer.load_checkpoint(self.path, check)))
        self._best = stored.best
        stored.data, stored.validation = start.data, start.validation
        stored.settings, stored.best = start.settings, stored.best if keeps_best else None
        return stored, best

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._last_written >= self._seconds

    def _write(self, position: Position, best: Weights | None) -> None:
        if best is not None and position.best and position.best != self._best:
            write_weights(self._best_path(position.best), best)
        self._trainer.save_checkpoint(self.path, json.dumps(asdict(position)))
        self._forget_best(position.best)

    def _forget_best(self, following: int | None) -> None:
        if self._best not in (None, following):
            with suppress(OSError):
                self._best_path(self._best or 0).unlink()
        self._best = following

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._forget_best(None)

    def write(self, position: Position, best: Weights | None) -> bool:
        try:
            with counting_io(self._trainer):
                if self._trainer.rank == 0:
                    self._write(position, best)
        except (Error, MemoryError) as error:
            self._warn(str(error) or f"there is no memory to write the checkpoint '{self.path}'")
            return False
        finally:
            self._last_written = time.monotonic()
        return True

    def rescue(self, beside: Path) -> None:
        """Saves the weights of an unfinished run as a model, which is smaller than a checkpoint.

        It goes beside a file, or else into a new temporary folder.
        """
        name = f"{beside.stem}.step-{self._trainer.steps}.onnx"
        for choose_folder in (lambda: beside.parent, lambda: tempfile.mkdtemp(prefix="syclone-")):
            try:
                path = Path(choose_folder(), name)
                self._trainer.save(path)
            except (Error, OSError) as error:
                self._warn(str(error))
            else:
                self._warn(f"the weights so far are saved in '{path}'")
                return
