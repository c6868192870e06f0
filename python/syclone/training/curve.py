"""The loss over a run's steps, and a page that draws it. templates/loss.html has the layout."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from syclone import files, pages
from syclone._core import Error

#: Consecutive steps: the number of the last, how many they are, and their mean loss.
Point = list[float]

_MOST_POINTS = 512
_SECONDS_BETWEEN_PAGES = 10
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 700, 12, 300


def _merge(first: Point, second: Point) -> Point:
    count = first[1] + second[1]
    return [second[0], count, (first[1] * first[2] + second[1] * second[2]) / count]


def record(curve: list[Point], step: int, loss: float) -> None:
    """Neighbours merge as the run goes on, so that a checkpoint's note stays small."""
    point = [step, 1, loss]
    if curve and curve[-1][1] < curve[0][1]:
        curve[-1] = _merge(curve[-1], point)
        return
    if len(curve) == _MOST_POINTS:
        curve[:] = map(_merge, curve[::2], curve[1::2])
    curve.append(point)


@dataclass(frozen=True)
class _Axis:
    ticks: list[float]
    start: float  #: Where the first tick lies on the page.
    end: float

    @classmethod
    def covering(cls, values: Sequence[float], start: float, end: float) -> Self:
        """It includes zero, and has up to six steps of 1, 2 or 5 times a power of ten."""
        low, high = min([0, *values]), max([0, *values])
        span = max(high - low, 1e-30) if high > low else 1
        power = 10.0 ** math.floor(math.log10(span / 5))
        step = next(x * power for x in (1, 2, 5, 10) if x * power >= span / 5)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls([step * x for x in range(first, last + 1)], start, end)

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Page:
    """A write that fails is told to `warn`: it is no reason to end a run."""

    def __init__(self, path: Path, title: str, warn: Callable[[str], None]) -> None:
        files.check_writable(path)
        self._path, self._title, self._warn = path, title, warn
        self._due = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def draw(
        self,
        curve: Sequence[Point],
        steps_per_epoch: int,
        epochs: Sequence[Mapping[str, Any]],
        best: int | None,
    ) -> None:
        training = [(step / steps_per_epoch, loss) for step, _, loss in curve]
        validation = [
            (number, epoch["validation"]["loss"])
            for number, epoch in enumerate(epochs, 1)
            if epoch["validation"] and math.isfinite(epoch["validation"]["loss"])
        ]
        points = training + validation
        page = pages.render(
            "loss.html",
            title=self._title,
            across=_Axis.covering([x for x, _ in points], _LEFT, _RIGHT),
            up=_Axis.covering([y for _, y in points], _BOTTOM, _TOP),
            training=training,
            validation=validation,
            epochs=epochs,
            best=best,
        )
        try:
            files.write_text(self._path, page)
        except Error as error:
            self._warn(str(error))
        self._due = time.monotonic() + _SECONDS_BETWEEN_PAGES
