"""Reading ONNX files: as people save them, and as they get damaged."""

import numpy as np
import onnx
import pytest
from onnx import helper

import syclone
from networks import Draw, Net, assert_close, oracle


@pytest.fixture
def net():
    draw, net = Draw(0), Net()
    net.Relu(net.MatMul(net.input(draw.array([2, 16])), draw.array([16, 32]), name="dense"))
    return net


@pytest.fixture
def model(net):
    return net.model("y1")


def assert_runs(source, net):
    assert_close(
        syclone.Session(source, "cpu").run(None, net.feeds)[0],
        oracle(net.model("y1"), net.feeds)[0],
    )


@pytest.fixture
def external(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


def test_external_data(external, net, monkeypatch):
    assert_runs(external, net)
    monkeypatch.chdir(external.parent)
    assert_runs("model.onnx", net)


def test_external_data_that_is_missing_or_short(external):
    with pytest.raises(syclone.Error, match="must be opened by its path"):
        syclone.Graph(external.read_bytes())
    external.with_name("weights.bin").write_bytes(b"short")
    with pytest.raises(syclone.Error, match=r"initializer 'w0'.*weights\.bin' is cut short"):
        syclone.Graph(external)
    external.with_name("weights.bin").unlink()
    with pytest.raises(syclone.Error, match=r"weights\.bin': No such file"):
        syclone.Graph(external)


@pytest.mark.parametrize(
    "location", ["../weights.bin", "a/../../weights.bin", "{folder}/weights.bin"]
)
def test_external_data_stays_in_the_models_folder(external, location):
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.format(folder=external.parent)
    inner = external.parent / "inner" / "model.onnx"
    inner.parent.mkdir()
    inner.write_bytes(model.SerializeToString())
    with pytest.raises(syclone.Error, match="expected a file in the model's folder"):
        syclone.Graph(inner)


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint16", "uint32", "int64", "uint64", "float16", "float32", "float64"],
)
def test_tensors_in_typed_fields(dtype):
    net, values = Net(), Draw(0).array([7], dtype)
    net.initializers.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [7], values)
    )
    assert_close(syclone.Session(net.model(net.Identity("w"))).run(None, {})[0], values)


def test_initializers_listed_as_inputs_are_not_asked_for(model, net):
    model.graph.input.append(helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [16, 32]))
    assert [info.name for info in syclone.Graph(model).inputs] == ["x0"]
    assert_runs(model, net)


@pytest.mark.parametrize("unknown", [None, -1, "?", "batch size", "2*n"])
def test_ways_to_leave_a_size_open(unknown):
    net = Net()
    session = syclone.Session(net.model(net.Neg(net.input(np.ones([1, 2], "f"), [unknown, 2]))))
    assert session.run(None, {"x0": np.ones([5, 2], "f")})[0].shape == (5, 2)


def with_function(body):
    text = f"""
    <ir_version: 10, opset_import: ["": 20, "local": 1]>
    main (float[3] x) => (float[3] y) {{ t = local.Leak<slope = 0.5>(x)  y = local.Leak(t) }}
    <domain: "local", opset_import: ["": 20, "local": 1]>
    Leak <slope: float = 0.25> (a) => (b) {{ {body} }}
    """
    return onnx.parser.parse_model(text)


def test_a_models_own_functions():
    session = syclone.Session(with_function("b = LeakyRelu<alpha: float = @slope>(a)"))
    assert session.run(None, {"x": [-8, 0, 8]})[0].tolist() == [-1, 0, 8]
    with pytest.raises(syclone.Error, match="nested past the limit of 64"):
        syclone.Graph(with_function("b = local.Leak(a)"))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "not an ONNX model"),
        (b"PK\x03\x04 a checkpoint", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_files_that_are_no_model(tmp_path, contents, message):
    (tmp_path / "bad.onnx").write_bytes(contents)
    with pytest.raises(syclone.Error, match=rf"bad\.onnx'.*{message}"):
        syclone.Session(tmp_path / "bad.onnx")


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(syclone.Error, match=r"absent\.onnx'.*No such file"):
        syclone.Session(tmp_path / "absent.onnx")
    with pytest.raises(syclone.Error, match="Is a directory"):
        syclone.Session(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda g: setattr(g.node[0], "op_type", "Conjure"),
            r"node 'dense' \(Conjure\): unknown operator 'Conjure'",
        ),
        (
            lambda g: setattr(g.node[0], "domain", "com.acme"),
            r"unknown operator 'com\.acme\.MatMul'",
        ),
        (lambda g: g.node[0].input.pop(), r"node 'dense' \(MatMul\).*input size 1"),
        (
            lambda g: g.node[1].input.insert(0, "nothing"),
            "Relu node that makes 'y1': 'nothing' is not an input",
        ),
        (
            lambda g: g.node[0].attribute.append(helper.make_attribute("speed", 1)),
            "node 'dense'.*speed",
        ),
        (
            lambda g: g.initializer[0].dims.reverse(),
            r"node 'dense'.*cannot multiply float32\[2, 16\] by float32\[32, 16\]",
        ),
        (
            lambda g: g.initializer[0].dims.append(2),
            "initializer 'w0': it holds 2048 bytes: expected 4096",
        ),
        (
            lambda g: setattr(g.initializer[0], "data_type", 6),
            "node 'dense'.*B is int32: expected float32",
        ),
    ],
)
def test_a_wrong_model_names_the_culprit(model, damage, message):
    damage(model.graph)
    with pytest.raises(syclone.Error, match=message):
        syclone.Session(model)


def test_all_unsupported_operators_are_named_at_once(net):
    slope = net.Gradient(net.Conjure("y1"), domain="ai.onnx.preview.training")
    with pytest.raises(
        syclone.Error,
        match=r"unknown operator 'Conjure'.*Gradient does not exist.*com\.acme\.Spell",
    ):
        syclone.Graph(net.model(net.Spell(slope, domain="com.acme")))


def test_nodes_in_any_order_but_not_in_a_cycle(model, net):
    model.graph.node.reverse()
    assert_runs(model, net)
    model.graph.node[1].input[0] = "y1"
    with pytest.raises(syclone.Error, match="cycle"):
        syclone.Graph(model)


def test_links_as_in_the_hubs_cache_but_not_out_of_the_folder(external, net, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(f"../{name}")
    assert_runs(snapshot / "model.onnx", net)
    (snapshot / "copy.onnx").write_bytes(external.read_bytes())
    with pytest.raises(syclone.Error, match="is a link"):
        syclone.Graph(snapshot / "copy.onnx")


def test_every_truncation_and_damaged_byte_is_refused_or_runs(model, net):
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones([16, 1], "f"), "w0"))
    whole, refused = model.SerializeToString(), 0
    for position in range(len(whole)):
        for contents in (whole[:position], whole[:position] + b"\xff" + whole[position + 1 :]):
            try:
                syclone.Session(contents, "cpu").run(None, net.feeds)
            except syclone.Error:
                refused += 1
    assert refused > len(whole)


def test_sparse_initializers():
    net = Net()
    model = net.model(net.Neg("w"))
    values, indices = (
        onnx.numpy_helper.from_array(array, "w")
        for array in (np.array([5, 7], "f"), np.array([[0, 1], [1, 0]]))
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
    assert syclone.Session(model).run(None, {})[0].tolist() == [[0, -5], [-7, 0]]


def test_external_data_past_two_gigabytes(external, net):
    model, weights = (
        onnx.load(external, load_external_data=False),
        external.with_name("weights.bin"),
    )
    contents = weights.read_bytes()
    with weights.open("wb") as file:
        file.seek(5 << 30)
        file.write(contents)
    next(e for e in model.graph.initializer[0].external_data if e.key == "offset").value = str(
        5 << 30
    )
    external.write_bytes(model.SerializeToString())
    assert_runs(external, net)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = QuantizeLinear<axis = 0, output_dtype = 1>(x, x)", "cannot quantise to float32"),
    ],
)
def test_what_fuzzing_found(node, message):
    text = f'<ir_version: 10, opset_import: ["": 23]> main (float[2] x) => (float y) {{ {node} }}'
    with pytest.raises(syclone.Error, match=message):
        syclone.Session(onnx.parser.parse_model(text), "cpu").run(None, {"x": [1, 2]})
