"""Reads what has become of a Kubernetes Job from its status and its pods'."""

from dataclasses import dataclass

from syclone.cluster.api import Object

#: Waiting does not mend these.
_HOPELESS = ("ErrImageNeverPull", "InvalidImageName")
_ORDINARY = ("ContainerCreating", "PodInitializing")
_KILLED_CODES = (137, 143)


@dataclass(frozen=True)
class Outcome:
    state: str
    exit_code: int | None = None
    cause: str | None = None  #: Why the test fails, whatever its output is.


def _name(pod: Object) -> str:
    return f"pod {pod['metadata']['name']}"


def _states(pod: Object, kind: str) -> list[Object]:
    status = pod.get("status", {})
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    return [each["state"][kind] for each in containers if kind in each.get("state", {})]


def _condition(subject: Object, kind: str, value: str = "True") -> Object | None:
    conditions = subject.get("status", {}).get("conditions", [])
    return next((x for x in conditions if (x["type"], x["status"]) == (kind, value)), None)


def _tell(detail: Object) -> str:
    return ": ".join(filter(None, (detail.get("reason"), detail.get("message"))))


def phase(pod: Object) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def is_ready(node: Object) -> bool:
    return _condition(node, "Ready") is not None and not node["spec"].get("unschedulable")


def is_queued(pod: Object) -> bool:
    return _condition(pod, "PodScheduled", "False") is not None


def find_obstacle(pod: Object) -> str | None:
    """What keeps a pod from starting, if its own status tells."""
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        return f"{_name(pod)} cannot be scheduled: {unscheduled.get('message')}"
    for waiting in _states(pod, "waiting"):
        if waiting.get("reason") not in _ORDINARY:
            return f"{_name(pod)} cannot start: {_tell(waiting)}"
    return None


def _judge_failed(pod: Object) -> Outcome:
    ended = next((each for each in _states(pod, "terminated") if each["exitCode"]), {})
    code, status = ended.get("exitCode"), pod["status"]
    if status.get("reason") == "DeadlineExceeded":
        limit = pod["spec"]["activeDeadlineSeconds"]
        return Outcome("TIMEOUT", code, f"{_name(pod)} ran past its time limit of {limit} s")
    if "deletionTimestamp" in pod["metadata"] or status.get("reason"):
        detail = _tell(_condition(pod, "DisruptionTarget") or status) or "it was deleted"
        return Outcome("KILLED", code, f"{_name(pod)} was killed: {detail}")
    if code in _KILLED_CODES:
        return Outcome("KILLED", code, f"{_name(pod)} was killed: {_tell(ended)}, exit code {code}")
    if ended.get("reason") != "Error":
        return Outcome("FAILED", code, f"{_name(pod)} failed: {_tell(ended)}")
    return Outcome("FAILED", code)  # As under other schedulers, the test judges an exit code.


def judge(job: Object | None, pods: list[Object]) -> Outcome | None:
    """None while it goes on."""
    if job is None or "deletionTimestamp" in job["metadata"]:
        return Outcome("KILLED", cause="the job was deleted")
    # Once one pod fails, Kubernetes deletes the others.
    failed = [pod for pod in pods if phase(pod) == "Failed"]
    if failed:
        return _judge_failed(min(failed, key=lambda pod: "deletionTimestamp" in pod["metadata"]))
    for pod in pods:
        if any(waiting.get("reason") in _HOPELESS for waiting in _states(pod, "waiting")):
            return Outcome("BLOCKED", cause=find_obstacle(pod))
    if failure := _condition(job, "Failed"):
        is_lost = failure.get("reason") == "BackoffLimitExceeded"
        return Outcome(
            "KILLED", cause="a pod was killed: it was deleted" if is_lost else _tell(failure)
        )
    return Outcome("COMPLETED", 0) if _condition(job, "Complete") else None
