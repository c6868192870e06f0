"""Training through Scan, Loop and If, against PyTorch."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import syclone
from networks import Draw, assert_close

MODEL = """<ir_version: 10, opset_import: ["": 20]>
main (float[batch, steps, 4] x) => (float[batch, 3] y) <int64 twice = {2}, float zero = {0}> {
    wide = MatMul(x, embed_weight)
    start = ReduceMean<keepdims = 0>(wide, time)
    last = Scan(start, wide) <num_scan_inputs = 1, scan_input_axes = [1],
        body = step (float[batch, 5] h, float[batch, 5] v) => (float[batch, 5] next) {
            mixed = MatMul(h, cell_weight)
            total = ReduceSum<keepdims = 0>(v)
            positive = Greater(total, zero)
            sum = If(positive) <then_branch = p () => (float[batch, 5] a) { a = Add(mixed, v) },
                                else_branch = q () => (float[batch, 5] b) { b = Mul(mixed, v) }>
            next = Tanh(sum) }>
    deep = Loop(twice, "", last) <body = layer (int64 i, bool go, float[batch, 5] u)
                                 => (bool go, float[batch, 5] out) {
        again = MatMul(u, cell_weight)  out = Sin(again) }>
    y = MatMul(deep, head_weight) }"""
SHAPES = {"embed_weight": [4, 5], "cell_weight": [5, 5], "head_weight": [5, 3]}


def forward(x, embed, cell, head):
    wide = x @ embed
    h = wide.mean(1)
    for v in wide.unbind(1):
        h = (h @ cell + v if v.sum() > 0 else (h @ cell) * v).tanh()
    for _ in range(2):
        h = (h @ cell).sin()
    return h @ head


def make(draw):
    model = onnx.parser.parse_model(MODEL)
    weights = {name: draw.array(shape) / 2 for name, shape in SHAPES.items()}
    for name, value in (weights | {"time": np.int64([1])}).items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model, weights


@pytest.mark.parametrize("accumulate", [1, 2])
def test_steps_follow_pytorch(device, accumulate):
    draw = Draw(0)
    model, weights = make(draw)
    trainer = syclone.Trainer(
        model,
        loss="cross_entropy",
        optimizer=syclone.SGD(0.1, momentum=0.9),
        accumulate=accumulate,
        device=device,
    )
    peers = [torch.tensor(w, dtype=torch.float64, requires_grad=True) for w in weights.values()]
    optimizer = torch.optim.SGD(peers, 0.1, momentum=0.9)
    for step, length in enumerate([3, 3, 5, 1]):
        x, labels = draw.array([6, length, 4]), draw.rng.integers(3, size=6)
        scores = forward(torch.tensor(x).double(), *peers)
        loss = torch.nn.functional.cross_entropy(scores, torch.tensor(labels))
        assert trainer.step({"x": x}, labels) == pytest.approx(loss.item(), 1e-5)
        (loss / accumulate).backward()
        if (step + 1) % accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
    for name, peer in zip(weights, peers, strict=True):
        assert_close(trainer.weights()[name].astype("d"), peer.detach().numpy(), 1e-5)


def test_a_failed_step_leaves_the_weights(device):
    draw = Draw(0)
    model, weights = make(draw)
    trainer = syclone.Trainer(
        model, loss="cross_entropy", optimizer=syclone.SGD(0.1), device=device
    )
    x = draw.array([2, 3, 4])
    with pytest.raises(syclone.Error, match="the loss is NaN"):
        trainer.step({"x": x * np.nan}, np.array([0, 1]))
    with pytest.raises(syclone.Error, match="out of range"):
        trainer.step({"x": x}, np.array([0, 7]))
    for name, value in weights.items():
        np.testing.assert_array_equal(trainer.weights()[name], value)
