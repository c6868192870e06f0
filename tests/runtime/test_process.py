"""How the library behaves in a process: beside others, across fork, idle and on each ISA."""

import itertools
import os
import platform
import subprocess
import sys

import pytest

import syclone
from networks import Draw, Net
from paths import TESTS

RUN = """
import glob, os, sys, time, numpy, syclone
session = syclone.Session(sys.argv[1], "cpu", threads=4)
def run(): return session.run(None, {"x0": numpy.ones((256, 256), "f")})[0]
first = run()
"""


@pytest.fixture
def path(tmp_path):
    draw, net = Draw(0), Net()
    model = net.model(net.MatMul(net.input(draw.array([256, 256])), draw.array([256, 256])))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    return tmp_path / "model.onnx"


def test_a_forked_child_gets_threads_of_its_own(python, path):
    code = """
if os.fork() == 0:
    print((run() == first).all(), len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.wait()
print((run() == first).all())
"""
    assert python(RUN + code, path).split() == ["True", "4", "True"]


def test_a_child_forked_beside_a_run_never_hangs(python):
    """Each new shape is planned under a lock, which the child must not wait for."""
    code = """
import signal, threading, numpy, os, syclone
weight = numpy.ones([64, 64], "f")
session = syclone.Session(syclone.trace(lambda x: x @ weight, x=("float32", ["n", 64])), "cpu")
done = threading.Event()
def serve():
    while not done.is_set():
        for rows in range(1, 100): session.run(None, {"x": numpy.ones([rows, 64], "f")})
threading.Thread(target=serve).start()
def child():
    signal.alarm(20)
    try:
        return 0 if (session.run(None, {"x": numpy.ones([200, 64], "f")})[0] == 64).all() else 1
    except syclone.Error as error:
        return 2 if "forked" in str(error) else 1
codes = set()
for _ in range(300):
    if (pid := os.fork()) == 0: os._exit(child())
    codes.add(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
done.set()
print(sorted(codes))
"""
    assert python(code) in ("[0]", "[0, 2]")


def test_a_forked_child_is_told_that_its_parent_has_the_driver(python, path, device):
    code = """
import os, sys, numpy, syclone
session = syclone.Session(sys.argv[1], sys.argv[2])
feeds = {"x0": numpy.ones((256, 256), "f")}
session.run(None, feeds)
if os.fork() == 0:
    for action in (lambda: session.run(None, feeds), lambda: syclone.Session(*sys.argv[1:])):
        try:
            print(bool(action()), flush=True)
        except syclone.Error as error:
            print("forked" if "forked" in str(error) else error, flush=True)
    del session
    os._exit(0)
os.wait()
"""
    assert python(code, path, device).split() == ["True" if device == "cpu" else "forked"] * 2


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(100, "cpu"), (803, "does not start: refused (803)"), (3, "forked"), (0, "too old")],
)
def test_auto_does_not_hide_a_driver_that_fails(python, path, monkeypatch, status, outcome):
    if "no cuda module" in syclone.missing_backends().get("cuda", ""):
        pytest.skip("the build has no cuda module")
    source = f"""extern "C" int cuInit(unsigned) {{ return {status}; }}
        extern "C" int cuGetErrorString(int, const char** to) {{ *to = "refused"; return 0; }}"""
    driver = path.with_name("libcuda.so.1")
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", driver]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent), prepend=":")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import sys, syclone
syclone.Session(sys.argv[1], "cpu")
try:
    print(syclone.Session(sys.argv[1], "auto").device)
except syclone.Error as error:
    print("Error:", error)
"""
    printed = python(code, path)
    assert outcome in printed
    assert printed.startswith("Error:") == (status != 100)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_are_not_bound_with_openmps(python, path, monkeypatch):
    code = """
import glob, os, sys, time, numpy, torch
torch.ones(1 << 20).sum()
import syclone
session = syclone.Session(sys.argv[1], "cpu")
session.run(None, {"x0": numpy.ones((256, 256), "f")})
def workers():
    names = glob.glob("/proc/self/task/*/comm")
    ids = [int(name.split("/")[-2]) for name in names if open(name).read() == "syclone\\n"]
    return {len(os.sched_getaffinity(id)) for id in ids}
for _ in range(100):
    if min(workers(), default=0) < session.threads: time.sleep(0.05)
print(session.threads, workers())
"""
    free = python(code, path)
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert python(code, path) == free


def test_sessions_share_workers_that_sleep_when_idle(python, path):
    code = """
session = syclone.Session(sys.argv[1], "cpu", threads=3)
run()
def states():
    stats = [open(path).read().split() for path in glob.glob("/proc/self/task/*/stat")]
    return "".join(stat[2] for stat in stats if stat[1] == "(syclone)")
for _ in range(200):
    if states() != "SSS": time.sleep(0.05)
print(states())
"""
    assert python(RUN + code, path) == "SSS"


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["syclone", "onnx", "onnxruntime", "torch"]))[::5]
)
def test_any_import_order(python, path, order):
    code = """
onnx.checker.check_model(onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1])))
feeds = {"x0": torch.ones(256, 256).numpy()}
(theirs,) = onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds)
(hosted,) = syclone.ort.session(sys.argv[1], "cpu", strict=True).run(None, feeds)
with torch.no_grad():
    module = syclone.torch.convert(torch.nn.Hardtanh(-1e9, 1e9), strict=True)
    converted = module(torch.tensor(first))
print(all(numpy.allclose(ours, theirs, atol=1e-4) for ours in (first, hosted, converted.numpy())))
"""
    assert python(f"import {', '.join(order)}" + RUN + code, path) == "True"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_the_kernels_of_lesser_instruction_sets(isa):
    names = "products elementwise reductions attention quantized methods sparse solvers".split()
    names += "cases gradient_kernels dense_algebra functions primitives fourier".split()
    files = [next(TESTS.glob(f"*/test_{name}.py")) for name in names]
    is_tuned = "(tuned or test_dense_algebra or test_gradient_kernels) and not portable"
    selection = f"(cpu and {is_tuned}) or test_methods or (test_functions and tuned)"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-k", selection, *files]
    done = subprocess.run(
        command, env={**os.environ, "SYCLONE_CPU_ISA": isa}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="elsewhere the baseline has FMA")
def test_the_instruction_set_that_is_asked_for_runs(python, monkeypatch):
    """SSE2 rounds a product before it adds it, and the others do not."""
    code = """
import numpy as np, syclone
x = np.float32([[-1, 1 + 2**-12]] * 8)
w = np.float32([[1] * 8, [1 + 2**-12] * 8])
session = syclone.Session(syclone.trace(lambda x: x @ w, x=x), "cpu")
print("SSE2" in session.device.description, session.run(None, {"x": x})[0][0, 0] == 2**-11)
"""
    assert python(code) in ("False False", "True True")
    monkeypatch.setenv("SYCLONE_CPU_ISA", "baseline")
    assert python(code) == "True True"
