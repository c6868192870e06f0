"""ReFrame tests that know nothing of Kubernetes, apart from some job options."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import parameter, run_after, run_before, sanity_function

MANIFEST = """
apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      containers:
        - name: own
          command: [bash, -c, 'echo "hello $GREETING"']
          env: [{name: GREETING, value: from a manifest}]
"""

CASES = {
    "hello": {"executable": "echo hello; echo aside >&2; echo kept >note", "keep_files": ["note"]},
    'it\'s "a" $(name)': {"executable": "echo hello $PWD"},
    "tasks": {
        "executable": "echo hello $JOB_COMPLETION_INDEX/$JOB_COMPLETION_COUNT",
        "num_tasks": 3,
    },
    "one task fails": {
        "executable": "echo hello; ((JOB_COMPLETION_INDEX)) && exit 7; sleep 600",
        "num_tasks": 2,
    },
    "every node": {"executable": "echo hello", "num_tasks": 0},
    "failing": {"executable": "echo hello; exit 3"},
    "killed": {"executable": "echo hello; sleep 600 & kill -KILL $!; wait $!"},
    "slow": {"executable": "echo hello; sleep 600", "time_limit": "15s"},
    "no image": {"options": ["--image=localhost/missing:1", "--template=never.yaml"]},
    "no registry": {"options": ["--image=localhost:1/missing:1", "--template=pulls.yaml"]},
    "no node": {"options": ["--selector=kind=imaginary"]},
    "no gpu": {"num_gpus_per_node": 1},
    "no memory": {"options": ["--memory=900Ti"]},
    "no cores": {"num_cpus_per_task": 4096},
    "no volume": {"options": ["--template=mounts.yaml"]},
    "refused": {"options": ["--selector=not a=label"]},
    "misspelt": {"options": ["--gpu=1"]},
    "manifest": {"options": ["--template=own.yaml"]},
    "endless": {"executable": "echo hello; sleep 600"},
}

FILES = {
    "own.yaml": MANIFEST,
    "pulls.yaml": "spec: {containers: [{imagePullPolicy: Always}]}",
    "never.yaml": "spec: {containers: [{imagePullPolicy: Never}]}",
    "mounts.yaml": """
spec:
  volumes: [{name: gone, configMap: {name: gone}}]
  containers: [{volumeMounts: [{name: gone, mountPath: /gone}]}]
""",
}


@rfm.simple_test
class Ordinary(rfm.RunOnlyRegressionTest):
    case = parameter(list(CASES))
    valid_systems = valid_prog_environs = ["*"]  # noqa: RUF012
    executable = "true"

    @run_after("init")
    def describe(self):
        for name, value in CASES[self.case].items():
            if name != "options":
                setattr(self, name, value)

    @run_before("run")
    def ask(self):
        self.job.options = list(CASES[self.case].get("options", []))
        if "'" in self.case:
            self.job._name = self.case
        for name, text in FILES.items():
            Path(self.stagedir, name).write_text(text)

    @run_before("run")
    def swallow_a_signal(self):
        if os.environ.get("SWALLOWS_SIGTERM"):
            with suppress(Exception):
                signal.raise_signal(signal.SIGTERM)

    @sanity_function
    def greets(self):
        code = sn.assert_eq(self.job.exitcode, 0, "the exit code is {0}")
        return sn.all([code, sn.assert_found("hello", self.stdout)])
