"""The scheduler on a real Kubernetes: start.py kubernetes python -m pytest THIS_FILE"""

import json
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from kubernetes import client, config
from running import HERE, finish, start

CHECKS = HERE / "ordinary.py"
SYSTEM = "kubernetes:plain"


@pytest.fixture(scope="module")
def cluster():
    """It holds someone else's job, which must outlast all tests."""
    config.load_kube_config()
    batch, core = client.BatchV1Api(), client.CoreV1Api()
    pod = {"restartPolicy": "Never", "containers": [{"name": "other", "image": "other"}]}
    job = {"metadata": {"name": "rfm-other"}, "spec": {"suspend": True, "template": {"spec": pod}}}
    batch.create_namespaced_job("default", job)
    return batch, core


def assert_nothing_left(cluster):
    batch, core = cluster
    assert [job.metadata.name for job in batch.list_namespaced_job("default").items] == [
        "rfm-other"
    ]
    assert core.list_namespaced_pod("default").items == []


@pytest.fixture(scope="module")
def outcomes(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / 'it\'s "a" (folder)'
    cases, printed = finish(start(folder, SYSTEM, CHECKS, "-x", "endless"), folder)
    assert "may be left" not in printed
    assert_nothing_left(cluster)
    return {case["case"]: case for case in cases.values()}


def read(case, name):
    return Path(
        case["outputdir"] if case["result"] == "pass" else case["stagedir"], name
    ).read_text()


def test_output_and_files_come_back(outcomes):
    case = outcomes["hello"]
    assert (case["result"], case["job_exitcode"]) == ("pass", 0)
    assert [read(case, name) for name in ("rfm_job.out", "rfm_job.err", "note")] == [
        "hello\n",
        "aside\n",
        "kept\n",
    ]
    assert case["job_nodelist"] in (["node-1"], ["node-2"])


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("tasks", "hello 0/3\nhello 1/3\nhello 2/3\n"),
        ("every node", "hello\nhello\n"),
        ("manifest", "hello from a manifest\n"),
        ('it\'s "a" $(name)', '/it\'s "a" (folder)/stage/'),
    ],
)
def test_what_passes(outcomes, name, output):
    assert outcomes[name]["result"] == "pass", outcomes[name]["fail_reason"]
    assert output in read(outcomes[name], "rfm_job.out")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("failing", "the exit code is 3"),
        ("one task fails", "the exit code is 7"),
        ("killed", "was killed: Error, exit code 137"),
        ("slow", "ran past its time limit of 15 s"),
        ("no image", 'ErrImageNeverPull: Container image "localhost/missing:1" is not present'),
        ("no registry", "localhost:1/missing:1"),
        ("no node", "cannot be scheduled: 0/2 nodes are available: 2 node(s) didn't match"),
        ("no gpu", "Insufficient nvidia.com/gpu"),
        ("no memory", "Insufficient memory"),
        ("no cores", "Insufficient cpu"),
        ("no volume", 'configmap "gone" not found'),
        ("refused", "Kubernetes answered 422"),
        ("misspelt", "unknown job option '--gpu=1'"),
    ],
)
def test_what_fails_names_the_cause(outcomes, name, cause):
    assert outcomes[name]["result"] == "fail"
    assert cause in outcomes[name]["fail_reason"]
    if name in ("failing", "killed", "slow"):
        assert read(outcomes[name], "rfm_job.out") == "hello\n"


def wait_until_running(core):
    for _ in range(600):
        if pods := core.list_namespaced_pod("default", field_selector="status.phase=Running").items:
            return pods[0].metadata.name
        time.sleep(0.1)
    pytest.fail("no pod came to run")


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "deleted pod"])
def test_an_end_from_outside_leaves_nothing(cluster, tmp_path, how):
    process = start(tmp_path, SYSTEM, CHECKS, "-n", "endless")
    pod = wait_until_running(cluster[1])
    if how == "deleted pod":
        cluster[1].delete_namespaced_pod(pod, "default")
    else:
        process.send_signal(signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)
    printed = process.communicate(timeout=90)[0]
    assert process.returncode != 0
    assert ("was killed: it was deleted" if how == "deleted pod" else "ABORT") in printed
    assert_nothing_left(cluster)


def test_a_signal_whose_exception_is_swallowed_still_ends_the_job(cluster, tmp_path):
    process = start(tmp_path, SYSTEM, CHECKS, "-n", "endless", SWALLOWS_SIGTERM="1")
    assert "ABORT" in process.communicate(timeout=90)[0]
    assert_nothing_left(cluster)


def relay(listener):
    """Drops every other connection to the API server, and cuts the rest short."""

    def pump(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def carry(near):
        with near, socket.create_connection(("127.0.0.1", 6443)) as far, suppress(OSError):
            for pair in ((near, far), (far, near)):
                threading.Thread(target=pump, args=pair, daemon=True).start()
            time.sleep(0.7)
            near.shutdown(socket.SHUT_RDWR)

    with suppress(OSError):
        while True:
            listener.accept()[0].close()
            threading.Thread(target=carry, args=listener.accept()[:1], daemon=True).start()


def test_passing_errors_are_retried_and_lasting_ones_reported(cluster, tmp_path):
    access = json.loads(Path(config.KUBE_CONFIG_DEFAULT_LOCATION).read_text())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        access["clusters"][0]["cluster"]["server"] = (
            f"https://127.0.0.1:{listener.getsockname()[1]}"
        )
        (tmp_path / "access").write_text(json.dumps(access))
        through = {"KUBECONFIG": str(tmp_path / "access")}
        cases, printed = finish(
            start(tmp_path / "a", SYSTEM, CHECKS, "-n", "hello", **through), tmp_path / "a"
        )
        assert [case["result"] for case in cases.values()] == ["pass"], printed
        listener.shutdown(socket.SHUT_RDWR)
    process = start(
        tmp_path / "b",
        SYSTEM,
        CHECKS,
        "-n",
        "hello",
        MORE_SETTINGS='{"retry_seconds": 1}',
        **through,
    )
    assert "cannot reach Kubernetes" in finish(process, tmp_path / "b")[1]
    assert_nothing_left(cluster)
