"""Attention, however it is spelled."""

import numpy as np
import pytest

from networks import Draw, Net

LOWEST = np.finfo(np.float32).min


def check_fused(check, device, kernels, net, y):
    launched = check(net, y, tolerance=1e-5)
    if (device, kernels) == ("cpu", "tuned"):
        assert "cpu::Attention" in launched


def attend(net, scores, v, *, guarded):
    weights = net.Softmax(scores, axis=-1)
    if guarded:
        weights = net.Where(net.IsNaN(weights), np.float32(0), weights)
    return net.MatMul(weights, v)


@pytest.mark.parametrize("seed", range(40))
def test_spellings(check, device, kernels, seed):
    draw, net = Draw(seed), Net()
    batch = draw.integers(1, 3, draw.choice(0, 1, 2, 2))
    queries, keys = draw.choice(1, 3, 7, 50, 400), draw.choice(1, 9, 64, 257, 530)
    depth, value_depth = draw.choice(8, 20, 64), draw.choice(5, 32)
    shared = [draw.choice(1, size, size) for size in batch]
    q = net.input(draw.array([*batch, queries, depth]))
    k = net.input(draw.array([*shared, keys, depth]))
    k = net.Transpose(k, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
    if seed % 9 == 0:
        k = net.input(draw.array([*shared, depth, keys]))
    scale = np.float32(depth**-0.25)
    scores = draw.choice(
        lambda: net.MatMul(net.Mul(q, scale), net.Mul(k, scale)),
        lambda: net.Div(net.MatMul(q, k), np.float32(depth**0.5)),
        lambda: net.Mul(scale * scale, net.MatMul(q, k)),
    )()

    def add_bias(scores):
        bias = net.input(draw.array(draw.broadcastable([*batch, queries, keys])))
        return net.Add(*draw.choice((scores, bias), (bias, scores)))

    def add_mask(scores):
        mask = net.input(draw.array(draw.broadcastable([*batch, queries, keys]), "bool"))
        filler = draw.choice(LOWEST, np.float32(-3))
        return net.Where(mask, *draw.choice((scores, filler), (filler, scores)))

    for step in draw.choice(
        (), (add_bias,), (add_mask,), (add_bias, add_mask), (add_mask, add_bias)
    ):
        scores = step(scores)
    v = net.input(draw.array([*shared, keys, value_depth]))
    check_fused(check, device, kernels, net, attend(net, scores, v, guarded=draw.flag()))


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("queries", [3, 30])
def test_queries_that_see_late_keys_or_none(check, device, kernels, queries, guarded):
    draw, net = Draw(0), Net()
    bias = np.zeros([queries, 600], np.float32)
    bias[0] = bias[1, :520] = -np.inf
    bias[2, 5] = np.nan
    q, k, v = (net.input(draw.array(shape)) for shape in ([queries, 16], [16, 600], [600, 16]))
    y = attend(net, net.Add(net.MatMul(q, k), net.input(bias)), v, guarded=guarded)
    check_fused(check, device, kernels, net, y)


def test_weights_that_are_an_output_too(check):
    draw, net = Draw(0), Net()
    q, k, v = (net.input(draw.array([2, 8, 8])) for _ in range(3))
    weights = net.Softmax(net.MatMul(q, k), axis=-1)
    check(net, net.MatMul(weights, v), weights)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 1e-3), ("bf16", 8e-3)])
@pytest.mark.parametrize("seed", range(16))
def test_in_lower_precision(check, device, kernels, precision, tolerance, seed):
    draw, net = Draw(seed), Net()
    queries, keys = draw.choice(1, 30, 64, 150), draw.choice(1, 64, 77, 200)
    depth, value_depth = draw.choice((64, 64), (32, 32), (8, 72), (128, 128), (80, 24))
    q = net.input(draw.eighths([2, 3, queries, depth]) / 4)
    k = net.Transpose(net.input(draw.eighths([2, keys, 3, depth]) / 4), perm=[0, 2, 3, 1])
    scores = net.Mul(net.MatMul(q, k), np.float32(0.125))
    if draw.flag():
        bias = np.where(draw.array([2, 1, queries, keys], "bool"), LOWEST, np.float32(0.5))
        bias[0, 0, 0] = -np.inf
        scores = net.Add(scores, net.input(bias))
    if draw.flag():
        scores = net.Where(net.input(draw.array([keys], "bool")), scores, np.float32(-3))
    y = attend(net, scores, net.input(draw.eighths([2, 1, keys, value_depth])), guarded=draw.flag())
    launched = check(net, y, precision=precision, tolerance=tolerance)
    if device != "cpu" and kernels == "tuned":
        assert any("Atten" in name for name in launched)
