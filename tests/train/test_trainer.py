"""The trainer against PyTorch: losses, optimizers, and all that modifies a step."""

import copy
import io
import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn

import syclone
from networks import Draw, Net, assert_close, oracle, relative_error
from syclone import SGD, AdamW, Error, Trainer, ops


def export(module, *example, training=False, axes=None):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            copy.deepcopy(module),
            example,
            file,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": axes or {0: "batch"}},
            dynamo=False,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.TRAINING if training else torch.onnx.TrainingMode.EVAL,
        )
    return file.getvalue()


def small_cnn(*extra):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(3, 8, 3, bias=not extra),
        *extra,
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(72, 5),
    )
    return nn.Sequential(*layers)


def batches(count, size=6):
    draw = Draw(1)
    return [(draw.array([size, 3, 8, 8]), draw.rng.integers(5, size=size)) for _ in range(count)]


def assert_same_weights(trainer, module, tolerance=1e-5):
    weights, expected = trainer.weights(), module.state_dict()
    assert weights
    for name, value in weights.items():
        assert_close(value.astype("d"), expected[name].double().numpy(), tolerance)


OPTIMIZERS = [
    (SGD(0.1), lambda p: torch.optim.SGD(p, 0.1)),
    (SGD(0.1, 0.9, 0.01), lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.01)),
    (SGD(0.1, 0.8, nesterov=True), lambda p: torch.optim.SGD(p, 0.1, 0.8, nesterov=True)),
    (
        AdamW(0.01, (0.8, 0.99), 1e-5, 0.1),
        lambda p: torch.optim.AdamW(p, 0.01, (0.8, 0.99), 1e-5, 0.1),
    ),
]


@pytest.mark.parametrize(("ours", "theirs"), OPTIMIZERS)
@pytest.mark.parametrize(("clip_norm", "accumulate"), [(None, 1), (0.5, 1), (0.5, 2)])
def test_steps_follow_pytorch(device, kernels, ours, theirs, clip_norm, accumulate):
    module, data = small_cnn(), batches(6)
    schedule = syclone.CosineSchedule(6, warmup=2)
    options = {"schedule": schedule, "clip_norm": clip_norm, "accumulate": accumulate}
    trainer = Trainer(
        export(module, torch.tensor(data[0][0])), "cross_entropy", ours, device, **options
    )
    optimizer = theirs(module.parameters())
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    for step, (x, labels) in enumerate(data, 1):
        loss = F.cross_entropy(module(torch.tensor(x)), torch.tensor(labels))
        assert trainer.step({"x": x}, labels) == pytest.approx(loss.item(), rel=1e-5)
        (loss / accumulate).backward()
        if step % accumulate == 0:
            nn.utils.clip_grad_norm_(module.parameters(), clip_norm or np.inf)
            optimizer.step(), scheduler.step(), optimizer.zero_grad()
    assert (trainer.steps, trainer.updates) == (6, 6 // accumulate)
    assert_same_weights(trainer, module)


def test_accumulating_uneven_batches_equals_one_batch(device):
    ((x, labels),) = batches(1, 7)
    model = export(small_cnn(), torch.tensor(x))
    whole, parts = (Trainer(model, optimizer=SGD(0.5), device=device, accumulate=n) for n in (1, 2))
    whole.step({"x": x}, labels)
    parts.step({"x": x[:5]}, labels[:5]), parts.step({"x": x[5:]}, labels[5:])
    for name, value in whole.weights().items():
        assert_close(parts.weights()[name], value, 1e-6)


def soft_labels(draw, shape):
    return torch.tensor(draw.array(shape)).softmax(1).numpy()


LOSSES = {
    "ignored": ("cross_entropy", [], lambda d: np.array([1, -100, 3, 0]), F.cross_entropy),
    "column": (
        "cross_entropy",
        [],
        lambda d: np.uint8([[1], [2], [3], [0]]),
        lambda y, t: F.cross_entropy(y, t[:, 0].long()),
    ),
    "soft": ("cross_entropy", [], lambda d: soft_labels(d, [4, 6]), F.cross_entropy),
    "softmax": (
        "cross_entropy",
        [nn.Softmax(1)],
        lambda d: np.arange(4),
        lambda y, t: F.nll_loss(y.log(), t),
    ),
    "steps": (
        "cross_entropy",
        [nn.Unflatten(1, (2, 3))],
        lambda d: d.rng.integers(3, size=[4, 2]),
        lambda y, t: F.cross_entropy(y.mT, t),
    ),
    "pixels": (
        "cross_entropy",
        [nn.Unflatten(1, (2, 3))],
        lambda d: d.rng.integers(2, size=[4, 3]),
        F.cross_entropy,
    ),
    "mse": (
        "mse",
        [],
        lambda d: np.float64(d.array([4, 6])),
        lambda y, t: F.mse_loss(y, t.float()),
    ),
    "one target": (
        "mse",
        [nn.Linear(6, 1)],
        lambda d: d.array([4]),
        lambda y, t: F.mse_loss(y[:, 0], t),
    ),
    "logits": (
        "binary_cross_entropy",
        [],
        lambda d: d.array([4, 6], "bool"),
        lambda y, t: F.binary_cross_entropy_with_logits(y, t.float()),
    ),
    "sigmoid": (
        "binary_cross_entropy",
        [nn.Sigmoid()],
        lambda d: soft_labels(d, [4, 6]),
        F.binary_cross_entropy,
    ),
}


@pytest.mark.parametrize("case", LOSSES)
def test_losses(device, case):
    name, tail, make_labels, function = LOSSES[case]
    torch.manual_seed(0)
    draw, module = Draw(0), copy.deepcopy(nn.Sequential(nn.Linear(3, 6), *tail))
    x, labels = draw.array([4, 3]), make_labels(draw)
    trainer = Trainer(export(module, torch.tensor(x)), name, SGD(1), device)
    loss = function(module(torch.tensor(x)), torch.tensor(labels))
    assert trainer.evaluate({"x": x}, labels).loss == pytest.approx(loss.item(), rel=1e-5)
    assert trainer.step({"x": x}, labels) == pytest.approx(loss.item(), rel=1e-5)
    loss.backward()
    torch.optim.SGD(module.parameters(), 1).step()
    assert_same_weights(trainer, module)


class Ending(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.layer, self.end = nn.Linear(3, 6), end

    def forward(self, x):
        return self.end(self.layer(x))


#: With each model's ending, the axis of its classes if it has any.
ENDINGS = {
    "squeezed": (lambda y: y[:, :1].sigmoid().squeeze(1), None),
    "turned and cast": (lambda y: y.view(-1, 2, 3).sigmoid().transpose(1, 2).double(), None),
    "picked": (lambda y: y.sigmoid()[:, 2], None),
    "joined": (lambda y: torch.cat([y[:, 4:].sigmoid(), y[:, :4].sigmoid().flatten(1)], 1), None),
    "one of two classes": (lambda y: y[:, :2].softmax(1)[:, 1], None),
    "flattened": (lambda y: y[..., None, None].softmax(1).flatten(1), 1),
    "cast": (lambda y: y.softmax(1).double(), 1),
    "classes last": (lambda y: y.view(-1, 3, 2).softmax(1).transpose(1, 2), 2),
    "classes first": (lambda y: y.view(-1, 2, 3).softmax(2).transpose(1, 2), 1),
    "steps as rows": (lambda y: y.view(-1, 2, 3).softmax(2).reshape(-1, 3), 1),
    "logarithms": (lambda y: y[..., None].log_softmax(1).squeeze(2), 1),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_probabilities_are_not_squashed_again(case):
    torch.manual_seed(0)
    (end, axis), x = ENDINGS[case], torch.randn(4, 3)
    module = Ending(end)
    y = module(x)
    if axis is None:
        name, labels = "binary_cross_entropy", torch.rand_like(y)
        loss = F.binary_cross_entropy(y, labels)
    else:
        name, labels = "cross_entropy", torch.rand_like(y).argmax(axis)
        loss = F.nll_loss((y if case == "logarithms" else y.log()).movedim(axis, 1), labels)
    trainer = Trainer(export(module, x), name, SGD(1), "cpu", class_axis=axis)
    assert trainer.step({"x": x.numpy()}, labels.numpy()) == pytest.approx(loss.item(), rel=1e-5)
    loss.backward()
    torch.optim.SGD(module.parameters(), 1).step()
    assert_same_weights(trainer, module)


def test_accuracy_and_binary_gradient_at_zero(device):
    graph = syclone.trace(lambda x: x * ops.weight("w", np.ones(2, "f")), x=("float32", ["n", 2]))
    x = np.float32([[1, 0], [1, 0], [0, 1], [0, 1]])
    assert Trainer(graph, device=device).evaluate(
        {"x": x}, [0, 1, 1, -100]
    ).accuracy == pytest.approx(2 / 3)
    graph = syclone.trace(lambda x: x + ops.weight("b", np.zeros(1, "f")), x=("float32", [1]))
    trainer = Trainer(graph, "binary_cross_entropy", SGD(1), device)
    trainer.step({"x": [0]}, [1])
    assert trainer.weights()["b"] == pytest.approx([0.5])


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_the_models_own_loss(device, dtype):
    def model(x, wanted):
        return {"loss": (x * ops.weight("w", np.zeros(3, dtype)) - wanted) ** 2}

    graph = syclone.trace(model, x=(dtype, ["n", 3]), wanted=(dtype, ["n", 3]))
    trainer = Trainer(graph, "loss", SGD(0.75), device)
    feeds = {"x": np.ones([2, 3], dtype), "wanted": np.array([[1, 2, 3]] * 2, dtype)}
    assert trainer.step(feeds) == pytest.approx(14 / 3)
    assert trainer.weights()["w"].dtype == dtype
    assert trainer.weights()["w"] == pytest.approx([0.5, 1, 1.5], rel=1e-3)


def test_small_steps_add_up_in_a_model_of_halves(device):
    """Each is a fifth of what float16 can add to the weight."""
    graph = syclone.trace(
        lambda x: {"loss": x * ops.weight("w", np.ones(2, "e"))}, x=("float16", [2])
    )
    trainer = Trainer(graph, "loss", SGD(1e-4), device)
    for _ in range(40):
        trainer.step({"x": np.float16([2, -2])})
    np.testing.assert_array_equal(trainer.weights()["w"], np.float16([0.996, 1.004]))


@pytest.mark.parametrize("is_exported_so", [False, True])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_batch_statistics(device, is_exported_so, accumulate):
    module, data = small_cnn(nn.BatchNorm2d(8)), batches(3, 64)
    model = onnx.load_from_string(export(module, torch.tensor(data[0][0]), training=True))
    start = {name: x.numpy() for name, x in module.state_dict().items()}
    for tensor in model.graph.initializer:  # Exporting has moved the statistics.
        tensor.CopyFrom(onnx.numpy_helper.from_array(start[tensor.name], tensor.name))
    if not is_exported_so:
        (norm,) = (node for node in model.graph.node if node.op_type == "BatchNormalization")
        del norm.output[1:]
        next(a for a in norm.attribute if a.name == "training_mode").i = 0
    trainer = Trainer(
        model,
        optimizer=SGD(0.1),
        device=device,
        accumulate=accumulate,
        batch_statistics=None if is_exported_so else True,
    )
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for x, labels in data:
        for _ in range(accumulate):
            trainer.step({"x": x}, labels)
        F.cross_entropy(module(torch.tensor(x)), torch.tensor(labels)).backward()
        optimizer.step(), optimizer.zero_grad()
    assert "1.running_var" in trainer.weights()
    assert_same_weights(trainer, module, 2e-4)  # PyTorch's running variance is the unbiased one.
    expected = F.cross_entropy(module.eval()(torch.tensor(x)), torch.tensor(labels)).item()
    assert trainer.evaluate({"x": x}, labels).loss == pytest.approx(expected, rel=1e-3)
    assert "1.running_var" not in Trainer(model, batch_statistics=False).weights()


def test_frozen_weights_and_the_saved_model(device, tmp_path):
    module, ((x, labels),) = small_cnn(), batches(1)
    model = onnx.shape_inference.infer_shapes(
        onnx.load_from_string(export(module, torch.tensor(x)))
    )
    onnx.helper.set_model_props(model, {"author": "someone"})
    model.doc_string = model.graph.initializer[0].doc_string = "notes"
    onnx.save(
        copy.deepcopy(model), tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0
    )
    trainer = Trainer(
        tmp_path / "in.onnx", optimizer=SGD(0.1), device=device, frozen=["*.bia?", "4.*"]
    )
    trainer.step({"x": x}, labels)
    F.cross_entropy(module(torch.tensor(x)), torch.tensor(labels)).backward()
    torch.optim.SGD([module[0].weight], 0.1).step()
    assert list(trainer.weights()) == ["0.weight"]

    (tmp_path / "elsewhere").mkdir()
    trainer.save(tmp_path / "elsewhere/out.onnx")
    assert (
        relative_error(
            oracle(tmp_path / "elsewhere/out.onnx", {"x": x})[0], module(torch.tensor(x)).detach()
        )
        < 1e-5
    )
    saved = onnx.load(tmp_path / "elsewhere/out.onnx")
    assert saved.graph.initializer[0].raw_data != model.graph.initializer[0].raw_data
    saved.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data
    assert saved == model


def test_training_leaves_a_shared_graph_alone():
    ((x, labels),) = batches(1)
    graph = syclone.Graph(export(small_cnn(), torch.tensor(x)))
    before = bytes(graph)
    Trainer(graph).step({"x": x}, labels)
    assert bytes(graph) == before


def test_bf16_stays_near_fp32(device):
    data = batches(5, 16)
    model = export(small_cnn(nn.BatchNorm2d(8)), torch.tensor(data[0][0]), training=True)
    wide, narrow = (
        Trainer(model, optimizer=SGD(0.05), device=device, precision=p) for p in ("fp32", "bf16")
    )
    for x, labels in data:
        assert narrow.step({"x": x}, labels) == pytest.approx(wide.step({"x": x}, labels), rel=2e-2)
    assert narrow.weights()["0.weight"].dtype == np.float32


def test_dropout_follows_the_seed_and_rests_for_validation(device):
    def model(x):
        return ops.dropout(x * ops.weight("w", np.ones(100, "f")), 0.5, True)

    graph, ones = syclone.trace(model, x=("float32", ["n", 100])), np.ones([9, 100], "f")

    def losses(seed):
        trainer = Trainer(graph, "mse", SGD(0), device, seed=seed)
        assert trainer.evaluate({"x": ones}, ones).loss == 0
        return [trainer.step({"x": ones}, ones * 0) for _ in range(3)]

    assert losses(1) == losses(1) != losses(2)
    assert len(set(losses(1))) > 1


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.eye(3) / 2)

    def forward(self, x):
        for _ in range(x.size(0)):
            x = torch.tanh(x @ self.w)
        return x


class Selecting(Scripted):
    def forward(self, x):
        y = x @ self.w
        return y * (y[x[:, 0] > 0] @ self.w).mean(0)


@pytest.mark.parametrize("kind", [Scripted, Selecting])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_loops_and_shapes_that_depend_on_data(device, kind, accumulate):
    module, x = kind(), Draw(0).array([5, 3])
    model = export(torch.jit.script(module) if kind is Scripted else module, torch.tensor(x))
    trainer = Trainer(model, "mse", SGD(0.5), device, accumulate=accumulate)
    optimizer = torch.optim.SGD(module.parameters(), 0.5)
    for size in (5, 3, 5):
        for _ in range(accumulate):
            trainer.step({"x": x[:size]}, x[:size])
        F.mse_loss(module(torch.tensor(x[:size])), torch.tensor(x[:size])).backward()
        optimizer.step(), optimizer.zero_grad()
    assert_same_weights(trainer, module)


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, t: ({"x": x * np.nan}, t), "loss is NaN at step [34]"),
        (lambda x, t: ({"x": x}, t + 5), "labels: an index is out of range"),
        (lambda x, t: ({"x": x}, t * 0 - 1), "labels: an index is out of range"),
        (lambda x, t: ({"x": x}, t[:1]), r"labels: the shape is \[1\]: expected \[6\]"),
        (lambda x, t: ({"x": x}, np.float32(t)), "expected integers, or probabilities"),
        (lambda x, t: ({"x": x}, None), "labels are missing"),
        (lambda x, t: ({"x": x}, ["a"]), "labels"),
        (lambda x, t: ({"x": x[:0]}, t[:0]), "batch is empty"),
        (lambda x, t: ({}, t), "input 'x' is missing"),
    ],
)
def test_a_failed_step_changes_nothing(device, accumulate, spoil, message):
    ((x, labels),) = batches(1)
    model = export(small_cnn(nn.BatchNorm2d(8)), torch.tensor(x), training=True)
    spoiled, clean = (Trainer(model, device=device, accumulate=accumulate) for _ in range(2))
    for step in range(4):
        if step >= 2:
            with pytest.raises(Error, match=message):
                spoiled.step(*spoil(x, labels))
        assert spoiled.step({"x": x}, labels) == clean.step({"x": x}, labels)
    np.testing.assert_equal(spoiled.weights(), clean.weights())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "the loss is 'hinge'"),
        ({"output": "z"}, "no output 'z'"),
        ({"optimizer": SGD(-1)}, "lr is -1"),
        ({"optimizer": SGD("fast")}, "numbers"),
        ({"optimizer": AdamW(betas=(1, 0.9))}, "beta1 is 1"),
        ({"optimizer": "adam"}, "optimizer is 'adam'"),
        ({"precision": "fp16"}, "train in bf16"),
        ({"accumulate": 0}, "accumulate is 0"),
        ({"clip_norm": float("nan")}, "clip_norm is nan"),
        ({"seed": -1}, "seed is -1"),
        ({"frozen": "encoder.*"}, "no weight's name matches"),
        ({"frozen": "*"}, "no weight that can be trained"),
        ({"class_axis": 2}, "class_axis"),
    ],
)
def test_wrong_options(options, message):
    net = Net()
    model = net.model(net.MatMul(net.input(np.ones([2, 3], "f")), np.ones([3, 3], "f")))
    with pytest.raises(Error, match=message):
        Trainer(model, **options)


def test_schedules():
    assert [syclone.LinearSchedule(6, 2)(n) for n in range(8)] == [0.5, 1, 1, 0.75, 0.5, 0.25, 0, 0]
    assert [syclone.CosineSchedule(2, final=0.5)(n) for n in range(4)] == [1, 0.75, 0.5, 0.5]
    assert [syclone.StepSchedule(2, 0.5)(n) for n in range(5)] == [1, 1, 0.5, 0.5, 0.25]
