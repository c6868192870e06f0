"""The command's arguments."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path

import syclone
from syclone.cli import check, commands, generate, report, train, train_arguments

_DEVICES = "auto, cpu, sycl[:N] or cuda[:N] (default: auto)"


def _named_file(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not (name and path):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=FILE.npy")
    return name, Path(path)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(.+)=([0-9]{1,18}(?:[x,][0-9]{1,18})*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=1x3x224x224")
    return match[1], tuple(int(size) for size in re.split("[x,]", match[2]))


def _seconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is not a duration in seconds")
    return float(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="syclone", description=syclone.__doc__)
    parser.add_argument("--version", action="version", version=f"syclone {syclone.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, command: Callable[[argparse.Namespace], commands.Report]
    ) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        sub.add_argument("--json", action="store_true", help="print the report as JSON")
        return sub

    add("devices", commands.devices)
    checking = add("check", check.check)
    checking.add_argument("--device", default="auto", help=_DEVICES)
    checking.add_argument(
        "--seconds", type=_seconds, default=60.0, help="how long to go on (default: 60)"
    )
    checking.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("syclone-check.txt"),
        help="where to save the report (default: %(default)s)",
    )
    inspect = add("inspect", commands.inspect)
    run = add("run", commands.run)
    bench = add("bench", commands.bench)
    profile = add("profile", commands.profile)
    tune = add("tune", commands.tune)
    training = add("train", train.train)
    train_arguments.add_arguments(training)
    report.add_arguments(add("report", report.report))
    generating = (
        add("chat", generate.chat),
        add("generate", generate.generate),
        add("transcribe", generate.transcribe),
    )
    for sub in (inspect, run, bench, profile, tune, training, *generating):
        local = "a folder, a decoder's ONNX file" if sub in generating else "an ONNX file"
        local = "an ONNX file, its folder" if sub is training else local
        sub.add_argument("model", metavar="MODEL", help=f"{local}, or hf:OWNER/NAME[/FILE]")
        sub.add_argument("--device", default="auto", help=_DEVICES)
        sub.add_argument("--threads", type=int, help="CPU threads (default: the usable cores)")
        sub.add_argument("--precision", default="fp32", choices=("fp32", "tf32", "fp16", "bf16"))
    generate.add_arguments(*generating)
    for sub in (inspect, run, bench, profile, tune):
        sub.add_argument(
            "--shape",
            type=_named_shape,
            action="append",
            default=[],
            metavar="NAME=1x3x224x224",
            help="the shape of an input; commands that run the model make up its values",
        )
    for sub in (run, bench, profile, tune):
        sub.add_argument(
            "-i",
            "--input",
            type=_named_file,
            action="append",
            default=[],
            metavar="NAME=FILE.npy",
            help="an input's values",
        )
    run.add_argument(
        "-o", "--output", type=Path, metavar="OUT.npz", help="where to save the outputs"
    )
    bench.add_argument(
        "--seconds", type=_seconds, default=2.0, help="how long to measure (default: 2)"
    )
    profile.add_argument("--runs", type=int, default=10, help="how many to time (default: 10)")
    profile.add_argument("--trace", type=Path, metavar="OUT.json", help="save a Chrome trace")
    profile.add_argument(
        "--html", type=Path, metavar="OUT.html", help="save a page with a roofline plot"
    )
    return parser
