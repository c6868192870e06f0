"""Cutting a trainer's data into batches, and reading those ahead."""

import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from syclone._core import Error, InputError
from syclone.data.chats import Chats
from syclone.data.datasets import Batch, Dataset, Needs
from syclone.data.sampling import Indices
from syclone.training.trainer import Trainer

_DEFAULT_BATCH_SIZE = 32

#: Each token of a chat has a logit for every word.
_DEFAULT_FOR_CHATS = 4


def needs_of(trainer: Trainer) -> Needs:
    handle = trainer._handle
    return Needs(trainer.get_inputs(), handle.batch_axes, handle.takes_labels, handle.classes)


class Batching:
    """Cuts samples into batches, and those into the ranks' shares."""

    def __init__(self, trainer: Trainer, batch_size: int | None, data: object) -> None:
        self._rank, self._ranks = trainer.rank, trainer.ranks
        needs = needs_of(trainer)
        sizes = [
            info.shape[axis]
            for info, axis in zip(needs.inputs, needs.batch_axes, strict=True)
            if axis is not None
        ]
        #: The size of a share, if the model's shape fixes it.
        self.fixed_share = next((size for size in sizes if isinstance(size, int)), None)
        fixed = self.fixed_share and self.fixed_share * self._ranks
        usual = _DEFAULT_FOR_CHATS if isinstance(data, Chats) else _DEFAULT_BATCH_SIZE
        self.size = (fixed or usual) if batch_size is None else batch_size
        if not isinstance(self.size, int) or self.size < 1:
            raise Error(f"the batch size is {self.size!r}: expected a positive number")
        if fixed not in (None, self.size):
            raise Error(
                f"the model's shape fixes the batch size at {fixed}: use accumulate for more"
            )

    def steps(self, samples: int) -> int:
        """A model of a fixed shape cannot train on a last, short batch."""
        count = samples // self.size if self.fixed_share else math.ceil(samples / self.size)
        if count == 0:
            raise InputError(f"the data has {samples} samples: too few for a batch")
        return count

    def shares(self, order: Indices) -> Iterator[Indices]:
        for start in range(0, len(order), self.size):
            yield np.array_split(order[start : start + self.size], self._ranks)[self._rank]


@contextmanager
def counting_io(trainer: Trainer) -> Iterator[None]:
    start = time.perf_counter()
    yield
    trainer._io_seconds += time.perf_counter() - start


def read_ahead(trainer: Trainer, data: Dataset, shares: Iterable[Indices]) -> Iterator[Batch]:
    """Reads the next batch while the caller works on one."""
    with ThreadPoolExecutor(1, "syclone-reader") as reader:
        reads = (reader.submit(data.read, share) for share in shares)
        ahead = next(reads, None)
        while ahead is not None:
            current, ahead = ahead, next(reads, None)
            with counting_io(trainer):
                batch = current.result()
            yield batch


@contextmanager
def failing_together(trainer: Trainer) -> Iterator[None]:
    """An error on one rank is raised on all, so that they can still save their work in order."""
    try:
        yield
    except Exception:
        trainer._handle.sum_over_ranks([1])
        raise
    if trainer._handle.sum_over_ranks([0])[0]:
        raise Error("another rank has failed")
