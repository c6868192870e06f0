"""Benchmark trends as one HTML page, which needs no script and no network."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape

from syclone.cli.trends import Series, Trends

_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: auto; padding: 1rem; }
h1 { font-size: 1.4rem; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
li { overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .6rem; text-align: right; white-space: nowrap; }
tr > :first-child { text-align: left; }
tbody th { padding-top: .6rem; background: #8882; }
svg { vertical-align: middle; margin-left: .5rem; fill: currentColor; }
polyline { fill: none; stroke: currentColor; opacity: .6; }
.bad { color: #d55e00; font-weight: 600; }
"""

_WIDTH, _HEIGHT, _MARGIN = 90, 22, 3
_MAX_POINTS = 30


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def _history(series: Series) -> str:
    """A small plot, whose axis includes zero so that noise looks like noise."""
    runs = list(zip(series.cases, series.values, strict=True))[-_MAX_POINTS:]
    low, high = min(0, *(x for _, x in runs)), max(0, *(x for _, x in runs))
    line, dots = [], []
    for age, (case, value) in enumerate(reversed(runs)):
        x = _WIDTH - _MARGIN - age * (_WIDTH - 2 * _MARGIN) / max(len(runs) - 1, 1)
        y = _HEIGHT - _MARGIN - (value - low) / (high - low or 1) * (_HEIGHT - 2 * _MARGIN)
        line.append(f"{x:.1f},{y:.1f}")
        note = f"<title>{case.time:%Y-%m-%d %H:%M} UTC: {_number(value)}</title>"
        dots.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2">{note}</circle>')
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="{len(runs)} runs">'
        f'<polyline points="{" ".join(line)}"/>{"".join(dots)}</svg>'
    )


def _table(
    columns: Sequence[str], rows: Iterable[tuple[str, Mapping[str, str] | None]]
) -> Iterator[str]:
    """A row is its name as text, and its cells as HTML. One without cells heads those after it."""
    yield '<div class="scroll"><table><thead><tr><th></th>'
    yield "".join(f"<th>{escape(column)}</th>" for column in columns) + "</tr></thead><tbody>"
    for name, cells in rows:
        if cells is None:
            yield f'<tr><th colspan="{len(columns) + 1}">{escape(name)}</th></tr>'
        else:
            filled = "".join(f"<td>{cells.get(column, '')}</td>" for column in columns)
            yield f"<tr><td>{escape(name)}</td>{filled}</tr>"
    yield "</tbody></table></div>"


def _figures(trends: Trends, threshold: float) -> Iterator[tuple[str, Mapping[str, str] | None]]:
    tests = defaultdict[str, dict[str, dict[str, str]]](lambda: defaultdict(dict))
    slower = trends.regressions(threshold)
    for series in trends.series:
        cell = _number(series.values[-1]) + _history(series)
        if series in slower:
            cell = f'<span class="bad">slower: {cell}</span>'
        tests[series.latest.title()][f"{series.metric} ({series.unit})"][series.latest.system] = (
            cell
        )
    for title, rows in tests.items():
        yield title, None
        yield from rows.items()


def render(trends: Trends, findings: Sequence[str], threshold: float) -> str:
    systems = sorted({case.system for case in trends.latest})
    scaling = defaultdict[str, dict[str, str]](dict)
    for (title, system), efficiency in sorted(trends.scaling().items()):
        scaling[title][system] = f"{efficiency:.0%}"
    portability = trends.portability()
    platforms = sorted({name for _, each in portability.values() for name in each})
    portable = (
        (title, {"all": f"<b>{mean:.0f}%</b>"} | {name: f"{x:.0f}%" for name, x in each.items()})
        for title, (mean, each) in portability.items()
    )
    items = "".join(f'<li class="bad">{escape(finding)}</li>' for finding in findings)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Benchmarks</title><style>{_STYLE}</style>",
            f"<h1>Benchmarks up to {max(x.time for x in trends.latest):%Y-%m-%d %H:%M} UTC</h1>",
            "<h2>Regressions and failures</h2>",
            f"<ul>{items}</ul>" if items else "<p>None.</p>",
            *(f"<p>Not judged: {escape(line)}.</p>" for line in trends.not_judged()),
            "<h2>Scaling efficiency</h2>",
            "<p>A rank's throughput, against that with the fewest ranks.</p>",
            *_table(systems, scaling.items()),
            "<h2>Performance portability</h2>",
            "<p>The harmonic mean of the shares of each platform's measured peak, by Pennycook, "
            "Sewall and Lee. A failure makes it zero.</p>",
            *_table(["all", *platforms], portable),
            "<h2>Latest figures, and their history</h2>",
            *_table(systems, _figures(trends, threshold)),
            "</html>\n",
        ]
    )
