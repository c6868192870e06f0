"""Data sets with a length and items, as PyTorch's and Hugging Face's."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

import syclone
from language import save_encoder
from networks import Draw
from syclone import Trainer, ops
from syclone.data.opening import open_data
from syclone.training.batching import needs_of

X = Draw(0).array([21, 4])
Y = X[:, :3].argmax(1)


def trained(data):
    graph = syclone.trace(
        lambda x: x @ ops.weight("w", Draw(1).array([4, 3])), x=("float32", ["n", 4])
    )
    trainer = Trainer(graph, device="cpu")
    return syclone.fit(trainer, data, 2, 8, validation=0.2), trainer.weights()


@pytest.mark.parametrize(
    "data",
    [
        Subset(TensorDataset(torch.tensor(X).double(), torch.tensor(Y)), range(21)),
        [{"id": "a", "x": x.tolist(), "label": int(y)} for x, y in zip(X, Y, strict=True)],
        [{"features": x, "y": y} for x, y in zip(X, Y, strict=True)],
        [({"x": x}, y) for x, y in zip(X, Y, strict=True)],
    ],
    ids=range(4),
)
def test_items_train_as_their_arrays_do(data):
    np.testing.assert_equal(trained(data), trained({"x": X, "labels": Y}))


def test_items_lie_along_the_batch_axis():
    graph = syclone.trace(lambda x: x * ops.weight("w", X[0, :1]), x=("float32", ["t", "batch", 1]))
    data = open_data([(x[:, None], 2 * x[:, None]) for x in X], needs_of(Trainer(graph, "mse")))
    for indices in np.array([3, 0, 5]), np.arange(0):
        x = X[indices].T[..., None]
        np.testing.assert_equal(data.read(indices), ({"x": x}, 2 * x))


@pytest.fixture
def tagger(tmp_path):
    graph = syclone.with_head(save_encoder(tmp_path / "a") / "model.onnx", 9, pool=False)
    return needs_of(Trainer(graph))


def tokens(ids, labels):
    mask, types = [1] * len(ids), [0] * len(ids)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types, "labels": labels}


def test_tokens_of_different_lengths_are_padded(tagger):
    data = open_data([tokens([5, 6, 7], [1, 2, 3]), tokens([8], [4])], tagger)
    feeds, labels = data.read(np.arange(2))
    assert feeds["input_ids"].tolist() == [[5, 6, 7] + [0] * 13, [8] + [0] * 15]
    assert feeds["attention_mask"].tolist() == [[1] * 3 + [0] * 13, [1] + [0] * 15]
    assert labels.tolist() == [[1, 2, 3] + [-100] * 13, [4] + [-100] * 15]


def test_labels_that_transformers_would_shift_are_refused(tagger):
    with pytest.raises(syclone.InputError, match="each must be the next token"):
        open_data([tokens([4, 5, 6, 7], [-100, 5, 6, 7])], tagger).read(np.arange(1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (list(X), r"sample \d: it has 1 part"),
        ([(Image.new("L", (4, 1)), 0)] * 5, "'x' is an image: .* a transform"),
        ([(X[0], "cat")] * 5, "'labels' is a str"),
        ([(X[0, : n % 4 + 1], 0) for n in range(9)], "differ in shape"),
        ([{"x": X[0]}] * 5, r"lacks \['labels'\]"),
        (DataLoader(TensorDataset(torch.tensor(X))), "of type DataLoader"),
    ],
    ids=range(6),
)
def test_bad_items(data, message):
    with pytest.raises(syclone.InputError, match=message):
        trained(data[:9] if isinstance(data, list) else data)
