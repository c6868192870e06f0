"""A Slurm of one node with two cores."""

import os
import socket
import subprocess
from pathlib import Path

from daemons import flags, run, serve, wait_for


def start_slurm(state):
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # getaddrinfo ignores 127.0.0.1.
    host = socket.gethostname().split(".")[0]
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "AuthInfo": f"socket={state}/munge.socket",
        "StateSaveLocation": state / "controller",
        "SlurmdSpoolDir": state / "node",
        "SlurmctldPidFile": state / "controller.pid",
        "SlurmdPidFile": state / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    os.environ["SLURM_CONF"] = str(state / "slurm.conf")
    Path("slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    run("mungekey", "--create", f"--keyfile={state}/munge.key")
    files = {name: state / f"munge.{name}" for name in ("key", "pid", "seed")}
    serve(
        "munged",
        "--foreground",
        "--force",
        *flags(socket=state / "munge.socket", **{f"{k}_file": v for k, v in files.items()}),
    )
    wait_for("munge", Path("munge.socket").exists)
    serve("slurmctld", "-D")
    serve("slurmd", "-D")
    wait_for(
        "Slurm",
        lambda: (
            subprocess.run(["sinfo", "-ho%t"], capture_output=True, timeout=5).stdout.strip()
            == b"idle"
        ),
    )
