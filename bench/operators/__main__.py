"""Times every operator against a peer, and checks its outputs against that peer's.

On the CPU, the peer is ONNX Runtime, or PyTorch where that lacks the operator, or SciPy for
Fourier transforms. On `cuda` it is eager PyTorch, replayed as a graph where it can be. Runs are
queued ahead of the GPU, so that the host plays no part, unless one side must wait for it.
A star marks a row that spends over a tenth of its time in reference kernels.
"""

import argparse
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence

import torch

import syclone
from bench import measure
from bench.operators import (
    classical,
    elementwise,
    fusions,
    layers,
    movement,
    others,
    quantized,
    reductions,
    sides,
    text,
)
from bench.operators.row import Built, Row
from bench.sides import Run

_MODULES = (elementwise, movement, reductions, layers, fusions, quantized, classical, text, others)
ROWS = [row for module in _MODULES for row in module.rows()]
#: After so many, results reuse the memory of earlier ones.
_RUNS_THAT_ALLOCATE = 20


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pytorch", action="store_true", help="make it the peer of all rows")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each row's size")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.01, help="of one side's turn")
    parser.add_argument("--kernels", action="store_true", help="list each row's kernels")
    options = parser.parse_args(arguments)
    options.rows = [row for row in ROWS if re.search(options.pattern, row.name)]
    if not options.rows:
        parser.error(f"no row matches '{options.pattern}'")
    return options


def _find_peer(row: Row, built: Built, options: argparse.Namespace) -> tuple[str, Run | None]:
    on_gpu = options.device.startswith("cuda")
    if not (on_gpu or options.pytorch):
        if run := sides.run_scipy(row, built, options.threads):
            return "SciPy", run
        if run := sides.run_onnxruntime(built, options.threads):
            return "ONNX Runtime", run
    return "PyTorch", sides.run_pytorch(row, built, options.device if on_gpu else "cpu")


def _floor(built: Built, ours: Run, profile: syclone.Profile, roofline: syclone.Roofline) -> float:
    """Operands count once, or as far as the kernels read them."""
    arrays = [x for x in (*built.arrays, *sides.as_arrays(ours())) if not isinstance(x, dict)]
    operands = [getattr(x, "values", x) for x in arrays]
    size = min(sum(x.nbytes for x in operands), sum(k.bytes for k in profile.kernels))
    operations = sum(kernel.operations for kernel in profile.kernels)
    return float(max(size / roofline.bytes_per_second, operations / roofline.operations_per_second))


def _prepare(session: syclone.Session, built: Built, peer: Run) -> tuple[Run, measure.Timer]:
    """On a GPU, Syclone writes to the same tensors each time if the peer's graph does."""
    if not str(session.device).startswith("cuda"):
        return sides.run_syclone(session, built), measure.time_on_host
    is_graph = measure.can_queue(peer)
    ours = sides.run_syclone(session, built, in_place=is_graph)
    for _ in range(0 if is_graph else _RUNS_THAT_ALLOCATE):
        ours()
    return ours, measure.time_queued if is_graph and measure.can_queue(
        ours
    ) else measure.time_on_gpu


class _Table:
    """Prints each row as it is measured."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._roofline: syclone.Roofline | None = None
        self.speeds: dict[str, dict[str, float]] = defaultdict(dict)  #: By peer, and then by row.
        self.faults = 0
        print(f"{'':48}{'Syclone':>12}{'of roof':>9}{'peer':>13}  speed")

    def add(self, row: Row) -> None:
        options = self._options
        built = row.build(options.scale)
        session = syclone.Session(built.model, options.device, options.threads)
        name, peer = _find_peer(row, built, options)
        if peer is None:
            print(f"{row.name:48}no peer")
            return
        ours, timer = _prepare(session, built, peer)
        if fault := sides.find_fault(row, ours, peer):
            print(f"{row.name:48}WRONG: {fault}")
            self.faults += 1
            return
        times = measure.take_turns({"": ours, name: peer}, timer, options.rounds, options.seconds)
        own, theirs = (statistics.median(side) for side in times.values())
        speed = self.speeds[name][row.name] = measure.ratios(*times.values()).median
        profile = session.profile(built.feeds, 3)
        self._roofline = self._roofline or session.roofline()
        share = _floor(built, ours, profile, self._roofline) / own
        seconds = sum(kernel.seconds for kernel in profile.kernels)
        on_reference = sum(kernel.seconds for kernel in profile.kernels if kernel.is_reference)
        print(
            f"{row.name:48}{own * 1e6:9.1f} us{share:9.0%}{theirs * 1e6:10.1f} us{speed:7.2f}x "
            f"{name}{' *' * (on_reference > seconds / 10)}",
            flush=True,
        )
        for kernel in profile.kernels if options.kernels else ():
            print(f"{kernel.seconds * 1e6:57.1f} us  {kernel.name}")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.allow_tf32 = False
    table = _Table(options)
    for row in options.rows:
        table.add(row)
    for name, rows in table.speeds.items():
        slow = [f"{row} {speed:.2f}x" for row, speed in rows.items() if speed < 0.7]
        mean = statistics.geometric_mean(rows.values())
        print(f"{name}, {len(rows)} rows: geometric mean {mean:.2f}x, and {len(slow)} under 0.7x")
        print(*(f"  {line}\n" for line in slow), sep="", end="")
    return int(table.faults > 0)


if __name__ == "__main__":
    sys.exit(main())
