"""The small suite, on the cluster that start.py made or else on this machine."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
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


@pytest.mark.skipif("CLUSTER" in os.environ, reason="it uses no cluster, and has run without one")
def test_the_users_own_files_and_what_is_wrong_with_them(tmp_path):
    """No network can lower its loss on labels that it already meets, and DeepCAM has no files."""
    root, rng = tmp_path / "my 'data'", np.random.default_rng(0)
    samples = {
        "resnet50": (rng.random((16, 3, 64, 64), "f"), rng.integers(10, size=16)),
        "cosmoflow": (np.zeros((4, 4, 32, 32, 32), "f"), np.zeros((4, 4), "f")),
    }
    for model, arrays in samples.items():
        (root / model).mkdir(parents=True)
        for name, array in zip(("x", "labels"), arrays, strict=True):
            np.save(root / model / name, array)
    options = ["-t", "small", "-n", "Training.*ranks=1", "-S", f"data_root={root}"]
    process = start(tmp_path, "local:cpu", HERE.parents[1] / "cluster/checks", *options)
    cases = {case["model"]: case for case in finish(process, tmp_path)[0].values()}
    assert (cases["resnet50"]["result"], cases["resnet50"]["data"]) == ("pass", "files")
    assert "did not fall" in cases["cosmoflow"]["fail_reason"]
    assert "there is no such file or folder" in cases["deepcam"]["fail_reason"]
