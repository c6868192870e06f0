"""Training for whole epochs, with validation and checkpoints."""

import warnings
from collections.abc import Callable
from pathlib import Path

from syclone._core import Error
from syclone.data.opening import Data
from syclone.training import curve
from syclone.training import trainer as training
from syclone.training.best import Selection
from syclone.training.checkpoints import Checkpoints
from syclone.training.run import Epoch, Run
from syclone.training.trainer import Trainer


def fit(
    trainer: Trainer,
    data: Data,
    epochs: int = 1,
    batch_size: int | None = None,
    *,
    validation: Data | float | None = None,
    patience: int | None = None,
    keep_best: bool = False,
    best_by: str = "loss",
    shuffle: bool = True,
    checkpoint: training.Path | None = None,
    checkpoint_seconds: float = 600,
    progress: bool | None = None,
    html: training.Path | None = None,
    on_epoch: Callable[[int, Epoch], None] | None = None,
) -> list[Epoch]:
    """Trains until `epochs` passes over `data` are done, and gives each one's results.

    Data is a dict of arrays, a path, `Texts`, `Chats`, a `Dataset`, or an object with a length and
    items. `batch_size` counts the samples of all ranks. `validation` is other data, or the share of
    `data` to hold out. With `keep_best`, the trainer ends with the weights of the epoch that is
    `best_by` its validation "loss" or "accuracy". `patience` does that too, and stops after so
    many epochs without a better one.

    The run goes on from `checkpoint` if that exists, and writes it every so many seconds, at the
    end, and on an error, Ctrl-C, SIGHUP or SIGTERM. A progress bar is shown on a terminal, unless
    `progress` says otherwise. `html` is a page to draw the loss on.
    """
    if not isinstance(epochs, int) or epochs < 1:
        raise Error(f"epochs is {epochs!r}: expected a positive number")
    selection = Selection.of(keep_best, patience, best_by)
    page = None if html is None else curve.Page(Path(html), "Training", warnings.warn)
    run = Run(trainer, data, batch_size, validation, shuffle, selection, page)
    if checkpoint is None:
        results = run.train(epochs, progress, on_epoch)
        run.restore_best()
        return results
    checkpoints = Checkpoints(trainer, Path(checkpoint), checkpoint_seconds, warnings.warn)
    run.resume(checkpoints, {})

    def rescue(has_checkpoint: bool) -> None:
        if not has_checkpoint:
            checkpoints.rescue(checkpoints.path)

    with run.keeping_work(rescue):
        results = run.train(epochs, progress, on_epoch)
        if not run.write_checkpoint() and run.is_signalled and trainer.rank == 0:
            checkpoints.rescue(checkpoints.path)  # The caller will not get to save them.
    run.restore_best()
    return results
