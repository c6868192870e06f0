"""What a history of benchmark runs shows: regressions, scaling and portability."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from syclone.cli.run_reports import Case

MIN_HISTORY = 5
MAX_HISTORY = 20

_DEVIATIONS = 4
_MAD_TO_DEVIATION = 1.4826
_TIMES = ("s", "ms", "us", "ns")


@dataclass(frozen=True, eq=False)
class Series:
    """One figure of one test on one system, from the oldest run on."""

    metric: str
    unit: str
    cases: list[Case]

    @property
    def latest(self) -> Case:
        return self.cases[-1]

    @property
    def values(self) -> list[float]:
        return [case.figures[self.metric][0] for case in self.cases]

    def slowdown(self) -> tuple[float, float] | None:
        """The last run's distance from the earlier ones' median, and their standard deviation.

        Both are logarithms of times. None unless it is a time or a rate, with enough history.
        """
        is_rate, values = self.unit.endswith("/s"), self.values[-1 - MAX_HISTORY :]
        if not (is_rate or self.unit in _TIMES) or len(values) <= MIN_HISTORY:
            return None
        *earlier, last = (math.log(max(x, 1e-100)) * (-1 if is_rate else 1) for x in values)
        usual = statistics.median(earlier)
        deviation = statistics.median(abs(x - usual) for x in earlier)
        # The median deviation ignores a bad run in the past, but reads low for few runs.
        return last - usual, _MAD_TO_DEVIATION * deviation * len(earlier) / (len(earlier) - 0.8)


class Trends:
    def __init__(self, cases: Sequence[Case]) -> None:
        self.latest = list({(case.title(), case.system): case for case in cases}.values())
        grouped = defaultdict(list)
        for case in cases:
            for metric, (_, unit) in case.figures.items():
                grouped[case.title(), case.system, metric, unit].append(case)
        self.series = [Series(*key[2:], grouped[key]) for key in sorted(grouped)]
        self.failures = [case for case in self.latest if case.failure]

    def regressions(self, threshold: float) -> dict[Series, float]:
        """By how much each is slower.

        Few runs can agree by chance, so no figure counts as steadier than its system's usual one.
        """
        judged = {series: found for series in self.series if (found := series.slowdown())}
        spreads = defaultdict(list)
        for series, (_, spread) in judged.items():
            spreads[series.latest.system].append(spread)
        usual = {system: statistics.median(each) for system, each in spreads.items()}
        return {
            series: math.expm1(min(distance, 100))
            for series, (distance, spread) in judged.items()
            if distance
            > max(math.log1p(threshold), _DEVIATIONS * max(spread, usual[series.latest.system]))
        }

    def scaling(self) -> dict[tuple[str, str], float]:
        """By title and system: a rank's throughput over that with the fewest ranks."""
        groups = defaultdict(list)
        for case in self.latest:
            ranks, rate = case.parameter("ranks") or "", case.figures.get("throughput", (0,))[0]
            if ranks.isdecimal() and int(ranks) > 0 and rate > 0:
                groups[case.title("ranks"), case.system].append(
                    (int(ranks), rate / int(ranks), case.title())
                )
        return {
            (title, system): rate / min(runs)[1]
            for (_, system), runs in groups.items()
            for _, rate, title in sorted(runs)[1:]
        }

    def portability(self) -> dict[str, tuple[float, dict[str, float]]]:
        """Pennycook, Sewall and Lee's metric for each test, and the efficiencies behind it.

        It is their harmonic mean over the platforms that tried the test, and zero if one failed.
        """
        tests = defaultdict[str, dict[str, float]](dict)
        for case in self.latest:
            if case.failure or "efficiency" in case.figures:
                platform = " ".join(filter(None, (case.system, case.parameter("device"))))
                efficiency = 0 if case.failure else max(case.figures["efficiency"][0], 0)
                tests[case.title("device")][platform] = efficiency
        return {
            title: (statistics.harmonic_mean(list(platforms.values())), platforms)
            for title, platforms in sorted(tests.items())
        }
