"""How a ReFrame job's tasks are dealt to pods."""

import math
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Layout:
    pods: int
    tasks_per_pod: int
    spans_pods: bool = False  #: The first pod runs the script, and its MPI reaches the others.

    @classmethod
    def of(cls, job: Any) -> Self:
        tasks, launcher = int(job.num_tasks or 1), job.launcher.registered_name
        if launcher == "local":
            return cls(tasks, 1)
        share = int(job.num_tasks_per_node or tasks)
        if share < tasks and launcher.startswith(("mpirun", "mpiexec")):
            return cls(math.ceil(tasks / share), share, spans_pods=True)
        return cls(1, tasks)
