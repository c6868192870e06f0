import gc
import itertools
import os
import subprocess
import sys
import tempfile

import pytest

# PyTorch's OpenMP threads otherwise spin for 200 ms after each operator, on another worker's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# All processes of a run share what SYCL compiles. The first one owns the folder.
if "SYCL_CACHE_DIR" not in os.environ:
    _compiled_kernels = tempfile.TemporaryDirectory(prefix="syclone-kernels-")
    os.environ |= {"SYCL_CACHE_PERSISTENT": "1", "SYCL_CACHE_DIR": _compiled_kernels.name}

from gradients import DEVICES
from harness import Case

_test_numbers = itertools.count()


def pytest_collection_finish():
    """Keeps the garbage collector from walking the libraries and the tests again and again."""
    gc.freeze()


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
    monkeypatch.setenv("SYCLONE_KERNELS", request.param)
    return request.param


@pytest.fixture
def check(device, kernels):
    """`check(net, *outputs, **options)` is `Case.compare`, on each device and kind of kernel."""
    return lambda net, *outputs, **options: Case.of(net, outputs, **options).compare(device)


@pytest.fixture
def python():
    """Runs code in a new interpreter, and returns what it prints."""

    def run(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
