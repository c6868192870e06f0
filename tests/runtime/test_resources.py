"""Memory, interruption, and going on after a failure. Each runs in a process of its own."""

import pytest

import syclone
from paths import SUPPORT

START = f"""
import os, resource, signal, sys, threading
sys.path.insert(0, {str(SUPPORT)!r})
import numpy as np, onnx, syclone
from networks import Draw, Net
def resident_mb(): return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
draw, net = Draw(0), Net()
x = net.input(draw.array([1, 256]), ["rows", 256])
hidden = net.MatMul(x, draw.array([256, 1024]))
model = net.model(net.Softmax(net.MatMul(hidden, draw.array([1024, 8]))))
"""


def test_memory_is_flat_over_runs_with_changing_shapes(python):
    code = """
session, rows = syclone.Session(model, "cpu"), draw.array([300, 256])
for run in range(10_000):
    if run == 1000: before = resident_mb()
    session.run(None, {"x0": rows[: draw.integer(1, 300)]})
print(resident_mb() - before)
"""
    assert float(python(START + code)) < 3


def test_memory_is_flat_over_sessions(python, device):
    code = """
kept = []
for count in range(200):
    if count == 20: before = resident_mb()
    with syclone.Session(model, sys.argv[1]) as session:
        session.run(None, {"x0": draw.array([500, 256])})
    kept.append(session)
print(resident_mb() - before)
"""
    assert float(python(START + code, device)) < 10


ENDLESS = {
    "loop": """main () => (float y) { x = Constant<value_float = 1.0>()
        y = Loop("", "", x) <body = b (int64 i, bool go, float v) => (bool go, float w) {
            w = Neg(v) }> }""",
    "kernel": """main () => (double y) {
        x = RandomUniform<shape = [1, 1, 3000, 3000], dtype = 11>()
        y = AveragePool<kernel_shape = [300, 300]>(x) }""",
    # Each thread gets one class, and so one task.
    "task": """main () => (int64 y) <int64 most = {9999999}, float overlap = {1}> {
        boxes = RandomUniform<shape = [1, 3000000, 4]>()
        scores = RandomUniform<shape = [1, 2, 3000000]>()
        y = NonMaxSuppression(boxes, scores, most, overlap) }""",
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_ctrl_c_ends_a_run_that_leaves_other_threads_free(python, kind):
    code = """
text = '<ir_version: 10, opset_import: ["": 20]>' + sys.argv[1]
session = syclone.Session(onnx.parser.parse_model(text), "cpu")
signal.signal(signal.SIGINT, signal.default_int_handler)
for _ in range(2):
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        session.run(None, {})
    except KeyboardInterrupt:
        print("interrupted")
"""
    assert python(START + code, ENDLESS[kind]).split() == ["interrupted"] * 2


def test_a_session_survives_a_failed_allocation(python):
    code = """
session, row = syclone.Session(model, "cpu"), draw.array([1, 256])
first = session.run(None, {"x0": row})[0]
used = int(open("/proc/self/statm").read().split()[0]) * 4096
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
try:
    session.run(None, {"x0": np.broadcast_to(row, (1_000_000, 256))})
except syclone.Error as error:
    print("out of memory" in str(error))
print((session.run(None, {"x0": row})[0] == first).all())
"""
    assert python(START + code).split() == ["True", "True"]


@pytest.mark.skipif("cuda:0" not in map(str, syclone.devices()), reason="needs an NVIDIA GPU")
def test_a_session_survives_running_out_of_gpu_memory(python):
    code = """
net = Net()
x = net.input(draw.array([1, 1]), ["rows", 1])
outer = net.MatMul(x, net.Transpose(x))
parts = [net.Softmax(net.Add(outer, np.float32(index))) for index in range(60)]
session = syclone.Session(net.model(net.ReduceSum(net.Sum(*parts), [1])), "cuda")
try:
    session.run(None, {"x0": syclone.to_device(draw.array([46000, 1]), "cuda")})
except syclone.Error as error:
    print("out of memory" in str(error))
print(np.allclose(session.run(None, {"x0": draw.array([9, 1])})[0], 60))
"""
    assert python(START + code).split() == ["True", "True"]
