"""Runs a command beside a small cluster: start.py slurm|kubernetes COMMAND...

It needs root. The cluster has namespaces of its own, with no network beyond itself, and ends with
the command. The folder CLUSTER_STATE holds its logs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from daemons import run
from local_kubernetes import start_kubernetes
from local_slurm import start_slurm

ROOT = Path(__file__).resolve().parents[2]

#: A kubelet that was the machine's root would change its sysctls and cgroups.
FIRST_HOST_ID = 200_000


def expose_checkout(state):
    """Within new mounts, lets other users reach a checkout that is or lies in a private folder."""
    closed = [folder for folder in (ROOT, *ROOT.parents) if not folder.stat().st_mode & 0o001]
    if not closed:
        return
    os.unshare(os.CLONE_NEWNS)
    run("mount", "--make-rprivate", "/")
    run("mount", "--mkdir", "--rbind", ROOT, state / "checkout")
    run("mount", "-t", "tmpfs", "none", closed[-1])
    ROOT.mkdir(parents=True, exist_ok=True)
    for entry in (state / "checkout").iterdir():
        (ROOT / entry.name).mkdir() if entry.is_dir() else (ROOT / entry.name).touch()
        run("mount", "--rbind", entry, ROOT / entry.name)
    run("umount", "--lazy", state / "checkout")


def drop_privileges():
    """Becomes the root of a user namespace. Only a process outside it can map its users."""
    parent, (ready, signal) = os.getpid(), os.pipe()
    if (helper := os.fork()) == 0:
        os.close(signal)
        os.read(ready, 1)
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{parent}/{name}").write_text(f"0 {FIRST_HOST_ID} 65536")
        os._exit(0)
    os.unshare(os.CLONE_NEWUSER)
    os.close(signal)
    os.waitpid(helper, 0)
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)


def confine(kind):
    state = Path(tempfile.mkdtemp(prefix="cluster-", dir="/tmp"))
    state.chmod(0o755)
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
    environment = {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= dict.fromkeys(("CLUSTER_STATE", "HOME", "TMPDIR"), str(state))

    def prepare():
        if kind == "kubernetes":
            os.chown(state, FIRST_HOST_ID, FIRST_HOST_ID)
            expose_checkout(state)
            drop_privileges()

    namespaces = "--net --pid --mount --ipc --uts --cgroup --fork --kill-child --mount-proc"
    command = [
        "unshare",
        *namespaces.split(),
        sys.executable,
        Path(__file__).resolve(),
        *sys.argv[1:],
    ]
    try:
        return subprocess.run(command, env=environment, preexec_fn=prepare).returncode
    finally:
        shutil.rmtree(state, ignore_errors=True)


def main(kind, *command):
    if os.getpid() != 1 or "CLUSTER_STATE" not in os.environ:
        return confine(kind) if os.getuid() == 0 else "starting a cluster needs root"
    state = Path(os.environ["CLUSTER_STATE"])
    os.chdir(state)
    run("ip", "link", "set", "lo", "up")
    {"slurm": start_slurm, "kubernetes": start_kubernetes}[kind](state)
    os.environ["CLUSTER"] = kind
    child = subprocess.Popen(command, cwd=ROOT).pid
    while (ended := os.wait())[0] != child:  # The first process inherits all orphans.
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
