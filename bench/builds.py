"""Compares this build of Syclone with another one, to show what a change costs.

Each runs in a process of its own, and they take turns. Above 1, this build is faster.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
import torch

from bench import exports, measure, models
from bench.sides import Run
from bench.train.task import Task

_WORKER = """
import sys, time, numpy, syclone
model, batch, result, device, threads, precision = sys.argv[1:]
feeds = {name: syclone.to_device(x, device) for name, x in numpy.load(batch).items()}
setup = device, int(threads), precision
if (labels := feeds.pop("labels", None)) is None:
    session = syclone.Session(model, *setup)
    out = {session.get_outputs()[0].name: session.run(None, feeds)[0]}
    stream = 0 if device.startswith("cuda") else None
    run = lambda: session.run(None, feeds, out=out, stream=stream)[0]
    finish = lambda: session.run(None, feeds, out=out)  # Waits for the runs before it.
else:
    optimizer = syclone.AdamW(1e-5) if "input_ids" in feeds else syclone.SGD(1e-5, 0.9)
    trainer = syclone.Trainer(model, "cross_entropy", optimizer, *setup)
    run = finish = lambda: trainer.step(feeds, labels)
numpy.save(result, numpy.asarray(run()))
for count in map(int, sys.stdin):
    finish()
    start = time.perf_counter()
    for _ in range(count - 1):
        run()
    finish()
    print((time.perf_counter() - start) / count, flush=True)
"""


class Build:
    """A process that runs one model. `site` holds its package, unless that is the installed one."""

    def __init__(self, site: Path | None, arguments: list[object]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _WORKER, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ({"PYTHONPATH": str(site)} if site else {}),
        )

    def __call__(self, count: int = 1) -> float:
        """Gives the seconds that one of so many runs takes."""
        assert self._process.stdout
        print(count, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.communicate()


def time_build(build: Run, count: int) -> float:
    assert isinstance(build, Build)
    return build(count)


def compare(
    label: str, model: Path, feeds: models.Feeds, folder: Path, options: argparse.Namespace
) -> bool:
    batch = folder / "batch.npz"
    np.savez(batch, allow_pickle=False, **{name: x.numpy() for name, x in feeds.items()})
    setup = options.device, options.threads, options.precision
    with ExitStack() as stack:
        builds = {
            side: stack.enter_context(Build(site, [model, batch, folder / f"{side}.npy", *setup]))
            for side, site in (("this", None), ("other", options.other))
        }
        for build in builds.values():
            build(3)
        times = measure.take_turns(builds, time_build, options.rounds, options.seconds)
    ours, theirs = (torch.tensor(np.load(folder / f"{side}.npy")) for side in builds)
    difference = measure.relative_error(ours, theirs.double())
    is_right = difference < (measure.FP32_BOUND if options.precision == "fp32" else 2e-2)
    print(
        f"{label:24}{measure.Spread.of(times['this']).median * 1e3:10.3f} ms  "
        f"{measure.speed(times['this'], times['other'])}  "
        f"difference {difference:.1e}{'' if is_right else '  WRONG'}",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.builds", description=__doc__)
    parser.add_argument("other", type=Path, help="a folder that holds the other build's package")
    parser.add_argument("models", nargs="*", default=["resnet50", "vgg16", "bert"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--batch", type=int, nargs="+", default=[1])
    parser.add_argument("--train", action="store_true", help="time a step of training")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=0.2, help="of one side's turn")
    options = parser.parse_args()
    if not (options.other / "syclone").is_dir():
        parser.error(f"{options.other} holds no package syclone")

    all_right = True
    for name in options.models:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            model = None if options.train else models.build(name)
            for batch in options.batch:
                if model:
                    path = exports.provide(name, model, folder, batch, fixed=False)
                    feeds = model.draw(batch)
                else:
                    task = Task.of(name, batch)
                    path = task.export(folder / "model.onnx")
                    feeds = task.feeds | {"labels": task.labels}
                all_right &= compare(f"{name}, batch {batch}", path, feeds, folder, options)
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
