"""How the library behaves in a process: beside others, across fork, idle and on each ISA."""

import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from networks import Draw, Net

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
    names += ["gradient_kernels", "dense_algebra"]
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-k",
        "(cpu and (tuned or test_dense_algebra) and not portable) or test_methods",
        *files,
    ]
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
