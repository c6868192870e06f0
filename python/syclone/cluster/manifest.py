"""Writes a ReFrame job as a Kubernetes Job."""

import copy
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from syclone._core import Error
from syclone.cluster import mpi
from syclone.cluster.api import Object
from syclone.cluster.layout import Layout
from syclone.cluster.request import Options, Settings

JOB_LABEL = "syclone-job"
SESSION_LABEL = "syclone-session"

_MAX_TEMPLATE_BYTES = 1 << 20

#: Kubernetes would mix the two streams, and loses a log with its pod.
_WRAPPER = 'task=${JOB_COMPLETION_INDEX:-0}; exec bash "${@:2}" >"$0.$task" 2>"$1.$task"'


def name_for(job_name: str, token: str) -> str:
    """Leaves room for what Kubernetes appends for a pod."""
    slug = re.sub("[^a-z0-9]+", "-", job_name.lower())[:32].strip("-")
    return f"{slug or 'rfm'}-{token}"


def _as_job(template: Any) -> Object:
    """Takes a Job, a Pod, or a pod's template."""
    if not isinstance(template, Mapping) or not isinstance(template.get("spec"), Mapping):
        raise Error("the template has no spec: expected a Job, a Pod or a pod's template")
    found = copy.deepcopy(dict(template))
    kind = found.pop("kind", "Pod")
    found.pop("apiVersion", None)
    if kind not in ("Job", "Pod"):
        raise Error(f"the template is a {kind}: expected a Job, a Pod or a pod's template")
    return found if kind == "Job" else {"spec": {"template": found}}


def _read_template(path: Path) -> Any:
    try:
        if path.stat().st_size > _MAX_TEMPLATE_BYTES:
            raise Error(f"the template '{path}' is past the limit of 1 MiB")
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise Error(f"cannot read the template '{path}': {error}") from None


def _merge(base: Any, top: Any, key: str = "") -> Any:
    """Lists add up, except that the first containers are one, and that a command is replaced."""
    if isinstance(base, dict) and isinstance(top, dict):
        return base | {name: _merge(base.get(name), value, name) for name, value in top.items()}
    if not (isinstance(base, list) and isinstance(top, list) and base and top):
        return base if top is None else top
    if key == "containers":
        return [_merge(base[0], top[0]), *base[1:], *top[1:]]
    return top if key in ("command", "args") else base + top


def _resources(job: Any, options: Options, settings: Settings) -> Object:
    own = Layout.of(job).tasks_per_pod
    requests, limits = {}, {}
    if job.num_cpus_per_task:
        requests["cpu"] = limits["cpu"] = str(own * job.num_cpus_per_task)
    if options.memory:
        size = re.fullmatch(r"([0-9]+)([kMGT]|[KMGT]i)?", options.memory)
        if not size:
            raise Error(f"the memory is {options.memory!r}: expected a size such as 512Mi or 4G")
        requests["memory"] = limits["memory"] = f"{own * int(size[1])}{size[2] or ''}"
    if options.gpus_per_node:
        sharers = job.num_tasks_per_node or own
        limits[settings.gpu_resource] = str(math.ceil(options.gpus_per_node * own / sharers))
    return {"requests": requests, "limits": limits}


def _affinity(job: Any, token: str) -> Object:
    required, affinity = "requiredDuringSchedulingIgnoredDuringExecution", dict[str, Any]()
    if job.pin_nodes:
        names = ({"key": "metadata.name", "operator": "In", "values": [x]} for x in job.pin_nodes)
        terms = [{"matchFields": [name]} for name in names]
        affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": terms}}
    layout = Layout.of(job)
    if layout.pods > 1 and job.num_tasks_per_node == layout.tasks_per_pod:
        others = {"matchLabels": {JOB_LABEL: token}}
        term = {"labelSelector": others, "topologyKey": "kubernetes.io/hostname"}
        affinity["podAntiAffinity"] = {required: [term]}
    return affinity


def _defaults(job: Any, settings: Settings, stage_root: str) -> Object:
    """What a template may replace."""
    root = settings.stage_root or stage_root
    if not Path(job.workdir).is_relative_to(root):
        raise Error(f"the stage folder '{job.workdir}' is not within the stage_root '{root}'")
    volume = settings.stage_volume or {"hostPath": {"path": root, "type": "Directory"}}
    container = {
        "name": "test",
        "image": settings.image,
        "workingDir": job.workdir,
        "volumeMounts": [{"name": "reframe-stage", "mountPath": root}],
    }
    pod = {
        "containers": [container],
        "volumes": [{"name": "reframe-stage", **volume}],
        # The stage folder is the user's, who must also be able to clean it up.
        "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()},
        "terminationGracePeriodSeconds": 5,
    }
    # Should ReFrame be killed outright, Kubernetes removes the job a day after its end.
    return {"spec": {"ttlSecondsAfterFinished": 24 * 3600, "template": {"spec": pod}}}


def _demands(job: Any, options: Options, settings: Settings, labels: dict[str, str]) -> Object:
    """What a template may not replace."""
    pods, token = Layout.of(job).pods, labels[JOB_LABEL]
    container = {
        "image": options.image,
        "resources": _resources(job, options, settings),
        "env": [{"name": "JOB_COMPLETION_COUNT", "value": str(pods)}],
    }
    pod = {
        "containers": [container],
        "restartPolicy": "Never",
        "nodeSelector": options.selector,
        "affinity": _affinity(job, token),
        # A pod's deadline, unlike a job's, leaves out the time in the queue.
        "activeDeadlineSeconds": math.ceil(job.time_limit) if job.time_limit else None,
    }
    indexed = {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
    metadata = {"labels": labels, "annotations": {"syclone-test": job.name}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name_for(job.name, token), **metadata},
        "spec": {"backoffLimit": 0, "template": {"metadata": metadata, "spec": pod}}
        | (indexed if pods > 1 else {}),
    }


def _start_script(container: Object, job: Any, token: str) -> None:
    layout, words = Layout.of(job), [job.script_filename]
    if layout.spans_pods:
        words = [*mpi.Rendezvous(job.workdir, token).command(layout.tasks_per_pod), *words]
        container["env"].append(mpi.ADDRESS)
    # Kubernetes would expand $(NAME) in them.
    words = [word.replace("$", "$$") for word in (job.stdout, job.stderr, *words)]
    container["command"] = ["bash", "-c", _WRAPPER, *words]


def write(
    job: Any, options: Options, settings: Settings, labels: dict[str, str], stage_root: str
) -> Object:
    manifest: Object = _defaults(job, settings, stage_root)
    if settings.pod_template:
        manifest = _merge(manifest, _as_job(settings.pod_template))
    if options.template:
        manifest = _merge(manifest, _as_job(_read_template(Path(job.workdir, options.template))))
    manifest = _merge(manifest, _demands(job, options, settings, labels))
    container = manifest["spec"]["template"]["spec"]["containers"][0]
    if not container["image"]:
        raise Error("there is no image: name one in the partition's settings, or with --image")
    if str(container["image"]).startswith("localhost/"):
        # It is in no registry, yet Kubernetes would always pull the tag `latest`.
        container.setdefault("imagePullPolicy", "IfNotPresent")
    if "command" not in container and "args" not in container:
        _start_script(container, job, labels[JOB_LABEL])
    elif Layout.of(job).spans_pods:
        raise Error(
            "a template's own command cannot span pods with MPI: remove it, or num_tasks_per_node"
        )
    return dict(manifest)
