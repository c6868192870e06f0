"""A run: its steps and epochs, and keeping their work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from syclone._core import Error
from syclone.data import sampling
from syclone.data.datasets import Batch, Dataset, fingerprint_of
from syclone.data.opening import Data
from syclone.training import curve
from syclone.training.batching import failing_together, read_ahead
from syclone.training.best import Selection, Weights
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
    is_best: bool = False  #: Whether the run has kept its weights as the best.


class Run:
    """Passes over data, from the start or from where a checkpoint left off."""

    def __init__(
        self,
        trainer: Trainer,
        data: Data,
        batch_size: int | None,
        validation: Data | float | None,
        shuffle: bool,
        selection: Selection | None = None,
        page: curve.Page | None = None,
    ) -> None:
        if selection and validation is None:
            raise Error("early stopping and keeping the best epoch need validation data or a split")
        self._trainer, self._selection, self._page = trainer, selection, page
        self._data, self._batching = open_training(trainer, data, batch_size)
        self._validation: Dataset | None = None
        held_out = 0
        if isinstance(validation, int | float):
            self._data, self._validation = sampling.split(self._data, validation)
            held_out = len(self._validation)
        elif validation is not None:
            self._validation = open_validation(trainer, validation)
        self.steps_per_epoch = self._batching.steps(len(self._data))
        self._samples = min(len(self._data), self.steps_per_epoch * self._batching.size)
        seed = trainer._seed if shuffle else None
        self.position = Position(len(self._data), self._batching.size, seed, held_out=held_out)
        self._best: Weights | None = None
        self._checkpoints: Checkpoints | None = None
        self._signals: list[int] = []
        self._first_loss = 0.0
        self._last_batch: Batch | None = None  #: That a step succeeded on.

        #: Between two updates, ranks have different sums, which no checkpoint holds.
        self._can_checkpoint = True

    def resume(self, checkpoints: Checkpoints, settings: dict[str, Any]) -> None:
        self.position.data, self.position.settings = fingerprint_of(self._data), settings
        if self._selection:
            self.position.validation = fingerprint_of(self._validation)
        self.position, self._best = checkpoints.resume(self.position, bool(self._selection))
        self._checkpoints = checkpoints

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
        if checkpoints is None or not self._can_checkpoint:
            return False
        return checkpoints.write(self.position, self._best)

    def restore_best(self) -> None:
        """No checkpoint may follow, as the optimizer's states are still the last step's."""
        if self._best is not None:
            self._trainer.set_weights(self._best)

    @contextmanager
    def with_best_weights(self) -> Iterator[None]:
        """The trainer then gets the last step's weights back, which a checkpoint needs."""
        last = None if self._best is None else self._trainer.weights()
        try:
            self.restore_best()
            yield
        finally:
            if last is not None:
                self._trainer.set_weights(last)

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

    def _batches(self) -> Iterator[Batch]:
        """Those that remain of this epoch. They follow from the seed and the epoch's number."""
        position, size = self.position, self._batching.size
        seed = self._trainer._seed if position.seed is None else position.seed
        key = [*divmod(seed, 2**32), len(position.epochs)]
        order = np.arange(position.samples)
        if position.seed is not None:
            order = sampling.shuffled(self._data, size, key)
        shares = self._batching.shares(order[position.batch * size : self._samples])
        return read_ahead(self._trainer, sampling.for_epoch(self._data, key), shares)

    def _step(self, batch: Batch) -> float:
        trainer, position, size = self._trainer, self.position, self._batching.size
        steps, updates, loss = trainer.steps, trainer.updates, 0.0
        try:
            loss = trainer.step(*batch, is_share=True)
        finally:  # A program's own signal handler may raise just as the step returns.
            position.loss_sum += loss * min(size, self._samples - position.batch * size)
            position.batch += trainer.steps - steps
        curve.record(position.curve, self.steps, loss)
        if self._last_batch is None:
            self._first_loss = loss
        self._last_batch = batch
        self._can_checkpoint = trainer.ranks == 1 or trainer.updates > updates
        return loss

    def _finish_steps(self) -> Iterator[float]:
        """Takes the steps that remain of this epoch, and gives their losses."""
        batches = self._batches()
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
        epochs = [*position.epochs, asdict(Epoch(position.loss_sum / self._samples, score))]
        del epochs[-1]["is_best"]
        if self._selection and self._selection.is_better(epochs, position.best):
            self._best, position.best = self._trainer.weights(), len(epochs)
        position.epochs, position.batch, position.loss_sum = epochs, 0, 0.0
        return self._epoch(len(epochs))

    def _epoch(self, number: int) -> Epoch:
        stored = self.position.epochs[number - 1]
        score = stored["validation"] and Score(**stored["validation"])
        return Epoch(stored["loss"], score, number == self.position.best)

    @property
    def _has_stalled(self) -> bool:
        position, patience = self.position, self._selection and self._selection.patience
        return bool(patience and position.best and len(position.epochs) - position.best >= patience)

    def _draw(self, *, is_last: bool = False) -> None:
        position = self.position
        if self._page and self._trainer.rank == 0 and (is_last or self._page.is_due):
            self._page.draw(position.curve, self.steps_per_epoch, position.epochs, position.best)

    def train(
        self, epochs: int, progress: bool | None, on_epoch: Callable[[int, Epoch], None] | None
    ) -> list[Epoch]:
        from tqdm import tqdm  # Slow to import.

        hides = True if self._trainer.rank > 0 else None if progress is None else not progress
        total = epochs * self.steps_per_epoch
        with tqdm(total=total, initial=self.steps, unit="step", disable=hides, leave=False) as bar:
            while len(self.position.epochs) < epochs and not self._has_stalled:
                bar.set_description(f"epoch {len(self.position.epochs) + 1}/{epochs}", False)
                for loss in self._finish_steps():
                    bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                    bar.update()
                    self._draw()
                epoch = self._finish_epoch()
                with failing_together(self._trainer), tqdm.external_write_mode():
                    if on_epoch is not None:
                        on_epoch(len(self.position.epochs), epoch)
        self._draw(is_last=True)
        return [self._epoch(number + 1) for number in range(len(self.position.epochs))]
