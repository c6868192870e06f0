"""`syclone check`: whether a device computes rightly, and how fast, as a report to pass on."""

import math
import platform
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from syclone import _core, files
from syclone.cli.commands import Report
from syclone.cli.text import printable, say

_FORMAT = 1


def _gather(found: _core.DeviceCheck) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "device": found.device.name,
        "passed": all(each.has_passed for each in found.comparisons),
        "facts": dict(found.facts) | {"system": platform.platform()},
        "rooflines": {
            precision: {
                "operations_per_second": limits.operations_per_second,
                "bytes_per_second": limits.bytes_per_second,
            }
            for precision, limits in found.rooflines
        },
        "comparisons": [
            {
                "model": each.model,
                "precision": each.precision,
                "size": each.size,
                "kernels": each.kernels,
                "error": each.error if math.isfinite(each.error) and not each.failure else None,
                "bound": each.bound,
                "failure": each.failure,
                "passed": each.has_passed,
            }
            for each in found.comparisons
        ],
        "timings": [
            {
                "model": each.model,
                "precision": each.precision,
                "seconds": each.seconds,
                "share_of_roofline": each.floor_seconds / each.seconds,
            }
            for each in found.timings
        ],
    }


def _comparison_lines(comparisons: list[_core.Comparison]) -> Iterator[str]:
    yield f"{'model':35}{'precision':10}{'runs':>5}{'error':>10}{'bound':>8}"
    order = list(dict.fromkeys((each.model, each.precision) for each in comparisons))
    in_order = sorted(comparisons, key=lambda each: order.index((each.model, each.precision)))
    for (model, precision), group in groupby(in_order, lambda each: (each.model, each.precision)):
        runs = list(group)
        error = max(each.error for each in runs)
        yield f"{model:35}{precision:10}{len(runs):5}{error:10.1e}{runs[0].bound:8.0e}"
        for each in runs:
            if not each.has_passed:
                cause = each.failure or ", ".join(dict.fromkeys(each.kernels))
                yield f"  WRONG at size {each.size}: {cause}"


def _timing_lines(found: _core.DeviceCheck) -> Iterator[str]:
    for precision, limits in found.rooflines:
        yield ""
        yield (
            f"roofline in {precision}: {limits.operations_per_second / 1e9:.0f} GFLOP/s, "
            f"{limits.bytes_per_second / 1e9:.0f} GB/s"
        )
        for each in found.timings:
            if each.precision == precision:
                share = each.floor_seconds / each.seconds
                yield f"  {each.model:33}{each.seconds * 1e3:10.3f} ms{share:6.0%} of it"


def check(options: Namespace) -> Report:
    """Compare a device with the CPU, time it against its roofline, and write a report."""
    say(f"checking for about {options.seconds:.0f} s, or longer if kernels compile", sys.stderr)
    found = _core.check_device(options.device, options.seconds)
    data = _gather(found)
    wrong = sum(not each.has_passed for each in found.comparisons)
    lines = [
        f"syclone check {_FORMAT}",
        *(f"{name}: {value}" for name, value in data["facts"].items() if value),
        "",
        *_comparison_lines(found.comparisons),
        *_timing_lines(found),
        "",
        f"{found.device.name}: {wrong or 'none'} of {len(found.comparisons)} comparisons failed",
    ]
    lines = [printable(line) for line in lines]
    files.write_text(options.output, "\n".join([*lines, ""]))
    return Report(data, [*lines, f"the report is in {options.output}"], int(wrong > 0))
