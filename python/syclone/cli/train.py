"""The `train` command."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import syclone
from syclone.cli.commands import Report
from syclone.cli.text import printable
from syclone.data import open_data
from syclone.fitting import Batching, needs_of
from syclone.images import ImageFolder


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
        help="weights to leave, with * and ?",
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
    add("--image-mean", type=float, nargs="+", default=[0], help="taken from pixels in [0, 1]")
    add("--image-std", type=float, nargs="+", default=[1], help="what they are then divided by")


def _make_optimizer(options: Namespace) -> syclone.SGD | syclone.AdamW:
    decay = {} if options.weight_decay is None else {"weight_decay": options.weight_decay}
    if options.optimizer == "sgd":
        return syclone.SGD(options.lr, options.momentum, **decay)
    return syclone.AdamW(options.lr, (options.momentum, syclone.AdamW.betas[1]), **decay)


def _make_schedule(options: Namespace, steps: int) -> syclone.LinearSchedule:
    kind = syclone.CosineSchedule if options.schedule == "cosine" else syclone.LinearSchedule
    updates = math.ceil(options.epochs * steps / options.accumulate)
    return kind(updates, options.warmup, final=float(options.schedule == "constant"))


def _describe_epoch(number: int, epoch: syclone.Epoch) -> str:
    line = f"epoch {number}: loss {epoch.loss:.4g}"
    if score := epoch.validation:
        line += f", validation loss {score.loss:.4g}"
        line += "" if score.accuracy is None else f", accuracy {score.accuracy:.2%}"
    return line


def train(options: Namespace) -> Report:
    """Train a model's weights, and save it. Under mpirun or srun, the ranks share the work."""
    if not options.output.resolve().parent.is_dir() or options.output.is_dir():
        raise syclone.Error(
            f"cannot write '{options.output}': expected a file in a folder that exists"
        )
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
        batch_statistics=options.batch_statistics,
        seed=options.seed,
    )
    images: dict[str, Any] = {
        "size": options.image_size,
        "mean": options.image_mean,
        "std": options.image_std,
    }
    data = open_data(options.data, needs_of(trainer), **images)
    classes = data.classes if isinstance(data, ImageFolder) else None
    validation = options.validation and open_data(
        options.validation, needs_of(trainer), classes=classes, **images
    )
    schedule = _make_schedule(options, Batching(trainer, options.batch_size).count(len(data)))

    speaks = trainer.rank == 0
    checkpoint = options.checkpoint or Path(f"{options.output}.checkpoint")
    if speaks and checkpoint.exists():
        print(f"syclone: resuming from {checkpoint}", file=sys.stderr)

    def show(number: int, epoch: syclone.Epoch) -> None:
        if speaks and not options.json:
            print(_describe_epoch(number, epoch), flush=True)

    epochs = syclone.fit(
        trainer,
        data,
        options.epochs,
        options.batch_size,
        validation=validation,
        checkpoint=checkpoint,
        checkpoint_seconds=options.checkpoint_seconds,
        on_epoch=show,
    )
    if not speaks:
        return Report({}, [])
    trainer.save(options.output)
    if options.checkpoint is None:
        checkpoint.unlink(missing_ok=True)
    times = trainer.times
    return Report(
        {
            "device": str(trainer.device),
            "ranks": trainer.ranks,
            "steps": trainer.steps,
            "epochs": [asdict(epoch) for epoch in epochs],
            "seconds": asdict(times),
            "classes": classes,
        },
        [
            *([f"classes: {printable(', '.join(classes))}"] if classes else []),
            f"{trainer.steps} steps on {trainer.device}, {trainer.ranks} rank(s): "
            f"compute {times.compute:.1f} s, communication {times.communication:.1f} s, "
            f"I/O {times.io:.1f} s",
            f"saved in {options.output}",
        ],
    )
