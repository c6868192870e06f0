"""The harness notices what is wrong, in the tests and in the benchmark."""

import numpy as np
import pytest
import torch

from bench import cases as case_bench
from cases import CASES
from harness import Case
from networks import Draw, Net

QUICK = ["--scale", "2", "--rounds", "1", "--seconds", "0"]


def one_wrong_element(scale=1):
    net, x = Net(), Draw(0).array([100 * scale])
    expected = np.tanh(x)
    expected[7] *= 1.0001
    return Case.of(net, net.Tanh(net.input(x)), expected=[expected])


def test_a_wrong_element_fails_the_comparison():
    with pytest.raises(AssertionError, match="1 of 100 elements are wrong"):
        one_wrong_element().compare("cpu")


def test_a_wrong_gradient_of_a_weight_fails_the_check():
    draw, net = Draw(0), Net()
    operands = [net.input(draw.array([5])), net.weight(draw.array([5]))]
    y = net.Mul(*operands)
    Case.of(net, y, torch.mul, operands=operands).check_gradients()
    with pytest.raises(AssertionError, match="elements are wrong"):
        Case.of(net, y, lambda x, w: x * w + 1e-4 * w, operands=operands).check_gradients()


def test_the_benchmark_times_only_what_is_right(monkeypatch, capsys):
    assert case_bench.main(["^softmax$", *QUICK]) == 0
    assert "1 cases: geometric mean" in capsys.readouterr().out
    monkeypatch.setitem(CASES, "spoiled", one_wrong_element)
    assert case_bench.main(["spoiled", *QUICK]) == 1
    assert "WRONG: 1 of 200" in capsys.readouterr().out
