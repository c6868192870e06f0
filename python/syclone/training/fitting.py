"""Training for whole epochs, with validation and checkpoints."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from syclone._core import Error
from syclone.data.datasets import Batch, Data
from syclone.training import trainer as training
from syclone.training.batching import Batching, Indices, failing_together, read_ahead
from syclone.training.checkpoints import Checkpoints, Position
from syclone.training.signals import ENDING, deferring_signals
from syclone.training.trainer import Score, Trainer
from syclone.training.validation import open_training, open_validation, score_all

#: A loss of so many times the first one means that the weights are worth nothing.
_DIVERGED = 1e3


@dataclass(frozen=True)
class Epoch:
    """The mean loss of an epoch's steps, and the score on the validation data after them."""

    loss: float
    validation: Score | None = None


class Run:
    """Passes over data, from the start or from where a checkpoint left off."""

    def __init__(
        self,
        trainer: Trainer,
        data: Data,
        batch_size: int | None,
        validation: Data | None,
        shuffle: bool,
    ) -> None:
        self._trainer, self._batching = trainer, Batching(trainer, batch_size)
        self._data = open_training(trainer, data)
        self._validation = None if validation is None else open_validation(trainer, validation)
        self.steps_per_epoch = self._batching.steps(len(self._data))
        self._samples = min(len(self._data), self.steps_per_epoch * self._batching.size)
        seed = trainer._seed if shuffle else None
        self.position = Position(len(self._data), self._batching.size, seed)
        self._checkpoints: Checkpoints | None = None
        self._signals: list[int] = []
        self._first_loss = 0.0
        self._last_batch: Batch | None = None  #: That a step succeeded on.

        #: Between two updates, ranks have different sums, which no checkpoint holds.
        self._can_checkpoint = True

    def resume(self, checkpoints: Checkpoints, settings: dict[str, Any]) -> None:
        fingerprint = getattr(self._data, "fingerprint", None)
        self.position.data = str(fingerprint()) if callable(fingerprint) else None
        self.position.settings = settings
        self.position, self._checkpoints = checkpoints.resume(self.position), checkpoints

    @property
    def steps(self) -> int:
        return len(self.position.epochs) * self.steps_per_epoch + self.position.batch

    @property
    def is_signalled(self) -> bool:
        return bool(self._signals)

    @contextmanager
    def keeping_work(self, rescue: Callable[[bool], None]) -> Iterator[None]:
        """Writes the checkpoint if a signal or an error ends the run, and then lets that go on.

        The first rank's `rescue` is then told whether the checkpoint has been written.
        """
        with deferring_signals() as self._signals:
            try:
                yield
            except BaseException:
                if self._trainer.rank == 0 and self._is_worth_keeping():
                    rescue(self.write_checkpoint())
                raise
            finally:
                with suppress(Error):  # A rank that ended now would end the writer.
                    self._trainer._handle.sum_over_ranks([0])

    def _is_worth_keeping(self) -> bool:
        """Weights that have diverged must not replace the last checkpoint."""
        if self.is_signalled or self._last_batch is None:
            return self.is_signalled
        try:
            loss = self._trainer.evaluate(*self._last_batch).loss
        except (Error, MemoryError):
            return True
        return abs(loss) <= _DIVERGED * max(abs(self._first_loss), 1)

    def write_checkpoint(self) -> bool:
        checkpoints = self._checkpoints
        return checkpoints is not None and self._can_checkpoint and checkpoints.write(self.position)

    def _attend(self) -> None:
        """Stops for a signal, or writes a checkpoint that is due. The ranks agree on both."""
        if self._checkpoints is None or not self._can_checkpoint:
            return
        flags = [self._checkpoints.is_due, *(number in self._signals for number in ENDING)]
        is_due, *counts = self._trainer._handle.sum_over_ranks(flags)
        if received := [number for number, count in zip(ENDING, counts, strict=True) if count]:
            self._signals.extend(received)
            raise SystemExit(128 + received[0])
        if is_due:
            self.write_checkpoint()

    def _order(self) -> Indices:
        seed, samples = self.position.seed, self.position.samples
        if seed is None:
            return np.arange(samples)
        # NumPy has frozen this generator, so later versions resume in the same order.
        generator = np.random.RandomState([*divmod(seed, 2**32), len(self.position.epochs)])
        return generator.permutation(samples)

    def _step(self, batch: Batch) -> float:
        trainer, position, size = self._trainer, self.position, self._batching.size
        steps, updates, loss = trainer.steps, trainer.updates, 0.0
        try:
            loss = trainer.step(*batch, is_share=True)
        finally:  # A program's own signal handler may raise just as the step returns.
            position.loss_sum += loss * min(size, self._samples - position.batch * size)
            position.batch += trainer.steps - steps
        if self._last_batch is None:
            self._first_loss = loss
        self._last_batch = batch
        self._can_checkpoint = trainer.ranks == 1 or trainer.updates > updates
        return loss

    def _finish_steps(self) -> Iterator[float]:
        """Takes the steps that remain of this epoch, and gives their losses."""
        order = self._order()[self.position.batch * self._batching.size : self._samples]
        batches = read_ahead(self._trainer, self._data, self._batching.shares(order))
        while self.position.batch < self.steps_per_epoch:
            with failing_together(self._trainer) if self._checkpoints else nullcontext():
                batch = next(batches)
            yield self._step(batch)
            self._attend()

    def _finish_epoch(self) -> Epoch:
        score = None
        if self._validation is not None:
            score = score_all(
                self._trainer,
                self._validation,
                self._batching,
                should_stop=lambda: self.is_signalled and self._can_checkpoint,
            )
            self._attend()
        position = self.position
        epoch = Epoch(position.loss_sum / self._samples, score)
        position.epochs.append(asdict(epoch))
        position.batch, position.loss_sum = 0, 0.0
        return epoch

    def train(
        self, epochs: int, progress: bool | None, on_epoch: Callable[[int, Epoch], None] | None
    ) -> list[Epoch]:
        from tqdm import tqdm  # Slow to import.

        hides = True if self._trainer.rank > 0 else None if progress is None else not progress
        total = epochs * self.steps_per_epoch
        with tqdm(total=total, initial=self.steps, unit="step", disable=hides, leave=False) as bar:
            while len(self.position.epochs) < epochs:
                for loss in self._finish_steps():
                    bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                    bar.update()
                epoch = self._finish_epoch()
                with failing_together(self._trainer), tqdm.external_write_mode():
                    if on_epoch is not None:
                        on_epoch(len(self.position.epochs), epoch)
        return [
            Epoch(epoch["loss"], epoch["validation"] and Score(**epoch["validation"]))
            for epoch in self.position.epochs
        ]


def fit(
    trainer: Trainer,
    data: Data,
    epochs: int = 1,
    batch_size: int | None = None,
    *,
    validation: Data | None = None,
    shuffle: bool = True,
    checkpoint: training.Path | None = None,
    checkpoint_seconds: float = 600,
    progress: bool | None = None,
    on_epoch: Callable[[int, Epoch], None] | None = None,
) -> list[Epoch]:
    """Trains until `epochs` passes over `data` are done, and gives each one's results.

    Data is a dict of arrays, a path or a `Dataset`. `batch_size` counts the samples of all ranks.
    The run goes on from `checkpoint` if that exists, and writes it every so many seconds, at the
    end, and on an error, Ctrl-C, SIGHUP or SIGTERM. A progress bar is shown on a terminal, unless
    `progress` says otherwise.
    """
    if not isinstance(epochs, int) or epochs < 1:
        raise Error(f"epochs is {epochs!r}: expected a positive number")
    run = Run(trainer, data, batch_size, validation, shuffle)
    if checkpoint is None:
        return run.train(epochs, progress, on_epoch)
    checkpoints = Checkpoints(trainer, Path(checkpoint), checkpoint_seconds, warnings.warn)
    run.resume(checkpoints, {})

    def rescue(has_checkpoint: bool) -> None:
        if not has_checkpoint:
            checkpoints.rescue(checkpoints.path)

    with run.keeping_work(rescue):
        results = run.train(epochs, progress, on_epoch)
        if not run.write_checkpoint() and run.is_signalled and trainer.rank == 0:
            checkpoints.rescue(checkpoints.path)  # The caller will not get to save them.
    return results
