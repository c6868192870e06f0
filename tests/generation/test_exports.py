"""Tiny random models from onnxruntime-genai's builder and from Optimum, against transformers."""

import functools
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers

import exporters
import syclone
from exporters.words import WORDS
from networks import relative_error
from syclone import _core
from syclone.cli import main
from syclone.session import make_options
from syclone.tensor import to_numpy

BOUND = 3e-4
STEPS = 8
FAMILIES = ["llama", "qwen3", "gemma3", "phi", "phi3long", "gptoss"]


def draw(*lengths):
    rng = np.random.default_rng(sum(lengths))
    return [rng.integers(3, WORDS, length).tolist() for length in lengths]


@functools.cache
def reference(checkpoint, dtype=torch.float32):
    is_t5 = checkpoint.name == "t5"
    kind = transformers.AutoModelForSeq2SeqLM if is_t5 else transformers.AutoModelForCausalLM
    return kind.from_pretrained(checkpoint, dtype=dtype, attn_implementation="eager").eval()


def prefixes(prompt, tokens):
    """The oracles run each whole, as past LongRoPE's threshold all earlier keys change too."""
    return [prompt + tokens[:count] for count in range(len(tokens))]


@torch.no_grad()
def torch_logits(checkpoint, prompt, tokens, dtype=torch.float32):
    model = reference(checkpoint, dtype)
    return np.array([model(torch.tensor([ids])).logits[0, -1] for ids in prefixes(prompt, tokens)])


@functools.cache
def ort_session(folder):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    model = onnx.load(folder / "model.onnx")
    for attribute in (x for node in model.graph.node for x in node.attribute):
        if attribute.name == "sliding_window_cache":  # It needs buffers that the caller keeps.
            attribute.i = 0
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def ort_logits(folder, prompt, tokens):
    sizes = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    session = ort_session(folder)
    past = {
        x.name: np.zeros([1, x.shape[1], 0, sizes["head_size"]], "f")
        for x in session.get_inputs()
        if x.name.startswith("past")
    }
    feeds = [
        {"input_ids": [ids], "attention_mask": [[1] * len(ids)], **past}
        for ids in prefixes(prompt, tokens)
    ]
    return np.array([session.run(["logits"], each)[0][0, -1] for each in feeds])


def open_decoder(folder, device):
    graph = syclone.Graph(folder / "model.onnx")
    return _core.Generator(graph._handle, make_options(device, None, "fp32", None), 0)


def run_steps(decoder, prompts):
    """Gives each prompt with its new tokens, and the logits that each was chosen by."""
    options = _core.GenerateOptions()
    options.max_new_tokens, options.keeps_logits = STEPS, True
    generation = decoder.start(prompts, options)
    steps = [(generation.next(), to_numpy(generation.logits()).copy()) for _ in range(STEPS)]
    tokens, logits = (np.stack(part, 1) for part in zip(*steps, strict=True))
    assert (tokens == logits.argmax(-1)).all()
    return zip(prompts, tokens.tolist(), logits, strict=True)


@pytest.mark.parametrize("form", ["fp32-cpu", "int4-cpu", "fp16-cuda", "int4-cuda"])
@pytest.mark.parametrize("family", FAMILIES)
def test_genai_logits(device, family, form):
    """The single prompt grows past LongRoPE's 32 tokens. All pass the windows of 8."""
    checkpoint, folder = exporters.genai() / family, exporters.genai() / f"{family}-{form}"
    decoder = open_decoder(folder, device)
    runs = [run for lengths in ([28], [11, 1, 6]) for run in run_steps(decoder, draw(*lengths))]
    actual = np.concatenate([logits for *_, logits in runs])
    expected = np.concatenate([torch_logits(checkpoint, *run[:2]) for run in runs])
    if form == "fp32-cpu":
        assert max(map(relative_error, actual, expected)) < BOUND
        return
    if form == "int4-cpu":  # The file allows int8 activations.
        theirs = [ort_logits(folder, *run[:2]) for run in runs]
    else:  # ONNX Runtime's CPU lacks what these files use.
        theirs = [torch_logits(checkpoint, *run[:2], torch.float16) for run in runs]
    assert relative_error(actual, expected) < 2 * relative_error(np.concatenate(theirs), expected)


def test_gpt2_logits(device):
    decoder = open_decoder(exporters.optimum() / "gpt2-onnx", device)
    for lengths in ([28], [11, 1, 6]):
        for prompt, tokens, logits in run_steps(decoder, draw(*lengths)):
            expected = torch_logits(exporters.optimum() / "gpt2", prompt, tokens)
            assert max(map(relative_error, logits, expected)) < BOUND


def reference_text(checkpoint, ids):
    model = reference(checkpoint)
    (output,) = model.generate(
        torch.tensor([ids]), attention_mask=torch.ones(1, len(ids)), max_new_tokens=16
    )
    new = output[1 if model.config.is_encoder_decoder else len(ids) :]
    return transformers.AutoTokenizer.from_pretrained(checkpoint).decode(new, True)


@pytest.mark.parametrize(
    ("exporter", "name", "form"),
    [("genai", "qwen3", "fp32-cpu"), ("optimum", "gpt2", "onnx"), ("optimum", "t5", "onnx")],
)
def test_greedy_text(device, exporter, name, form):
    checkpoint = getattr(exporters, exporter)() / name
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    prompts = ["a quick brown fox said that it is over", "déjà", "the user, 日本語"]
    expected = [reference_text(checkpoint, tokenizer.encode(prompt)) for prompt in prompts]
    assert len(set(expected)) == len(prompts)
    generator = syclone.Generator(f"{checkpoint}-{form}", device)
    assert generator.generate(prompts, 16) == expected
    assert ["".join(generator.stream(prompt, 16)) for prompt in prompts] == expected


def test_a_chats_turns(device):
    checkpoint = exporters.genai() / "qwen3"
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    generator, messages = syclone.Generator(f"{checkpoint}-fp32-cpu", device), []
    for question in ("a fox", "over there", "and that"):
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        messages.append({"role": "assistant", "content": generator.chat(messages, 16)})
        assert messages[-1]["content"] == reference_text(checkpoint, ids)


@pytest.mark.parametrize("family", ["llama", "gemma3"])
def test_a_prompt_that_begins_like_the_last_reuses_its_cache(device, family):
    checkpoint = exporters.genai() / family
    decoder = open_decoder(exporters.genai() / f"{family}-fp32-cpu", device)
    first, other = draw(20, 5)
    run_steps(decoder, [first])
    ((prompt, tokens, logits),) = run_steps(decoder, [first[:13] + other])
    assert relative_error(logits, torch_logits(checkpoint, prompt, tokens)) < BOUND
    generation = decoder.start([prompt + tokens[:3] + other], _core.GenerateOptions())
    generation.next()
    assert generation.reused_tokens == len(prompt) + 3


def test_an_encoders_files_and_limits(tmp_path):
    folder = shutil.copytree(exporters.optimum() / "t5-onnx", tmp_path / "t5")
    generator = syclone.Generator(folder, "cpu")
    expected = generator.generate([5, 6], 4)
    for prompt, message in (([5] * 65, "65 tokens.*64"), ([[]], "empty"), ([-1], "-1")):
        with pytest.raises(syclone.InputError, match=message):
            generator.generate(prompt)
    with pytest.raises(syclone.InputError, match=f"{WORDS}"):
        generator.generate([WORDS])
    assert syclone.Generator(folder, "cpu", max_length=80).generate([5] * 65, 1)

    (folder / "onnx").mkdir()
    decoder = (folder / "decoder_model_merged.onnx").rename(
        folder / "onnx/decoder_model_merged_quantized.onnx"
    )
    with pytest.raises(syclone.ModelError, match=r"lacks.*decoder_model_merged\.onnx"):
        syclone.Generator(folder, "cpu")
    with pytest.raises(syclone.ModelError, match=r"lacks encoder_model_quantized\.onnx"):
        syclone.Generator(decoder, "cpu")
    (folder / "encoder_model.onnx").rename(folder / "onnx/encoder_model_quantized.onnx")
    assert syclone.Generator(decoder, "cpu").generate([5, 6], 4) == expected


@pytest.mark.parametrize(
    ("exporter", "name"), [("genai", "llama-int4-cpu"), ("optimum", "gpt2-onnx")]
)
@pytest.mark.parametrize(
    ("shapes", "past", "total"),
    [("", 1, 2), ("input_ids=1x5", 1, 6), ("attention_mask=1x9", 8, 9)],
)
def test_bench_makes_up_a_cache_that_fits(capsys, exporter, name, shapes, past, total):
    model = getattr(exporters, exporter)() / name / "model.onnx"
    options = ["--json", "--seconds=0", "--device=cpu", *(f"--shape={x}" for x in shapes.split())]
    assert main(["bench", str(model), *options]) == 0
    made = json.loads(capsys.readouterr().out)["shapes"]
    assert (made["past_key_values.0.key"][2], made["attention_mask"]) == (past, [1, total])
