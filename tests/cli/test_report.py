"""`syclone report`, on run reports with known figures."""

import ast
import csv
import json

import pytest

from paths import ROOT
from syclone import cli


def case(name="Training %ranks=1", system="a", result="pass", **figures):
    units = {"throughput": "samples/s", "latency": "ms", "efficiency": "% of peak", "power": "W"}
    units |= {"io": "s/epoch", "loss_change": "%", "utilisation": "%"}
    values = {
        f"{system}:p:{key}": [x, 0, None, None, units[key], "pass"] for key, x in figures.items()
    }
    where = {"system": system, "partition": "p", "environ": "builtin"}
    return where | {
        "display_name": name,
        "result": result,
        "fail_reason": "no luck",
        "perfvalues": values,
    }


@pytest.fixture
def report(tmp_path, capsys):
    """Each session is a list of tries, each of which is a list of cases."""

    def run(*sessions, options=()):
        for day, tries in enumerate(sessions):
            info = {"data_version": "4.2", "uuid": str(day), "time_start_unix": 86400 * day}
            text = json.dumps({"session_info": info, "runs": [{"testcases": x} for x in tries]})
            for name in (f"run-{len(sessions) - day}.json", "latest.json"):
                (tmp_path / name).write_text(text)
        outputs = ["--html", str(tmp_path / "page.html"), "--csv", str(tmp_path / "all.csv")]
        code = cli.main(["report", str(tmp_path), "--json", *outputs, *options])
        with (tmp_path / "all.csv").open(newline="") as table:
            return code, json.loads(capsys.readouterr().out), list(csv.DictReader(table))

    return run


@pytest.mark.parametrize(
    ("metric", "values", "is_flagged"),
    [
        ("throughput", [100, 103, 98, 101, 99, 70], True),
        ("throughput", [100, 103, 98, 101, 99, 95], False),
        ("throughput", [100, 103, 98, 101, 99, 200], False),
        ("throughput", [100, 60, 140, 80, 120, 70], False),
        ("throughput", [100, 100, 10, 100, 100, 70], True),
        ("throughput", [100] * 5 + [0], True),
        ("throughput", [100] * 4 + [50], False),
        ("latency", [10] * 5 + [13], True),
        ("latency", [10] * 5 + [7], False),
        ("io", [1] * 5 + [50], True),
        ("io", [1] * 5 + [0.02], False),
        ("io", [0] * 6, False),
        ("efficiency", [60] * 5 + [30], True),
        ("efficiency", [60] * 5 + [90], False),
        ("utilisation", [90] * 5 + [40], True),
        ("loss_change", [-40] * 5 + [-2], True),
        ("loss_change", [-40] * 5 + [-80], False),
        ("power", [300] * 5 + [600], False),
    ],
)
def test_regressions_are_judged_against_the_spread(report, metric, values, is_flagged):
    code, data, rows = report(*([[case(**{metric: x})]] for x in values))
    assert (code, len(data["findings"])) == ((3, 1) if is_flagged else (0, 0))
    assert [float(row["value"]) for row in rows] == values
    assert bool(rows[-1]["regression"]) == is_flagged


@pytest.mark.parametrize(("noisy", "code"), [("a", 0), ("b", 3)])
def test_a_figure_that_was_steady_by_chance_on_a_noisy_system(report, noisy, code):
    runs = zip([10] * 5 + [13], (10, 14, 8, 12, 9, 10), strict=True)
    sessions = [[[case(latency=x), case("U", noisy, latency=y, throughput=y)]] for x, y in runs]
    assert report(*sessions)[0] == code


def test_every_figure_of_the_suite_is_judged_or_named(report):
    tree = ast.parse((ROOT / "cluster/checks/suite.py").read_text())
    (units,) = (
        ast.literal_eval(node.value)
        for node in tree.body
        if isinstance(node, ast.Assign) and node.targets[0].id == "UNITS"
    )
    figures = {f"a:p:{name}": [1, 0, None, None, unit] for name, unit in units.items()}
    _, data, _ = report(*[[[case() | {"perfvalues": figures}]]] * 6)
    assert data["judged"] == len(units) - 1
    assert [line.split(",")[0] for line in data["not_judged"]] == ["power (W)"]


def test_figures_that_are_new_or_no_numbers_are_named(report):
    _, data, _ = report(*[[[case(latency=1)]]] * 6, [[case(latency=float("nan"), io=1)]])
    assert data["not_judged"] == [
        "io (s/epoch), as it has under 5 earlier runs, in 1 test(s)",
        "latency (ms), as the last run has no number for it, in 1 test(s)",
    ]


def test_the_threshold(report):
    sessions = [[[case(latency=x)]] for x in [10] * 5 + [11]]
    assert report(*sessions)[0] == 0
    assert "10% slower" in report(*sessions, options=["--threshold", "5"])[1]["findings"][0]


def test_only_the_last_try_of_the_last_run_fails(report):
    failed, passed = [case(result="fail")], [case(throughput=1)]
    assert report([failed], [failed, passed])[0] == 0
    code, data, _ = report([passed], [failed])
    assert (code, data["findings"]) == (3, ["Training ranks=1 on a:p failed: no luck"])


def test_scaling_and_portability(report):
    cases = [
        case("T %device=cpu %ranks=1", throughput=10, efficiency=60),
        case("T %device=cpu %ranks=4", throughput=30, efficiency=45),
        case("T %device=cuda %ranks=1", "b", throughput=500, efficiency=20),
        case("T %device=cuda %ranks=4", "b", "fail"),
        case("T %device=cuda %ranks=1", "c", "skip"),
    ]
    _, data, rows = report([cases])
    assert [(row["test"], row["scaling"]) for row in rows if row["scaling"]] == [
        ("T device=cpu ranks=4", "0.75")
    ]
    assert data["portability"] == {"T ranks=1": pytest.approx(30), "T ranks=4": 0}


def test_names_stay_text(report, tmp_path):
    _, _, rows = report([[case('=1+1,"<script>"', "<b>", latency=1), case("<img>", result="fail")]])
    assert rows[0]["test"] == '\'=1+1,"<script>"'
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<img>", "<b>:p"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a whole run report"),
        ("[]", "not a whole run report"),
        ("[" * 100_000, "not a whole run report"),
        ('{"session_info": {"data_version": "9.0"}}', "format 9.0"),
        (
            '{"session_info": {"data_version": "4.2", "uuid":1,"time_start_unix":0},"runs":[]}',
            "no test",
        ),
    ],
    ids=range(5),
)
def test_files_that_are_no_reports(tmp_path, capsys, text, message):
    (tmp_path / "a.json").write_text(text)
    assert cli.main(["report", str(tmp_path / "a.json")]) == 1
    assert message in capsys.readouterr().err
