"""Benchmarks of machine learning with Syclone. The tags "small" and "full" choose the size."""

import json
import shlex
from pathlib import Path
from typing import Any, ClassVar

import reframe as rfm
import reframe.utility.sanity as sn
from reframe.core.builtins import parameter, run_after, run_before, sanity_function, variable

#: The most that a result may differ from its reference, relative to its norm.
ERRORS = {"fp32": 3e-4, "fp16": 1e-2, "bf16": 5e-2}

#: Open MPI would refuse root, who is a container's usual user, and more ranks than the physical
#: cores, where `cores` may count threads. Unlike options, these variables do not disturb MPICH.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

#: ReFrame records them, and `syclone report` judges all but the power.
UNITS = {
    "latency": "ms",
    "throughput": "samples/s",
    "peak": "GFLOP/s",
    "product": "GFLOP/s",
    "bandwidth": "GB/s",
    "reduction": "GB/s",
    "epoch": "s",
    "compute": "s/epoch",
    "communication": "s/epoch",
    "io": "s/epoch",
    "loss_change": "%",
    "efficiency": "% of peak",
    "power": "W",
    "utilisation": "%",
}


class Workload(rfm.RunOnlyRegressionTest):
    """A partition has a device if it lists that among its features."""

    size = parameter(["small", "full"])
    device = parameter(["cpu", "sycl", "cuda"])
    precision = parameter(["fp32", "fp16", "bf16"])
    ranks = parameter([1])

    workload: ClassVar[str]
    valid_prog_environs = ["*"]  # noqa: RUF012
    sourcesdir = "../workloads"

    def arguments(self) -> dict[str, Any]:
        return {}

    def check(self, figures: dict[str, Any]) -> list[Any]:
        bound = ERRORS[self.precision]
        return [
            sn.assert_lt(figures["error"], bound, "the result's error is {0}, and not under {1}")
        ]

    @run_after("init")
    def choose_systems(self) -> None:
        # Only GPUs have faster kernels for every lower precision.
        is_useful = self.precision == "fp32" or self.device == "cuda"
        self.valid_systems = [f"+{self.device}"] if is_useful else []
        self.tags = {self.size, self.workload}
        self.time_limit = "10m" if self.size == "small" else "4h"

    @run_after("setup")
    def lay_out_ranks(self) -> None:
        """Ranks have a GPU each, or divide a node's cores."""
        extras = self.current_partition.extras
        capacity = extras["gpus" if self.device == "cuda" else "cores"]
        self.skip_if(
            self.ranks > capacity * extras.get("nodes", 1), f"it has no room for {self.ranks} ranks"
        )
        self.num_tasks = self.ranks
        self.num_tasks_per_node = min(self.ranks, capacity)
        # The same share for every count of ranks, or scaling would measure nothing.
        most = max((count for count in type(self).ranks.values if count <= capacity), default=1)
        self.num_cpus_per_task = max(extras["cores"] // most, 1)
        if self.device == "cuda":
            self.num_gpus_per_node = self.num_tasks_per_node
        if self.job.launcher.registered_name == "mpirun":
            self.job.launcher.options += ["--bind-to", "none"]
            self.env_vars.update(OPEN_MPI | self.env_vars)

    @run_before("run")
    def write_command(self) -> None:
        given = {"size": self.size, "device": self.device, "precision": self.precision}
        given |= {"threads": self.num_cpus_per_task} | self.arguments()
        self.executable = shlex.quote(self.current_partition.extras["python"])
        options = [shlex.quote(f"--{name}={value}") for name, value in given.items()]
        self.executable_opts = ["run.py", self.workload, *options]

    @sanity_function
    def check_figures(self) -> Any:
        lines = sn.evaluate(sn.extractall(r"^result: (.*)$", self.stdout, 1))
        complaint = Path(sn.evaluate(self.stderr)).read_text(errors="replace").strip()[-300:]
        sn.evaluate(
            sn.assert_eq(
                len(lines),
                1,
                "there is no result: " + complaint.replace("{", "{{").replace("}", "}}"),
            )
        )
        figures = json.loads(lines[0])
        self.perf_variables = {
            name: sn.make_performance_function(sn.defer(figures[name]), unit)
            for name, unit in UNITS.items()
            if name in figures
        }
        rates = (
            figures[name] for name, unit in UNITS.items() if name in figures and unit.endswith("/s")
        )
        return sn.all(
            [
                sn.assert_eq(
                    figures["device"].split(":")[0], self.device, "it ran on {0}, not {1}"
                ),
                sn.assert_eq(figures.get("ranks", 1), self.ranks, "{0} ranks took part, not {1}"),
                *(sn.assert_gt(rate, 0, "a rate is {0}") for rate in rates),
                *self.check(figures),
            ]
        )


@rfm.simple_test
class Inference(Workload):
    workload = "inference"


@rfm.simple_test
class Roofline(Workload):
    workload = "roofline"


@rfm.simple_test
class AllReduce(Workload):
    workload = "all-reduce"
    precision = parameter(["fp32"])
    ranks = parameter([2, 4, 8])


@rfm.simple_test
class Training(Workload):
    workload = "training"
    model = parameter(["resnet50", "cosmoflow", "deepcam"])
    precision = parameter(["fp32", "bf16"])
    ranks = parameter([1, 2, 4, 8])

    #: A folder with the user's own data for each model, under its name. Without it, the data is
    #: synthetic.
    data_root = variable(str, value="")
    data = variable(str, value="synthetic")

    @run_after("init")
    def mark_data(self) -> None:
        self.data = "files" if self.data_root else "synthetic"

    def arguments(self) -> dict[str, Any]:
        files = {"data": Path(self.data_root, self.model)} if self.data_root else {}
        return {"model": self.model} | files

    def check(self, figures: dict[str, Any]) -> list[Any]:
        parts = sum(figures[name] for name in ("compute", "communication", "io")) / figures["epoch"]
        return [
            sn.assert_lt(figures["loss_change"], 0, "the loss changed by {0}%, and did not fall"),
            sn.assert_bounded(
                parts, 0.5, 1.01, "compute, communication and I/O are {0} of an epoch"
            ),
        ]
