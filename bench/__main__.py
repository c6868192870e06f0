"""Compares Syclone with its peers, each model in one process, with every output checked.

A speed is the peer's time over Syclone's, round by round: above 1, Syclone is faster.
"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict
from pathlib import Path

import syclone
from bench import models, quantized, sides
from bench.models import summary
from bench.models.compare import Row, run_model

_PARTS = {part.replace(" ", "-"): names for part, names in summary.PARTS.items()}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        default=[*models.IMAGE_MODELS, "bert"],
        help=f"a part of the zoo ({', '.join(_PARTS)}), one of its models, "
        f"{', '.join(models.OTHERS)} or a torchvision classifier; "
        f"also with {' or '.join(quantized.SUFFIXES)} appended",
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--precision", choices=sides.TORCH_TYPES, help="default: fp16 on cuda, else fp32"
    )
    parser.add_argument("--batch", type=int, nargs="+", help="default: 1, on cuda also a large one")
    parser.add_argument("--peers", nargs="+", choices=sides.CPU_PEERS | sides.GPU_PEERS)
    parser.add_argument(
        "--jobs", type=int, default=1, help="on cuda, so many compile while one is timed"
    )
    parser.add_argument("--exports", type=Path, help="a folder that keeps the exported models")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.2, help="of one side's turn")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each row")
    options = parser.parse_args()
    on_gpu = options.device.startswith("cuda")
    known_peers = sides.GPU_PEERS if on_gpu else sides.CPU_PEERS
    options.peers = options.peers or list(known_peers)
    options.precision = options.precision or ("fp16" if on_gpu else "fp32")
    options.models = [name for word in options.models for name in _PARTS.get(word, [word])]
    if not set(options.peers) <= set(known_peers):
        parser.error(f"the peers on {options.device} are {', '.join(known_peers)}")
    if not on_gpu and (options.precision != "fp32" or options.jobs != 1):
        parser.error("the CPU's peers are compared in fp32, and in one job")
    return options


def main() -> int:
    options = parse_options()
    found = {device.name: device for device in syclone.devices()}
    device = found.get(options.device) or found.get(f"{options.device}:0")
    if device is None:
        sys.exit(f"no device '{options.device}' here: see `syclone devices`")
    options.device = device.name
    if not options.json:
        threads = "" if device.name.startswith("cuda") else f", {options.threads} threads"
        print(f"{device}: {device.description}; {options.precision}{threads}")
        print(f"{'model':21}batch {'side':21}ms  {'speed (10% to 90%)':23}error")

    rows: list[Row] = []
    all_ran = True
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool,
    ):
        jobs = {
            pool.submit(run_model, name, options, Path(folder)): name for name in options.models
        }
        for job in as_completed(jobs):
            if error := job.exception():
                print(f"{jobs[job]} failed: {error!r}", file=sys.stderr)
                all_ran = False
                continue
            rows += job.result()
            for row in job.result():
                print(json.dumps(asdict(row)) if options.json else row, flush=True)
    print(*summary.describe(rows), sep="\n", file=sys.stderr if options.json else sys.stdout)
    return 0 if all_ran and all(row.right for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
