"""One model on Syclone and its peers: their times, and whether their outputs are right."""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock
import torch
from torch.utils.dlpack import from_dlpack

from bench import exports, measure, models, quantized, sides

QUANTIZED_SLACK = 1.05  # Near ties round either way, and move the error by a few percent.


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
            f"{self.model:20}{self.batch:6} {self.side:14}{self.milliseconds:9.3f}  "
            f"{speed:23}{error}{'' if self.right else '  WRONG'}"
        )


@dataclass(frozen=True)
class Method:
    peers: list[str]
    rounds: int
    seconds: float  #: Of one side's turn.


def _sides_on_gpu(name: str, case: sides.Case, peers: list[str]) -> dict[str, sides.Run]:
    runs = {"syclone": sides.syclone_on_gpu(case)}
    if name == "chain":
        runs["copy"] = sides.copy_on_gpu(case)
    # The compiler comes first, as other jobs may have the GPU while it works.
    return runs | {peer: sides.GPU_PEERS[peer](case) for peer in sorted(peers, reverse=True)}


def _sides_on_host(case: sides.Case, peers: list[str]) -> dict[str, sides.Run]:
    runs = {"syclone": sides.syclone_on_host(case)}
    runs |= {peer: sides.CPU_PEERS[peer](case) for peer in peers}
    if case.device != "cpu":
        runs["syclone on cpu"] = sides.syclone_on_host(replace(case, device="cpu"))
    return runs


def compare(name: str, batch: int, case: sides.Case, method: Method) -> Iterator[Row]:
    on_gpu = case.device.startswith("cuda")
    precise = sides.reference_on_gpu(case) if on_gpu else sides.onnxruntime_on_cpu(case)()
    reference = from_dlpack(precise).double()
    peers, bound = method.peers, None
    if quantized.is_quantized(name):
        plain, case = case, replace(case, path=exports.quantized_beside(case.path))
        peers = [] if on_gpu else [peer for peer in peers if peer != "pytorch"]
        bound = QUANTIZED_SLACK * measure.relative_error(sides.as_written(case), reference)
    runs = _sides_on_gpu(name, case, peers) if on_gpu else _sides_on_host(case, peers)
    if on_gpu and not peers:
        runs["unquantised"] = sides.syclone_on_gpu(plain)
    case.claim_device()

    timer = measure.time_queued if on_gpu else measure.time_on_host
    times = measure.take_turns(runs, timer, method.rounds, method.seconds)
    errors = {
        side: measure.relative_error(run(), reference)
        for side, run in runs.items()
        if side != "copy"
    }
    if bound is None:
        # A peer that gives NaN sets no bound.
        finite = [errors[peer] for peer in peers if math.isfinite(errors[peer])]
        bound = measure.bound(0 if case.precision == "fp32" else max(finite, default=0))
    for side, seconds in times.items():
        speed, error = measure.ratios(times["syclone"], seconds), errors.get(side)
        milliseconds = measure.Spread.of(seconds).median * 1e3
        yield Row(name, batch, side, milliseconds, speed, error, error is None or error < bound)


def run_model(name: str, options: argparse.Namespace, folder: Path) -> list[Row]:
    on_gpu = options.device.startswith("cuda")
    if on_gpu:
        torch.cuda.set_device(options.device)
        torch.set_num_threads(1)
    model = models.build(quantized.base_name(name))
    usual = sorted({1, model.large_batch}) if on_gpu else [1]
    method = Method(options.peers, options.rounds, options.seconds)
    turn = filelock.FileLock(folder / "device.lock")
    rows: list[Row] = []
    for batch in options.batch or usual:
        # The CPU's peers optimise best for a fixed shape.
        path = exports.provide(name, model, options.exports or folder, batch, fixed=not on_gpu)
        setup = options.device, options.threads, options.precision
        case = sides.Case(model.module, path, model.draw(batch), *setup, turn.acquire)
        try:
            rows += compare(name, batch, case, method)
        finally:
            turn.release(force=True)
    return rows
