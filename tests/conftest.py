import subprocess
import sys

import numpy as np
import pytest

import syclone
from networks import assert_close, oracle

DEVICES = [str(device) for device in syclone.devices()]


@pytest.fixture(autouse=True)
def tuning_cache(tmp_path, monkeypatch):
    """Keeps tests from reading or writing the user's own."""
    monkeypatch.setenv("SYCLONE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=["tuned", "portable"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("SYCLONE_KERNELS", request.param)
    return request.param


@pytest.fixture
def check(device, kernels):
    """Compares a net's outputs with ONNX Runtime's. A replay must give the same bits."""

    def compare(net, *outputs, tolerance=None, precision="fp32", expected=None):
        model = net.model(*outputs)
        session = syclone.Session(model, device, threads=3, precision=precision)
        results = session.run(None, net.feeds)
        wanted = expected or oracle(model, net.feeds)
        for result, reference, replayed in zip(
            results, wanted, session.run(None, net.feeds), strict=True
        ):
            assert_close(result, reference, tolerance)
            np.testing.assert_array_equal(result, replayed)
        return session.prepare({name: x.shape for name, x in net.feeds.items()}).kernels

    return compare


@pytest.fixture
def python():
    """Runs code in a new interpreter, and returns what it prints."""

    def run(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
