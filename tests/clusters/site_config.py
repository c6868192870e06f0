"""The configuration that sites copy, filled in for the clusters that start.py makes."""

import json
import os
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
copied = runpy.run_path(str(ROOT / "cluster/config.py"))
site_configuration = copied["site_configuration"]

folders = {"usr": "/usr", "etc": "/etc", "checkout": str(ROOT), "python": sys.prefix}
container = {
    "volumeMounts": [
        {"name": name, "mountPath": x, "readOnly": True} for name, x in folders.items()
    ],
}
pod = {
    "dnsPolicy": "Default",  # The cluster has no DNS of its own.
    "terminationGracePeriodSeconds": 1,
    "containers": [container],
    "volumes": [{"name": name, "hostPath": {"path": x}} for name, x in folders.items()],
}
copied["IMAGE"]["python"] = sys.executable
copied["KUBERNETES"]["kubernetes"] |= {
    "pod_template": {"spec": pod},
    "blocked_seconds": 3,
} | json.loads(os.environ.get("MORE_SETTINGS", "{}"))

systems = {system["name"]: system for system in site_configuration["systems"]}
partition = copied["partition"]

if "CLUSTER" not in os.environ:  # Outside a cluster's namespaces, ranks open no ports.
    systems["local"]["env_vars"] = [["OMPI_MCA_pml", "ob1"], ["OMPI_MCA_btl", "self,vader"]]

systems["slurm"]["partitions"].append(
    partition(
        "srun", "squeue", "srun", extras=copied["HOST"], env_vars=[["SLURM_MPI_TYPE", "pmix"]]
    )
)
on_kubernetes = {"sched_options": copied["KUBERNETES"], "max_jobs": 20}
systems["kubernetes"]["partitions"] += [
    partition(
        "plain",
        "kubernetes",
        "local",
        features=[],
        resources=copied["gpus"]("--gpus-per-node="),
        **on_kubernetes,
    ),
    partition(
        "nodes", "kubernetes", "mpirun", extras=copied["IMAGE"] | {"nodes": 2}, **on_kubernetes
    ),
]
