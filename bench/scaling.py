"""Measures how training scales over ranks of one thread, each with a batch of the same size.

The model is an LSTM encoder-decoder with dot-product attention. The ranks' losses are checked
against one process's on their whole batch. A model of a network then projects larger jobs.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import syclone
from syclone import ops

WORDS, WIDTH, LAYERS, LENGTH, BATCH = 8000, 512, 2, 32, 64
WARM_UP_STEPS, TIMED_STEPS = 2, 3

PROJECTED_NODES = 32
#: Bytes a second, and seconds a message.
NETWORKS = {"10 Gb/s Ethernet": (1.25e9, 50e-6), "100 Gb/s fabric": (12.5e9, 2e-6)}
BUCKET_BYTES = 4 << 20


def translator() -> syclone.Graph:
    rng = np.random.default_rng(0)

    def weight(name: str, *shape: int) -> ops.Value:
        return ops.weight(name, np.float32(rng.uniform(-0.1, 0.1, shape)))

    def read(name: str, words: ops.Value, *states: ops.Value) -> tuple[ops.Value, ...]:
        layers = [
            ops.RecurrentLayer(
                weight(f"{name}.w{index}", 1, 4 * WIDTH, WIDTH),
                weight(f"{name}.r{index}", 1, 4 * WIDTH, WIDTH),
                weight(f"{name}.b{index}", 1, 8 * WIDTH),
            )
            for index in range(LAYERS)
        ]
        y, *last = ops.lstm(weight(f"{name}.words", WORDS, WIDTH)[words.T], layers, *states)
        return ops.transpose(y, [1, 0, 2]), *last

    def model(source: ops.Value, target: ops.Value) -> Any:
        memory, *states = read("encoder", source)
        queries = read("decoder", target, *states)[0]
        context = ops.softmax(queries @ ops.transpose(memory, [0, 2, 1])) @ memory
        joined = ops.tanh(ops.concat([context, queries], 2) @ weight("join", 2 * WIDTH, WIDTH))
        return joined @ weight("head", WIDTH, WORDS)

    sentences = ("int64", ["batch", LENGTH])
    return syclone.trace(model, source=sentences, target=sentences)


def draw_batch(ranks: int) -> tuple[dict[str, NDArray[np.int64]], NDArray[np.int64]]:
    source, target, labels = np.random.default_rng(1).integers(
        WORDS, size=[3, ranks * BATCH, LENGTH]
    )
    return {"source": source, "target": target}, labels


def open_trainer(threads: int | None) -> syclone.Trainer:
    return syclone.Trainer(
        translator(), optimizer=syclone.SGD(1, 0.9), device="cpu", threads=threads
    )


def work() -> None:
    trainer = open_trainer(1)
    batch = draw_batch(trainer.ranks)
    losses = [trainer.step(*batch) for _ in range(WARM_UP_STEPS)]
    start, waited = time.perf_counter(), trainer.times.communication
    for _ in range(TIMED_STEPS):
        trainer.step(*batch)
    result = {
        "step": (time.perf_counter() - start) / TIMED_STEPS,
        "waiting": (trainer.times.communication - waited) / TIMED_STEPS,
        "bytes": trainer.gradient_bytes,
        "losses": losses,
    }
    if trainer.rank == 0:
        print(json.dumps(result))


def launch(mpirun: str, ranks: int) -> Any:
    options = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader".split()
    command = [mpirun, *options, "-n", str(ranks), sys.executable, "-m", "bench.scaling", "--work"]
    return json.loads(subprocess.check_output(command))


def project(step: float, size: int, bandwidth: float, latency: float) -> float:
    """The efficiency with a ring all-reduce, none of which the backward pass hides."""
    hops = 2 * (PROJECTED_NODES - 1)
    return step / (
        step + hops * (size / PROJECTED_NODES / bandwidth + size / BUCKET_BYTES * latency)
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work()
        return 0
    mpirun = shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")
    if mpirun is None:
        parser.error("mpirun is not installed")

    rounds = [(launch(mpirun, 1), launch(mpirun, options.ranks)) for _ in range(options.rounds)]
    with open_trainer(None) as trainer:
        expected = [trainer.step(*draw_batch(options.ranks)) for _ in range(WARM_UP_STEPS)]
    is_right = all(np.allclose(many["losses"], expected, rtol=1e-5, atol=0) for _, many in rounds)
    low, median, high = np.percentile(
        [one["step"] / many["step"] for one, many in rounds], (10, 50, 90)
    )
    step, size = statistics.median(one["step"] for one, _ in rounds), rounds[0][0]["bytes"]
    waiting = statistics.median(many["waiting"] for _, many in rounds)
    print(f"one rank: {step:.2f} s a step, and {size / 1e6:.0f} MB of gradients")
    print(
        f"{options.ranks} ranks: {median:.0%} ({low:.0%} to {high:.0%}), "
        f"waiting {waiting * 1e3:.0f} ms a step{'' if is_right else '  WRONG'}"
    )
    for name, network in NETWORKS.items():
        shares = (f"{project(step / speed, size, *network):.0%} at {speed}x" for speed in (1, 16))
        print(
            f"a model of {PROJECTED_NODES} nodes on {name}: {', '.join(shares)} this rank's speed"
        )
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
