"""MPI across pods, and ReFrame within one: start.py kubernetes python -m pytest THIS_FILE"""

import json
import signal
from pathlib import Path

import pytest
import site_config
import weights
from daemons import wait_for
from kubernetes import client, config
from running import HERE, command, finish, start

CHECKS = HERE / "spanning.py"
SYSTEM = "kubernetes:nodes"


@pytest.fixture(scope="module")
def core():
    config.load_kube_config()
    return client.CoreV1Api()


def policies():
    return client.NetworkingV1Api().list_network_policy_for_all_namespaces().items


@pytest.fixture(scope="module")
def outcomes(core, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / 'it\'s "a": [$$folder]'
    process = start(folder, SYSTEM, CHECKS, "-x", "endless", "--keep-stage-files")
    cases = finish(process, folder)[0]
    assert core.list_namespaced_pod("default").items == []
    assert not list(folder.rglob(".mpi-*"))
    return {case["case"]: case for case in cases.values()}


def stage_of(case):
    assert case["result"] == "pass", Path(case["stagedir"], "rfm_job.err").read_text()
    return Path(case["outputdir"].replace("/output/", "/stage/"))


@pytest.mark.parametrize("mpi", ["open mpi", "mpich"])
def test_two_pods_give_the_weights_of_one_rank(outcomes, tmp_path, mpi):
    folder = stage_of(outcomes[mpi])
    weights.assert_all_have(weights.train_alone(tmp_path), folder, 2)
    pods = [(folder / f"{rank} of 2.host").read_text() for rank in range(2)]
    assert pods == [f"{outcomes[mpi]['jobid']}-{index}" for index in range(2)]
    assert outcomes[mpi]["job_nodelist"] == ["node-1", "node-2"]


def test_ranks_fill_the_pods_and_get_the_scripts_variables(outcomes):
    lines = (stage_of(outcomes["uneven, twice"]) / "rfm_job.out").read_text().splitlines()
    assert sorted(lines) == [f'{place} a "$(b)" c' for place in ("0 0", "1 0", "2 1")]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a far rank fails", "the exit code is 7"),
        ("too few nodes", "didn't match pod anti-affinity rules"),
        ("too few nodes as well", "didn't match pod anti-affinity rules"),
        ("own command", "own command cannot span pods"),
    ],
)
def test_what_fails_across_pods_names_the_cause(outcomes, name, cause):
    assert cause in outcomes[name]["fail_reason"]


def test_a_host_outside_the_job_is_refused(outcomes):
    complaint = Path(outcomes["no such pod"]["stagedir"], "rfm_job.err").read_text()
    assert "is not the address of a pod of this job" in complaint


def test_a_policy_admits_only_the_jobs_pods_and_goes_with_them(core, tmp_path):
    """This cluster stores the policy, but has nothing that enforces it."""

    def running():
        return core.list_namespaced_pod("default", field_selector="status.phase=Running").items

    process = start(tmp_path, SYSTEM, CHECKS, "-n", "endless")
    wait_for("the pods", lambda: len(running()) == 2)
    (policy,) = (each.spec for each in policies())
    (rule,) = policy.ingress
    assert [peer.pod_selector for peer in rule._from] == [policy.pod_selector]
    chosen = policy.pod_selector.match_labels
    assert "syclone-job" in chosen
    assert all(chosen.items() <= pod.metadata.labels.items() for pod in running())
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=90)
    wait_for("the policy's end", lambda: not policies())
    assert not running()
    assert not list(tmp_path.rglob(".mpi-*"))


def test_the_suite_spans_nodes(tmp_path):
    options = ["-t", "small", "-n", "AllReduce.*ranks=4"]
    process = start(tmp_path, SYSTEM, HERE.parents[1] / "cluster/checks", *options)
    cases, printed = finish(process, tmp_path)
    (case,) = cases.values()
    assert (case["result"], case["job_nodelist"]) == ("pass", ["node-1", "node-2"]), printed


def run_in_pod(core, namespace, rights, folder, **settings):
    """Runs ReFrame as an account that has `rights` in a new namespace, and none elsewhere."""
    core.create_namespace({"metadata": {"name": namespace}})
    named, access = {"metadata": {"name": "reframe"}}, client.RbacAuthorizationV1Api()
    core.create_namespaced_service_account(namespace, named)
    rules = [{"apiGroups": [x], "resources": [y], "verbs": z.split()} for x, y, z in rights]
    access.create_namespaced_role(namespace, named | {"rules": rules})
    binding = {
        "roleRef": {"kind": "Role", "name": "reframe"},
        "subjects": [{"kind": "ServiceAccount", "name": "reframe"}],
    }
    access.create_namespaced_role_binding(namespace, named | binding)
    environment = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": "6443",
        "HOME": str(folder),
        "MORE_SETTINGS": json.dumps(settings),
        "RFM_POLL_RATE_MIN": "2",
    }
    container = {
        "name": "reframe",
        "image": site_config.copied["KUBERNETES"]["kubernetes"]["image"],
        "imagePullPolicy": "Never",
        "command": list(map(str, command(folder, SYSTEM, CHECKS, "-n", "uneven"))),
        "workingDir": str(folder),
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "volumeMounts": [
            *site_config.container["volumeMounts"],
            {"name": "stage", "mountPath": str(folder)},
        ],
    }
    pod = {
        "containers": [container],
        "volumes": [
            *site_config.pod["volumes"],
            {"name": "stage", "hostPath": {"path": str(folder)}},
        ],
        "serviceAccountName": "reframe",
        "restartPolicy": "Never",
        "hostNetwork": True,  # The API server listens on loopback.
    }
    core.create_namespaced_pod(namespace, named | {"spec": pod})
    wait_for(
        "ReFrame's end",
        lambda: (
            core.read_namespaced_pod("reframe", namespace).status.phase in ("Succeeded", "Failed")
        ),
    )
    assert (folder / "report.json").exists(), core.read_namespaced_pod_log("reframe", namespace)
    assert client.BatchV1Api().list_namespaced_job(namespace).items == []
    (case,) = json.loads((folder / "report.json").read_text())["runs"][0]["testcases"]
    return case


#: As docs/clusters.md lists them.
RIGHTS = [
    ("batch", "jobs", "create list delete"),
    ("", "pods", "list"),
    ("", "pods/log", "get"),
    ("networking.k8s.io", "networkpolicies", "create"),
]


def test_within_a_pod_its_namespace_and_few_rights_serve(core, tmp_path):
    case = run_in_pod(core, "team", RIGHTS, tmp_path)
    assert case["result"] == "pass", case["fail_reason"]


def test_without_the_right_to_isolate_them_no_ranks_start(core, tmp_path):
    case = run_in_pod(core, "guests", RIGHTS[:-1], tmp_path)
    assert "set network_policy to False" in case["fail_reason"]
    assert not any(path.read_text() for path in tmp_path.rglob("rfm_job.out*"))


def test_a_site_may_do_without_the_policy(core, tmp_path):
    case = run_in_pod(core, "trusting", RIGHTS[:-1], tmp_path, network_policy=False)
    assert case["result"] == "pass", case["fail_reason"]
