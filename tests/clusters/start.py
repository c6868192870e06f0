"""Runs a command beside a one-node cluster: start.py slurm|kubernetes COMMAND...

It needs root. The cluster has namespaces of its own, with no network but loopback, and ends with
the command. The folder CLUSTER_STATE holds its logs.
"""

import ctypes
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

#: A kubelet that was the machine's root would change its sysctls and cgroups.
FIRST_HOST_ID = 200_000

#: Kubernetes takes no node at 127.x. This one is reserved for documentation, and put on loopback.
NODE_ADDRESS = "192.0.2.1"

IMAGE = "localhost/bare:1"


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def flags(**given):
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def serve(program, *arguments):
    with Path(f"{program}.log").open("w") as log:
        subprocess.Popen([program, *map(str, arguments)], stdout=log, stderr=log)


def wait_for(what, is_ready):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if is_ready():
                return
        except Exception:  # Servers refuse in many ways while they start.
            pass
        time.sleep(0.25)
    for log in Path().glob("*.log"):
        print(f"== {log}\n{log.read_text()[-1500:]}")
    sys.exit(f"{what} did not come up")


def start_slurm(state):
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # getaddrinfo ignores 127.0.0.1.
    host = socket.gethostname().split(".")[0]
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "AuthInfo": f"socket={state}/munge.socket",
        "StateSaveLocation": state / "controller",
        "SlurmdSpoolDir": state / "node",
        "SlurmctldPidFile": state / "controller.pid",
        "SlurmdPidFile": state / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "SchedulerParameters": "batch_sched_delay=0",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=2",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    os.environ["SLURM_CONF"] = str(state / "slurm.conf")
    Path("slurm.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    run("mungekey", "--create", f"--keyfile={state}/munge.key")
    files = {name: state / f"munge.{name}" for name in ("key", "pid", "seed")}
    serve(
        "munged",
        "--foreground",
        "--force",
        *flags(socket=state / "munge.socket", **{f"{k}_file": v for k, v in files.items()}),
    )
    wait_for("munge", Path("munge.socket").exists)
    serve("slurmctld", "-D")
    serve("slurmd", "-D")
    wait_for(
        "Slurm",
        lambda: (
            subprocess.run(["sinfo", "-ho%t"], capture_output=True, timeout=5).stdout.strip()
            == b"idle"
        ),
    )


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
            advertise_address=NODE_ADDRESS,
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


def start_kubernetes(state):
    for folder in ("/run", "/var/lib", "/var/log", "/dev/shm"):
        own = state / "mounts" / folder.strip("/")
        own.mkdir(parents=True)
        run("mount", *(("--bind", own) if "var" in folder else ("-t", "tmpfs", "none")), folder)
    run("mount", "--make-rshared", "/")
    run("ip", "address", "add", NODE_ADDRESS, "dev", "lo")
    os.environ["KUBECONFIG"] = str(state / "kubeconfig")
    core, certificate = start_control_plane(state)

    # Pods share the node's network, but a node is ready only once it has one of its own.
    Path("networks").mkdir()
    network = {"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}
    Path("networks/none.conflist").write_text(json.dumps(network))
    unprivileged = ("disable_cgroup", "disable_apparmor", "restrict_oom_score_adj")
    runtime = {f'grpc.v1.cri".{name}': True for name in unprivileged} | {
        'grpc.v1.cri".sandbox_image': IMAGE,
        'grpc.v1.cri".cni.conf_dir': f"{state}/networks",
        'internal.v1.opt".path': f"{state}/opt",
    }
    lines = (f'plugins."io.containerd.{key} = {json.dumps(x)}\n' for key, x in runtime.items())
    Path("containerd.toml").write_text("version = 2\n" + "".join(lines))
    serve("containerd", "--config=containerd.toml")
    write_image("image.tar")
    wait_for("containerd", Path("/run/containerd/containerd.sock").exists)
    run("ctr", "--namespace=k8s.io", "images", "import", "image.tar")

    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": NODE_ADDRESS,
        "authentication": {
            "x509": {"clientCAFile": str(certificate)},
            "webhook": {"enabled": False},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "featureGates": {"KubeletInUserNamespace": True},
        "volumePluginDir": f"{state}/plugins",
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "enforceNodeAllocatable": [],
        "oomScoreAdj": 0,
        "resolvConf": "",
    } | dict.fromkeys(("cgroupsPerQOS", "failSwapOn", "makeIPTablesUtilChains"), False)
    Path("kubelet.json").write_text(json.dumps(kubelet))
    serve(
        "kubelet",
        *flags(config="kubelet.json", kubeconfig=os.environ["KUBECONFIG"], node_ip=NODE_ADDRESS),
    )
    wait_for("the node", lambda: not core.list_node().items[0].spec.taints)
    wait_for("the account", lambda: core.read_namespaced_service_account("default", "default"))
    wait_for(
        "the authority", lambda: core.read_namespaced_config_map("kube-root-ca.crt", "default")
    )


def unshare(flag):
    if ctypes.CDLL(None, use_errno=True).unshare(flag) != 0:
        sys.exit(f"cannot make a namespace: {os.strerror(ctypes.get_errno())}")


def expose_checkout(state):
    """Within new mounts, lets other users reach a checkout that is or lies in a private folder."""
    closed = [folder for folder in (ROOT, *ROOT.parents) if not folder.stat().st_mode & 0o001]
    if not closed:
        return
    unshare(os.CLONE_NEWNS)
    run("mount", "--make-rprivate", "/")
    run("mount", "--mkdir", "--rbind", ROOT, state / "checkout")
    run("mount", "-t", "tmpfs", "none", closed[-1])
    ROOT.mkdir(parents=True, exist_ok=True)
    for entry in (state / "checkout").iterdir():
        (ROOT / entry.name).mkdir() if entry.is_dir() else (ROOT / entry.name).touch()
        run("mount", "--rbind", entry, ROOT / entry.name)
    run("umount", "--lazy", state / "checkout")


def drop_privileges():
    """Becomes the root of a user namespace. Only a process outside it can map its users."""
    parent, (ready, signal) = os.getpid(), os.pipe()
    if (helper := os.fork()) == 0:
        os.close(signal)
        os.read(ready, 1)
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{parent}/{name}").write_text(f"0 {FIRST_HOST_ID} 65536")
        os._exit(0)
    unshare(os.CLONE_NEWUSER)
    os.close(signal)
    os.waitpid(helper, 0)
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)


def confine(kind):
    state = Path(tempfile.mkdtemp(prefix="cluster-", dir="/tmp"))
    state.chmod(0o755)
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
    environment = {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= dict.fromkeys(("CLUSTER_STATE", "HOME", "TMPDIR"), str(state))

    def prepare():
        if kind == "kubernetes":
            os.chown(state, FIRST_HOST_ID, FIRST_HOST_ID)
            expose_checkout(state)
            drop_privileges()

    namespaces = "--net --pid --mount --ipc --uts --cgroup --fork --kill-child --mount-proc"
    command = [
        "unshare",
        *namespaces.split(),
        sys.executable,
        Path(__file__).resolve(),
        *sys.argv[1:],
    ]
    try:
        return subprocess.run(command, env=environment, preexec_fn=prepare).returncode
    finally:
        shutil.rmtree(state, ignore_errors=True)


def main(kind, *command):
    if os.getpid() != 1 or "CLUSTER_STATE" not in os.environ:
        return confine(kind) if os.getuid() == 0 else "starting a cluster needs root"
    state = Path(os.environ["CLUSTER_STATE"])
    os.chdir(state)
    run("ip", "link", "set", "lo", "up")
    {"slurm": start_slurm, "kubernetes": start_kubernetes}[kind](state)
    os.environ["CLUSTER"] = kind
    child = subprocess.Popen(command, cwd=ROOT).pid
    while (ended := os.wait())[0] != child:  # The first process inherits all orphans.
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
