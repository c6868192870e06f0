"""What the trainer takes for a model's parameters, against the modules that were exported."""

import copy
import functools
import io
import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn

from networks import Draw, Net, oracle
from syclone import SGD, Error, Trainer, ops, trace

WIDTH, LENGTH, WORDS = 8, 6, 11
IDS = np.arange(2 * LENGTH).reshape(2, LENGTH) % WORDS
EXPORTERS = ["dynamo", "torchscript"]


def angles(length, width):
    return np.arange(length)[:, None] * 1e4 ** -(np.arange(width // 2) / (width // 2))


def waves(length, width):
    table = angles(length, width)
    return np.float32(np.stack([np.sin(table), np.cos(table)], -1).reshape(length, width))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 12), nn.Tanh(), nn.Linear(12, WIDTH))
        self.gamma = nn.Parameter(torch.full([WIDTH], 0.25))
        self.register_buffer("bias", torch.ones(LENGTH, LENGTH).tril())  # GPT-2's name for it.

    def forward(self, x):
        return x + self.gamma * (self.bias @ self.mlp(self.norm(x)))


class Language(nn.Module):
    """As it is before training: its blocks are copies, and its head is tied to its embedding."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.positions = nn.Parameter(torch.zeros(1, LENGTH, WIDTH))
        self.register_buffer("table", torch.tensor(waves(20, WIDTH)))
        block = Block()
        self.encoder = nn.Sequential(block, copy.deepcopy(block))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight
        self.heat = nn.Parameter(torch.tensor(2.0))

    def forward(self, ids):
        x = self.encoder(self.embedding(ids) + self.positions + self.table[:LENGTH])
        return self.head(x) / self.heat + x[..., :1] * 2.0


@functools.cache
def exported(exporter):
    arguments = (Language().eval(), (torch.tensor(IDS),))
    with warnings.catch_warnings(action="ignore"):
        if exporter == "dynamo":
            return torch.onnx.export(*arguments, input_names=["x"], verbose=False).model_proto
        torch.onnx.export(*arguments, file := io.BytesIO(), input_names=["x"], dynamo=False)
    return onnx.load_from_string(file.getvalue())


def count(shapes):
    return sum(int(np.prod(shape)) for shape in shapes)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("options", "trains"),
    [
        ({}, lambda name: True),
        ({"frozen": "encoder.*"}, lambda name: "encoder" not in name),
        (
            {"frozen": ["encoder.1", "head.*"]},
            lambda name: not name.startswith(("encoder.1", "em")),
        ),
        ({"trainable": "*.mlp.2.weight"}, lambda name: "mlp.2.weight" in name),
        ({"trainable": "encoder.*", "frozen": "*.0.*"}, lambda n: "r.1" in n and "p.0" not in n),
    ],
)
def test_training_follows_the_module(exporter, options, trains, tmp_path):
    module, labels = Language(), (IDS + 1) % WORDS
    wanted = [weight for name, weight in module.named_parameters() if trains(name)]
    trainer = Trainer(exported(exporter), optimizer=SGD(0.05), device="cpu", **options)
    assert len(trainer.parameters) == len(wanted)
    assert count(trainer.parameters.values()) == count(weight.shape for weight in wanted)
    assert (LENGTH, LENGTH) in trainer.constants.values()

    optimizer = torch.optim.SGD(wanted, 0.05)
    for _ in range(3):
        loss = F.cross_entropy(module(torch.tensor(IDS)).mT, torch.tensor(labels))
        assert trainer.step({"x": IDS}, labels) == pytest.approx(loss.item(), rel=1e-5)
        optimizer.zero_grad(), loss.backward(), optimizer.step()
    trainer.save(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tmp_path / "tuned.onnx")
    (served,) = oracle(tmp_path / "tuned.onnx", {"x": IDS})
    np.testing.assert_allclose(served, module(torch.tensor(IDS)).detach(), 1e-4, 1e-4)
    again = Trainer(tmp_path / "tuned.onnx", device="cpu", **options)
    assert (again.parameters, again.constants) == (trainer.parameters, trainer.constants)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": "decoder.*"}, r"frozen pattern 'decoder\.\*'.*has \[.*encoder\.\*"),
        ({"frozen": "encoder.2.*"}, r"has \[encoder\.0\.\*, encoder\.1\.\*\]"),
        ({"trainable": ["heat", "mlp.*"]}, r"trainable pattern 'mlp\.\*'.*as '\*\.mlp\.\*' does"),
        ({"trainable": []}, "trainable is empty"),
        ({"trainable": "heat", "frozen": "heat"}, "no weight that can be trained"),
        ({"batch_statistics": True}, "no batch norms"),
    ],
)
def test_options_that_mean_nothing(exporter, options, message):
    with pytest.raises(Error, match=message):
        Trainer(exported(exporter), **options)


def test_a_constant_trains_only_when_it_is_named():
    model = exported("torchscript")
    usual = Trainer(model, trainable="*").parameters
    assert usual == Trainer(model).parameters
    named = Trainer(model, trainable=["*", "encoder.0.bias"]).parameters
    assert named == usual | {"encoder.0.bias": (LENGTH, LENGTH)}


LOWER = np.tri(WIDTH)
DRAWN = Draw(0).array([WIDTH, WIDTH])
PLANE = np.concatenate(np.broadcast_arrays(waves(4, 4)[:, None], waves(2, 4)), -1).reshape(8, 8)

#: An operator, its second operand, and whether that is a parameter.
UNNAMED = {
    "causal mask": ("Mul", LOWER, False),
    "additive mask": ("Add", np.where(LOWER, 0, -np.inf), False),
    "mask of -10000": ("Add", (1 - LOWER) * -1e4, False),
    "running average": ("MatMul", LOWER / LOWER.sum(1, keepdims=True), False),
    "drawn mask": ("Mul", DRAWN > 0, False),
    "sinusoids": ("Add", waves(WIDTH, WIDTH), False),
    "sinusoids of a plane": ("Add", PLANE, False),
    "rotary cosines": ("Mul", np.tile(np.cos(angles(WIDTH, WIDTH)), 2)[None], False),
    "Fourier basis": ("MatMul", np.fft.fft(np.eye(WIDTH)).real, False),
    "frequencies": ("Mul", angles(2, 2 * WIDTH)[1], False),
    "distances": ("Add", -0.3 * abs(np.arange(WIDTH) - np.arange(WIDTH)[:, None]), False),
    "anchors": ("Mul", np.array([10, 13, 16, 30, 33, 23, 30, 61]) / 8, False),
    "literal": ("Mul", 0.7, False),
    "positions": ("Add", DRAWN[None] / 50, True),
    "new positions": ("Add", DRAWN * 0, True),
    "layer scale": ("Mul", np.full(WIDTH, 1e-5), True),
    "identity": ("MatMul", np.eye(WIDTH), True),
    "scaled identity": ("MatMul", np.eye(WIDTH) / 2, True),
    "zero matrix": ("MatMul", DRAWN * 0, True),
    "counting matrix": ("MatMul", np.arange(64).reshape(8, 8), True),
    "pruned matrix": ("MatMul", DRAWN * LOWER, True),
    "slope": ("PRelu", 0.25, True),
    "norm's scale": ("LayerNormalization", np.arange(WIDTH), True),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("case", UNNAMED)
def test_roles_and_values_decide_without_names(case, dtype):
    operator, value, is_parameter = UNNAMED[case]
    net, value = Net(), np.asarray(value, dtype)
    x = net.Tanh(net.MatMul(net.input(np.ones([2, WIDTH, WIDTH], dtype)), DRAWN.astype(dtype)))
    trainer = Trainer(net.model(getattr(net, operator)(x, net.weight(value, "7"))), "mse")
    assert ("7" in trainer.parameters, "7" in trainer.constants) == (is_parameter, not is_parameter)

    def model(x):
        return x * ops.weight("mask", np.atleast_1d(value))

    assert list(Trainer(trace(model, x=(dtype, [WIDTH, WIDTH])), "mse").parameters) == ["mask"]


def test_an_inputs_mean_and_deviation_are_constants():
    net = Net()
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.5, 0.5, 0.5]])[..., None, None]
    x = net.Div(net.Sub(net.input(np.ones([2, 3, 4, 4], "f")), mean), deviation)
    y = net.Conv(x, Draw(0).array([2, 3, 1, 1]), np.zeros(2, "f"))
    trainer = Trainer(net.model(net.Div(y, net.weight(np.float32(1), "temperature"))), "mse")
    assert (list(trainer.constants), list(trainer.parameters)) == (
        ["w0", "w1"],
        ["w2", "w3", "temperature"],
    )


@pytest.mark.parametrize("is_new", [False, True])
def test_a_token_is_one_for_all_samples_of_a_fixed_batch(is_new):
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.cls_token = nn.Parameter(torch.arange(4.0).view(1, 1, 4) * (not is_new))

        def forward(self, x):
            return torch.cat([self.cls_token.expand(len(x), -1, -1), x], 1).tanh().sum(1)

    module, x, labels = Tokens().eval(), Draw(0).array([3, 2, 4]), np.arange(3)
    with warnings.catch_warnings(action="ignore"):
        model = torch.onnx.export(module, (torch.tensor(x),), verbose=False).model_proto
    trainer = Trainer(model, optimizer=SGD(1), device="cpu")
    trainer.step({"x": x}, labels)
    F.cross_entropy(module(torch.tensor(x)), torch.tensor(labels)).backward()
    (tokens,) = trainer.weights().values()
    expected = (module.cls_token - module.cls_token.grad).detach().expand(tokens.shape)
    np.testing.assert_allclose(tokens, expected, 1e-5, 1e-6)


def test_a_layer_that_is_called_twice_stays_one():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
            self.second.weight = self.first.weight

        def forward(self, x):
            return self.second(self.first(self.first(x).tanh()).tanh())

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Twice().eval(), (torch.ones(2, 3, 4),), file := io.BytesIO(), dynamo=False
        )
    assert sorted(Trainer(file.getvalue()).parameters.values()) == [(4,), (4,), (4, 4)]
