"""What the benchmark's rows come to for each part of the zoo."""

import statistics
from collections.abc import Iterable, Iterator

from bench.models import zoo
from bench.models.compare import Row

PARTS = {"studied": zoo.STUDIED, "held out": zoo.HELD_OUT, "all": zoo.STUDIED | zoo.HELD_OUT}


def fastest_peers(rows: Iterable[Row]) -> list[Row]:
    """Gives the row of the peer that Syclone gains least on, for each model and batch."""
    fastest: dict[tuple[str, int], Row] = {}
    for row in rows:
        if row.side != "syclone":
            key = row.model, row.batch
            fastest[key] = min(fastest.get(key, row), row, key=lambda rival: rival.speed.median)
    return list(fastest.values())


def describe(rows: Iterable[Row]) -> Iterator[str]:
    peers = fastest_peers(rows)
    for part, names in PARTS.items():
        for label, is_single in (("batch 1", True), ("large batch", False)):
            chosen = [row for row in peers if row.model in names and (row.batch == 1) == is_single]
            if chosen:
                mean = statistics.geometric_mean(row.speed.median for row in chosen)
                lowest = min(chosen, key=lambda row: row.speed.median)
                yield (
                    f"{part}, {label}: {mean:.2f}x over {len(chosen)} models, "
                    f"lowest {lowest.speed.median:.2f}x ({lowest.model})"
                )
