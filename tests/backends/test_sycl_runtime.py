"""What the sycl back end asks of its runtime: graphs, and kernels that stay on disk."""

import pytest

from gradients import DEVICES

pytestmark = pytest.mark.skipif(
    not any(name.startswith("sycl") for name in DEVICES), reason="there is no sycl device"
)

LAYERS = """
import numpy as np, syclone

rng = np.random.default_rng(0)
weights = rng.normal(0, 0.2, (8, 32, 32)).astype("float32")

def layers(x, relu):
    for w in weights:
        x = relu(x @ w)
    return x

graph = syclone.trace(lambda x: layers(x, syclone.ops.relu), x=("float32", [8, 32]))
session = syclone.Session(graph, "sycl")
inputs = rng.normal(size=(6, 8, 32)).astype("float32")
held = [syclone.to_device(x, "sycl") for x in inputs]  # So that their addresses differ.
results = [session.run(None, {"x": x})[0] for x in held]
for x, y in zip(inputs, results):
    np.testing.assert_allclose(y.numpy(), layers(x, lambda v: v.clip(0)), atol=1e-5)
"""


def test_graphs_follow_their_inputs_and_outputs(python, monkeypatch):
    # With more cores, a CPU records no graph.
    on_one_core = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    monkeypatch.setenv("SYCL_UR_TRACE", "2")
    assert "urEnqueueCommandBufferExp" in python(on_one_core + LAYERS)


def test_kernels_are_compiled_once(python, monkeypatch, tmp_path):
    if "sycl" in python("import syclone; print([x.name for x in syclone.devices() if x.is_gpu])"):
        pytest.skip("a GPU's driver has a cache of its own")
    monkeypatch.delenv("SYCL_CACHE_PERSISTENT")
    monkeypatch.setenv("SYCL_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SYCL_CACHE_TRACE", "1")
    code = f"import os; os.dup2(1, 2)\n{LAYERS}"
    assert "binary has been cached" in python(code)
    later = python(code)
    assert "using cached device binary" in later
    assert "binary has been cached" not in later
