"""What each command does. A function's docstring is its help."""

import json
import math
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import syclone
from syclone import files
from syclone.cli import arrays, profile_page, profile_report
from syclone.cli.text import printable
from syclone.generation.config import Config
from syclone.generation.folder import open_folder
from syclone.tensor import numpy_dtype

_WARM_UP_RUNS = 2
_FEWEST_RUNS = 5
_HEAD = "kv_cache_dim"


@dataclass(frozen=True)
class Report:
    """The same facts for programs and for people."""

    data: dict[str, Any]
    lines: list[str]
    exit_code: int = 0


def _tensor_line(name: str, dtype: str, shape: Iterable[object]) -> str:
    sizes = ", ".join("?" if size is None else printable(str(size)) for size in shape)
    return f"  {printable(name)}: {dtype}[{sizes}]"


def _port_line(info: syclone.TensorInfo) -> str:
    if info.key_dtype:
        return f"  {printable(info.name)}: {info.type}"
    return _tensor_line(info.name, info.dtype, info.shape)


def _count_lines(counts: Mapping[str, int]) -> list[str]:
    return [f"  {count:5} {printable(name)}" for name, count in Counter(counts).most_common()]


def _open(model: str | syclone.Graph, options: Namespace) -> syclone.Session:
    return syclone.Session(model, options.device, options.threads, options.precision)


def _describe(session: syclone.Session) -> str:
    threads = "" if session.device.name != "cpu" else f", {session.threads} thread(s)"
    return f"{session.device}{threads}, {session.precision}"


def _gather_feeds(
    inputs: Sequence[syclone.TensorInfo], options: Namespace, *, complete: bool
) -> dict[str, Any]:
    """Loads the given files, and makes up the inputs that have a --shape, or all if `complete`."""
    known = {info.name: info for info in inputs}
    for name, count in Counter(name for name, _ in (*options.input, *options.shape)).items():
        if name not in known:
            raise syclone.InputError(
                f"the model has no input '{name}': expected one of {list(known)}"
            )
        if count > 1:
            raise syclone.InputError(f"input '{name}' is given {count} times")
    feeds = {name: arrays.load(name, path) for name, path in options.input}
    shapes = dict(options.shape)
    given = shapes | {name: x.shape for name, x in feeds.items()}
    named = {
        axis: size
        for name, shape in given.items()
        for axis, size in zip(known[name].shape, shape, strict=False)
        if isinstance(axis, str)
    }
    named = arrays.with_terms(named)
    # onnxruntime-genai's builder leaves the size of a head open, and writes it beside the model.
    if complete and _HEAD not in named and any(_HEAD in info.shape for info in inputs):
        named[_HEAD] = Config(open_folder(options.model)[1]).number("decoder.head_size") or 1
    for name, info in known.items():
        if name in shapes or (complete and name not in feeds):
            feeds[name] = arrays.make_up(info, shapes.get(name, arrays.default_shape(info, named)))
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
        lines += [title, *map(_port_line, infos)]
    lines += [f"{parameters:,} parameters", "operators", *_count_lines(graph.operators)]
    data["host_operators"] = on_host = graph.host_operators
    if on_host:
        lines += ["on the host, whatever the device", *_count_lines(on_host)]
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
        if info.key_dtype:
            maps = result if info.is_sequence else [result]
            outputs[f"{info.name}.keys"] = np.array(list(maps[0] if maps else ()))
            outputs[info.name] = np.array(
                [list(entries.values()) for entries in maps], numpy_dtype(info.dtype)
            )
        elif isinstance(result, list):
            outputs |= {f"{info.name}.{index}": array for index, array in enumerate(result)}
        elif result is not None:
            outputs[info.name] = result
    outputs = {name: x.astype(str) if x.dtype == object else x for name, x in outputs.items()}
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
            _describe(session),
            *(_tensor_line(name, tensor.dtype, tensor.shape) for name, tensor in feeds.items()),
            f"median {median:.3f} ms of {len(times)} runs (10% to 90%: {low:.3f} to {high:.3f} ms)",
            f"first run {first:.1f} ms",
        ],
    )


def profile(options: Namespace) -> Report:
    """Time each kernel, and compare it with the device's roofline."""
    graph = syclone.Graph(options.model)
    session = _open(graph, options)
    measured = session.profile(_gather_feeds(graph.inputs, options, complete=True), options.runs)
    roofline = session.roofline()
    rows = profile_report.make_rows(measured, roofline)
    summary = [
        f"{_describe(session)}: {len(rows)} kernels in {measured.seconds * 1e3:.3f} ms",
        f"roofline: {roofline.operations_per_second / 1e9:.0f} GFLOP/s, "
        f"{roofline.bytes_per_second / 1e9:.0f} GB/s",
    ]
    if options.trace:
        files.write_text(options.trace, json.dumps(profile_report.chrome_trace(rows)))
    if options.html:
        notes = [session.device.description, *summary]
        files.write_text(options.html, profile_page.render(options.model, notes, rows, roofline))
    return Report(
        {
            "device": str(session.device),
            "threads": session.threads,
            "precision": session.precision,
            "roofline": asdict(roofline),
            "kernels": [asdict(row) for row in rows],
        },
        [*summary, "", *profile_report.table(rows)],
    )


def tune(options: Namespace) -> Report:
    """Find the fastest methods for a model's shapes, and keep them for later sessions."""
    from tqdm import tqdm  # Slow to import, and needed here alone.

    graph = syclone.Graph(options.model)
    feeds = _gather_feeds(graph.inputs, options, complete=True)
    with tqdm(desc="tuning", unit="trial", disable=None, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)
            bar.refresh()

        tuning = syclone.tune(
            graph, feeds, options.device, options.threads, options.precision, progress=show
        )
    changed = [found for found in tuning.problems if found.method != found.default_method]
    before = sum(found.default_seconds for found in tuning.problems)
    after = sum(found.seconds for found in tuning.problems)
    return Report(
        {"file": str(tuning.file), "problems": [asdict(found) for found in tuning.problems]},
        [
            *(
                f"{found.default_seconds / found.seconds:5.2f}x  {found.problem}: "
                f"{found.method}, not {found.default_method}"
                for found in changed
            ),
            f"{len(changed)} of {len(tuning.problems)} problems have a faster method",
            f"together they take {after * 1e3:.3f} ms, and {before * 1e3:.3f} ms untuned",
            f"saved in {tuning.file}",
        ],
    )
