"""ONNX's own backend suite, from the installed package, on every device."""

import re
import unittest
import warnings

import numpy as np
import onnx.backend.test
import pytest

import syclone
from paths import ROOT, SUPPORT

LINES = (SUPPORT / "expected_failures.txt").read_text().splitlines()
PATTERNS = [line for line in LINES if line and not line.startswith("#")]


class Backend:
    """Sends the suite's CPU tests to the device that is set."""

    device = "cpu"

    def supports_device(self, device):
        return device == "CPU"

    def prepare(self, model, _, **options):
        return syclone.backend.prepare(model, self.device, **options)


BACKEND = Backend()
with warnings.catch_warnings(action="ignore"):
    SUITE = onnx.backend.test.BackendTest(BACKEND, __name__).test_cases
CASES = {
    name.removeprefix("test_").removesuffix("_cpu"): case(name)
    for case in SUITE.values()
    for name in unittest.defaultTestLoader.getTestCaseNames(case)
    if name.endswith("_cpu")
}


def is_listed(line):
    return any(re.fullmatch(pattern, line) for pattern in PATTERNS)


def marks_for(name):
    if is_listed(f"skip {name}"):
        return [pytest.mark.skip]
    if is_listed(name):
        return [pytest.mark.xfail(strict=True)]
    return [pytest.mark.models] if "RealModel" in type(CASES[name]).__name__ else []


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_for(name)) for name in CASES])
def test_suite(name, device, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(BACKEND, "device", device)
    monkeypatch.setenv("ONNX_HOME", str(tmp_path_factory.getbasetemp() / "onnx" / device))
    try:
        CASES[name].debug()
    except Exception as error:
        if not is_listed(name):
            raise
        pytest.fail(str(error), pytrace=False)  # Nobody reads its traceback, which is slow to make.


def test_run_node_and_device_names():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert syclone.backend.run_node(node, [np.array([5]), np.array([3])])["c"].tolist() == [2]
    assert syclone.backend.supports_device("CPU")
    assert not syclone.backend.supports_device("CUDA:99")


def test_the_table_of_operators_is_current(python):
    assert (
        python((ROOT / "tools/operators.py").read_text())
        == (ROOT / "docs/operators.md").read_text().strip()
    )
