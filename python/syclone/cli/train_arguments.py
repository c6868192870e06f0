"""The flags of the `train` command."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise ArgumentTypeError(f"'{text}' is not a positive number")
    return int(text)


def _share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise ArgumentTypeError(f"'{text}' is not a share between 0 and 1")
    return float(text)


def _bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])(?:i?B)?)?", text, re.IGNORECASE)
    size = int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper())) if match else 0
    if not 0 < size < 2**63:
        raise ArgumentTypeError(f"'{text}' is not a size such as 512M or 8G")
    return size


def _add_data(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("data").add_argument
    add(
        "--data",
        type=Path,
        required=True,
        help="texts or chats in CSV, TSV or JSON Lines, a folder of images by class, "
        "an .npz file, or a folder of .npy files",
    )
    add(
        "--preprocessor",
        metavar="SOURCE",
        help="a folder or hf:OWNER/NAME with the tokenizer or the images' settings, or none "
        "(default: the model's)",
    )
    add("--text-column", action="append", metavar="NAME", help="twice for pairs (default: text)")
    add("--label-column", metavar="NAME", help="default: label")
    add(
        "--max-length", type=_count, metavar="TOKENS", help="default: the most that the model takes"
    )
    add(
        "--image-size",
        type=_count,
        help="where the model leaves it open (default: as stated, or 224)",
    )
    add("--image-channels", type=int, choices=(1, 3), help="where the model leaves them open")
    add("--image-mean", type=float, nargs="+", help="taken from pixels in [0, 1]")
    add("--image-std", type=float, nargs="+", help="what they are then divided by")
    add(
        "--image-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="of pixels of over 8 bits (default: by the extremes of the data)",
    )
    add("--random-crop", action="store_true", help="train on random parts of the images")
    add("--random-flip", action="store_true", help="mirror a random half of the images")


def _add_model(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what trains").add_argument
    add(
        "--head",
        choices=("auto", "keep", "new"),
        default="auto",
        help="the last layer (default: auto, a new one unless it fits the classes)",
    )
    add("--lora", type=_count, metavar="RANK", help="train only adapters, and a new last layer")
    add("--lora-targets", action="append", metavar="PATTERN", help="the matrices that get them")
    add("--lora-alpha", type=float, help="over the rank, it scales the adapters")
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


def _add_steps(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("steps").add_argument
    add(
        "--batch-size",
        type=_count,
        help="over all ranks (default: 32, 4 chats, or the model's fixed one)",
    )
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
    add(
        "--lr",
        type=float,
        help="the learning rate (default: 0.001, and lower where adamw fine-tunes a model)",
    )
    add("--momentum", type=float, default=0.9, help="for adamw, the first beta (default: 0.9)")
    add("--weight-decay", type=float, help="default: 0.01 for adamw, and 0 for sgd")
    add("--schedule", choices=("constant", "linear", "cosine"), default="constant")
    add("--warmup", type=int, default=0, metavar="UPDATES", help="over which the rate rises")
    add("--clip-norm", type=float, help="the most that the gradients' norm may be")
    add("--accumulate", type=_count, default=1, metavar="STEPS", help="for each update")
    add("--memory-limit", type=_bytes, metavar="SIZE", help="for a step, such as 8G")
    add("--seed", type=int, default=0, help="of shuffling, crops, dropout and new weights")


def _add_loop(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the loop")
    add, either = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--epochs", type=_count, default=1, help="default: 1")
    either("--validation", type=Path, metavar="DATA", help="what to score after each epoch")
    either("--validation-split", type=_share, metavar="SHARE", help="of the data, to score instead")
    add("--keep-best", action="store_true", help="save the best epoch's weights, not the last's")
    add(
        "--patience",
        type=_count,
        metavar="EPOCHS",
        help="keep the best epoch, and stop after so many without a better one",
    )
    add("--best-by", choices=("loss", "accuracy"), default="loss", help="default: loss")
    add("--progress", action=BooleanOptionalAction, help="show a bar (default: on a terminal)")
    add(
        "--checkpoint",
        type=Path,
        help="resumed if it exists (default: OUT.onnx.checkpoint, removed at the end)",
    )
    add("--checkpoint-seconds", type=float, default=600, help="between checkpoints (default: 600)")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="OUT.onnx", help="the trained model")
    add("--adapters", type=Path, metavar="OUT.safetensors", help="save those of --lora apart too")
    add("--html", type=Path, metavar="OUT.html", help="draw the loss on a page")
    for add_group in (_add_data, _add_model, _add_steps, _add_loop):
        add_group(parser)
