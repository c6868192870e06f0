"""Models with external data in the hub client's cache, whose downloads a stand-in serves."""

import hashlib
import os

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import syclone
from syclone import _core, hub

COMMIT = "c" * 40
WEIGHT = np.float32([1, 2, 3])


def external(location):
    tensor = numpy_helper.from_array(WEIGHT, "w")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    return tensor


def model_with(location):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> g () => (float[3] y) { y = Neg(w) }'
    )
    model.graph.initializer.append(external(location))
    return model.SerializeToString()


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def store(cache, repository, name, contents, is_shared):
    """Leaves a file as a download does."""
    etag, root = hashlib.sha256(contents).hexdigest(), cache / f"models--owner--{repository}"
    file = cache / "blobs" / "aa" / etag if is_shared else root / "blobs" / etag
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(contents)
    if is_shared:
        (cache / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
        file = link(root / "blobs" / etag, file)
    return link(root / "snapshots" / COMMIT / name, file)


def assert_runs(model):
    assert syclone.Session(model, "cpu").run(None, {})[0].tolist() == [-1, -2, -3]


@pytest.fixture
def serve(tmp_path, monkeypatch):
    def serve(files, shared=()):
        fetched = []

        def download(repository, name, revision=None, local_files_only=False):
            fetched.append((name, revision))
            return str(store(tmp_path, "tiny", name, files[name], name in shared))

        monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: list(files))
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        return fetched

    return serve


@pytest.mark.parametrize("shared", [(), (0,), (1,), (0, 1)])
def test_the_files_that_a_model_names_are_fetched(serve, tmp_path, shared):
    names = "onnx/model.onnx", "onnx/parts/w.bin"
    files = dict(zip(names, (model_with("./parts/w.bin"), WEIGHT.tobytes()), strict=True))
    fetched = serve(files | {"onnx/model.onnx_data": b"unused"}, [names[at] for at in shared])
    assert_runs("hf:owner/tiny")
    assert fetched == [(names[0], None), (names[1], COMMIT)]
    snapshot = tmp_path / "models--owner--tiny" / "snapshots" / COMMIT
    assert_runs([link(tmp_path / "mine" / name, snapshot / name) for name in names][0])  # noqa: RUF015


@pytest.mark.parametrize(
    ("location", "message"),
    [("absent.bin", "'absent.bin' is not in the repository"), ("../w.bin", "the model's folder")],
)
def test_locations_that_cannot_be_fetched(serve, location, message):
    fetched = serve({"model.onnx": model_with(location)})
    with pytest.raises(syclone.Error, match=message):
        syclone.Graph("hf:owner/tiny")
    assert len(fetched) == 1


def test_other_files_are_fetched_alone(serve):
    serve({"tokenizer.json": b"{}"})
    assert hub.download("hf:owner/tiny/tokenizer.json").read_text() == "{}"


@pytest.mark.parametrize("route", ["snapshot", "store", "own blob"])
def test_links_reach_nothing_that_is_not_the_models(tmp_path, route):
    model = store(tmp_path, "tiny", "model.onnx", model_with("w.bin"), True)
    other = store(tmp_path, "other", "w.bin", WEIGHT.tobytes(), True)
    (tmp_path / "token").write_bytes(WEIGHT.tobytes())
    own = link(tmp_path / "models--owner--tiny" / "blobs" / "etag", tmp_path / "token")
    link(model.with_name("w.bin"), {"snapshot": other, "store": other.resolve()}.get(route, own))
    with pytest.raises(syclone.Error, match="is a link"):
        syclone.Graph(model)


def test_locations_are_found_wherever_a_tensor_can_be(tmp_path):
    names = []

    def tensor():
        names.append(f"{len(names):02}.bin")
        return external(names[-1])

    def sparse():
        return helper.make_sparse_tensor(tensor(), tensor(), [3])

    def graph(*nodes):
        return helper.make_graph(nodes, "g", [], [], [tensor()], sparse_initializer=[sparse()])

    def node(**more):
        return helper.make_node("A", [], [], a=tensor(), b=[tensor()], c=sparse(), **more)

    model = helper.make_model(graph(node(d=[sparse()], e=graph(node()), f=[graph()])))
    default = helper.make_attribute("t", tensor())
    model.functions.append(
        helper.make_function("own", "F", [], [], [node()], [], attribute_protos=[default])
    )
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert _core.external_files(tmp_path / "model.onnx") == names
