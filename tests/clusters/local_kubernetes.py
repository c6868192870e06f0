"""A Kubernetes of two nodes, whose pods have networks of their own."""

import hashlib
import json
import multiprocessing
import os
import tarfile
from pathlib import Path

from daemons import flags, run, serve, wait_for

#: Kubernetes takes no node at 127.x. These are reserved for documentation, and put on loopback.
NODES = {"node-1": "192.0.2.1", "node-2": "192.0.2.2"}
POD_SUBNETS = {"node-1": "198.51.100.0/25", "node-2": "198.51.100.128/25"}

#: The name that cluster/config.py expects.
IMAGE = "localhost/syclone:latest"


def write_image(path):
    """It only sleeps. Pods mount the machine's /usr, to which its other folders lead."""
    with tarfile.open("layer.tar", "w") as layer:
        layer.add(Path("/bin/busybox").resolve(), "sleep")
        for name in ("bin", "lib", "lib64", "sbin", "tmp"):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
            if name != "tmp":
                entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{name}"
            layer.addfile(entry)
    digest = hashlib.sha256(Path("layer.tar").read_bytes()).hexdigest()
    description = {
        "os": "linux",
        "architecture": "amd64",
        "config": {"Cmd": ["/sleep", "1000000"], "Env": [f"PATH={os.environ['PATH']}"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    Path("image.json").write_text(json.dumps(description))
    Path("manifest.json").write_text(
        json.dumps([{"Config": "image.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}])
    )
    with tarfile.open(path, "w") as archive:
        for name in ("manifest.json", "image.json", "layer.tar"):
            archive.add(name)


def start_control_plane(state):
    """One certificate is the authority's, the server's and the administrator's."""
    key, certificate = state / "key.pem", state / "certificate.pem"
    subject = ["-subj", "/O=system:masters/CN=tests", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "genrsa", "-out", key)
    run("openssl", "req", "-x509", "-key", key, "-out", certificate, *subject)
    access = {
        "current-context": "tests",
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "tests"}}],
        "clusters": [
            {
                "name": "tests",
                "cluster": {
                    "server": "https://127.0.0.1:6443",
                    "certificate-authority": str(certificate),
                },
            }
        ],
        "users": [
            {
                "name": "tests",
                "user": {"client-certificate": str(certificate), "client-key": str(key)},
            }
        ],
    }
    Path(os.environ["KUBECONFIG"]).write_text(
        json.dumps({"apiVersion": "v1", "kind": "Config"} | access)
    )
    serve("etcd", "--unsafe-no-fsync")
    serve(
        "kube-apiserver",
        *flags(
            etcd_servers="http://127.0.0.1:2379",
            bind_address="127.0.0.1",
            advertise_address=NODES["node-1"],
            authorization_mode="RBAC",
            client_ca_file=certificate,
            tls_cert_file=certificate,
            tls_private_key_file=key,
            kubelet_client_certificate=certificate,
            kubelet_client_key=key,
            kubelet_preferred_address_types="InternalIP",
            service_account_issuer="https://tests",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
        ),
    )
    from kubernetes import client, config

    config.load_kube_config(os.environ["KUBECONFIG"])
    core = client.CoreV1Api()
    wait_for("the API server", lambda: core.read_namespace("default"))
    common = flags(kubeconfig=os.environ["KUBECONFIG"], secure_port=0, leader_elect="false")
    serve("kube-scheduler", *common)
    serve(
        "kube-controller-manager",
        *common,
        *flags(root_ca_file=certificate, flex_volume_plugin_dir=state / "plugins"),
    )
    return core, certificate


def start_node(state, name, certificate):
    """containerd and the kubelet have fixed paths, so each node needs mounts of its own."""
    home = state / name
    home.mkdir()
    os.chdir(home)
    os.unshare(os.CLONE_NEWNS)
    run("mount", "--make-rprivate", "/")
    for folder in ("/run", "/var/lib", "/var/log", "/dev/shm"):
        own = home / "mounts" / folder.strip("/")
        own.mkdir(parents=True)
        run("mount", *(("--bind", own) if "var" in folder else ("-t", "tmpfs", "none")), folder)
    run("mount", "--make-rshared", "/")

    Path("networks").mkdir()
    addresses = {
        "type": "host-local",
        "subnet": POD_SUBNETS[name],
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    network = {
        "cniVersion": "0.4.0",
        "name": "pods",
        "plugins": [{"type": "ptp", "ipam": addresses}],
    }
    Path("networks/pods.conflist").write_text(json.dumps(network))
    unprivileged = ("disable_cgroup", "disable_apparmor", "restrict_oom_score_adj")
    runtime = {f'grpc.v1.cri".{name}': True for name in unprivileged} | {
        'grpc.v1.cri".sandbox_image': IMAGE,
        'grpc.v1.cri".cni.conf_dir': f"{home}/networks",
        'grpc.v1.cri".cni.bin_dir': "/usr/lib/cni",
        'internal.v1.opt".path': f"{home}/opt",
    }
    lines = (f'plugins."io.containerd.{key} = {json.dumps(x)}\n' for key, x in runtime.items())
    Path("containerd.toml").write_text("version = 2\n" + "".join(lines))
    serve("containerd", "--config=containerd.toml")
    wait_for("containerd", Path("/run/containerd/containerd.sock").exists)
    run("ctr", "--namespace=k8s.io", "images", "import", state / "image.tar")

    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODES[name],
        "authentication": {
            "x509": {"clientCAFile": str(certificate)},
            "webhook": {"enabled": False},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "featureGates": {"KubeletInUserNamespace": True},
        "volumePluginDir": f"{home}/plugins",
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "enforceNodeAllocatable": [],
        "healthzPort": 0,
        "oomScoreAdj": 0,
        "resolvConf": "",
    } | dict.fromkeys(("cgroupsPerQOS", "failSwapOn", "makeIPTablesUtilChains"), False)
    Path("kubelet.json").write_text(json.dumps(kubelet))
    serve(
        "kubelet",
        *flags(config="kubelet.json", kubeconfig=os.environ["KUBECONFIG"], node_ip=NODES[name]),
        *flags(hostname_override=name),
    )


def start_kubernetes(state):
    for address in NODES.values():
        run("ip", "address", "add", address, "dev", "lo")
    os.environ["KUBECONFIG"] = str(state / "kubeconfig")
    core, certificate = start_control_plane(state)
    write_image("image.tar")
    for name in NODES:
        process = multiprocessing.get_context("fork").Process(
            target=start_node, args=(state, name, certificate)
        )
        process.start()
        process.join()
        assert process.exitcode == 0
    wait_for(
        "the nodes", lambda: sum(not x.spec.taints for x in core.list_node().items) == len(NODES)
    )
    wait_for("the account", lambda: core.read_namespaced_service_account("default", "default"))
    wait_for(
        "the authority", lambda: core.read_namespaced_config_map("kube-root-ca.crt", "default")
    )
