"""The configuration that sites copy, filled in for the clusters that start.py makes."""

import json
import os
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
copied = runpy.run_path(str(ROOT / "cluster/config.py"))
site_configuration = copied["site_configuration"]

folders = {"usr": "/usr", "etc": "/etc", "checkout": str(ROOT)}
container = {
    "imagePullPolicy": "Never",
    "volumeMounts": [
        {"name": name, "mountPath": x, "readOnly": True} for name, x in folders.items()
    ],
}
pod = {
    "hostNetwork": True,
    "terminationGracePeriodSeconds": 1,
    "containers": [container],
    "volumes": [{"name": name, "hostPath": {"path": x}} for name, x in folders.items()],
}
copied["IMAGE"]["python"] = sys.executable
copied["KUBERNETES"]["kubernetes"] |= {
    "image": "localhost/bare:1",
    "pod_template": {"spec": pod},
    "blocked_seconds": 3,
} | json.loads(os.environ.get("MORE_SETTINGS", "{}"))

#: Root may run MPI, and its ranks talk through shared memory alone.
MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
for system in site_configuration["systems"]:
    system["env_vars"] = list(map(list, MPI.items()))
    for partition in system["partitions"]:
        partition["env_vars"] = system["env_vars"]

site_configuration["systems"][-1]["partitions"].append(
    copied["partition"](
        "plain",
        "kubernetes",
        "local",
        features=[],
        max_jobs=20,
        sched_options=copied["KUBERNETES"],
        resources=copied["gpus"]("--gpus-per-node="),
    )
)
