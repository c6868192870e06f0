import subprocess
import sys

import numpy as np
import pytest

import syclone
from networks import Net, assert_close, oracle, run_guarded

DEVICES = [str(device) for device in syclone.devices()]

#: Winograd's transforms amplify rounding errors, the more so the larger their tile.
METHOD_TOLERANCE = 2e-5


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

    def compare(net, *outputs, tolerance=None, magnitude=None, precision="fp32", expected=None):
        model = net.model(*outputs)
        session = syclone.Session(model, device, threads=3, precision=precision)
        results = session.run(None, net.feeds)
        wanted = expected or oracle(model, net.feeds)
        for result, reference, replayed in zip(
            results, wanted, run_guarded(session, net.feeds, results), strict=True
        ):
            assert_close(result, reference, tolerance, magnitude)
            np.testing.assert_array_equal(result, replayed)
        return session.prepare({name: x.shape for name, x in net.feeds.items()}).kernels

    return compare


@pytest.fixture
def check_all_methods():
    """Compares a net's output with ONNX Runtime's under each method, and returns those."""

    def compare(
        net, output, device="cpu", precision="fp32", tolerance=METHOD_TOLERANCE, magnitude=None
    ):
        setup = (device, 3, precision)
        empty = Net()
        cache = syclone.tune(empty.model(empty.Neg(empty.input([1.0]))), empty.feeds, *setup).file
        header = cache.read_text()
        model = net.model(output)
        (expected,) = oracle(model, net.feeds)
        kernels = syclone.Session(model, *setup).profile(net.feeds, 1).kernels
        offers = {kernel.problem: kernel.methods for kernel in kernels if kernel.problem}
        for turn in range(max(map(len, offers.values()), default=1)):
            chosen = {problem: names[turn % len(names)] for problem, names in offers.items()}
            cache.write_text(header + "".join(f"{p}\t{name}\n" for p, name in chosen.items()))
            session = syclone.Session(model, *setup)
            ran = session.profile(net.feeds, 1).kernels
            assert {k.problem: k.method for k in ran if k.problem} == chosen
            result = session.run(None, net.feeds)[0]
            assert_close(result, expected, tolerance, magnitude)
            np.testing.assert_array_equal(result, run_guarded(session, net.feeds, [result])[0])
        return {name for names in offers.values() for name in names}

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
