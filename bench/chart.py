"""Draws Syclone's speed against each model's fastest peer, from outputs of `--json`."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

from bench import measure
from bench.models import summary, zoo
from bench.models.compare import Row

_COLOURS = {"studied": "#56b4e9", "held out": "#e69f00"}


def read_rows(path: Path) -> list[Row]:
    fields = map(json.loads, path.read_text().splitlines())
    rows = (Row(**row | {"speed": measure.Spread(**row["speed"])}) for row in fields)
    return summary.fastest_peers(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("chart", type=Path, help="an .svg or .png file")
    parser.add_argument("results", nargs="+", metavar="TITLE=FILE")
    options = parser.parse_args()

    panels: dict[str, dict[str, float]] = {}
    for title, _, path in (result.partition("=") for result in options.results):
        for row in sorted(read_rows(Path(path)), key=lambda row: row.batch):
            panel = f"{title}\n{'batch 1' if row.batch == 1 else 'large batch'}"
            panels.setdefault(panel, {})[row.model] = row.speed.median
    names = [*zoo.STUDIED, *zoo.HELD_OUT]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "syclone", "font.size": 9})
    size = (2 + 2.3 * len(panels), 1.3 + 0.2 * len(names))
    figure = pyplot.figure(figsize=size, layout="constrained")
    columns = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, speeds) in zip(columns, panels.items(), strict=True):
        for part, colour in _COLOURS.items():
            shown = [name for name in summary.PARTS[part] if name in speeds]
            places = [names.index(name) for name in shown]
            axes.barh(places, [speeds[name] for name in shown], color=colour, label=part)
        for place, name in enumerate(names):
            label = f"{speeds[name]:.2f}" if name in speeds else "not run"
            axes.text(0.04, place, label, va="center")
        axes.axvline(1, color="black", linewidth=1)
        axes.set(title=title, ylim=(len(names) - 0.4, -0.6))
        axes.set_yticks(range(len(names)), names)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("the fastest peer's time over Syclone's", size=9)
    figure.legend(*columns[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    figure.savefig(options.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
