"""Ranks that `srun` starts: start.py slurm python -m pytest THIS_FILE"""

import subprocess
import sys

import weights
from running import HERE, finish, start


def srun(folder, plugin):
    command = ["srun", f"--mpi={plugin}", "--ntasks=2", sys.executable, weights.__file__]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_two_tasks_give_the_weights_of_one(tmp_path):
    done = srun(tmp_path, "pmix")
    assert done.returncode == 0, done.stderr
    weights.assert_all_have(weights.train_alone(tmp_path), tmp_path, 2)


def test_tasks_that_mpi_has_not_joined_do_not_train_apart(tmp_path):
    done = srun(tmp_path, "none")
    assert done.returncode != 0
    assert "use `srun --mpi=pmix`" in done.stderr
    assert not list(tmp_path.glob("*.npz"))


def test_the_suite_runs_under_srun(tmp_path):
    options = ["-t", "small", "-n", "AllReduce.*ranks=2"]
    process = start(tmp_path, "slurm:srun", HERE.parents[1] / "cluster/checks", *options)
    cases, printed = finish(process, tmp_path)
    assert [case["result"] for case in cases.values()] == ["pass"], printed
