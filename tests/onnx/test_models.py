"""Whole networks, from PyTorch's exporters and from the hub, against ONNX Runtime."""

import numpy as np
import pytest
import torch

import syclone
from bench import models, sides
from networks import download, oracle, relative_error

pytestmark = pytest.mark.models
BOUND = 3e-4


def to_numpy(feeds):
    return {name: tensor.numpy() for name, tensor in feeds.items()}


@pytest.fixture(
    scope="module", params=[*models.IMAGE_MODELS, "bert", "mobilenet_v2 dynamo", "bert dynamo"]
)
def exported(request, tmp_path_factory):
    """A model, its file, and a batch of two, which for BERT is padded."""
    name, *dynamo = request.param.split()
    model = models.build(name)
    feeds = model.draw(2)
    path = tmp_path_factory.mktemp(name) / "model.onnx"
    models.export(model.module, feeds, path, dynamic=True, dynamo=bool(dynamo))
    yield model.module, path, feeds, oracle(path, to_numpy(feeds))[0]
    for file in path.parent.iterdir():
        file.unlink()


def test_fp32(exported, device):
    _, path, feeds, expected = exported
    session = syclone.Session(path, device)
    assert relative_error(session.run(None, to_numpy(feeds))[0], expected) < BOUND
    if not device.startswith("sycl"):
        first = {name: x[:1] for name, x in to_numpy(feeds).items()}
        assert relative_error(session.run(None, first)[0], expected[:1]) < BOUND


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_low_precision_is_within_twice_pytorchs_error(exported, precision):
    module, path, feeds, expected = exported
    theirs = sides.pytorch_on_gpu(
        sides.Case(module, path, feeds, "cuda", 1, precision), precision
    )()
    ours = syclone.Session(path, "cuda", precision=precision).run(None, to_numpy(feeds))[0]
    assert relative_error(ours, expected) < 2 * relative_error(theirs.float().cpu(), expected)


def test_pretrained_minilm(device):
    name = "hf:Xenova/all-MiniLM-L6-v2"
    path = download(name)
    mask = (np.arange(19) < [[19], [4], [11]]).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1000, 30000, mask.shape) * mask
    feeds = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
    assert (
        relative_error(syclone.Session(name, device).run(None, feeds)[0], oracle(path, feeds)[0])
        < BOUND
    )


@pytest.fixture(scope="module")
def pretrained_resnet(tmp_path_factory):
    import timm

    download("hf:timm/resnet50.a1_in1k/model.safetensors")
    module = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    torch.manual_seed(0)
    feeds = models.draw_images(1)
    path = tmp_path_factory.mktemp("timm") / "model.onnx"
    return models.export(module, feeds, path, dynamic=False), to_numpy(feeds)


def test_pretrained_resnet(pretrained_resnet, device):
    path, feeds = pretrained_resnet
    assert (
        relative_error(syclone.Session(path, device).run(None, feeds)[0], oracle(path, feeds)[0])
        < BOUND
    )
