"""Running other programs, alone or as the ranks of an MPI job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

MPIRUN = shutil.which("mpirun", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")

#: The ranks talk through shared memory alone.
OPTIONS = "--allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader".split()

#: MPICH has a prefix of its own, since its files have the same names as Open MPI's.
MPICH = Path(sys.prefix, "mpich")
MPICH_RUN = [
    *(MPICH / "bin/mpiexec", "-launcher", "fork", "-iface", "lo"),
    *("-genv", "LD_LIBRARY_PATH", MPICH / "lib"),
    *("-genv", "UCX_TLS", "self,sm"),
    *("-genv", "FI_TCP_IFACE", "lo"),
]
LAUNCHERS = {"openmpi": [MPIRUN, *OPTIONS], "mpich": MPICH_RUN}


def output_of(*command, **environment):
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def launch(ranks, arguments, folder, mpi="openmpi", **environment):
    command = [
        *([*LAUNCHERS[mpi], "-n", str(ranks)] if ranks > 1 else []),
        sys.executable,
        *arguments,
    ]
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
