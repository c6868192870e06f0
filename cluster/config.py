"""ReFrame's configuration, for a site to copy and fill in: reframe -C config.py --system NAME"""

import sys
from typing import Any

import syclone.reframe  # noqa: F401  (registers the scheduler)


def partition(name: str, scheduler: str, launcher: str, **more: Any) -> dict[str, Any]:
    """Its features name its devices. One job at a time keeps the timings apart."""
    usual = {"environs": ["builtin"], "features": ["cpu"], "max_jobs": 1}
    return {"name": name, "scheduler": scheduler, "launcher": launcher} | usual | more


def gpus(option: str) -> list[dict[str, Any]]:
    return [{"name": "_rfm_gpu", "options": [f"{option}{{num_gpus_per_node}}"]}]


#: The interpreter that has Syclone, and the cores and GPUs of one node. With "nodes": N as well,
#: ranks span up to N nodes.
HOST = {"python": sys.executable, "cores": 2, "gpus": 1}
IMAGE = HOST | {"python": "python3"}

KUBERNETES = {
    "kubernetes": {
        "image": "localhost/syclone:latest",
        # Without these two, every node must have the stage folder at the same path:
        # "stage_volume": {"persistentVolumeClaim": {"claimName": "reframe"}},
        # "stage_root": "/mnt/reframe",
    }
}

site_configuration = {
    "systems": [
        {
            "name": "local",
            "hostnames": [".*"],
            "max_local_jobs": 1,
            "partitions": [
                partition("cpu", "local", "mpirun", extras=HOST),
                partition("gpu", "local", "mpirun", extras=HOST, features=["cuda"]),
            ],
        },
        {
            "name": "slurm",
            "hostnames": [],
            # "squeue" works without accounting. With it, "slurm" also gives exit codes.
            "partitions": [
                partition("cpu", "squeue", "mpirun", extras=HOST),
                partition(
                    "gpu",
                    "squeue",
                    "mpirun",
                    extras=HOST,
                    features=["cuda"],
                    resources=gpus("--gres=gpu:"),
                ),
            ],
        },
        {
            "name": "kubernetes",
            "hostnames": [],
            "partitions": [
                partition("cpu", "kubernetes", "mpirun", extras=IMAGE, sched_options=KUBERNETES),
                partition(
                    "gpu",
                    "kubernetes",
                    "mpirun",
                    extras=IMAGE,
                    sched_options=KUBERNETES,
                    features=["cuda"],
                    resources=gpus("--gpus-per-node="),
                ),
            ],
        },
    ],
}
