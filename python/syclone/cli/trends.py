"""What a history of benchmark runs shows: regressions, scaling and portability."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from syclone.cli.run_reports import Case

MIN_HISTORY = 5
MAX_HISTORY = 20

_DEVIATIONS = 4
_MAD_TO_DEVIATION = 1.4826
_TIMES = ("s", "ms", "us", "µs", "ns", "min", "h")

#: The suite's shares: 1 where more is better, and -1 for the one that should be far below zero.
_SHARES = {"efficiency": 1, "utilisation": 1, "loss_change": -1}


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

    def _costs(self) -> list[float] | None:
        """Logarithms that rise as things get worse. None if neither direction is the bad one."""
        amount, _, per = (part.strip() for part in self.unit.partition("/"))
        if amount in _TIMES:
            sign, power = 1, 1
        elif per in _TIMES:
            sign, power = 1, -1
        elif self.unit == "% of peak" or (self.unit == "%" and self.metric in _SHARES):
            sign, power = _SHARES.get(self.metric, 1), -1
        else:
            return None
        return [power * math.log(max(sign * x, 1e-100)) for x in self.values[-1 - MAX_HISTORY :]]

    def why_not_judged(self) -> str | None:
        if self._costs() is None:
            return "neither more nor less of it is known to be worse"
        return (
            f"it has under {MIN_HISTORY} earlier runs" if len(self.cases) <= MIN_HISTORY else None
        )

    def slowdown(self) -> tuple[float, float] | None:
        """The last run's distance from the earlier ones' median, and their standard deviation.

        Both are logarithms of costs. None for a figure that is not judged.
        """
        costs = self._costs()
        if costs is None or len(costs) <= MIN_HISTORY:
            return None
        *earlier, last = costs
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
            if any(series.values):  # One rank's communication is steady only by being zero.
                spreads[series.latest.system].append(spread)
        usual = defaultdict(float, {name: statistics.median(x) for name, x in spreads.items()})
        return {
            series: math.expm1(min(distance, 100))
            for series, (distance, spread) in judged.items()
            if distance
            > max(math.log1p(threshold), _DEVIATIONS * max(spread, usual[series.latest.system]))
        }

    def not_judged(self) -> list[str]:
        """A line for each figure and reason, with the number of tests."""
        latest = {(case.title(), case.system): case for case in self.latest}
        reasons = Counter[str]()
        for series in self.series:
            last = latest[series.latest.title(), series.latest.system]
            is_missing = last is not series.latest and not last.failure
            why = "the last run has no number for it" if is_missing else series.why_not_judged()
            if why:
                reasons[f"{series.metric} ({series.unit}), as {why}"] += 1
        return [f"{reason}, in {count} test(s)" for reason, count in sorted(reasons.items())]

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
