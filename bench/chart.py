"""Draws Syclone's speed against each model's fastest peer, from the output of `--json`."""

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot


def fastest_peers(lines: list[str]) -> dict[str, dict[str, Any]]:
    """Gives the row of the peer that Syclone gains least on, for each model and batch."""
    fastest: dict[str, dict[str, Any]] = {}
    for row in map(json.loads, lines):
        name = row["model"] + ("" if row["batch"] == 1 else f", batch {row['batch']}")
        if row["side"] != "syclone":
            rivals = (fastest.get(name, row), row)
            fastest[name] = min(rivals, key=lambda rival: rival["speed"]["median"])
    return fastest


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    options = parser.parse_args()

    rows = fastest_peers(options.results.read_text().splitlines())
    speeds = [row["speed"] for row in rows.values()]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "syclone"})
    figure, axes = pyplot.subplots(figsize=(7.5, 1 + 0.27 * len(rows)), layout="constrained")
    axes.barh(
        list(rows),
        [speed["median"] for speed in speeds],
        xerr=[[abs(speed[end] - speed["median"]) for speed in speeds] for end in ("p10", "p90")],
        color="#56b4e9",
        error_kw={"linewidth": 0.8},
    )
    for place, speed in enumerate(speeds):
        axes.text(0.03, place, f"{speed['median']:.2f}x", va="center")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("the fastest peer's time over Syclone's (median; 10th to 90th percentile)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(options.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
