"""Reads the figures in ReFrame's run reports."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from syclone import InputError

_MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Case:
    """One test on one system in one session."""

    time: datetime
    system: str
    test: str
    parameters: tuple[tuple[str, str], ...]
    failure: str | None
    figures: dict[str, tuple[float, str]]  #: By their names: the value and the unit.

    def title(self, *without: str) -> str:
        kept = (f"{name}={value}" for name, value in self.parameters if name not in without)
        return " ".join((self.test, *kept))

    def parameter(self, name: str) -> str | None:
        return dict(self.parameters).get(name)


def _read_case(case: Any, time: datetime) -> Case:
    test, *parts = str(case["display_name"]).split(" %")
    parameters = [(name, value) for name, _, value in (part.partition("=") for part in parts)]
    # Runs on different data or with different compilers are not each other's history.
    if case.get("data") in ("synthetic", "files"):
        parameters.append(("data", case["data"]))
    if case["environ"] != "builtin":
        parameters.append(("environment", str(case["environ"])))
    figures = {
        key.split(":", 2)[-1]: (float(entry[0]), str(entry[4] or ""))
        for key, entry in (case.get("perfvalues") or {}).items()
        if isinstance(entry[0], int | float) and math.isfinite(entry[0])
    }
    failure = None if case["result"] == "pass" else str(case.get("fail_reason") or case["result"])
    return Case(
        time, f"{case['system']}:{case['partition']}", test, tuple(parameters), failure, figures
    )


def _read_report(path: Path) -> tuple[str, list[Case]]:
    """Gives the session's id and its cases. Of a test's tries, the last counts."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"'{path}' is past the limit of 256 MiB")
        report = json.loads(path.read_bytes())
        session = report["session_info"]
        if not str(session["data_version"]).startswith("4."):
            raise InputError(
                f"'{path}' has ReFrame's format {session['data_version']}: expected 4.x"
            )
        time = datetime.fromtimestamp(session["time_start_unix"], UTC)
        tries = [
            _read_case(case, time)
            for run in report["runs"]
            for case in run["testcases"]
            if case["result"] in ("pass", "fail", "fail_deps")
        ]
        return str(session["uuid"]), list({(x.system, x.title()): x for x in tries}.values())
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from error
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"'{path}' is not a whole run report of ReFrame: {error!r}") from error


def _list_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from sorted(path.glob("[!.]*.json")) if path.is_dir() else [path]


def read_cases(paths: Iterable[Path]) -> list[Case]:
    """From the oldest on. A session counts once, though ReFrame's latest.json repeats one."""
    sessions = dict(map(_read_report, _list_files(paths)))
    cases = sorted((case for each in sessions.values() for case in each), key=lambda x: x.time)
    if not cases:
        raise InputError("the reports hold no test that passed or failed")
    return cases
