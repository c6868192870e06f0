"""The `train` command."""

import math
import os
import sys
import tempfile
import warnings
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import IO

import syclone
from syclone.cli.commands import Report
from syclone.cli.text import printable, say
from syclone.data.datasets import open_data
from syclone.files import check_writable
from syclone.images import ImageFolder
from syclone.training.batching import Batching, failing_together, needs_of
from syclone.training.checkpoints import Checkpoints
from syclone.training.fitting import Run

_NAMES_SHOWN = 5

#: With others, a run would not be the one that left the default checkpoint.
_SETTINGS = (
    "loss prediction class_axis lr momentum weight_decay schedule warmup clip_norm accumulate "
    "batch_statistics seed".split()
)


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise ArgumentTypeError(f"'{text}' is not a positive number")
    return int(text)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        required=True,
        help="an .npz file, a folder of .npy files, or one of images by class",
    )
    add("-o", "--output", type=Path, required=True, metavar="OUT.onnx", help="the trained model")
    add("--validation", type=Path, metavar="DATA", help="what to score after each epoch")
    add("--epochs", type=_count, default=1, help="default: 1")
    add("--batch-size", type=_count, help="over all ranks (default: 32, or the model's fixed one)")
    add(
        "--loss",
        default="cross_entropy",
        help="cross_entropy (default), mse, binary_cross_entropy, or an output's name",
    )
    add(
        "--prediction", metavar="OUTPUT", help="what the labels are for (default: the first output)"
    )
    add("--class-axis", type=int, help="of that output (default: the last, or 1 if only that fits)")
    add("--optimizer", choices=("adamw", "sgd"), default="adamw", help="default: adamw")
    add("--lr", type=float, default=1e-3, help="the learning rate (default: 0.001)")
    add("--momentum", type=float, default=0.9, help="for adamw, the first beta (default: 0.9)")
    add("--weight-decay", type=float, help="default: 0.01 for adamw, and 0 for sgd")
    add("--schedule", choices=("constant", "linear", "cosine"), default="constant")
    add("--warmup", type=int, default=0, metavar="UPDATES", help="over which the rate rises")
    add("--clip-norm", type=float, help="the most that the gradients' norm may be")
    add("--accumulate", type=_count, default=1, metavar="STEPS", help="for each update")
    add(
        "--freeze",
        action="append",
        default=[],
        metavar="PATTERN",
        help="weights or modules to leave, with * and ?",
    )
    add(
        "--trainable",
        action="append",
        metavar="PATTERN",
        help="the only weights or modules to train, with * and ? (default: the model's parameters)",
    )
    add(
        "--batch-statistics",
        action=BooleanOptionalAction,
        help="whether batch norms train (default: as exported)",
    )
    add("--seed", type=int, default=0, help="of shuffling and dropout")
    add(
        "--checkpoint",
        type=Path,
        help="resumed if it exists (default: OUT.onnx.checkpoint, removed at the end)",
    )
    add("--checkpoint-seconds", type=float, default=600, help="between checkpoints (default: 600)")
    add("--image-size", type=_count, help="where the model leaves it open (default: 224)")
    add("--image-mean", type=float, nargs="+", help="taken from pixels in [0, 1]")
    add("--image-std", type=float, nargs="+", help="what they are then divided by")
    add(
        "--image-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="of pixels of over 8 bits (default: by the extremes of the data)",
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


def _say_what_trains(trainer: syclone.Trainer) -> None:
    count = sum(math.prod(shape) for shape in trainer.parameters.values())
    _tell(f"training {count:,} parameters in {_list_names(trainer.parameters)}")
    if tables := [name for name, shape in trainer.constants.items() if shape]:
        _tell(f"not training the constants in {_list_names(tables)}")


def _describe_epoch(number: int, epoch: syclone.Epoch) -> str:
    line = f"epoch {number}: loss {epoch.loss:.4g}"
    if score := epoch.validation:
        line += f", validation loss {score.loss:.4g}"
        line += "" if score.accuracy is None else f", accuracy {score.accuracy:.2%}"
    return line


def _tell(message: object) -> None:
    say(f"syclone: {printable(str(message))}", sys.stderr)


def _check_paths(options: Namespace, checkpoint: Path) -> None:
    written = [os.path.realpath(path) for path in (options.output, checkpoint)]
    if written[0] == written[1]:
        raise syclone.Error(f"'{options.output}' cannot be both the output and the checkpoint")
    for path in filter(None, (options.data, options.validation)):
        if os.path.realpath(path) == written[0]:
            raise syclone.Error(f"the output '{options.output}' would replace the data")
    check_writable(options.output)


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


def _make_trainer(options: Namespace) -> tuple[syclone.Trainer, syclone.Dataset]:
    trainer = syclone.Trainer(
        options.model,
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
    )
    data = open_data(
        options.data,
        needs_of(trainer),
        size=options.image_size,
        mean=options.image_mean,
        std=options.image_std,
        pixel_range=options.image_range,
    )
    schedule = _make_schedule(options, Batching(trainer, options.batch_size).steps(len(data)))
    return trainer, data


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
    trainer: syclone.Trainer, data: syclone.Dataset, options: Namespace, checkpoint: Path
) -> list[syclone.Epoch]:
    speaks = trainer.rank == 0
    run = Run(trainer, data, options.batch_size, options.validation, shuffle=True)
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
                _say_what_trains(trainer)
                if run.steps:
                    _tell(f"resuming from {checkpoint}")
        epochs = run.train(options.epochs, None, show)
        reserved.close()
        if speaks:
            trainer.save(options.output)
        if options.checkpoint:
            run.write_checkpoint()
        elif speaks:
            checkpoint.unlink(missing_ok=True)
    return epochs


def train(options: Namespace) -> Report:
    """Train a model's weights, and save it. Under mpirun or srun, the ranks share the work."""
    checkpoint = options.checkpoint or Path(f"{options.output}.checkpoint")
    _check_paths(options, checkpoint)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell(message)
        trainer, data = _make_trainer(options)
        epochs = _fit_and_save(trainer, data, options, checkpoint)
    if trainer.rank > 0:
        return Report({}, [])
    times = trainer.times
    classes, ranges = (data.classes, data.ranges) if isinstance(data, ImageFolder) else (None, {})
    return Report(
        {
            "device": str(trainer.device),
            "ranks": trainer.ranks,
            "parameters": trainer.parameters,
            "constants": trainer.constants,
            "steps": trainer.steps,
            "epochs": [asdict(epoch) for epoch in epochs],
            "seconds": asdict(times),
            "classes": classes,
            "pixel_ranges": ranges,
        },
        [
            *([f"classes: {printable(', '.join(classes))}"] if classes else []),
            *(f"{kind} pixels: black {x:.9g}, white {y:.9g}" for kind, (x, y) in ranges.items()),
            f"{trainer.steps} steps on {trainer.device}, {trainer.ranks} rank(s): "
            f"compute {times.compute:.1f} s, communication {times.communication:.1f} s, "
            f"I/O {times.io:.1f} s",
            f"saved in {options.output}",
        ],
    )
