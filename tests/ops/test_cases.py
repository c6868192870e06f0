"""The cases of tests/support/cases: their values, and their gradients to the second order."""

import pytest

from cases import CASES


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("name", CASES)
def test_values(name, device):
    CASES[name]().compare(device)


@pytest.mark.parametrize("name", CASES)
def test_gradients(name):
    CASES[name]().check_gradients()
