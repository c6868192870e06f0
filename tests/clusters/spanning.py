"""ReFrame tests whose MPI ranks need two pods."""

import shlex
import sys
from pathlib import Path

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import parameter, run_after, run_before, sanity_function

TRAIN = shlex.join([sys.executable, str(Path(__file__).with_name("weights.py"))])
MPICH = shlex.quote(f"{sys.prefix}/mpich")

CASES = {
    "open mpi": {"executable": TRAIN},
    "mpich": {
        "executable": TRAIN,
        "prerun_cmds": [f"export PATH={MPICH}/bin:$PATH LD_LIBRARY_PATH={MPICH}/lib"],
    },
    "uneven, twice": {
        "executable": """bash -c 'echo "$OMPI_COMM_WORLD_RANK $JOB_COMPLETION_INDEX $NOTE"'""",
        "prerun_cmds": ["export NOTE='a \"$(b)\" c'", "mpirun -np 3 true || exit"],
        "num_tasks": 3,
        "num_tasks_per_node": 2,
    },
    "a far rank fails": {"executable": "bash -c '((JOB_COMPLETION_INDEX)) && exit 7; sleep 600'"},
    "no such pod": {"executable": "--host 198.51.100.254:2 true"},
    "too few nodes": {"num_tasks": 3},
    "too few nodes as well": {"num_tasks": 4},  # Neither may wait for the other to make room.
    "own command": {"options": ["--template=own.yaml"]},
    "endless": {"executable": "sleep 600"},
}


@rfm.simple_test
class Spanning(rfm.RunOnlyRegressionTest):
    case = parameter(list(CASES))
    valid_systems = valid_prog_environs = ["*"]  # noqa: RUF012
    executable = "true"
    num_tasks = 2
    num_tasks_per_node = 1
    time_limit = "3m"
    env_vars = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}  # noqa: RUF012

    @run_after("init")
    def describe(self):
        for name, value in CASES[self.case].items():
            if name != "options":
                setattr(self, name, value)

    @run_before("run")
    def ask(self):
        self.job.launcher.options = ["--bind-to", "none"]
        self.job.options = list(CASES[self.case].get("options", []))
        Path(self.stagedir, "own.yaml").write_text("spec: {containers: [{command: ['true']}]}")

    @sanity_function
    def succeeds(self):
        return sn.assert_eq(self.job.exitcode, 0, "the exit code is {0}")
