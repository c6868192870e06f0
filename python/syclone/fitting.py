"""Training for whole epochs, with validation and checkpoints."""

import json
import math
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone import trainer as training
from syclone._core import Error
from syclone.data import Batch, Data, Dataset, Needs, open_data
from syclone.images import ImageFolder
from syclone.trainer import Score, Trainer

_DEFAULT_BATCH_SIZE = 32

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Epoch:
    """The mean loss of an epoch's steps, and the score on the validation data after them."""

    loss: float
    validation: Score | None = None


@dataclass
class _Position:
    """What a checkpoint's note holds."""

    samples: int
    batch_size: int
    seed: int | None  #: Of the shuffling, if any.
    batch: int = 0
    loss_sum: float = 0.0
    epochs: list[dict[str, Any]] = field(default_factory=list)


def needs_of(trainer: Trainer) -> Needs:
    return Needs(trainer.get_inputs(), trainer._handle.batch_axes, trainer._handle.takes_labels)


class Batching:
    """Cuts samples into batches, and those into the ranks' shares."""

    def __init__(self, trainer: Trainer, batch_size: int | None) -> None:
        self._rank, self._ranks = trainer.rank, trainer.ranks
        needs = needs_of(trainer)
        sizes = [
            info.shape[axis]
            for info, axis in zip(needs.inputs, needs.batch_axes, strict=True)
            if axis is not None
        ]
        self._fixed = next((size * self._ranks for size in sizes if isinstance(size, int)), None)
        self.size = (self._fixed or _DEFAULT_BATCH_SIZE) if batch_size is None else batch_size
        if not isinstance(self.size, int) or self.size < 1:
            raise Error(f"the batch size is {self.size!r}: expected a positive number")
        if self._fixed not in (None, self.size):
            raise Error(
                f"the model's shape fixes the batch size at {self._fixed}: use accumulate for more"
            )

    def count(self, samples: int) -> int:
        """A model of a fixed shape cannot take a last, short batch."""
        count = samples // self.size if self._fixed else math.ceil(samples / self.size)
        if count == 0:
            raise Error(f"the data has {samples} samples: too few for a batch")
        return count

    def shares(self, order: Indices, first: int = 0) -> Iterator[Indices]:
        for start in range(first * self.size, self.count(len(order)) * self.size, self.size):
            yield np.array_split(order[start : start + self.size], self._ranks)[self._rank]


@contextmanager
def _counting_io(trainer: Trainer) -> Iterator[None]:
    start = time.perf_counter()
    yield
    trainer._io_seconds += time.perf_counter() - start


def _read_ahead(trainer: Trainer, data: Dataset, shares: Iterable[Indices]) -> Iterator[Batch]:
    """Reads the next batch while the caller works on one."""
    with ThreadPoolExecutor(1, "syclone-reader") as reader:
        reads = (reader.submit(data.read, share) for share in shares)
        ahead = next(reads, None)
        while ahead is not None:
            current, ahead = ahead, next(reads, None)
            with _counting_io(trainer):
                batch = current.result()
            yield batch


def validate(trainer: Trainer, data: Data, batch_size: int | None = None) -> Score:
    """Scores all samples. Ranks divide them, and must all call it."""
    dataset, batching = open_data(data, needs_of(trainer)), Batching(trainer, batch_size)
    shares = (share for share in batching.shares(np.arange(len(dataset))) if len(share))
    totals = np.zeros(4)
    for feeds, labels in _read_ahead(trainer, dataset, shares):
        score = trainer.evaluate(feeds, labels)
        totals += score.count * np.array(
            [1, score.loss, score.accuracy or 0, score.accuracy is not None]
        )
    count, loss, correct, has_accuracy = trainer._handle.sum_over_ranks(totals.tolist())
    return Score(loss / max(count, 1), count, correct / count if has_accuracy else None)


@contextmanager
def _deferring_sigterm(wanted: bool) -> Iterator[threading.Event]:
    """Notes the signal, and passes it on once the caller is done. Only the main thread can."""
    received = threading.Event()
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield received
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, earlier)
    if received.is_set():
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM)


class _Run:
    def __init__(
        self, trainer: Trainer, position: _Position, checkpoint: Path | None, every: float
    ) -> None:
        self.trainer, self.position = trainer, position
        self._checkpoint, self._every = checkpoint, every
        self._last_saved = time.monotonic()
        if checkpoint is not None and checkpoint.exists():
            self._resume(checkpoint)

    def _resume(self, checkpoint: Path) -> None:
        with _counting_io(self.trainer):
            note = self.trainer.load_checkpoint(checkpoint)
        try:
            stored = _Position(**json.loads(note))
        except (ValueError, TypeError):
            raise Error(f"checkpoint '{checkpoint}' holds no position in the data") from None
        for name in ("samples", "batch_size"):
            theirs, ours = getattr(stored, name), getattr(self.position, name)
            if theirs != ours:
                raise Error(f"checkpoint '{checkpoint}' was made with {name} {theirs}, not {ours}")
        self.position = stored

    def order(self) -> Indices:
        seed, samples = self.position.seed, self.position.samples
        if seed is None:
            return np.arange(samples)
        # NumPy has frozen this generator, so later versions resume in the same order.
        return np.random.RandomState([*divmod(seed, 2**32), len(self.position.epochs)]).permutation(
            samples
        )

    def save_if_due(self, stop: threading.Event, *, is_due: bool = False) -> bool:
        """Says whether to stop. The ranks agree on both, and only between updates."""
        trainer = self.trainer
        if self._checkpoint is None or (trainer.ranks > 1 and trainer.steps % trainer._accumulate):
            return False
        is_due = is_due or time.monotonic() - self._last_saved >= self._every
        stops, dues = trainer._handle.sum_over_ranks([stop.is_set(), is_due])
        if stops or dues:
            with _counting_io(trainer):
                if trainer.rank == 0:
                    trainer.save_checkpoint(self._checkpoint, json.dumps(asdict(self.position)))
                trainer._handle.sum_over_ranks([0])  # A rank that ended now would end the writer.
            self._last_saved = time.monotonic()
        if stops:
            stop.set()
        return bool(stops)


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
    end, and on SIGTERM. A progress bar is shown on a terminal, unless `progress` says otherwise.
    """
    from tqdm import tqdm  # Slow to import.

    if not isinstance(epochs, int) or epochs < 1:
        raise Error(f"epochs is {epochs!r}: expected a positive number")
    dataset, batching = open_data(data, needs_of(trainer)), Batching(trainer, batch_size)
    if validation is not None:
        classes = {"classes": dataset.classes} if isinstance(dataset, ImageFolder) else {}
        validation = open_data(validation, needs_of(trainer), **classes)
        batching.count(len(validation))
    steps = batching.count(len(dataset))
    path = None if checkpoint is None else Path(checkpoint)
    if path is not None and not path.parent.is_dir():
        raise Error(f"cannot write the checkpoint '{path}': its folder does not exist")
    start = _Position(len(dataset), batching.size, trainer._seed if shuffle else None)
    run = _Run(trainer, start, path, checkpoint_seconds)
    position = run.position

    def finish_epoch() -> None:
        score = None if validation is None else validate(trainer, validation, batching.size)
        epoch = Epoch(position.loss_sum / min(len(dataset), steps * batching.size), score)
        position.epochs.append(asdict(epoch))
        position.batch, position.loss_sum = 0, 0.0
        if on_epoch is not None:
            with tqdm.external_write_mode():
                on_epoch(len(position.epochs), epoch)

    hides = True if trainer.rank > 0 else None if progress is None else not progress
    done = len(position.epochs) * steps + position.batch
    with (
        _deferring_sigterm(path is not None) as stop,
        tqdm(total=epochs * steps, initial=done, unit="step", disable=hides, leave=False) as bar,
    ):
        has_stopped = False
        while len(position.epochs) < epochs and not has_stopped:
            for feeds, labels in _read_ahead(
                trainer, dataset, batching.shares(run.order(), position.batch)
            ):
                loss = trainer.step(feeds, labels, is_share=True)
                position.loss_sum += loss * min(
                    batching.size, len(dataset) - position.batch * batching.size
                )
                position.batch += 1
                bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                bar.update()
                if has_stopped := run.save_if_due(stop):
                    break
            else:
                finish_epoch()
                has_stopped = run.save_if_due(stop, is_due=len(position.epochs) == epochs)
    return [Epoch(e["loss"], e["validation"] and Score(**e["validation"])) for e in position.epochs]
