"""A profile's figures, as a table and as a Chrome trace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from syclone import Profile, Roofline
from syclone.cli.text import printable

HEADINGS = ("ms", "of run", "GFLOP/s", "GB/s", "of roof", "kernel", "node")
NUMERIC_COLUMNS = 5

_LISTED_KERNELS = 25
_CLOCK_TICK = 1e-9
_REFERENCE_MARK = " (reference)"


@dataclass(frozen=True)
class Row:
    """One launch. `of_roofline` passes 1 if its data came from a cache."""

    kernel: str
    node: str
    problem: str
    method: str
    ms: float
    of_run: float
    gflops: float
    gbs: float
    of_roofline: float
    is_reference: bool

    def cells(self) -> tuple[str, ...]:
        return (
            f"{self.ms:.3f}",
            f"{self.of_run:.1%}",
            f"{self.gflops:.0f}" if self.gflops else "",
            f"{self.gbs:.1f}",
            f"{self.of_roofline:.0%}",
            self.kernel + _REFERENCE_MARK * self.is_reference,
            printable(self.node),
        )


def make_rows(profile: Profile, roofline: Roofline) -> list[Row]:
    rows = []
    total = max(profile.seconds, _CLOCK_TICK)
    for kernel in profile.kernels:
        seconds = max(kernel.seconds, _CLOCK_TICK)
        rows.append(
            Row(
                kernel.name,
                kernel.origin,
                kernel.problem,
                kernel.method,
                seconds * 1e3,
                seconds / total,
                kernel.operations / seconds / 1e9,
                kernel.bytes / seconds / 1e9,
                roofline.floor(kernel) / seconds,
                kernel.is_reference,
            )
        )
    return rows


def slowest_first(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: -row.ms)


def shares_by_kernel(rows: Sequence[Row]) -> list[tuple[str, float]]:
    """Gives each kernel's share of the run, the largest first."""
    shares: dict[str, float] = {}
    for row in rows:
        shares[row.kernel] = shares.get(row.kernel, 0) + row.of_run
    return sorted(shares.items(), key=lambda entry: -entry[1])


def table(rows: Sequence[Row]) -> list[str]:
    grid = [HEADINGS, *(row.cells() for row in slowest_first(rows)[:_LISTED_KERNELS])]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if index < NUMERIC_COLUMNS else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()
        for cells in grid
    ]
    if len(rows) > _LISTED_KERNELS:
        lines.append(f"and {len(rows) - _LISTED_KERNELS} faster ones: see --json or --html")
    counts = Counter(row.kernel for row in rows)
    totals = [f"{share:6.1%}  {counts[name]:4} x {name}" for name, share in shares_by_kernel(rows)]
    if share := sum(row.of_run for row in rows if row.is_reference):
        totals.append(f"{share:6.1%}  of the run is in reference kernels, which are not tuned")
    return [*lines, "", *totals]


def chrome_trace(rows: Sequence[Row]) -> dict[str, Any]:
    """Lays the launches end to end, in the format that Perfetto and chrome://tracing open."""
    events = []
    start = 0.0
    for row in rows:
        span = {"ph": "X", "pid": 0, "tid": 0, "ts": start, "dur": row.ms * 1e3}
        events.append({"name": row.kernel, **span, "args": asdict(row)})
        start += row.ms * 1e3
    return {"traceEvents": events, "displayTimeUnit": "ms"}
