"""Compares Syclone with its peers, in one process, with every output checked.

A speed is the peer's time over Syclone's, round by round: above 1, Syclone is faster.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from torch.utils.dlpack import from_dlpack

import syclone
from bench import exports, measure, models, quantized, sides

INT8_SLACK = 1.05  # Near ties round either way, and move the error by a few percent.


@dataclass(frozen=True)
class Row:
    model: str
    batch: int
    side: str
    milliseconds: float
    speed: measure.Spread
    error: float | None
    right: bool

    def __str__(self) -> str:
        speed = "" if self.side == "syclone" else self.speed.as_speed()
        error = "" if self.error is None else f"{self.error:.1e}"
        return (
            f"{self.model:14}{self.batch:6} {self.side:14}{self.milliseconds:9.3f}  "
            f"{speed:23}{error}{'' if self.right else '  WRONG'}"
        )


def compare(name: str, batch: int, case: sides.Case, options: argparse.Namespace) -> Iterator[Row]:
    on_gpu = case.device.startswith("cuda")
    is_int8 = name.endswith(quantized.SUFFIX)
    if on_gpu:
        precise = sides.pytorch_on_gpu(case, "fp32")()
        runs = {
            "syclone": sides.syclone_on_gpu(case),
            "pytorch graph": sides.pytorch_as_graph(case),
        }
        if options.compiled:
            runs["torch.compile"] = sides.pytorch_as_graph(case, compiled=True)
    else:
        precise = sides.onnxruntime_on_cpu(case)()
        if is_int8:
            case = replace(case, path=exports.int8_beside(case.path))
        peers = ["onnxruntime"] if is_int8 else options.peers
        runs = {"syclone": sides.syclone_on_host(case)}
        runs |= {peer: sides.CPU_PEERS[peer](case) for peer in peers}
        if case.device != "cpu":
            runs["syclone on cpu"] = sides.syclone_on_host(replace(case, device="cpu"))
    reference = from_dlpack(precise).cpu().double()
    if on_gpu and name == "chain":
        runs["copy"] = sides.copy_on_gpu(case)

    times = measure.take_turns(
        runs, measure.timer_for(case.device), options.rounds, options.seconds
    )
    errors = {
        side: measure.relative_error(run(), reference)
        for side, run in runs.items()
        if side != "copy"
    }
    bound = measure.FP32_BOUND
    if case.precision != "fp32":
        bound = measure.bound(errors["pytorch graph"])
    if is_int8:
        bound = INT8_SLACK * errors["onnxruntime"]
    for side, seconds in times.items():
        speed, error = measure.ratios(times["syclone"], seconds), errors.get(side)
        milliseconds = measure.Spread.of(seconds).median * 1e3
        yield Row(name, batch, side, milliseconds, speed, error, error is None or error < bound)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        help=f"all, bert, gpt2-prompt, chain, {', '.join(models.MORE_MODELS)} or "
        f"torchvision classifiers; on the CPU, also with {quantized.SUFFIX} appended",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--precision", choices=sides.TORCH_TYPES, help="default: fp16 on cuda, else fp32"
    )
    parser.add_argument("--batch", type=int, nargs="+")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=sides.CPU_PEERS,
        default=list(sides.CPU_PEERS),
        help="on the CPU",
    )
    parser.add_argument("--compiled", action="store_true", help="on cuda, also time torch.compile")
    parser.add_argument("--exports", type=Path, help="a folder that keeps the exported models")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.2, help="of one side's turn")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each row")
    options = parser.parse_args()
    on_gpu = options.device.startswith("cuda")
    options.precision = options.precision or ("fp16" if on_gpu else "fp32")
    options.models = options.models or [*models.IMAGE_MODELS, "bert", *["chain"] * on_gpu]
    if options.models == ["all"]:
        options.models = models.GPU_SUITE if on_gpu else models.CPU_SUITE
    if on_gpu and any(name.endswith(quantized.SUFFIX) for name in options.models):
        parser.error("int8 models are compared on the CPU")
    if not on_gpu and options.precision != "fp32":
        parser.error("the CPU's peers are compared in fp32")
    return options


def main() -> int:
    options = parse_options()
    on_gpu = options.device.startswith("cuda")
    found = {device.name: device for device in syclone.devices()}
    device = found.get(options.device) or found.get(f"{options.device}:0")
    if device is None:
        sys.exit(f"no device '{options.device}' here: see `syclone devices`")
    if on_gpu:
        torch.cuda.set_device(device.name)
    if not options.json:
        print(
            f"{device}: {device.description}; {options.precision}"
            + ("" if on_gpu else f", {options.threads} threads")
        )
        print(f"{'model':15}batch {'side':21}ms  {'speed (10% to 90%)':23}error")

    all_right = True
    for name in options.models:
        model = models.build(name.removesuffix(quantized.SUFFIX))
        with tempfile.TemporaryDirectory() as folder:
            for batch in options.batch or (models.gpu_batches(name) if on_gpu else (1,)):
                # The CPU's peers optimise best for a fixed shape.
                path = exports.provide(
                    name, model, options.exports or Path(folder), batch, fixed=not on_gpu
                )
                feeds = model.draw(batch)
                case = sides.Case(
                    model.module, path, feeds, device.name, options.threads, options.precision
                )
                for row in compare(name, batch, case, options):
                    print(json.dumps(asdict(row)) if options.json else row, flush=True)
                    all_right &= row.right
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
