"""Runs one workload, and prints its figures as a line of JSON after "result: "."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import power
from numpy.typing import NDArray

import syclone
from networks import NETWORKS
from syclone import ops
from syclone.data.opening import open_data
from syclone.training.batching import needs_of

Figures = dict[str, Any]


def relative_error(found: Any, expected: NDArray[Any]) -> float:
    return float(np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected))


def median_seconds(session: syclone.Session, x: NDArray[Any], seconds: float) -> float:
    """With the input already on the device."""
    feeds = {"x": syclone.to_device(x, session.device)}
    times: list[float] = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def open_session(graph: syclone.Graph, options: argparse.Namespace) -> syclone.Session:
    return syclone.Session(graph, options.device, options.threads, options.precision)


def inference(options: argparse.Namespace) -> Figures:
    network = NETWORKS[options.model][options.size]
    graph, operations = network.trace()
    session, x = open_session(graph, options), network.draw(network.batch)[0]
    latency = median_seconds(session, x[:1], options.seconds)
    with power.watching(str(session.device)) as gpu:
        rate = len(x) / median_seconds(session, x, options.seconds)
    peak = session.roofline().operations_per_second
    found = session.run(None, {"x": x})[0][:1]
    os.environ["SYCLONE_KERNELS"] = "portable"  # The reference shares no tuned kernel.
    expected = syclone.Session(graph, "cpu", options.threads).run(None, {"x": x[:1]})[0]
    return gpu | {
        "device": str(session.device),
        "latency": latency * 1e3,
        "throughput": rate,
        "efficiency": 100 * rate * operations / peak,
        "error": relative_error(found, expected),
    }


def roofline(options: argparse.Namespace) -> Figures:
    """A product, which arithmetic bounds, and a reduction, which memory does."""
    side, rows = (4096, 32768) if options.size == "full" else (768, 16384)
    rng = np.random.default_rng(0)
    w, a, b = (rng.standard_normal((count, side), np.float32) for count in (side, side, rows))
    product = open_session(syclone.trace(lambda x: x @ ops.weight("w", w), x=a), options)
    sums = open_session(syclone.trace(lambda x: ops.sum(x, 1), x=b), options)
    roof = product.roofline()
    with power.watching(str(product.device)) as gpu:
        rate = 2 * side**3 / median_seconds(product, a, options.seconds)
    errors = (
        relative_error(product.run(None, {"x": a})[0][:64], a[:64].astype(np.float64) @ w),
        relative_error(sums.run(None, {"x": b})[0], b.sum(1, np.float64)),
    )
    return gpu | {
        "device": str(product.device),
        "peak": roof.operations_per_second / 1e9,
        "bandwidth": roof.bytes_per_second / 1e9,
        "product": rate / 1e9,
        "reduction": b.nbytes / median_seconds(sums, b, options.seconds) / 1e9,
        "efficiency": 100 * rate / roof.operations_per_second,
        "error": max(errors),
    }


def all_reduce(options: argparse.Namespace) -> Figures:
    """A step whose one large gradient is ready only at its end, so that no work hides the sum."""
    size, steps = 1 << (25 if options.size == "full" else 21), 20
    graph = syclone.trace(
        lambda x: ops.sum(x * ops.weight("w", np.zeros(size, np.float32)), 1),
        x=("float32", ["n", 1]),
    )
    trainer = syclone.Trainer(graph, "y", syclone.SGD(lr=1), options.device, options.threads)
    feeds, waits = {"x": np.full((1, 1), trainer.rank + 1, np.float32)}, []
    for _ in range(steps):
        before = trainer.times.communication
        trainer.step(feeds, is_share=True)
        waits.append(trainer.times.communication - before)
    ranks, seconds = trainer.ranks, statistics.median(waits)
    if trainer.rank > 0:
        return {}
    return {
        "device": str(trainer.device),
        "ranks": ranks,
        "bandwidth": trainer.gradient_bytes * 2 * (ranks - 1) / ranks / seconds / 1e9
        if ranks > 1
        else 0,
        "error": relative_error(trainer.weights()["w"], np.full(size, -steps * (ranks + 1) / 2)),
    }


class Synthetic:
    """An epoch that repeats one batch of each rank's, which the network can therefore learn."""

    def __init__(self, samples: tuple[NDArray[Any], NDArray[Any]], size: int) -> None:
        (self._x, self._labels), self._size = samples, size

    def __len__(self) -> int:
        return self._size

    def read(self, indices: NDArray[np.int64]) -> tuple[dict[str, Any], Any]:
        first = indices[0] % len(self._x)
        share = slice(first, first + len(indices))
        return {"x": self._x[share]}, self._labels[share]


def training(options: argparse.Namespace) -> Figures:
    """The first epoch, which also plans, is not timed."""
    network = NETWORKS[options.model][options.size]
    graph, operations = network.trace()
    trainer = syclone.Trainer(
        graph,
        network.loss,
        syclone.AdamW(lr=1e-3 if options.size == "small" else 1e-4),
        options.device,
        options.threads,
        options.precision,
        class_axis=1 if network.classes else None,
        batch_statistics="BatchNormalization" in graph.operators,
    )
    batch = network.batch * trainer.ranks
    data = open_data(
        options.data or Synthetic(network.draw(batch), batch * options.steps), needs_of(trainer)
    )
    first = syclone.fit(trainer, data, 1, batch, shuffle=bool(options.data), progress=False)[0]
    with power.watching(str(trainer.device)) as gpu:
        before, start = trainer.times, time.perf_counter()
        last = syclone.fit(
            trainer, data, options.epochs, batch, shuffle=bool(options.data), progress=False
        )[-1]
        seconds, after = (time.perf_counter() - start) / options.epochs, trainer.times
    if trainer.rank > 0:
        return {}
    probe = syclone.trace(lambda x: -x, x=("float32", [1]))
    roof = syclone.Session(probe, trainer.device, trainer.threads, options.precision).roofline()
    # The backward pass has two products for each of the forward one's.
    rate = 3 * operations * len(data) / seconds / trainer.ranks
    return gpu | {
        "device": str(trainer.device),
        "ranks": trainer.ranks,
        "data": "files" if options.data else "synthetic",
        "throughput": len(data) / seconds,
        "epoch": seconds,
        "compute": (after.compute - before.compute) / options.epochs,
        "communication": (after.communication - before.communication) / options.epochs,
        "io": (after.io - before.io) / options.epochs,
        "loss_change": 100 * (last.loss - first.loss) / (first.loss or 1),
        "efficiency": 100 * rate / roof.operations_per_second,
    }


WORKLOADS: dict[str, Callable[[argparse.Namespace], Figures]] = {
    "inference": inference,
    "roofline": roofline,
    "all-reduce": all_reduce,
    "training": training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--model", choices=NETWORKS, default="resnet50")
    parser.add_argument("--size", choices=("small", "full"), default="small")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--data", help="what `syclone train` takes (default: synthetic)")
    parser.add_argument("--steps", type=int, default=10, help="of a synthetic epoch")
    parser.add_argument("--epochs", type=int, default=2, help="that are timed")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each other timing")
    options = parser.parse_args()
    try:
        figures = WORKLOADS[options.workload](options)
    except syclone.Error as error:
        sys.exit(f"error: {error}")
    if figures:
        print("result:", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
