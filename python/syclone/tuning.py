"""Finding the fastest methods for a model on a device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from syclone import _core
from syclone.device import Device
from syclone.feeds import share_feeds
from syclone.graph import Graph, Model
from syclone.session import Folder, make_options


@dataclass(frozen=True)
class TunedProblem:
    """The fastest method for one problem. Times are over all nodes that pose it."""

    problem: str
    method: str
    seconds: float
    default_method: str
    default_seconds: float


@dataclass(frozen=True)
class Tuning:
    """What `tune` found, and the file that keeps it."""

    file: Path
    problems: list[TunedProblem]


def tune(
    model: Model,
    input_feed: Mapping[str, Any],
    device: str | Device = "auto",
    threads: int | None = None,
    precision: str = "fp32",
    *,
    tuning_cache: Folder | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Tuning:
    """Times the methods for each problem in a run with these inputs, and stores the fastest.

    Sessions that are opened later with the same device, threads and precision use them.
    `progress` is told how many trials are done, and of how many.
    """

    def report(done: int, total: int) -> None:  # Python code, so that Ctrl-C is noticed here.
        if progress:
            progress(done, total)

    options = make_options(device, threads, precision, tuning_cache)
    graph = Graph(model)
    feeds = share_feeds({info.name: info for info in graph.inputs}, input_feed, None)
    found = _core.tune(graph._handle, feeds, options, report)
    return Tuning(
        found.file,
        [
            TunedProblem(p.problem, p.method, p.seconds, p.default_method, p.default_seconds)
            for p in found.problems
        ],
    )
