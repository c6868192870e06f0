"""The calls to Kubernetes that the scheduler makes, in plain dictionaries and with retries."""

import json
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from syclone._core import Error

Object = dict[str, Any]

_REQUEST_SECONDS = 30
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class ApiError(Error):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        return not self.status or self.status in (408, 429) or self.status >= 500


def _explain(error: Any) -> ApiError:
    try:
        reason = json.loads(error.body)["message"]
    except (TypeError, ValueError, KeyError):
        reason = error.reason
    return ApiError(f"Kubernetes answered {error.status}: {reason}", error.status)


def _connect(context: str | None) -> tuple[Any, str | None]:
    """Also gives the context's namespace, or within a pod the pod's."""
    settings = client.Configuration()
    try:
        config.load_kube_config(context=context, client_configuration=settings)
        contexts, current = config.list_kube_config_contexts()
        chosen = next((each for each in contexts if each["name"] == context), current)
    except config.ConfigException as error:
        try:
            if context:
                raise
            config.load_incluster_config(settings)
            chosen = {"context": {"namespace": _OWN_NAMESPACE.read_text().strip()}}
        except (config.ConfigException, OSError):
            raise ApiError(f"cannot configure the Kubernetes client: {error}", 400) from None
    settings.retries = False
    return client.ApiClient(settings), chosen["context"].get("namespace")


class Api:
    def __init__(self, context: str | None, namespace: str | None, retry_seconds: float) -> None:
        connection, usual = _connect(context)
        self._batch, self._core = client.BatchV1Api(connection), client.CoreV1Api(connection)
        self._network = client.NetworkingV1Api(connection)
        self._namespace, self._retry_seconds = namespace or usual or "default", retry_seconds

    def _call(self, method: Callable[..., Any], **arguments: Any) -> bytes:
        deadline, pause = time.monotonic() + self._retry_seconds, 0.25
        while True:
            try:
                reply = method(
                    **arguments, _preload_content=False, _request_timeout=_REQUEST_SECONDS
                )
                return bytes(reply.data)
            except client.ApiException as error:
                failure = _explain(error)
            except urllib3.exceptions.HTTPError as error:
                failure = ApiError(f"cannot reach Kubernetes: {error}")
            if not failure.may_pass or time.monotonic() + pause > deadline:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause, 8)

    def _list(self, method: Callable[..., Any], **selectors: str) -> list[Object]:
        return list(json.loads(self._call(method, namespace=self._namespace, **selectors))["items"])

    def jobs(self, labels: str) -> list[Object]:
        return self._list(self._batch.list_namespaced_job, label_selector=labels)

    def pods(self, labels: str) -> list[Object]:
        return self._list(self._core.list_namespaced_pod, label_selector=labels)

    def nodes(self) -> list[Object]:
        return list(json.loads(self._call(self._core.list_node))["items"])

    def warnings(self, subject: Object) -> list[str]:
        """Empty for a user who may not read events."""
        fields = f"type=Warning,involvedObject.uid={subject['metadata']['uid']}"
        try:
            events = self._list(self._core.list_namespaced_event, field_selector=fields)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            return []
        return [f"{event.get('reason')}: {event.get('message')}" for event in events]

    def log(self, pod: Object, container: str) -> bytes:
        """Empty if the container never ran, or has gone."""
        try:
            return self._call(
                self._core.read_namespaced_pod_log,
                name=pod["metadata"]["name"],
                namespace=self._namespace,
                container=container,
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
                raise
            return b""

    def create(self, job: Object, labels: str) -> Object:
        """Gives it as stored. `labels` select it alone."""
        method = self._batch.create_namespaced_job
        try:
            return dict(json.loads(self._call(method, namespace=self._namespace, body=job)))
        except ApiError as error:
            # An earlier try may have succeeded, and its answer been lost.
            if error.status != HTTPStatus.CONFLICT or not (found := self.jobs(labels)):
                raise
            return found[0]

    def create_policy(self, policy: Object) -> None:
        """Its name is random, so one that exists is from an earlier try."""
        method = self._network.create_namespaced_network_policy
        try:
            self._call(method, namespace=self._namespace, body=policy)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    def delete(self, job: Object) -> None:
        """Its pods go first. Another job that has since taken its name stays."""
        options = {
            "propagationPolicy": "Foreground",
            "preconditions": {"uid": job["metadata"]["uid"]},
        }
        try:
            self._call(
                self._batch.delete_namespaced_job,
                name=job["metadata"]["name"],
                namespace=self._namespace,
                body=options,
            )
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
