"""A weight is in memory once, wherever its file keeps it."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import syclone
from networks import Draw, Net, assert_close, oracle

FORMS = [
    "initializers",
    "fields",
    "constants",
    "branch",
    "external",
    "external constants",
    "float16",
    "casts",
]


def save_layers(path, form, count, size):
    """Gives the feeds."""
    draw, net = Draw(0), Net()
    dtype = "float16" if form == "float16" else "float32"
    y = x = net.input(draw.array([8, size], dtype), ["rows", size])
    for _ in range(count):
        array = (draw.rng.random([size, size], "f") - 0.5) * np.float32(3 / size**0.5)
        array = array.astype("float16" if form == "casts" else dtype)
        weight = (
            net.Constant(value=numpy_helper.from_array(array))
            if "constants" in form
            else net.weight(array)
        )
        if form == "fields":
            net.initializers[-1] = helper.make_tensor(weight, 1, array.shape, array.ravel())
        y = net.MatMul(y, net.Cast(weight, to=1) if form == "casts" else weight)
    if form == "branch":
        result = helper.make_tensor_value_info
        taken = helper.make_graph(net.nodes, "taken", [], [result(y, 1, None)], net.initializers)
        other = helper.make_graph(
            [helper.make_node("Neg", [x], ["z"])], "other", [], [result("z", 1, None)]
        )
        y, net.initializers = "chosen", []
        net.nodes = [
            helper.make_node("If", [net.input(True)], [y], then_branch=taken, else_branch=other)
        ]
    onnx.save(
        net.model(y),
        path,
        save_as_external_data="external" in form,
        location="data",
        convert_attribute=True,
    )
    return net.feeds


MEASURE = """import sys, numpy, syclone
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
feeds, before = dict(numpy.load(sys.argv[2])), resident()
session = syclone.Session(sys.argv[1], "cpu", 1)
for rows in (8, 1): session.run(None, feeds | {"x0": feeds["x0"][:rows]})
print(resident() - before)"""


@pytest.mark.parametrize("form", FORMS)
def test_memory(form, tmp_path, python):
    feeds = save_layers(
        tmp_path / "model.onnx", form, 16, 1536 if form in ("float16", "casts") else 1024
    )
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    np.savez(tmp_path / "feeds.npz", **feeds)
    # The code and the scratch memory take a fifth of so small a model.
    assert int(python(MEASURE, tmp_path / "model.onnx", tmp_path / "feeds.npz")) < 1.4 * size


@pytest.mark.parametrize("form", FORMS)
def test_results_and_saving_after_the_weights_were_packed(form, tmp_path, device):
    feeds = save_layers(tmp_path / "model.onnx", form, 2, 300)
    graph = syclone.Graph(tmp_path / "model.onnx")
    tolerance = 4e-3 if form == "float16" else 1e-5
    for rows in (8, 1):
        part = feeds | {"x0": feeds["x0"][:rows]}
        assert_close(
            syclone.Session(graph, device).run(None, part)[0],
            oracle(tmp_path / "model.onnx", part)[0],
            tolerance,
        )
    assert onnx.load_from_string(bytes(graph)).graph.SerializeToString() == reread(
        tmp_path / "model.onnx"
    )
    assert bool(graph.weights) == (form not in ("constants", "external constants", "branch"))


@pytest.mark.parametrize("form", ["float16", "casts"])
def test_results_of_a_model_that_keeps_its_halves(form, tmp_path):
    feeds = save_layers(tmp_path / "model.onnx", form, 4, 2999)
    graph = syclone.Graph(tmp_path / "model.onnx")
    (found,) = syclone.Session(graph, "cpu").run(None, feeds)
    assert_close(
        found, oracle(tmp_path / "model.onnx", feeds)[0], 4e-3 if form == "float16" else 1e-5
    )
    assert bytes(graph) == bytes(syclone.Graph(tmp_path / "model.onnx"))


def reread(path):
    return onnx.load_from_string(bytes(syclone.Graph(path))).graph.SerializeToString()


def test_a_large_constant_stays_one_in_a_gradient(tmp_path):
    feeds = save_layers(tmp_path / "model.onnx", "constants", 1, 64)
    gradient = syclone.grad(tmp_path / "model.onnx", "y1", "x0")
    assert gradient.weights == syclone.Graph(bytes(gradient)).weights == []
    forward, _ = syclone.split_grad(tmp_path / "model.onnx", "y1", "x0")
    assert [info.name for info in forward.inputs] == list(feeds)


@pytest.fixture
def table(tmp_path):
    """A model that reads its external data in place."""
    net = Net()
    model = net.model(net.Gather(np.arange(1 << 22, dtype="f").reshape(-1, 64), net.input([5])))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    return tmp_path / "model.onnx"


def test_external_data_is_mapped(table, python):
    np.savez(table.with_name("feeds.npz"), x0=[5])
    assert (
        int(python(MEASURE, table, table.with_name("feeds.npz")))
        < table.with_name("data").stat().st_size
    )


@pytest.mark.parametrize("has_run", [False, True])
def test_writing_into_mapped_data_is_an_error(table, has_run):
    session = syclone.Session(table, "cpu")
    if has_run:
        session.run(None, {"x0": [5]})
    table.with_name("data").write_bytes(b"cut short")
    with pytest.raises(syclone.ModelError, match="has been written since the model was opened"):
        session.run(None, {"x0": [5]})


def test_replacing_or_deleting_it_is_harmless(table, device):
    session = syclone.Session(table, device)
    table.with_name("data").unlink()
    assert session.run(None, {"x0": [5]})[0][0, 0] == 320
    table.with_name("data").write_bytes(b"another file")
    assert session.run(None, {"x0": [6]})[0][0, 0] == 384


def test_the_frozen_graphs_of_a_module_share_one_snapshot(python):
    code = """import torch, syclone
def resident(): return int(open("/proc/self/statm").read().split()[1]) * 4096
module = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).eval()
fast, sizes = syclone.torch.convert(module, freeze=True), []
with torch.no_grad():
    for shape in ((1, 9), (1, 1), (1, 12), (2, 7), (1, 9), (1, 1)):
        if len(sizes) == 4: module[0].weight.mul_(2)
        x = torch.randn(*shape, 2048)
        assert torch.allclose(fast(x), module(x), atol=1e-4)
        sizes.append(resident())
print((sizes[-1] - sizes[0]) / 2**26)"""
    assert float(python(code)) < 0.6
