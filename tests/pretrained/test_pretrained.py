"""Pretrained models from the hub against ONNX Runtime, on the CPU: `make pretrained`."""

import warnings

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import syclone
from bench import pipelines
from networks import oracle, relative_error
from syclone import hub

BOUND = 3e-4
both_exporters = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


class Wrapper(torch.nn.Module):
    def __init__(self, module, function):
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *inputs):
        return self.function(self.module, *inputs)


@pytest.fixture
def export(tmp_path, dynamo):
    """Exports `function(module, *inputs)`. `axes` gives each input's open axes, named."""

    def run(module, function, inputs, axes, outputs=None):
        names, path = [f"x{index}" for index in range(len(inputs))], tmp_path / "model.onnx"
        open_sizes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes)
        options = (
            {"dynamic_shapes": (open_sizes,)}
            if dynamo
            else {"dynamic_axes": dict(zip(names, axes, strict=True))}
        )
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                torch.onnx.export(
                    Wrapper(module, function).eval(),
                    tuple(inputs),
                    path,
                    input_names=names,
                    output_names=outputs,
                    opset_version=18,
                    dynamo=dynamo,
                    verbose=False,
                    **options,
                )
        except Exception as error:
            pytest.skip(f"PyTorch cannot export it: {str(error)[:200]}")
        return path

    torch.manual_seed(0)
    yield run
    for file in tmp_path.iterdir():
        file.unlink()


def assert_agrees(path, *cases):
    session = syclone.Session(path, "cpu")
    for inputs in cases:
        feeds = {
            info.name: np.asarray(x) for info, x in zip(session.get_inputs(), inputs, strict=True)
        }
        for actual, expected in zip(session.run(None, feeds), oracle(path, feeds), strict=True):
            assert actual.shape == expected.shape
            print(f"error {relative_error(actual, expected):.1e}")
            assert relative_error(actual, expected) < BOUND


def tokens(*shape):
    return torch.randint(5, 20000, shape)


@both_exporters
def test_vit(export):
    module = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    cases = [[torch.randn(batch, 3, 224, 224)] for batch in (2, 1)]
    assert_agrees(export(module, lambda m, x: m(x).logits, cases[0], [{0: "batch"}]), *cases)


@both_exporters
def test_detr(export):
    module = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    cases = [[torch.randn(1, 3, *size)] for size in ((256, 320), (300, 200))]
    assert_agrees(
        export(module, lambda m, x: m(x)[:2], cases[0], [{2: "height", 3: "width"}]), *cases
    )


@both_exporters
def test_t5(export):
    module = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    cases = [[tokens(2, 9), tokens(2, 4)], [tokens(3, 40), tokens(3, 7)]]

    def logits(m, source, target):
        return m(input_ids=source, decoder_input_ids=target, use_cache=False).logits

    assert_agrees(
        export(module, logits, cases[0], [{0: "batch", 1: "source"}, {0: "batch", 1: "target"}]),
        *cases,
    )


@both_exporters
def test_whisper(export):
    module = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    cases = [[torch.randn(1, 80, 3000), tokens(1, length)] for length in (4, 11)]

    def logits(m, audio, text):
        return m(input_features=audio, decoder_input_ids=text, use_cache=False).logits

    assert_agrees(export(module, logits, cases[0], [{}, {1: "text"}]), *cases)


@both_exporters
def test_wav2vec2(export):
    module = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    cases = [[torch.randn(1, samples)] for samples in (16000, 23456)]
    assert_agrees(export(module, lambda m, x: m(x).logits, cases[0], [{1: "samples"}]), *cases)


@both_exporters
def test_gpt2_generates_with_a_state(export):
    module = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")

    def step(m, ids, *past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = m(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    links = {f"present{index}": f"x{index + 1}" for index in range(24)}
    example = [tokens(1, 3), *(torch.randn(1, 12, 5, 64) for _ in links)]
    path = export(module, step, example, [{1: "tokens"}] + [{2: "past"}] * 24, ["logits", *links])
    session, reference = syclone.Session(path, "cpu"), onnxruntime.InferenceSession(path)
    state, past = session.state(links), dict.fromkeys(links.values(), np.zeros([1, 12, 0, 64], "f"))
    ids = np.array([[464, 3139, 286, 4881, 318]])
    for _ in range(12):
        (logits,) = session.run(["logits"], {"x0": ids}, state=state)
        expected, *present = reference.run(None, {"x0": ids, **past})
        assert relative_error(logits, expected) < BOUND
        ids, past = logits[:, -1:].argmax(-1), dict(zip(past, present, strict=True))
        assert ids == expected[:, -1:].argmax(-1)


def test_kokoro():
    pipeline = pipelines.PIPELINES["kokoro"](None)
    assert pipeline.check(pipeline) < 3e-4
    assert np.isfinite(syclone.Session(pipeline.path).run(None, pipeline.feeds)[0]).all()


def test_piper_without_noise():
    path = hub.download(
        "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    rng = np.random.default_rng(0)
    assert_agrees(
        path, *([rng.integers(3, 60, [1, n]), [n], np.array([0, 1, 0], "f")] for n in (21, 50))
    )
