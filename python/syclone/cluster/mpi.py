"""Lets MPI span the pods of a Job.

They meet in a private folder within the stage folder, which all of them mount anyway. It carries
their addresses, and the commands that `mpirun` would send over SSH. So a job needs no operator, no
Service, no keys and no SSH server, and runs as a user whom the image does not know.
"""

import shutil
from pathlib import Path

from syclone._core import Error
from syclone.cluster.api import Object

#: `pod.sh` reads the pod's address from it.
ADDRESS = {"name": "SYCLONE_POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


class Rendezvous:
    def __init__(self, workdir: str, token: str) -> None:
        self._folder = Path(workdir, f".mpi-{token}")

    def command(self, tasks_per_pod: int) -> list[str]:
        """What `bash` runs in each pod. The job's script follows."""
        return [str(self._folder / "pod.sh"), str(tasks_per_pod)]

    def prepare(self) -> None:
        try:
            self._folder.mkdir(mode=0o700)  # Whoever can write here runs commands in the pods.
            for name in ("pod.sh", "agent.sh"):
                shutil.copyfile(Path(__file__).with_name(name), self._folder / name)
                (self._folder / name).chmod(0o700)
        except OSError as error:
            raise Error(f"cannot prepare the folder in which the pods meet: {error}") from None

    def release(self) -> None:
        """The job's script waits for this."""
        (self._folder / "released").touch()

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def network_policy(job: Object, labels: dict[str, str]) -> Object:
    """MPI's ports take anyone's word, so only the job's pods may reach them. It goes with `job`."""
    name, pods = job["metadata"]["name"], {"podSelector": {"matchLabels": labels}}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": pods | {"policyTypes": ["Ingress"], "ingress": [{"from": [pods]}]},
    }
