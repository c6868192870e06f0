"""The `syclone` command."""

import json

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close
from syclone.cli import main

X, WEIGHT = Draw(0).array([3, 8]), Draw(1).array([8, 4])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    model = net.model(net.MatMul(net.input(X, ["rows", 8], name="x"), WEIGHT))
    model.graph.node[0].output[0] = model.graph.output[0].name = "file"  # numpy.savez rejects it.
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.save("x.npy", np.asfortranarray(X))
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-4])


@pytest.fixture
def report(capsys):
    def run(line):
        assert main(line.split()) == 0
        assert capsys.readouterr().out.strip()
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_devices(report):
    data = report("devices")
    assert [device["name"] for device in data["devices"]] == list(map(str, syclone.devices()))
    assert data["missing"] == syclone.missing_backends()


def test_inspect(report):
    data = report("inspect model.onnx --shape x=5x8 --device cpu")
    (x,) = data["inputs"]
    assert (x["name"], x["dtype"], x["shape"]) == ("x", "float32", ["rows", 8])
    assert (data["parameters"], data["operators"]) == (32, {"MatMul": 1})
    assert data["plan"]["kernels"] == ["cpu::Gemm"]


def test_run(report, device):
    assert report(f"run model.onnx -i x=x.npy -o out.npz --device {device}")["device"] == device
    assert_close(np.load("out.npz")["file"], X @ WEIGHT)


def test_bench(report, device):
    data = report(f"bench model.onnx --shape x=7x8 --seconds 0 --device {device}")
    assert data["shapes"] == {"x": [7, 8]}
    assert 0 < data["p10_ms"] <= data["median_ms"] <= data["p90_ms"]


def test_made_up_inputs_follow_the_given_sizes(report):
    a, b = ("float32", ["n", None]), ("float32", ["n", None, "other"])
    syclone.trace(lambda a, b: (-a, -b), a=a, b=b).save("pair.onnx")
    data = report("bench pair.onnx --shape a=7x8 --seconds 0 --device cpu")
    assert data["shapes"] == {"a": [7, 8], "b": [7, 1, 1]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run model.onnx", "input 'x' is missing"),
        ("run model.onnx -i z=x.npy", "no input 'z'"),
        ("run model.onnx -i x=absent.npy", "cannot read 'absent.npy'"),
        ("run model.onnx -i x=short.npy", "'short.npy' is not a whole .npy file"),
        ("run model.onnx -i x=model.onnx", "'model.onnx' is not a whole .npy file"),
        ("run model.onnx -i x=x.npy --shape x=3x8", "given 2 times"),
        ("run model.onnx -i x=x.npy -o absent/out.npz", "cannot write 'absent/out.npz'"),
        ("run model.onnx -i x=x.npy -o .", "not a regular file"),
        ("bench model.onnx --shape x=3x9", "expected [rows, 8]"),
        ("bench model.onnx --shape x=99999999999x8", "2^31 elements"),
        ("bench model.onnx --threads 0", "threads is 0"),
        ("inspect hf:nobody", "expected hf:OWNER/NAME"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(capsys, line, message):
    assert main(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error


def test_a_failed_write_keeps_the_old_output(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "out.npz").write_bytes(b"precious")
    before = set(tmp_path.iterdir())
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    assert main(["run", "model.onnx", "-i", "x=x.npy", "-o", "out.npz"]) == 1
    assert (tmp_path / "out.npz").read_bytes() == b"precious"
    assert set(tmp_path.iterdir()) == before


def test_profile(report, tmp_path):
    name = "<script>alert(1)</script>\x1b[2J"
    net = Net()
    (tmp_path / "odd.onnx").write_bytes(
        net.model(net.MatMul(net.input(X), WEIGHT, name=name)).SerializeToString()
    )
    data = report("profile odd.onnx --device cpu --runs 2 --trace trace.json --html page.html")
    (kernel,) = data["kernels"]
    assert kernel["node"] == f"node '{name}' (MatMul)"
    assert kernel["gflops"] * kernel["ms"] * 1e6 == pytest.approx(2 * 3 * 8 * 4)
    assert min(data["roofline"].values()) > 0
    (event,) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (event["name"], event["dur"]) == (kernel["kernel"], kernel["ms"] * 1e3)
    page = (tmp_path / "page.html").read_text()
    assert page.count("<circle") == 1
    assert "&lt;script&gt;" in page
    assert "<script" not in page


def test_profile_marks_reference_kernels(report, tmp_path, monkeypatch):
    for kernels in ("tuned", "portable"):
        monkeypatch.setenv("SYCLONE_KERNELS", kernels)
        data = report("profile model.onnx --device cpu -i x=x.npy --runs 1 --html page.html")
        assert {kernel["is_reference"] for kernel in data["kernels"]} == {kernels == "portable"}
        assert ("(reference)" in (tmp_path / "page.html").read_text()) == (kernels == "portable")


def test_tune(report, tuning_cache):
    data = report("tune model.onnx --device cpu -i x=x.npy")
    (found,) = data["problems"]
    (file,) = tuning_cache.glob("*.txt")
    assert data["file"] == str(file)
    assert file.read_text().endswith(f"3x4x8 floats\t{found['method']}\n")
