"""What each command does. A function's docstring is its help."""

import math
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import syclone
from syclone.cli import arrays

_WARM_UP_RUNS = 2
_FEWEST_RUNS = 5


@dataclass(frozen=True)
class Report:
    """The same facts for programs and for people."""

    data: dict[str, Any]
    lines: list[str]


def _printable(text: str) -> str:
    """Keeps a name from a model file from steering the terminal."""
    return text if text.isprintable() else repr(text)


def _tensor_line(name: str, dtype: str, shape: Iterable[object]) -> str:
    sizes = ", ".join("?" if size is None else _printable(str(size)) for size in shape)
    return f"  {_printable(name)}: {dtype}[{sizes}]"


def _count_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"  {count:5} {_printable(name)}" for name, count in Counter(counts).most_common()]


def _open(model: str | syclone.Graph, options: Namespace) -> syclone.Session:
    return syclone.Session(model, options.device, options.threads, options.precision)


def _gather_feeds(
    inputs: Sequence[syclone.TensorInfo], options: Namespace, *, complete: bool
) -> dict[str, Any]:
    """Loads the given files, and makes up the inputs that have a --shape, or all if `complete`."""
    known = {info.name: info for info in inputs}
    for name, count in Counter(name for name, _ in (*options.input, *options.shape)).items():
        if name not in known:
            raise syclone.Error(f"the model has no input '{name}': expected one of {list(known)}")
        if count > 1:
            raise syclone.Error(f"input '{name}' is given {count} times")
    feeds = {name: arrays.load(name, path) for name, path in options.input}
    shapes = dict(options.shape)
    for name, info in known.items():
        if name in shapes or (complete and name not in feeds):
            feeds[name] = arrays.make_up(info, shapes.get(name, arrays.default_shape(info)))
    return feeds


def devices(_: Namespace) -> Report:
    """List the devices, and explain each back end that is missing."""
    found, missing = syclone.devices(), syclone.missing_backends()
    return Report(
        {"devices": [asdict(device) for device in found], "missing": missing},
        [f"{device.name:8}{device.description}" for device in found]
        + [f"{backend:8}not available: {reason}" for backend, reason in missing.items()],
    )


def inspect(options: Namespace) -> Report:
    """Describe a model; with --shape, also the kernels that a run launches."""
    graph = syclone.Graph(options.model)
    parameters = sum(math.prod(arrays.default_shape(weight)) for weight in graph.weights)
    data: dict[str, Any] = {"parameters": parameters, "operators": graph.operators}
    lines = []
    for title, infos in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        data[title] = [asdict(info) for info in infos]
        lines += [title, *(_tensor_line(info.name, info.dtype, info.shape) for info in infos)]
    lines += [f"{parameters:,} parameters", "operators", *_count_lines(graph.operators)]
    if options.shape:
        session = _open(graph, options)
        plan = session.prepare(dict(options.shape))
        data["plan"] = {"device": str(session.device), **asdict(plan)}
        lines.append(f"kernels on {session.device}, in an arena of {plan.arena_bytes:,} bytes")
        lines += _count_lines(Counter(plan.kernels))
    return Report(data, lines)


def run(options: Namespace) -> Report:
    """Run a model once, and save its outputs."""
    session = _open(options.model, options)
    results = session.run(None, _gather_feeds(session.get_inputs(), options, complete=False))
    outputs: dict[str, Any] = {}
    for info, result in zip(session.get_outputs(), results, strict=True):
        if isinstance(result, list):
            outputs |= {f"{info.name}.{index}": array for index, array in enumerate(result)}
        elif result is not None:
            outputs[info.name] = result
    if options.output:
        arrays.save(options.output, outputs)
    infos = [
        {"name": name, "dtype": array.dtype.name, "shape": array.shape}
        for name, array in outputs.items()
    ]
    saved = f"saved in {options.output}" if options.output else "not saved (see -o)"
    return Report(
        {"device": str(session.device), "outputs": infos},
        [f"outputs on {session.device}, {saved}", *(_tensor_line(**info) for info in infos)],
    )


def bench(options: Namespace) -> Report:
    """Time a model, with its inputs already on the device."""
    graph = syclone.Graph(options.model)
    session = _open(graph, options)
    feeds = {
        name: syclone.to_device(array, session.device)
        for name, array in _gather_feeds(graph.inputs, options, complete=True).items()
    }

    def time_run() -> float:
        start = time.perf_counter()
        session.run(None, feeds)
        return (time.perf_counter() - start) * 1e3

    first = time_run()
    for _ in range(_WARM_UP_RUNS):
        time_run()
    times: list[float] = []
    deadline = time.perf_counter() + options.seconds
    while len(times) < _FEWEST_RUNS or time.perf_counter() < deadline:
        times.append(time_run())
    low, median, high = np.percentile(times, (10, 50, 90))

    threads = "" if session.device.name != "cpu" else f", {session.threads} thread(s)"
    return Report(
        {
            "device": str(session.device),
            "threads": session.threads,
            "precision": session.precision,
            "shapes": {name: tensor.shape for name, tensor in feeds.items()},
            "runs": len(times),
            "first_ms": first,
            "median_ms": median,
            "p10_ms": low,
            "p90_ms": high,
        },
        [
            f"{session.device}{threads}, {session.precision}",
            *(_tensor_line(name, tensor.dtype, tensor.shape) for name, tensor in feeds.items()),
            f"median {median:.3f} ms of {len(times)} runs (10% to 90%: {low:.3f} to {high:.3f} ms)",
            f"first run {first:.1f} ms",
        ],
    )
