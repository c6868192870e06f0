"""Steps that save memory: logits in chunks, and activations that are computed again."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812

import syclone
from networks import Draw, Net, assert_close
from syclone import SGD, Trainer

ROWS, WIDTH = 300, 24


def language_model(classes):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([3, ROWS // 3, WIDTH]), ["batch", "length", WIDTH], "x")
    weights = {"first": draw.array([WIDTH, WIDTH]) / 4, "last": draw.array([WIDTH, classes])}
    first, last = (net.weight(array, name) for name, array in weights.items())
    capped = net.Tanh(net.Div(net.MatMul(net.Tanh(net.MatMul(x, first)), last), np.float32(9)))
    labels = draw.rng.integers(classes, size=[3, ROWS // 3])
    labels[1, 40:] = -100
    return net.model(net.Mul(capped, np.float32(9))), net.feeds, labels, weights


@pytest.mark.parametrize("classes", [5000, 4999])
def test_logits_need_not_all_fit(device, classes):
    model, feeds, labels, weights = language_model(classes)
    all_logits = 4 * ROWS * classes
    trainer = Trainer(
        model, optimizer=SGD(1024), device=device, class_axis=-1, memory_limit=all_logits * 3 // 4
    )
    first, last = (torch.tensor(x).double().requires_grad_() for x in weights.values())
    logits = ((torch.tensor(feeds["x"]).double() @ first).tanh() @ last / 9).tanh() * 9
    loss = F.cross_entropy(logits.flatten(0, 1), torch.tensor(labels).flatten())
    loss.backward()
    assert trainer.step(feeds, labels) == pytest.approx(loss.item(), 1e-5)
    for name, tensor in (("first", first), ("last", last)):  # Each sums 300 terms that cancel.
        assert_close(
            weights[name] - trainer.weights()[name], 1024 * tensor.grad.float().numpy(), 1e-4
        )
    # Fewer rows than chunks leave some empty.
    assert np.isfinite(trainer.step({"x": feeds["x"][:1, :2]}, labels[:1, :2]))


@pytest.mark.parametrize("label", [5000, -1])
def test_a_label_out_of_range_changes_nothing(device, label):
    model, feeds, labels, weights = language_model(5000)
    trainer = Trainer(model, device=device, class_axis=-1, memory_limit=5 << 20)
    labels[2, 7] = label
    with pytest.raises(syclone.Error, match=r"label|range"):
        trainer.step(feeds, labels)
    np.testing.assert_array_equal(trainer.weights()["last"], weights["last"])


def deep_model(layers=12):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([2000, WIDTH]), ["batch", WIDTH], "x")
    for _ in range(layers):
        hidden = net.LayerNormalization(x, np.ones(WIDTH, "f"))
        hidden = net.Gelu(net.MatMul(hidden, draw.array([WIDTH, 4 * WIDTH]) / 5))
        hidden = net.Dropout(hidden, np.float32(0.2), np.True_)
        x = net.Add(x, net.MatMul(hidden, draw.array([4 * WIDTH, WIDTH]) / 30))
    return net.model(x), net.feeds, draw.rng.integers(WIDTH, size=2000)


def test_activations_are_computed_again_to_fit(device):
    model, feeds, labels = deep_model()

    def train(limit):
        trainer = Trainer(model, optimizer=SGD(0.1), device=device, memory_limit=limit)
        losses = [trainer.step(feeds, labels) for _ in range(2)]
        return losses, trainer.weights(), len(trainer.profile(feeds, labels, 1).kernels)

    with pytest.raises(syclone.Error, match="use smaller batches") as refusal:
        train(1 << 20)
    least = int(re.search(r"needs (\d+) bytes", str(refusal.value))[1])
    losses, weights, launches = train(None)
    assert least < 12 * 2000 * 4 * WIDTH * 4  # What GELU's inputs alone would take.
    for limit in (least, 2 * least):
        found = train(limit)
        assert found[0] == pytest.approx(losses, 1e-6)
        for name, wanted in weights.items():
            assert_close(found[1][name], wanted, 1e-6)
        assert found[2] > launches


def test_many_weights_share_an_update(device):
    draw, net = Draw(0), Net()
    x = net.input(np.ones(1, "f"), name="x")
    starts = {f"bias{size}": draw.array([size]) for size in (*range(2, 50), 4099, 70000)}
    squares = [net.ReduceSumSquare(net.Mul(net.weight(w, name), x)) for name, w in starts.items()]
    loss = net.Sum(*squares)
    trainer = Trainer(net.model(loss), loss, syclone.AdamW(0.1, weight_decay=0.1), device)
    tensors = {name: torch.tensor(w, requires_grad=True) for name, w in starts.items()}
    optimizer = torch.optim.AdamW(tensors.values(), 0.1, weight_decay=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        sum(w.square().sum() for w in tensors.values()).backward()
        optimizer.step()
        trainer.step(net.feeds)
    for name, found in trainer.weights().items():
        assert_close(found, tensors[name].detach().numpy(), 1e-5)
    launches = sum("UpdateMany" in k.name for k in trainer.profile(net.feeds, None, 1).kernels)
    assert launches == (0 if device == "cpu" else 3)
