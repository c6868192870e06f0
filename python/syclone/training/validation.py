"""Scoring a trainer on data that is read as its training data was."""

import weakref
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from syclone._core import InputError
from syclone.data.datasets import Batch, Data, Dataset, open_data
from syclone.images import ImageFolder
from syclone.training.batching import Batching, failing_together, needs_of, read_ahead
from syclone.training.trainer import Score, Trainer

#: The images that each trainer was last fitted to.
_training_images: weakref.WeakKeyDictionary[Trainer, ImageFolder] = weakref.WeakKeyDictionary()


def open_training(trainer: Trainer, data: Data) -> Dataset:
    """Further images of the classes that a trainer knows are read as the first ones were."""
    dataset, known = open_data(data, needs_of(trainer)), _training_images.get(trainer)
    if isinstance(dataset, ImageFolder):
        if known is not None and set(dataset.classes) <= set(known.classes):
            dataset = dataset.like(known)
        _training_images[trainer] = dataset
    return dataset


def open_validation(trainer: Trainer, data: Data) -> Dataset:
    dataset = open_data(data, needs_of(trainer))
    if len(dataset) == 0:
        raise InputError("the validation data has 0 samples")
    if not isinstance(dataset, ImageFolder):
        return dataset
    if trainer in _training_images:
        return dataset.like(_training_images[trainer])
    classes = trainer._handle.classes
    if dataset is not data and classes not in (None, len(dataset.classes)):
        raise InputError(
            f"'{data}' has {len(dataset.classes)} classes and the model {classes}, so their "
            "numbers are not known: give an ImageFolder with the training images' classes"
        )
    return dataset


def _totals(trainer: Trainer, batch: Batch) -> NDArray[np.float64]:
    score = trainer.evaluate(*batch)
    terms = [1, score.loss, score.accuracy or 0, score.accuracy is not None]
    return score.count * np.array(terms, np.float64)


def score_all(
    trainer: Trainer,
    dataset: Dataset,
    batching: Batching,
    should_stop: Callable[[], bool] = lambda: False,
) -> Score:
    shares = [share for share in batching.shares(np.arange(len(dataset))) if len(share)]
    weights = [1.0] * len(shares)
    if shares and (size := batching.fixed_share) and (missing := size - len(shares[-1])):
        # Copies of one sample fill the short batch. A whole batch of them tells what they added.
        copies = np.full(size, shares[-1][0])
        shares[-1:] = np.concatenate([shares[-1], copies[:missing]]), copies
        weights.append(-missing / size)
    totals = np.zeros(4)
    with failing_together(trainer):
        for weight, batch in zip(weights, read_ahead(trainer, dataset, shares), strict=True):
            if should_stop():
                break
            found = _totals(trainer, batch)
            totals += weight * (found if weight > 0 else np.where(np.isfinite(found), found, 0))
    count, loss, correct, has_accuracy = trainer._handle.sum_over_ranks(totals.tolist())
    count = float(round(count))
    accuracy = round(correct) / count if round(has_accuracy) else None
    return Score(loss / max(count, 1), count, accuracy)


def validate(trainer: Trainer, data: Data, batch_size: int | None = None) -> Score:
    """Scores all samples. Ranks divide them, and must all call it.

    Images get the class numbers, size, scale, mean and deviation of those that `fit` last had.
    """
    return score_all(trainer, open_validation(trainer, data), Batching(trainer, batch_size))
