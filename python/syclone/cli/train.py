"""The `train` command."""

import math
import os
import sys
import tempfile
import warnings
from argparse import Namespace
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import IO

import syclone
from syclone.cli.commands import Report
from syclone.cli.text import printable, say
from syclone.cli.train_task import Task, open_task
from syclone.files import check_writable
from syclone.training import curve
from syclone.training.batching import failing_together
from syclone.training.best import Selection
from syclone.training.checkpoints import Checkpoints
from syclone.training.companions import gather_companions, write_companions
from syclone.training.run import Run

_NAMES_SHOWN = 5

#: With others, a run would not be the one that left the default checkpoint.
_SETTINGS = (
    "loss prediction class_axis lr momentum weight_decay schedule warmup clip_norm accumulate "
    "batch_statistics seed keep_best best_by".split()
)


def _make_optimizer(options: Namespace) -> syclone.SGD | syclone.AdamW:
    decay = {} if options.weight_decay is None else {"weight_decay": options.weight_decay}
    if options.optimizer == "sgd":
        return syclone.SGD(options.lr, options.momentum, **decay)
    return syclone.AdamW(options.lr, (options.momentum, syclone.AdamW.betas[1]), **decay)


def _make_schedule(options: Namespace, steps: int) -> syclone.LinearSchedule:
    kind = syclone.CosineSchedule if options.schedule == "cosine" else syclone.LinearSchedule
    updates = math.ceil(options.epochs * steps / options.accumulate)
    return kind(updates, options.warmup, final=float(options.schedule == "constant"))


def _list_names(weights: Collection[str]) -> str:
    names = [*list(weights)[:_NAMES_SHOWN], *["..."] * (len(weights) > _NAMES_SHOWN)]
    return f"{len(weights)} tensor(s): {', '.join(names)}"


def _say_what_trains(trainer: syclone.Trainer, task: Task, rate: float) -> None:
    for note in task.notes:
        _tell(note)
    count = sum(math.prod(shape) for shape in trainer.parameters.values())
    _tell(f"training {count:,} parameters in {_list_names(trainer.parameters)}")
    if tables := [name for name, shape in trainer.constants.items() if shape]:
        _tell(f"not training the constants in {_list_names(tables)}")
    _tell(f"the learning rate is {rate:g}")


def _describe_epoch(number: int, epoch: syclone.Epoch) -> str:
    line = f"epoch {number}: loss {epoch.loss:.4g}"
    if score := epoch.validation:
        line += f", validation loss {score.loss:.4g}"
        line += "" if score.accuracy is None else f", accuracy {score.accuracy:.2%}"
    return line


def _tell(message: object) -> None:
    say(f"syclone: {printable(str(message))}", sys.stderr)


def _check_paths(options: Namespace, checkpoint: Path) -> None:
    named = {
        "output": options.output,
        "checkpoint": checkpoint,
        "adapters": options.adapters,
        "page": options.html,
    }
    written: dict[str, str] = {}
    for role, path in named.items():
        if path and (other := written.setdefault(os.path.realpath(path), role)) != role:
            raise syclone.Error(f"'{path}' cannot be both the {other} and the {role}")
    read = {"data": options.data, "validation data": options.validation, "model": options.model}
    for what, path in read.items():
        role = written.get(os.path.realpath(path), "") if path else ""
        # A checkpoint is only ever written over one, and a model may be trained in place.
        if role and role != "checkpoint" and (role, what) != ("output", "model"):
            raise syclone.Error(f"the {role} '{named[role]}' would replace the {what}")
    for path in filter(None, (options.output, options.adapters)):
        check_writable(path)


def _reserve_space(trainer: syclone.Trainer, output: Path) -> IO[bytes]:
    """Saves the model on trial, and gives a nameless file that holds that disk space until closed.

    So neither a checkpoint nor another program can fill the disk before the result is saved.
    """
    folder = output.resolve().parent
    try:
        with tempfile.TemporaryDirectory(prefix=".syclone-", dir=folder) as trial:
            trainer.save(Path(trial, output.name))
            size = sum(file.stat().st_size for file in Path(trial).iterdir())
        placeholder = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        os.posix_fallocate(placeholder.fileno(), 0, size)
    except OSError as error:
        raise syclone.Error(f"cannot write '{output}': {error.strerror}") from error
    except syclone.Error as error:
        raise type(error)(f"a trial save of '{output}' has failed: {error}") from error
    return placeholder


def _start(task: Task, options: Namespace) -> tuple[syclone.Trainer, Run]:
    trainer = syclone.Trainer(
        task.model,
        options.loss,
        _make_optimizer(options),
        options.device,
        options.threads,
        options.precision,
        output=options.prediction,
        class_axis=options.class_axis,
        schedule=lambda update: schedule(update),  # It needs the size of the data, below.
        clip_norm=options.clip_norm,
        accumulate=options.accumulate,
        frozen=options.freeze,
        trainable=options.trainable,
        batch_statistics=options.batch_statistics,
        seed=options.seed,
        memory_limit=options.memory_limit,
    )
    run = Run(
        trainer,
        task.data,
        options.batch_size,
        options.validation or options.validation_split,
        shuffle=True,
        selection=Selection.of(options.keep_best, options.patience, options.best_by),
        page=options.html and curve.Page(options.html, f"Training {options.output.name}", _tell),
    )
    schedule = _make_schedule(options, run.steps_per_epoch)
    return trainer, run


def _resume(run: Run, checkpoints: Checkpoints, options: Namespace) -> None:
    """A checkpoint that the user names may go on with other settings, such as a lower rate."""
    settings = {f"--{name.replace('_', '-')}": getattr(options, name) for name in _SETTINGS}
    run.resume(checkpoints, {} if options.checkpoint else settings)
    steps = options.epochs * run.steps_per_epoch
    if run.steps > steps:
        raise syclone.Error(
            f"checkpoint '{checkpoints.path}' is past epoch {options.epochs}: "
            "ask for more epochs, or remove it to start anew"
        )
    if steps < options.accumulate:
        raise syclone.Error(f"{steps} steps give no update with --accumulate {options.accumulate}")


def _fit_and_save(
    trainer: syclone.Trainer, run: Run, task: Task, options: Namespace, checkpoint: Path
) -> tuple[list[syclone.Epoch], Path | None]:
    """Gives the epochs, and the folder that has got the model's other files."""
    speaks, place = trainer.rank == 0, None
    companions = gather_companions(task.folder, options.output, task.classes, task.images)
    checkpoints = Checkpoints(trainer, checkpoint, options.checkpoint_seconds, _tell)
    _resume(run, checkpoints, options)

    def show(number: int, epoch: syclone.Epoch) -> None:
        if speaks and not options.json:
            say(_describe_epoch(number, epoch), sys.stdout)

    def rescue(has_checkpoint: bool) -> None:
        reserved.close()
        if has_checkpoint:
            _tell(f"the same command goes on from '{checkpoint}'")
        # An error may need a change of the data, after which the checkpoint does not fit.
        if not has_checkpoint or isinstance(sys.exception(), Exception):
            checkpoints.rescue(options.output)

    with ExitStack() as reserved, run.keeping_work(rescue):
        with failing_together(trainer):
            if speaks:
                reserved.enter_context(_reserve_space(trainer, options.output))
                _say_what_trains(trainer, task, options.lr)
                if run.steps:
                    _tell(f"resuming from {checkpoint}")
        epochs = run.train(options.epochs, options.progress, show)
        reserved.close()
        with run.with_best_weights():
            if speaks:
                trainer.save(options.output)
                place = write_companions(companions, options.output)
                if options.adapters:
                    trainer.save_adapters(options.adapters)
        if options.checkpoint:
            run.write_checkpoint()
        elif speaks:
            checkpoints.remove()
    return epochs, place


def train(options: Namespace) -> Report:
    """Train a model's weights, and save it. Under mpirun or srun, the ranks share the work."""
    checkpoint = options.checkpoint or Path(f"{options.output}.checkpoint")
    _check_paths(options, checkpoint)
    options.keep_best |= bool(options.patience)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell(message)
        task = open_task(options)
        options.lr = task.rate if options.lr is None else options.lr
        trainer, run = _start(task, options)
        epochs, place = _fit_and_save(trainer, run, task, options, checkpoint)
    if trainer.rank > 0:
        return Report({}, [])
    times, best, ranges = (
        trainer.times,
        run.position.best,
        task.images.ranges if task.images else {},
    )
    stopped = f"stopped after epoch {len(epochs)}, and " * (len(epochs) < options.epochs)
    return Report(
        {
            "device": str(trainer.device),
            "ranks": trainer.ranks,
            "parameters": trainer.parameters,
            "constants": trainer.constants,
            "learning_rate": options.lr,
            "steps": trainer.steps,
            "epochs": [asdict(epoch) for epoch in epochs],
            "best_epoch": best,
            "seconds": asdict(times),
            "classes": task.classes,
            "pixel_ranges": ranges,
            "companions": place and str(place),
        },
        [
            *([f"classes: {printable(', '.join(task.classes))}"] if task.classes else []),
            *(f"{kind} pixels: black {x:.9g}, white {y:.9g}" for kind, (x, y) in ranges.items()),
            f"{trainer.steps} steps on {trainer.device}, {trainer.ranks} rank(s): "
            f"compute {times.compute:.1f} s, communication {times.communication:.1f} s, "
            f"I/O {times.io:.1f} s",
            *([f"{stopped}kept the weights of epoch {best}"] if best else []),
            f"saved in {options.output}" + (f", with its other files in {place}/" if place else ""),
        ],
    )
