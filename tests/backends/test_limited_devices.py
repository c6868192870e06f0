"""Devices without float64, and the check of those that have never been run."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from networks import Draw, Net, assert_close, oracle
from paths import ROOT

TOY = ROOT / "build" / "lib"

RUN = """
import pickle, sys, syclone
model, runs = pickle.load(open(sys.argv[1], "rb"))
session = syclone.Session(model, "toy")
results = [session.run(None, feeds) for feeds in runs]
kernels = [kernel.name for kernel in session.profile(runs[0], 1).kernels]
pickle.dump((results, kernels), open(sys.argv[1], "wb"))
"""


@pytest.fixture
def toy(monkeypatch):
    """A back end of the C++ tests, whose second device is broken."""
    if not (TOY / "libsyclone_backend_toy.so").exists():
        pytest.skip("needs `make build`")
    monkeypatch.setenv("SYCLONE_BACKENDS", str(TOY))


def resize(net, draw):
    x = net.input(draw.array([1, 2, 7, 9]), [1, 2, "h", "w"])
    return net.Resize(x, "", np.float32([1, 1, 1.7, 0.7]), mode="cubic")


def resize_by_given_scales(net, draw):
    return net.Resize(
        net.input(draw.array([1, 2, 10, 9])), "", net.input(np.float32([1, 1, 0.7, 3]))
    )


def spectrogram(net, draw):
    signal = net.input(draw.array([2, 200, 1]))
    return net.Relu(net.STFT(net.Tanh(signal), np.int64(16), net.HannWindow(np.int64(32))))


def cast_there_and_back(net, draw):
    x = net.Cast(net.Relu(net.input(draw.array([50]))), to=11)
    return net.Cast(net.Sub(net.Add(x, np.float64(1e9)), np.float64(1e9 + 1)), to=1)


def joined_norms_of_integers(net, draw):
    x = net.input(np.int32([[3000, 4000], [5, 12]]))
    return net.Concat(net.ReduceL2(x, [1]), x, axis=1)


@pytest.mark.parametrize(
    ("build", "needs_the_host"),
    [
        (resize, False),
        (resize_by_given_scales, True),
        (spectrogram, True),
        (cast_there_and_back, True),
        (joined_norms_of_integers, True),
    ],
)
def test_the_host_takes_the_steps_in_float64(toy, python, tmp_path, build, needs_the_host):
    net, file = Net(), tmp_path / "job"
    model = net.model(build(net, Draw(0)))
    runs = [net.feeds, net.feeds | {"x0": net.feeds["x0"][::-1] * 2}]
    file.write_bytes(pickle.dumps((model.SerializeToString(), runs)))
    python(RUN, file)
    results, kernels = pickle.loads(file.read_bytes())
    for found, feeds in zip(results, runs, strict=True):
        assert_close(found[0], oracle(model, feeds)[0], 1e-5)
    assert not [name for name in kernels if "double" in name]
    assert ("runtime::HostDriven" in kernels) == needs_the_host


def syclone_check(folder, *options):
    command = [sys.executable, "-m", "syclone", "check", "--json", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    return done.returncode, json.loads(done.stdout), (folder / "syclone-check.txt").read_text()


def test_a_right_device_passes_and_is_timed(tmp_path):
    code, data, report = syclone_check(tmp_path, "--device", "cpu", "--seconds", "0.01")
    assert (code, data["passed"]) == (0, True)
    assert "cpu: none of" in report
    assert {"product", "convolution", "attention"} <= {each["model"] for each in data["timings"]}


def test_a_wrong_device_is_reported_with_its_kernels(toy, tmp_path):
    code, data, report = syclone_check(tmp_path, "--device", "toy:1", "--seconds", "0")
    assert (code, data["passed"], data["timings"]) == (1, False, [])
    assert "device: a broken toy" in report
    assert "WRONG at size 1: portable::" in report


def test_only_a_pass_is_remembered(toy, python, tuning_cache):
    code = """
import sys, syclone
try:
    syclone.Session(syclone.trace(lambda x: -x, x=("float32", [1])), sys.argv[1])
except syclone.DeviceError as error:
    print(error)
"""
    assert "is refused, as it computes wrongly" in python(code, "toy:1")
    assert list(tuning_cache.glob("checked-*")) == []
    assert python(code, "toy:0") == ""
    (note,) = tuning_cache.glob("checked-*")
    written, text = note.stat().st_ino, note.read_text()
    assert text.startswith("syclone device check 1\n")
    assert python(code, "toy:0") == ""
    assert note.stat().st_ino == written
    note.write_text(text[:-9])
    assert python(code, "toy:0") == ""
    assert note.read_text() == text
