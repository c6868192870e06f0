"""A new last layer, against the same change to the PyTorch module."""

import warnings

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import syclone
from networks import assert_close, oracle
from syclone.heads import class_count, class_names


def export(module, feeds, path, *, dynamo=False, opset=18):
    with warnings.catch_warnings(action="ignore"):
        axes = {name: {0: "batch"} for name in feeds}
        options = {"dynamic_shapes": tuple(axes.values())} if dynamo else {"dynamic_axes": axes}
        torch.onnx.export(
            module.eval(),
            tuple(feeds.values()),
            path,
            input_names=list(feeds),
            opset_version=opset,
            dynamo=dynamo,
            verbose=False,
            **options,
        )
    return path


def head_of(trainer):
    return [torch.tensor(trainer.weights()[f"head.{part}"]) for part in ("weight", "bias")]


def stem():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh())


#: What follows the stem, how many classes it has, and the features that the new head must read.
ENDS = {
    "linear": ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)], 10),
    "softmax": ([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10), nn.Softmax(1)], 10),
    "convolution": ([nn.Conv2d(8, 10, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()], 10),
    "features": ([], None),
}


@pytest.mark.parametrize("end", ENDS)
def test_images(end, tmp_path):
    torch.manual_seed(0)
    body, (layers, classes), x = stem(), ENDS[end], torch.randn(4, 3, 9, 9)
    path = export(nn.Sequential(body, *layers), {"x": x}, tmp_path / "m.onnx", opset=12)
    assert class_count(path) == classes
    graph = syclone.with_head(path, ["cat", "dog", 'é "x"'])
    assert [(info.name, info.shape) for info in graph.outputs] == [("logits", ["batch", 3])]
    assert len(graph.weights) == 4
    trainer = syclone.Trainer(graph, device="cpu")
    trainer.save(tmp_path / "new.onnx")
    assert class_names(tmp_path / "new.onnx") == ["cat", "dog", 'é "x"']
    wanted = nn.functional.linear(body(x).mean((2, 3)), *head_of(trainer))
    assert_close(oracle(str(tmp_path / "new.onnx"), {"x": x.numpy()})[0], wanted.detach().numpy())
    assert class_names(syclone.with_head(tmp_path / "new.onnx", 2)) is None


def test_a_segmenter_keeps_its_pixels(tmp_path):
    body, x = stem(), torch.randn(2, 3, 6, 7)
    path = export(nn.Sequential(body, nn.Conv2d(8, 10, 1)), {"x": x}, tmp_path / "m.onnx")
    graph = syclone.with_head(path, 2)
    wanted = nn.functional.conv2d(body(x), *head_of(syclone.Trainer(graph, device="cpu")))
    assert_close(oracle(bytes(graph), {"x": x.numpy()})[0], wanted.detach().numpy())
    assert syclone.with_head(path, 2, pool=True).outputs[0].shape == ["batch", 2]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=30, num_hidden_layers=2, **sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        for weight in self.parameters():
            weight.data += torch.randn_like(weight) / 10

    def forward(self, input_ids, attention_mask):
        return self.bert(input_ids, attention_mask).last_hidden_state


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_encoder_trains_as_in_pytorch(dynamo, device, tmp_path):
    torch.manual_seed(0)
    module, mask = Encoder(), (torch.arange(7) < torch.tensor([[7], [3], [5]])).long()
    feeds, labels = {"input_ids": torch.randint(30, (3, 7)), "attention_mask": mask}, [2, 0, 1]
    path = export(module, feeds, tmp_path / "m.onnx", dynamo=dynamo)
    trainer = syclone.Trainer(syclone.with_head(path, 3), optimizer=syclone.SGD(0.1), device=device)
    head = [x.requires_grad_() for x in head_of(trainer)]
    optimizer = torch.optim.SGD([*module.parameters(), *head], 0.1)
    for _ in range(4):
        pooled = (module(**feeds) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        loss = nn.functional.cross_entropy(
            nn.functional.linear(pooled, *head), torch.tensor(labels)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert trainer.step(feeds, labels) == pytest.approx(loss.item(), 1e-4)

    frozen = syclone.Trainer(syclone.with_head(path, 3), device="cpu", frozen="bert")
    assert set(frozen.parameters) == {"head.weight", "head.bias"}


def test_set_weights_restores_a_loss(tmp_path):
    x, labels = {"x": torch.randn(4, 3, 9, 9)}, [0, 1, 1, 0]
    graph = syclone.with_head(export(stem(), x, tmp_path / "m.onnx"), 2)
    trainer = syclone.Trainer(graph, optimizer=syclone.SGD(1), device="cpu")
    weights, loss = trainer.weights(), trainer.step(x, labels)
    after = trainer.evaluate(x, labels).loss
    with pytest.raises(
        syclone.InputError, match=r"'head.weight' is float32\[2, 8\], but was given"
    ):
        trainer.set_weights(weights | {"head.weight": np.zeros(3, np.float32)})
    assert trainer.evaluate(x, labels).loss == after != pytest.approx(loss)
    trainer.set_weights(weights)
    assert trainer.evaluate(x, labels).loss == pytest.approx(loss)


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (0, {}, "there are 0 classes"),
        ("abc", {}, "expected a number, or a list of names"),
        (["a", "a"], {}, "do not all differ"),
        (2, {"output": "z"}, "has no output 'z'"),
    ],
)
def test_bad_heads(classes, options, message):
    graph = syclone.trace(lambda x: -x, x=("float32", [2, 3]))
    with pytest.raises(syclone.Error, match=message):
        syclone.with_head(graph, classes, **options)
