"""Pretrained language and speech models against transformers, on the CPU: `make pretrained`."""

import difflib
import itertools
import re
import shutil
import subprocess

import pytest
import torch
import transformers

import exporters
import syclone
from syclone.generation import audio

SMOL, T5, WHISPER = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google/flan-t5-small",
    "openai/whisper-tiny",
)
PROMPTS = [
    "The capital of France is",
    "Translate to German: The weather is nice today, and we are going for a walk.",
    "Explain step by step why the sky is blue. 日本語 🙂",
]
SENTENCES = [
    "The weather is very nice today, and we are going to the park.",
    "My brother works in a large office in the center of the city.",
    "Please remember to bring your passport when you travel.",
    "The children played football until the sun went down.",
    "We would like to order two cups of coffee and some water.",
    "She has been learning to play the piano for seven years.",
    "The train to London leaves early in the morning.",
    "There are many interesting books in the library.",
    "Our teacher asked us to write a story about the summer.",
    "It is important to drink enough water every day.",
    "They decided to buy a small house near the river.",
    "The meeting will begin as soon as everyone is here.",
    "I have never seen such a beautiful garden before.",
    "Thank you very much for listening to this message.",
]


def reference_text(model, tokenizer, ids):
    (output,) = model.generate(torch.tensor([ids]), max_new_tokens=48, do_sample=False)
    return tokenizer.decode(output[1 if model.config.is_encoder_decoder else len(ids) :], True)


@pytest.mark.parametrize(
    ("name", "export"),
    [
        (SMOL, lambda: exporters.genai(SMOL, "fp32")),
        (SMOL, lambda: exporters.optimum(SMOL, "text-generation-with-past")),
        (T5, lambda: exporters.optimum(T5, "text2text-generation-with-past")),
    ],
    ids=["smol-genai", "smol-optimum", "t5"],
)
def test_greedy_text(name, export):
    generator = syclone.Generator(export(), "cpu")
    kind = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = [reference_text(model, tokenizer, tokenizer.encode(text)) for text in PROMPTS]
    assert [generator.generate(text, 48) for text in PROMPTS] == expected
    assert generator.generate(PROMPTS, 48) == expected

    messages = []
    for question in ("Who wrote Hamlet?", "Name another of his plays.") if name == SMOL else ():
        messages.append({"role": "user", "content": question})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        messages.append({"role": "assistant", "content": generator.chat(messages, 48)})
        assert messages[-1]["content"] == reference_text(model, tokenizer, ids)


def test_the_readmes_model_answers():
    generator = syclone.Generator(exporters.genai(SMOL, "int4"), "cpu")
    assert "Paris" in generator.chat(
        [{"role": "user", "content": "What is the capital of France?"}]
    )


@pytest.fixture
def speak(tmp_path):
    if not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng")

    def speak(text, voice="en-us"):
        path = tmp_path / f"{voice}.wav"
        subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
        return path

    return speak


@pytest.fixture(scope="module", params=["optimum", "hub"])
def whisper(request):
    if request.param == "hub":
        return syclone.Generator("hf:Xenova/whisper-tiny", "cpu")
    task = "automatic-speech-recognition-with-past"
    return syclone.Generator(exporters.optimum(WHISPER, task), "cpu")


def test_transcripts(whisper, speak):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    processor = transformers.WhisperProcessor.from_pretrained(WHISPER)
    english = speak(" ".join(SENTENCES[:3]))
    german = speak("Guten Morgen. Das Wetter ist heute sehr schön.", "de")
    for path, options in (
        (english, {}),
        (german, {}),
        (german, {"language": "de", "task": "translate"}),
    ):
        features = processor(
            audio.read(path, None, 16000), sampling_rate=16000, return_tensors="pt"
        )
        (ids,) = model.generate(features.input_features, **options)
        assert whisper.transcribe(path, **options) == processor.decode(ids, True).lstrip()


def test_a_long_recording_keeps_its_words(whisper, speak):
    path = speak(" ".join(SENTENCES))
    assert len(audio.read(path, None, 16000)) > 45 * 16000
    said, heard = (
        re.findall(r"\w+", text.lower()) for text in (" ".join(SENTENCES), whisper.transcribe(path))
    )
    changes = difflib.SequenceMatcher(None, said, heard, autojunk=False)
    assert changes.ratio() > 0.9  # The model mishears some of a synthetic voice.
    # The cuts fall between sentences, where no word may be lost or doubled.
    for before, after in itertools.pairwise(SENTENCES):
        assert f"{before.split()[-1][:-1]} {after.split()[0]}".lower() in " ".join(heard)
