"""The gradients of whole networks for all their weights, from PyTorch's exporter."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import syclone
from bench.train.task import Task
from gradients import (
    DEVICES,
    as_wide,
    check_finite_differences,
    differentiate,
    run_gradients,
    widened,
)
from networks import relative_error

pytestmark = pytest.mark.models


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.LSTM(24, 40, num_layers=3, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.cells(x)[0]


def make_task(name):
    torch.manual_seed(0)
    if name == "lstm":
        return Task(Tagger(), {"x": torch.randn(2, 17, 24)}, None)
    task = Task.of(name, 2)
    small = {key: x[..., :64, :64] if x.ndim == 4 else x[:, :12] for key, x in task.feeds.items()}
    if name == "minilm":
        small["attention_mask"][1, 7:] = 0
    return Task(task.module, small, None)


def joined(arrays):
    return np.concatenate([x.ravel() for x in arrays])


@pytest.mark.parametrize("name", ["resnet18", "minilm", "lstm"])
def test_whole_model(name, tmp_path):
    task = make_task(name)
    model = onnx.load(task.export(tmp_path / "model.onnx"))
    (tmp_path / "model.onnx").unlink()
    feeds = {key: x.numpy() for key, x in task.feeds.items()}
    module = copy.deepcopy(task.module).double()
    names = syclone.Graph(model).weights
    parameters = {
        key: x for key, x in module.named_parameters() if key in {info.name for info in names}
    }
    assert len(parameters) == len(list(module.parameters()))
    wrt, wide_feeds = list(parameters), as_wide(feeds)

    wide = syclone.Graph(widened(model))
    sample = wrt[:: len(wrt) // 4]
    weights = {key: parameters[key].detach().numpy() for key in sample}
    _, seeded, found = check_finite_differences(
        wide, wide_feeds, ["y"], wrt, weights, tolerance=1e-5, step=1e-8, probed=sample
    )
    y = module(*map(torch.tensor, wide_feeds.values()))
    wanted = joined(
        x.numpy()
        for x in torch.autograd.grad(y, list(parameters.values()), torch.tensor(seeded["y_grad"]))
    )
    assert relative_error(joined(found), wanted) < 1e-6

    gradient, seeded = differentiate(syclone.Graph(model), feeds, ["y"], wrt)
    for device in DEVICES:
        assert relative_error(joined(run_gradients(gradient, seeded, wrt, device)), wanted) < 3e-4
