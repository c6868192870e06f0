"""Which samples are held out, and the order of the others.

NumPy has frozen `RandomState`, so its later versions resume a run with the same samples.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error, InputError
from syclone.data.datasets import Batch, Dataset, fingerprint_of
from syclone.data.tokens import Tokens
from syclone.images import ImageFolder

Indices = NDArray[np.int64]

#: So many batches are sorted by length together. More would pad less, and mix the samples less.
_POOLED_BATCHES = 50


class Subset:
    """Some of a data set's samples."""

    def __init__(self, whole: Dataset, indices: Indices) -> None:
        self.whole, self.indices = whole, indices

    def __len__(self) -> int:
        return len(self.indices)

    def fingerprint(self) -> str | None:
        return fingerprint_of(self.whole)

    def read(self, indices: Indices) -> Batch:
        return self.whole.read(self.indices[indices])


def for_epoch(data: Dataset, seed: Sequence[int]) -> Dataset:
    """The data with that epoch's random changes, if it has any."""
    if isinstance(data, Subset):
        return Subset(for_epoch(data.whole, seed), data.indices)
    return data.for_epoch(seed) if isinstance(data, ImageFolder) else data


def widths_of(data: Dataset) -> Indices | None:
    """The padded length of each sample, if they are sequences."""
    if isinstance(data, Subset):
        widths = widths_of(data.whole)
        return None if widths is None else widths[data.indices]
    return data.widths if isinstance(data, Tokens) else None


def split(data: Dataset, share: float) -> tuple[Subset, Subset]:
    """Holds out a share of the samples, and of each class. Every run holds out the same."""
    if not 0 < share < 1:
        raise Error(f"the validation split is {share}: expected a share between 0 and 1")
    classes = data.class_numbers if isinstance(data, ImageFolder | Tokens) else None
    if classes is None:
        classes = np.zeros(len(data), np.int64)
    order = np.random.RandomState(0).permutation(len(data))
    order = order[np.argsort(classes[order], kind="stable")]
    # Each class keeps a sample to train on.
    spare = np.delete(order, np.unique(classes[order], return_index=True)[1])
    count = min(max(round(share * len(data)), 1), len(spare))
    if count == 0:
        raise InputError(f"the data has {len(data)} samples: too few to hold any out")
    held = np.sort(spare[(2 * np.arange(count) + 1) * len(spare) // (2 * count)])
    return Subset(data, np.setdiff1d(order, held)), Subset(data, held)


def shuffled(data: Dataset, batch_size: int, seed: Sequence[int]) -> Indices:
    """An epoch's order. Sequences share their batches with others of about their length."""
    generator, widths = np.random.RandomState(seed), widths_of(data)
    order = generator.permutation(len(data))
    if widths is not None:
        # The last, short batch stays a random one, as a model of a fixed shape leaves it out.
        whole = order[: len(order) // batch_size * batch_size]
        pools = np.arange(len(whole)) // (batch_size * _POOLED_BATCHES)
        batches = whole[np.lexsort((widths[whole], pools))].reshape(-1, batch_size)
        whole[:] = batches[generator.permutation(len(batches))].ravel()
    return order
