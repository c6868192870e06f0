import ctypes
import gc
import itertools
import os
import subprocess
import sys

import pytest

from paths import ROOT

# PyTorch's OpenMP threads otherwise spin for 200 ms after each operator, on another worker's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# SYCL takes seconds to compile a kernel, so all processes share the results, kept by content.
os.environ.setdefault("SYCL_CACHE_PERSISTENT", "1")
os.environ.setdefault("SYCL_CACHE_DIR", str(ROOT / "build" / "sycl-cache"))

import syclone
from gradients import DEVICES
from harness import Case
from networks import TUNED, assert_same, oracle

_test_numbers = itertools.count()


def pytest_configure():
    """Has malloc reuse large blocks. Mapping them anew for each array takes a tenth of the time."""
    trim_threshold, most_mappings = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX of <malloc.h>.
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def pytest_collection_finish():
    """Keeps the garbage collector from walking the libraries and the tests again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A device without float64 refuses models in that type, and those alone."""
    try:
        return (yield)
    except syclone.DeviceError as error:
        if "convert the model to float32" in str(error):
            pytest.skip("the device has no float64")
        raise


@pytest.fixture(autouse=True)
def tuning_cache(tmp_path_factory, monkeypatch):
    """Keeps tests from reading or writing the user's own.

    It does not use `tmp_path`, whose cost grows with the number of tests that have had one.
    """
    folder = tmp_path_factory.getbasetemp() / "tuning" / str(next(_test_numbers))
    monkeypatch.setenv("SYCLONE_CACHE", str(folder))
    return folder


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(params=["tuned", "portable"])
def kernels(request, monkeypatch):
    monkeypatch.setenv("SYCLONE_KERNELS", TUNED if request.param == "tuned" else request.param)
    return request.param


@pytest.fixture
def check(device, kernels):
    """`check(net, *outputs, **options)` is `Case.compare`, on each device and kind of kernel."""
    return lambda net, *outputs, **options: Case.of(net, outputs, **options).compare(device)


@pytest.fixture
def agree(device, kernels):
    """`agree(net, *outputs)` compares with ONNX Runtime, as `check` does, strings and maps too."""

    def compare(net, *outputs, tolerance=1e-5):
        model = net.model(*outputs)
        found = syclone.Session(model, device).run(None, net.feeds)
        assert_same(found, oracle(model, net.feeds), tolerance)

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
