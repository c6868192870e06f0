"""Runs ReFrame's jobs as Kubernetes Jobs."""

import contextlib
import functools
import secrets
import shutil
import signal
import time
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from reframe.core import runtime
from reframe.core.backends import register_scheduler
from reframe.core.exceptions import ForceExitError, JobBlockedError, JobError, JobSchedulerError
from reframe.core.logging import getlogger
from reframe.core.schedulers import AlwaysIdleNode, Job, JobScheduler

from syclone._core import Error
from syclone.cluster import manifest, mpi, status
from syclone.cluster.api import Api, ApiError, Object
from syclone.cluster.layout import Layout
from syclone.cluster.manifest import JOB_LABEL, SESSION_LABEL
from syclone.cluster.request import Options, Settings
from syclone.cluster.status import Outcome
from syclone.files import replacing

_POLL_SECONDS = 0.5
_DELETION_SECONDS = 60


class _Job(Job):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.token = secrets.token_hex(6)
        # It may be relative to the current folder, which is another one at submission.
        self.stage_root = runtime.runtime().stage_prefix
        self.blocked_since: float | None = None
        self.is_over = False

    @property
    def labels(self) -> str:
        return f"{JOB_LABEL}={self.token}"

    @property
    def rendezvous(self) -> mpi.Rendezvous:
        return mpi.Rendezvous(self.workdir, self.token)

    def read_options(self) -> Options:
        return Options.read([*self.sched_access, *self.options, *self.cli_options])


class _Node(AlwaysIdleNode):
    def __init__(self, node: Object) -> None:
        super().__init__(node["metadata"]["name"])
        self.labels = node["metadata"].get("labels", {})


@contextlib.contextmanager
def _as_reframe_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise JobSchedulerError(str(error)) from None


def _repeat_lost_exit() -> None:
    """On SIGTERM, ReFrame raises an ordinary exception and ignores all signals from then on.

    Logging, a finaliser or any `except Exception` may swallow that, and the jobs would run on.
    """
    if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        raise ForceExitError("received a signal to end")


def _belonging_to(job: _Job, objects: list[Object]) -> list[Object]:
    return [each for each in objects if each["metadata"]["labels"].get(JOB_LABEL) == job.token]


def _is_at_work(job: _Job, pods: list[Object]) -> bool:
    """An MPI job that lacks a pod only waits, and will make no room."""
    layout = Layout.of(job)
    running = sum(status.phase(pod) == "Running" for pod in _belonging_to(job, pods))
    return running >= (layout.pods if layout.spans_pods else 1)


@register_scheduler("kubernetes")
class KubernetesScheduler(JobScheduler):
    """Runs each of ReFrame's jobs as a Kubernetes Job. Only ReFrame calls its methods."""

    def __init__(self) -> None:
        self._given = self.get_option("kubernetes") or {}
        self._session = secrets.token_hex(6)

    @functools.cached_property
    def _settings(self) -> Settings:
        return Settings.read(self._given)

    @functools.cached_property
    def _api(self) -> Api:
        return Api(self._settings.context, self._settings.namespace, self._settings.retry_seconds)

    def make_job(self, *arguments: Any, **options: Any) -> _Job:
        return _Job(*arguments, **options)

    def emit_preamble(self, job: _Job) -> list[str]:
        return []

    @_as_reframe_errors()
    def allnodes(self) -> list[_Node]:
        return [_Node(node) for node in self._api.nodes() if status.is_ready(node)]

    @_as_reframe_errors()
    def filternodes(self, job: _Job, nodes: Iterable[_Node]) -> list[_Node]:
        wanted = job.read_options().selector.items()
        return [node for node in nodes if wanted <= node.labels.items()]

    def is_node_avail(self, node: _Node) -> bool:
        return True

    @_as_reframe_errors()
    def submit(self, job: _Job) -> None:
        labels = {JOB_LABEL: job.token, SESSION_LABEL: self._session}
        written = manifest.write(job, job.read_options(), self._settings, labels, job.stage_root)
        api, spans_pods = self._api, Layout.of(job).spans_pods
        if spans_pods:
            job.rendezvous.prepare()
        # With its name, it can be cancelled even while the call is under way.
        job._jobid, job._state, job._submit_time = (
            written["metadata"]["name"],
            "PENDING",
            time.time(),
        )
        created = None
        try:
            created = api.create(written, job.labels)
            if spans_pods:
                self._isolate(created, labels)
                job.rendezvous.release()
        except ApiError as error:
            job.is_over = True
            if created or error.may_pass:
                self._remove([job])
            job.rendezvous.remove()
            raise

    def _isolate(self, created: Object, labels: dict[str, str]) -> None:
        if not self._settings.network_policy:
            return
        try:
            self._api.create_policy(mpi.network_policy(created, labels))
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            advice = "get that right, or set network_policy to False to leave MPI's ports open"
            raise ApiError(f"{error}: {advice}", error.status) from None

    def poll(self, *given: _Job | None) -> None:
        jobs = [job for job in given if job is not None and job.jobid and not job.is_over]
        if not jobs:
            return
        _repeat_lost_exit()
        try:
            labels = f"{SESSION_LABEL}={self._session}"
            objects, pods = self._api.jobs(labels), self._api.pods(labels)
            is_busy = {job.token for job in jobs if _is_at_work(job, pods)}
            for job in jobs:
                found, own = next(iter(_belonging_to(job, objects)), None), _belonging_to(job, pods)
                outcome = status.judge(found, own)
                if outcome is None and found is not None:
                    outcome = self._watch_start(job, found, own, bool(is_busy - {job.token}))
                if outcome is not None:
                    self._end(job, outcome, own)
        except ApiError as error:  # ReFrame would end the session, and not just these tests.
            lost = [job for job in jobs if not job.is_over]
            self._remove(lost)
            for job in lost:
                self._conclude(job, Outcome("LOST", cause=str(error)))

    def _watch_start(
        self, job: _Job, found: Object, pods: list[Object], others_run: bool
    ) -> Outcome | None:
        """Gives up on a job that something has kept from starting for too long."""
        waiting = [pod for pod in pods if status.phase(pod) == "Pending"]
        if pods and not waiting and len(pods) >= Layout.of(job).pods:
            job._state = "RUNNING"
            return None
        obstacles = [status.find_obstacle(pod) for pod in waiting]
        cause = next(filter(None, obstacles), None)
        if cause is None and (warnings := self._api.warnings(waiting[0] if waiting else found)):
            cause = f"it cannot start: {warnings[-1]}"
        now = time.time()
        if job.max_pending_time and now - job.submit_time > job.max_pending_time:
            return Outcome(
                "BLOCKED", cause=f"past the maximum pending time; {cause or 'it has not started'}"
            )
        # Waiting for the session's own jobs to make room is no fault.
        if cause is None or (others_run and any(map(status.is_queued, waiting))):
            job.blocked_since = None
            return None
        job.blocked_since = job.blocked_since or now
        is_patient = now - job.blocked_since < self._settings.blocked_seconds
        return None if is_patient else Outcome("BLOCKED", cause=cause)

    def _end(self, job: _Job, outcome: Outcome, pods: list[Object]) -> None:
        pods = sorted(pods, key=lambda pod: pod["metadata"]["name"])
        job._nodelist = sorted(
            {pod["spec"]["nodeName"] for pod in pods if pod["spec"].get("nodeName")}
        )
        started = (pod for pod in pods if status.phase(pod) != "Pending")
        log = b"".join(self._api.log(pod, pod["spec"]["containers"][0]["name"]) for pod in started)
        self._remove([job])
        self._conclude(job, outcome, log)

    def _conclude(self, job: _Job, outcome: Outcome, log: bytes = b"") -> None:
        """Joins the tasks' output in their order. A template's own command has only a log."""
        for name, rest in ((job.stdout, log), (job.stderr, b"")):
            path = Path(job.workdir, name)
            parts = [
                x for x in path.parent.iterdir() if x.stem == path.name and x.suffix[1:].isdecimal()
            ]
            with replacing(path) as whole:
                for part in sorted(parts, key=lambda part: int(part.suffix[1:])):
                    with part.open("rb") as source:
                        shutil.copyfileobj(source, whole)
                whole.write(rest)
            for part in parts:
                part.unlink()
        job.rendezvous.remove()
        job._state, job._exitcode, job.is_over = outcome.state, outcome.exit_code, True
        if outcome.cause:
            kind = JobBlockedError if outcome.state == "BLOCKED" else JobError
            job._exception = kind(outcome.cause, job.jobid)

    def _remove(self, jobs: list[_Job]) -> None:
        """Deletes them, and waits until they and their pods are gone."""
        labels = f"{JOB_LABEL} in ({','.join(job.token for job in jobs)})"
        deadline = time.monotonic() + _DELETION_SECONDS
        try:
            while jobs and (left := self._api.jobs(labels)):
                if time.monotonic() > deadline:
                    raise ApiError("their pods are slow to end")
                for each in left:
                    if "deletionTimestamp" not in each["metadata"]:
                        self._api.delete(each)
                time.sleep(_POLL_SECONDS / 5)
        except ApiError as error:
            getlogger().warning(f"the jobs with the labels '{labels}' may be left: {error}")

    def cancel(self, job: _Job) -> None:
        self.cancel_many([job])

    def cancel_many(self, jobs: Iterable[_Job]) -> None:
        going = [job for job in jobs if job.jobid and not job.is_over]
        self._remove(going)
        for job in going:
            self._conclude(job, Outcome("CANCELLED"))

    def wait(self, job: _Job) -> None:
        while not job.is_over:
            self.poll(job)
            time.sleep(0 if job.is_over else _POLL_SECONDS)

    def finished(self, job: _Job) -> bool:
        return job.is_over
