"""Scoring a trainer on data that is read as its training data was."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from syclone._core import InputError
from syclone.data.chats import Chats
from syclone.data.datasets import Batch, Dataset
from syclone.data.opening import Data, open_data
from syclone.data.sampling import widths_of
from syclone.data.tables import is_table
from syclone.data.texts import Texts
from syclone.images import ImageFolder
from syclone.training.batching import Batching, failing_together, needs_of, read_ahead
from syclone.training.trainer import Score, Trainer

#: The images, texts or chats that each trainer was last fitted to.
_fitted = weakref.WeakKeyDictionary[Trainer, ImageFolder | Texts | Chats]()


def _as_fitted(trainer: Trainer, data: Data) -> Data:
    """A table is read with the tokenizer and the columns of the last one."""
    known = _fitted.get(trainer)
    if isinstance(data, str | os.PathLike) and isinstance(known, Texts | Chats):
        return known.open_other(data) if is_table(Path(data)) else data
    return data


def open_training(trainer: Trainer, data: Data, batch_size: int | None) -> tuple[Dataset, Batching]:
    """Further samples of the classes that a trainer knows are read as the first ones were."""
    data, known, needs = _as_fitted(trainer, data), _fitted.get(trainer), needs_of(trainer)
    batching = Batching(trainer, batch_size, data)
    if isinstance(data, Texts):
        if isinstance(known, Texts) and set(data.classes) <= set(known.classes):
            data = data.like(known)
        data = data.for_classes(needs.classes)
    dataset = open_data(data, needs)
    if isinstance(data, Texts | Chats):
        _fitted[trainer] = data
    elif isinstance(dataset, ImageFolder):
        if isinstance(known, ImageFolder) and set(dataset.classes) <= set(known.classes):
            dataset = dataset.like(known)
        _fitted[trainer] = dataset
    return dataset, batching


def open_validation(trainer: Trainer, data: Data) -> Dataset:
    data, known, needs = _as_fitted(trainer, data), _fitted.get(trainer), needs_of(trainer)
    if isinstance(data, Texts) and isinstance(known, Texts):
        data = data.like(known)
    dataset = open_data(data, needs)
    if len(dataset) == 0:
        raise InputError("the validation data has 0 samples")
    if not isinstance(dataset, ImageFolder):
        return dataset
    if isinstance(known, ImageFolder):
        return dataset.like(known)
    if dataset is not data and needs.classes not in (None, len(dataset.classes)):
        raise InputError(
            f"'{data}' has {len(dataset.classes)} classes and the model {needs.classes}, so their "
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
    widths = widths_of(dataset)
    order = np.arange(len(dataset)) if widths is None else np.argsort(widths, kind="stable")
    shares = [share for share in batching.shares(order) if len(share)]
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

    Images and texts get the class numbers of those that `fit` last had, and are prepared as they
    were.
    """
    data = _as_fitted(trainer, data)
    return score_all(trainer, open_validation(trainer, data), Batching(trainer, batch_size, data))
