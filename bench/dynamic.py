"""Measures what flexibility costs: a new sequence length, and opening a large graph."""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch

import syclone
from bench import models


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - start) * 1e3


def new_lengths(devices: list[str]) -> None:
    """Times each length's first run against its later ones, and planning alone."""
    bert = models.build("bert")
    feeds = bert.draw(2)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "bert.onnx")
        axes = {name: {0: "batch", 1: "length"} for name in feeds}
        torch.onnx.export(
            bert.module,
            tuple(feeds.values()),
            path,
            input_names=list(feeds),
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
        )
        graph = syclone.Graph(path)
    for device in devices:
        session = syclone.Session(graph, device, precision="fp16")
        session.run(None, {name: np.ones([1, 4], np.int64) for name in feeds})
        added, lengths = [], range(5, 66)
        for length in lengths:
            inputs = {name: np.ones([1, length], np.int64) for name in feeds}
            first, _, *later = (milliseconds(session.run, None, inputs) for _ in range(5))
            added.append(first - statistics.median(later))
        session.close()

        # The same lengths, in a session that has no plan for them.
        session = syclone.Session(graph, device, precision="fp16")
        session.prepare(dict.fromkeys(feeds, (1, 4)))
        planning = [
            milliseconds(session.prepare, dict.fromkeys(feeds, (1, length))) for length in lengths
        ]
        print(
            f"{device}: a new length adds {statistics.median(added):.2f} ms to BERT-base; "
            f"planning takes {statistics.median(planning):.2f} ms"
        )


def make_chain(nodes: int) -> bytes:
    operators = ("MatMul", "Add", "Tanh", "Transpose")
    weights = [
        onnx.numpy_helper.from_array(np.eye(4, dtype="f"), f"w{i}")
        for i in range(nodes)
        if i % 4 < 2
    ]
    steps = [
        onnx.helper.make_node(operators[i % 4], [f"x{i}", *[f"w{i}"] * (i % 4 < 2)], [f"x{i + 1}"])
        for i in range(nodes)
    ]
    ports = [
        [onnx.helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [4, 4])]
        for i in (0, nodes)
    ]
    graph = onnx.helper.make_graph(steps, "chain", ports[0], ports[1], weights)
    return bytes(
        onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", 20)]
        ).SerializeToString()
    )


def large_graphs() -> None:
    def first_result(model: bytes) -> None:
        syclone.Session(model, "cpu").run(None, {"x0": np.ones([4, 4], "f")})

    first_result(make_chain(4))
    for nodes in (1_000, 10_000, 100_000):
        elapsed = milliseconds(first_result, make_chain(nodes))
        print(
            f"{nodes} nodes open, run and close in {elapsed:.0f} ms: "
            f"{elapsed / nodes * 1e3:.0f} us a node"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dynamic", description=__doc__)
    parser.add_argument("devices", nargs="*", default=["cpu"])
    new_lengths(parser.parse_args().devices)
    large_graphs()


if __name__ == "__main__":
    main()
