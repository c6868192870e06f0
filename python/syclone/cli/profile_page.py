"""A profile as one HTML page, which needs no script and no network."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from syclone import Roofline
from syclone.cli import profile_report
from syclone.cli.profile_report import Row

# Okabe and Ito's palette, which colour-blind readers can tell apart. The rest share the last.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#888888")

_WIDTH, _HEIGHT = 860, 420

_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem; }
h1 { font-size: 1.4rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
svg { width: 100%; font-size: 13px; fill: currentColor; }
.grid { stroke: currentColor; opacity: .15; }
.roof { stroke: currentColor; stroke-width: 2; fill: none; }
circle { fill-opacity: .6; }
circle:hover { fill-opacity: 1; }
.key { white-space: nowrap; margin-right: 1rem; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .5rem; text-align: left; white-space: nowrap; }
tr > :nth-child(-n+5) { text-align: right; }
tbody tr:nth-child(odd) { background: #8881; }
"""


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


def _plot(rows: Sequence[Row], roofline: Roofline, colours: dict[str, str]) -> Iterator[str]:
    peak, bandwidth = roofline.operations_per_second / 1e9, roofline.bytes_per_second / 1e9
    products = [row for row in rows if row.gflops and row.gbs]
    ridge = peak / bandwidth
    x = _Axis.around([ridge, *(row.gflops / row.gbs for row in products)], 64, _WIDTH - 24)
    left, right = x.ticks()[0], x.ticks()[-1]
    y = _Axis.around([peak, left * bandwidth, *(row.gflops for row in products)], _HEIGHT - 48, 12)

    yield f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Roofline plot">'
    for tick in x.ticks():
        yield f'<path class="grid" d="M{x(tick)} {y.start}V{y.end}"/>'
        yield f'<text x="{x(tick)}" y="{y.start + 18}" text-anchor="middle">{tick:g}</text>'
    for tick in y.ticks():
        yield f'<path class="grid" d="M{x.start} {y(tick)}H{x.end}"/>'
        yield f'<text x="{x.start - 6}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>'
    yield f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 8}" text-anchor="middle">FLOP per byte</text>'
    yield f'<text transform="translate(12 {_HEIGHT / 2}) rotate(-90)">GFLOP/s</text>'
    slope = f"M{x(left)} {y(left * bandwidth)}L{x(ridge)} {y(peak)}"
    yield f'<path class="roof" d="{slope}H{x(right)}"/>'
    longest = max((row.ms for row in products), default=1)
    for row in profile_report.slowest_first(products):
        radius = 2 + 8 * math.sqrt(row.ms / longest)
        yield (
            f'<circle cx="{x(row.gflops / row.gbs)}" cy="{y(row.gflops)}" r="{radius:.1f}" '
            f'fill="{colours[row.kernel]}"><title>{escape(row.node)}: {row.ms:.3f} ms, '
            f"{row.gflops:.0f} GFLOP/s</title></circle>"
        )
    yield "</svg>"


def _table(rows: Sequence[Row]) -> Iterator[str]:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    yield '<div class="scroll"><table><thead>'
    yield line("th", (*profile_report.HEADINGS, "method", "problem"))
    yield "</thead><tbody>"
    for row in profile_report.slowest_first(rows):
        yield line("td", (*row.cells(), row.method, row.problem))
    yield "</tbody></table></div>"


def render(model: str, notes: Sequence[str], rows: Sequence[Row], roofline: Roofline) -> str:
    shares = profile_report.shares_by_kernel(rows)
    colours = {
        name: _COLOURS[min(rank, len(_COLOURS) - 1)] for rank, (name, _) in enumerate(shares)
    }
    keys = (
        f'<span class="key"><span style="color:{colours[name]}">&#9679;</span> '
        f"{escape(name)} {share:.1%}</span>"
        for name, share in shares
    )
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Profile of {escape(model)}</title><style>{_STYLE}</style>",
            f"<h1>Profile of {escape(model)}</h1>",
            f"<p>{'<br>'.join(map(escape, notes))}</p>",
            "<h2>Roofline</h2>",
            "<p>Each dot is a product, and larger for a longer time. The line is the limit for "
            "data that comes from memory.</p>",
            *_plot(rows, roofline, colours),
            f"<p>{' '.join(keys)}</p>",
            "<h2>Kernels, slowest first</h2>",
            *_table(rows),
            "</html>\n",
        ]
    )
