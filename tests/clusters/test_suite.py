"""The small suite, on the cluster that start.py made or else on this machine."""

import csv
import os
import subprocess
import sys
from pathlib import Path

from running import HERE, finish, start

from syclone import cli


def test_the_small_suite_passes_and_is_reported(tmp_path):
    system = os.environ.get("CLUSTER", "local")
    process = start(tmp_path, f"{system}:cpu", HERE.parents[1] / "cluster/checks", "-t", "small")
    cases, printed = finish(process, tmp_path)
    assert process.returncode == 0, printed
    passed = [name for name, case in cases.items() if case["result"] == "pass"]
    assert len(passed) == 9
    assert sum("Training" in name and "ranks=2" in name for name in passed) == 3

    table = tmp_path / "figures.csv"
    assert cli.main(["report", str(tmp_path / "report.json"), "--csv", str(table)]) == 0
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert {row["system"] for row in rows} == {f"{system}:cpu"}
    assert {"latency", "bandwidth", "throughput", "loss_change"} <= {row["metric"] for row in rows}
    assert sum(bool(row["scaling"]) for row in rows) == 3


def test_the_configuration_loads_as_it_is(tmp_path):
    suite = HERE.parents[1] / "cluster"
    command = [Path(sys.executable).with_name("reframe"), "-C", suite / "config.py", "--dry-run"]
    command += ["-c", suite / "checks", "-t", "full", "-n", "Training.*deepcam"]
    system = f"--system={os.environ.get('CLUSTER', 'local')}:gpu"
    environment = os.environ | {"HOME": str(tmp_path)}
    subprocess.run([*command, system], cwd=tmp_path, env=environment, check=True)
    scripts = [path.read_text() for path in tmp_path.rglob("rfm_job.sh")]
    assert len(scripts) == 2
    assert all("--device=cuda" in script for script in scripts)
