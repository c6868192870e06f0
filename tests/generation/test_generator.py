"""`Generator` on a model that says what the test has scripted."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import syclone
from bigrams import TOKENIZER, chains, decoder, ids_of, save_folder

ANSWER = "BCD€ the 한!"  # The tokenizer splits "€" and "한" into bytes.
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_folder(tmp_path_factory.mktemp("model"), f"A{ANSWER}", "123", "XYX", ":OK.")


@pytest.fixture(scope="module")
def generator(folder):
    return syclone.Generator(folder, "cpu")


def test_results_have_the_form_of_the_prompts(folder, device):
    generator = syclone.Generator(folder, device)
    assert (str(generator.device), generator.max_length) == (device, 128)
    assert generator.generate("A") == ANSWER
    assert generator.generate(["so: 1", "A", "?"]) == ["23", ANSWER, ""]
    assert generator.generate(ids_of("A")) == ids_of(ANSWER)
    assert generator.generate([ids_of("A"), ids_of("A 1")]) == [ids_of(ANSWER), ids_of("23")]
    assert generator.generate(np.int32([ids_of("1")])) == [ids_of("23")]
    assert generator.generate([]) == []


def test_a_stream_adds_up_to_the_whole(generator):
    assert list(generator.stream("A")) == ["B", "C", "D", "€", " the", " ", "한", "!"]
    assert list(generator.stream(ids_of("A"))) == ids_of(ANSWER)
    assert list(generator.stream(["1", "A"], 3)) == [["2", "B"], ["3", "C"], ["", "D"]]
    (b,), (c,), (three,) = map(ids_of, "BC3")
    assert list(generator.stream([ids_of("2"), ids_of("A")], 2)) == [[three, b], [None, c]]


def test_every_length(generator):
    ids = ids_of(ANSWER)
    for count in range(len(ids) + 2):
        expected = TOKENIZER.decode(ids[:count])
        assert generator.generate("A", count) == "".join(generator.stream("A", count)) == expected


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("D€", "BC"),
        ("he", "BCD€ t"),
        (["e 한", "CE"], "BCD€ th"),
        ("한!?", ANSWER),
        (ids_of("D")[0], "BC"),
        (["한", ids_of(" the")[0]], "BCD€"),
    ],
)
def test_stops(generator, stop, expected):
    assert generator.generate(["A", "X"], 20, stop=stop) == [expected, "YX" * 10]
    assert "".join(generator.stream("A", stop=stop)) == expected


def test_sequences_end_at_the_context(folder, generator):
    assert len(generator.generate("X" * 100, 1000)) == 28
    assert syclone.Generator(folder, "cpu", max_length=1000).max_length == 128
    assert syclone.Generator(folder, "cpu", max_length=4).generate("X") == "YXY"
    with pytest.raises(syclone.InputError, match=r"129.*128"):
        generator.generate("X" * 129)


def test_ids_need_only_the_decoder(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    model = decoder(chains([5, 6, 7, 5]))
    (tmp_path / "mine.onnx").write_bytes(model.SerializeToString())
    for source in (tmp_path, tmp_path / "mine.onnx", syclone.Graph(model)):
        generator = syclone.Generator(source, "cpu")
        assert generator.generate([5], 4) == [6, 7, 5, 6]
        with pytest.raises(syclone.ModelError, match=r"lacks tokenizer\.json"):
            generator.generate("Hello")


def test_chat(generator):
    assert generator.chat(HELLO) == "OK."
    assert list(generator.chat(HELLO, stream=True, stop=".")) == ["O", "K"]


def test_the_configuration_names_stop_tokens_and_suppressed_ones(tmp_path):
    save_folder(tmp_path, "ABCD").joinpath("genai_config.json").unlink()
    assert syclone.Generator(tmp_path, "cpu").generate("A") == "BCD"  # By the tokenizer's.
    for config, expected in (
        ({"eos_token_id": [2, 10**6, *ids_of("D")]}, "BC"),
        ({"eos_token_id": 2, "suppress_tokens": ids_of("C")}, "B"),
        ({"eos_token_id": 2, "begin_suppress_tokens": ids_of("C")}, "BCD"),
        ({"eos_token_id": 2, "begin_suppress_tokens": ids_of("B")}, ""),
    ):
        (tmp_path / "generation_config.json").write_text(json.dumps(config))
        assert syclone.Generator(tmp_path, "cpu").generate("A") == expected


def test_streams_and_threads_share_a_generator(generator):
    first, second = generator.stream("X", 6), generator.stream("A")
    assert (next(first), next(second), generator.generate("1")) == ("Y", "B", "23")
    assert ("".join(first), "".join(second)) == ("XYXYX", ANSWER[1:])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(generator.generate, "A1" * 8)) == [ANSWER, "23"] * 8


def test_closing(folder):
    with syclone.Generator(folder, "cpu") as generator:
        pieces = generator.stream("1")
    assert list(pieces) == ["2", "3"]
    with pytest.raises(syclone.Error, match="closed"):
        generator.generate("1")


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        (None, "not NoneType"),
        (b"A", "not bytes"),
        (["A", [1]], "a mix"),
        ([1, 2.0], "float"),
        ([[[1]]], "token ids"),
        ([2**70], "vocabulary"),
        ([320], "320"),
        ([[3], [-1]], "-1"),
        ("", "empty|no token"),
        ("\ud800", "Unicode"),
    ],
)
def test_bad_prompts(generator, prompts, message):
    with pytest.raises(syclone.InputError, match=message):
        generator.generate(prompts)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("max_new_tokens", value) for value in (-1, 1.5, None)],
        *[("temperature", value) for value in (-1, float("nan"), "hot")],
        *[("top_k", -1), ("top_p", 0), ("top_p", 1.5), ("seed", -1), ("repetition_penalty", 0)],
        *[("stop", ""), ("stop", [1.5])],
    ],
)
def test_bad_settings_are_refused_before_a_stream_is_read(generator, name, value):
    with pytest.raises(syclone.Error, match=name):
        generator.stream("A", **{name: value})


def test_other_misuse(folder, generator, monkeypatch):
    with pytest.raises(syclone.Error, match="max_length is 0"):
        syclone.Generator(folder, max_length=0)
    with pytest.raises(syclone.InputError, match="stop strings need prompts that are text"):
        generator.generate([5], stop="a")
    with pytest.raises(syclone.ModelError, match="no speech model"):
        generator.transcribe("talk.wav")
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(syclone.Error, match="pip install tokenizers"):
        syclone.Generator(folder, "cpu").generate("A")
