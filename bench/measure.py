"""Timing several sides in turns, and checking what they compute."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

from bench.sides import Run

FP32_BOUND = 3e-4
_QUIET_SECONDS = 0.01
_PAUSE_CYCLES_PER_RUN = (60_000, 400_000, 3_000_000, 20_000_000)
_MOST_QUEUED = 50  # The driver blocks the host once its queue is full.

#: Gives the seconds that one of so many consecutive runs takes.
Timer = Callable[[Run, int], float]


@dataclass(frozen=True)
class Spread:
    median: float
    p10: float
    p90: float

    @classmethod
    def of(cls, samples: list[float]) -> "Spread":
        return cls(*map(float, np.percentile(samples, (50, 10, 90))))

    def as_speed(self) -> str:
        return f"{self.median:.2f}x ({self.p10:.2f} to {self.p90:.2f})"


def ratios(ours: list[float], theirs: list[float]) -> Spread:
    """The peer's time over Syclone's, round by round."""
    return Spread.of([peer / own for own, peer in zip(ours, theirs, strict=True)])


def speed(ours: list[float], theirs: list[float]) -> str:
    return ratios(ours, theirs).as_speed()


def relative_error(output: object, reference: torch.Tensor) -> float:
    tensor = from_dlpack(output).to(reference.device).double()
    if tensor.shape != reference.shape:
        return math.inf
    return float((tensor - reference).norm() / reference.norm())


def bound(peer_error: float) -> float:
    """What Syclone's error must stay under, where the peer's own can pass that of fp32."""
    return max(FP32_BOUND, 2 * peer_error)


def _wait_until_quiet() -> None:
    """Waits for the previous side's threads to stop spinning, which shows in the CPU time."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - before < _QUIET_SECONDS / 10:
            return
    raise RuntimeError("a thread keeps spinning, and would disturb the timings")


def time_on_host(run: Run, count: int) -> float:
    _wait_until_quiet()
    run()
    times = []
    for _ in range(count):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def time_on_gpu(run: Run, count: int) -> float:
    run()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        run()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def can_queue(run: Run) -> bool:
    """Whether it returns without waiting for the GPU."""
    run()
    mark = torch.Event("cuda")
    torch.cuda._sleep(_PAUSE_CYCLES_PER_RUN[-1])  # type: ignore[no-untyped-call]
    mark.record()
    run()
    has_returned = not mark.query()
    torch.cuda.synchronize()
    return has_returned


def time_queued(run: Run, count: int) -> float:
    """Holds the GPU up while the runs are queued. If that fails, it holds fewer up for longer."""
    count = min(count, _MOST_QUEUED)
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    for cycles in _PAUSE_CYCLES_PER_RUN:
        torch.cuda._sleep(cycles * count)  # type: ignore[no-untyped-call]
        start.record()
        for _ in range(count):
            run()
        end.record()
        was_in_time = not start.query()
        end.synchronize()
        if was_in_time:
            return start.elapsed_time(end) / 1e3 / count
        count = max(count // 2, min(count, 3))
    raise RuntimeError("the host cannot queue the runs ahead of the GPU")


def timer_for(device: str) -> Timer:
    return time_on_gpu if device.startswith("cuda") else time_on_host


def take_turns(
    sides: Mapping[str, Run], timer: Timer, rounds: int, turn_seconds: float
) -> dict[str, list[float]]:
    """Gives each side's time in each round. The order alternates, so that drift cancels."""
    counts = {name: max(3, round(turn_seconds / timer(run, 2))) for name, run in sides.items()}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for index in range(rounds):
        for name in reversed(list(sides)) if index % 2 else sides:
            times[name].append(timer(sides[name], counts[name]))
    return times
