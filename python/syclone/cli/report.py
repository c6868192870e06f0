"""`syclone report`."""

import argparse
import csv
import io
from pathlib import Path

from syclone import files
from syclone.cli import trends_page
from syclone.cli.commands import Report
from syclone.cli.run_reports import read_cases
from syclone.cli.text import printable
from syclone.cli.trends import Trends

#: 1 is an error, and 2 a wrong use.
EXIT_FINDINGS = 3


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1000:
        raise argparse.ArgumentTypeError(f"'{text}' is not a percentage from 0 to 1000")
    return float(text) / 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", nargs="+", type=Path, metavar="REPORT", help="a file, or a folder of them"
    )
    parser.add_argument("--html", type=Path, metavar="OUT.html", help="save a page")
    parser.add_argument(
        "--csv", type=Path, metavar="OUT.csv", help="save every figure of every run"
    )
    parser.add_argument(
        "--threshold",
        type=_share,
        default="15",
        metavar="PERCENT",
        help="the least slowdown that is a regression (default: 15)",
    )


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from taking it for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _write_csv(trends: Trends, threshold: float) -> str:
    text = io.StringIO()
    writer, scaling, slower = csv.writer(text), trends.scaling(), trends.regressions(threshold)
    writer.writerow(("time", "system", "test", "metric", "value", "unit", "scaling", "regression"))
    for series in trends.series:
        for case, value in zip(series.cases, series.values, strict=True):
            names = map(_as_text, (case.system, case.title(), series.metric))
            verdicts: tuple[float | None, ...] = (None, None)
            if case is series.latest:
                scales = (
                    scaling.get((case.title(), case.system))
                    if series.metric == "throughput"
                    else None
                )
                verdicts = scales, slower.get(series)
            writer.writerow(
                (case.time.isoformat(), *names, value, _as_text(series.unit), *verdicts)
            )
    return text.getvalue()


def _describe(slowdown: float) -> str:
    return f"{slowdown:.0%} slower" if slowdown < 1e6 else "far slower"


def report(options: argparse.Namespace) -> Report:
    """Compare ReFrame's run reports. Exits with 3 for a regression or a failed test."""
    trends = Trends(read_cases(options.reports))
    findings = [
        f"{case.title()} on {case.system} failed: {case.failure}" for case in trends.failures
    ]
    findings += [
        f"{series.latest.title()} on {series.latest.system}: {series.metric} is "
        f"{series.values[-1]:.4g} {series.unit}, {_describe(by)} than usual"
        for series, by in trends.regressions(options.threshold).items()
    ]
    if options.html:
        files.write_text(options.html, trends_page.render(trends, findings, options.threshold))
    if options.csv:
        files.write_text(options.csv, _write_csv(trends, options.threshold))
    judged = sum(series.slowdown() is not None for series in trends.series)
    summary = f"{len(trends.latest)} tests, {judged} figures judged, {len(findings)} findings"
    portability = {title: mean for title, (mean, _) in trends.portability().items()}
    data = {
        "tests": len(trends.latest),
        "judged": judged,
        "not_judged": trends.not_judged(),
        "findings": findings,
        "portability": portability,
    }
    lines = [*findings, *(f"not judged: {line}" for line in trends.not_judged()), summary]
    return Report(data, list(map(printable, lines)), EXIT_FINDINGS if findings else 0)
