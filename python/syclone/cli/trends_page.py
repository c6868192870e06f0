"""Benchmark trends as an HTML page. templates/trends.html has the layout."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from syclone import pages
from syclone.cli.trends import Series, Trends

_WIDTH, _HEIGHT, _MARGIN = 90, 22, 3
_MAX_POINTS = 30
_TIME = "%Y-%m-%d %H:%M UTC"


@dataclass(frozen=True)
class _Point:
    """One run in a small plot of a figure's history."""

    x: float
    y: float
    time: str
    value: str


@dataclass(frozen=True)
class _Figure:
    points: list[_Point]  #: The latest first.
    is_slower: bool


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def _history(series: Series) -> list[_Point]:
    """The axis includes zero, so that noise looks like noise."""
    runs = list(zip(series.cases, series.values, strict=True))[-_MAX_POINTS:]
    low, high = min(0, *(x for _, x in runs)), max(0, *(x for _, x in runs))
    points = []
    for age, (case, value) in enumerate(reversed(runs)):
        x = _WIDTH - _MARGIN - age * (_WIDTH - 2 * _MARGIN) / max(len(runs) - 1, 1)
        y = _HEIGHT - _MARGIN - (value - low) / (high - low or 1) * (_HEIGHT - 2 * _MARGIN)
        points.append(_Point(round(x, 1), round(y, 1), case.time.strftime(_TIME), _number(value)))
    return points


def _figures(trends: Trends, threshold: float) -> dict[str, dict[str, dict[str, _Figure]]]:
    """By test, metric and system."""
    tests = defaultdict[str, dict[str, dict[str, _Figure]]](lambda: defaultdict(dict))
    slower = trends.regressions(threshold)
    for series in trends.series:
        row = tests[series.latest.title()][f"{series.metric} ({series.unit})"]
        row[series.latest.system] = _Figure(_history(series), series in slower)
    return tests


def render(trends: Trends, findings: Sequence[str], threshold: float) -> str:
    scaling = defaultdict[str, dict[str, float]](dict)
    for (title, system), efficiency in sorted(trends.scaling().items()):
        scaling[title][system] = efficiency
    portability = trends.portability()
    return pages.render(
        "trends.html",
        time=max(case.time for case in trends.latest).strftime(_TIME),
        findings=findings,
        not_judged=trends.not_judged(),
        systems=sorted({case.system for case in trends.latest}),
        scaling=scaling,
        platforms=sorted({name for _, shares in portability.values() for name in shares}),
        portability=portability,
        figures=_figures(trends, threshold),
        width=_WIDTH,
        height=_HEIGHT,
    )
