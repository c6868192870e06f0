"""A profile as an HTML page. templates/profile.html has the layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from syclone import Roofline, pages
from syclone.cli import profile_report
from syclone.cli.profile_report import Row

# Okabe and Ito's palette, which colour-blind readers can tell apart. The rest share the last.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888888")

_WIDTH, _HEIGHT = 860, 420


@dataclass(frozen=True)
class _Axis:
    """Maps whole decades to a range of pixels."""

    decades: range
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float) -> "_Axis":
        lowest, highest = math.log10(min(values) / 1.2), math.log10(max(values) * 1.2)
        return cls(range(math.floor(lowest), math.ceil(highest) + 1), start, end)

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self.decades[0]) / (len(self.decades) - 1)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        return [10.0**decade for decade in self.decades]


@dataclass(frozen=True)
class _Plot:
    x: _Axis  #: FLOP per byte.
    y: _Axis  #: GFLOP/s.
    roof: list[tuple[float, float]]  #: The line's corners, in pixels.
    dots: list[tuple[Row, float]]  #: Each product and its radius. The largest is drawn first.


def _plot(rows: Sequence[Row], roofline: Roofline) -> _Plot:
    peak, bandwidth = roofline.operations_per_second / 1e9, roofline.bytes_per_second / 1e9
    products = profile_report.slowest_first([row for row in rows if row.gflops and row.gbs])
    ridge = peak / bandwidth
    x = _Axis.around([ridge, *(row.gflops / row.gbs for row in products)], 64, _WIDTH - 24)
    left, right = x.ticks()[0], x.ticks()[-1]
    y = _Axis.around([peak, left * bandwidth, *(row.gflops for row in products)], _HEIGHT - 48, 12)
    roof = [(x(left), y(left * bandwidth)), (x(ridge), y(peak)), (x(right), y(peak))]
    dots = [(row, 2 + 8 * math.sqrt(row.ms / products[0].ms)) for row in products]
    return _Plot(x, y, roof, dots)


def render(model: str, notes: Sequence[str], rows: Sequence[Row], roofline: Roofline) -> str:
    shares = profile_report.shares_by_kernel(rows)
    colours = {
        name: _COLOURS[min(rank, len(_COLOURS) - 1)] for rank, (name, _) in enumerate(shares)
    }
    return pages.render(
        "profile.html",
        model=model,
        notes=notes,
        plot=_plot(rows, roofline),
        width=_WIDTH,
        height=_HEIGHT,
        shares=shares,
        colours=colours,
        headings=profile_report.HEADINGS,
        numeric_columns=profile_report.NUMERIC_COLUMNS,
        rows=profile_report.slowest_first(rows),
    )
