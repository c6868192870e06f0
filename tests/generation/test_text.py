"""Tokenizing, streamed decoding and chat templates, against the libraries' own."""

import json
import random

import pytest
import transformers
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers import Tokenizer as Library

import syclone
from exporters.words import BOS, EOS, byte_level, save_tokenizer
from syclone.generation.chat import ChatTemplate
from syclone.generation.folder import Folder
from syclone.generation.streams import StopStrings
from syclone.generation.tokenizer import Detokenizer, Tokenizer

PIECES = ["▁", "a", "b", "▁a", "▁b", "ab", "▁ab", "."]


def byte_fallback():
    """As Llama 2, Phi-3 and Gemma have."""
    words = ["<pad>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *PIECES]
    merges = [("▁", "a"), ("▁", "b"), ("a", "b"), ("▁a", "b")]
    tokenizer = Library(models.BPE({w: i for i, w in enumerate(words)}, merges, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(words[:3])
    return tokenizer


def unigram():
    """As T5 has."""
    special = ["<pad>", "<unk>", "</s>"]
    tokenizer = Library(models.Unigram([(word, -1.0) for word in special + PIECES], 1))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(special)
    return tokenizer


def folder_of(path):
    return Folder("'model'", {file.name: file for file in path.iterdir()})


@pytest.fixture
def load(tmp_path):
    def load(library):
        library.save(str(tmp_path / "tokenizer.json"))
        return Tokenizer(folder_of(tmp_path))

    return load


def streamed(tokenizer, ids, prompt=()):
    detokenizer = Detokenizer(tokenizer, prompt)
    return [*map(detokenizer.push, ids), detokenizer.finish()]


@pytest.mark.parametrize("make", [byte_level, byte_fallback, unigram])
def test_pieces_add_up_to_the_text_and_continue_the_prompt(load, make):
    library, rng = make(), random.Random(0)
    tokenizer = load(library)
    parts = ["a", "b", "ab", " ", " ", ".", "\n", "é", "日本", "한", "🙂", "</s>"]
    for _ in range(200):
        prompt, ids = (
            library.encode(start + "".join(rng.choices(parts, k=rng.randrange(12)))).ids
            for start in ("a", "")
        )
        assert "".join(streamed(tokenizer, ids)) == library.decode(ids)
        pieces = streamed(tokenizer, ids, prompt)
        assert library.decode(prompt) + "".join(pieces) == library.decode(prompt + ids)
        assert pieces[-1] == ""


def test_stray_bytes_and_unknown_ids(load):
    library, rng = byte_level(), random.Random(0)
    tokenizer, high = load(library), library.encode("€한𝄞ñ").ids
    for choices in (range(330), high, high[1:3]):
        for _ in range(100):
            ids = rng.choices(choices, k=80)
            assert "".join(streamed(tokenizer, ids)) == library.decode(ids)


@pytest.mark.parametrize("text", ["a", " ", "</s>", "\ufffd", "€"])
def test_decoding_costs_the_same_for_each_token(load, text):
    library = byte_level()
    tokenizer, lengths = load(library), []
    tokenizer.decode = lambda ids: lengths.append(len(ids)) or library.decode(ids)
    streamed(tokenizer, library.encode(text).ids[-1:] * 2000)
    assert max(lengths) < 25


def test_stop_strings_end_the_text_wherever_it_is_split():
    rng = random.Random(0)
    for _ in range(500):
        stop = "".join(rng.choices("ab", k=rng.randint(1, 5)))
        pieces = ["".join(rng.choices("abc", k=rng.randrange(4))) for _ in range(12)]
        stopper = StopStrings([stop])
        shown = [stopper.push(piece) for piece in pieces[:-1] if not stopper.has_stopped]
        assert "".join(shown) + stopper.finish(pieces[-1]) == "".join(pieces).partition(stop)[0]


def test_a_prompt_is_whole_and_begins_once(load):
    library = byte_level()
    library.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", BOS)])
    expected = library.encode("a quick fox").ids
    library.enable_truncation(2)
    library.enable_padding(length=30)
    tokenizer = load(library)
    assert tokenizer.encode("a quick fox") == expected
    assert tokenizer.encode("<s>a quick fox", is_chat=True) == expected


@pytest.mark.parametrize("normalized", [False, True])
def test_a_message_cannot_end_its_own_turn(load, normalized):
    library, text = byte_level(), "the </s> and <s></s>"
    library.add_special_tokens([AddedToken("</s>", normalized=normalized)])
    tokenizer = load(library)
    library.encode_special_tokens = True
    ids = tokenizer.encode(f"<s>{tokenizer.escape(text)}</s>", is_chat=True)
    assert ids == [BOS, *library.encode(text).ids, EOS]
    assert library.decode(ids) == text


TEMPLATE = """{{ bos_token }}{% set state = namespace(count=0) %}
  {% for message in messages %}
    {% if message.role == 'system' %}{% continue %}{% endif %}
    {% set state.count = state.count + 1 %}
    {% generation %}{{ message | tojson }}{% endgeneration %}
    {{- eos_token + (message.content or '') | trim }}
  {% endfor %}
{{ state.count }} {{ strftime_now('%%') }} {{ tools | tojson(indent=2) }} {{ pad_token }}
{% if add_generation_prompt and not silent %}
assistant
{% endif %}
"""
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " <b>é</b> & {{ 1 + 1 }} "},
    {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": {"x": 1}}]},
]


def render(path, messages=MESSAGES, **variables):
    return ChatTemplate(folder_of(path)).render(messages, variables, str)


@pytest.mark.parametrize("place", ["file", "config", "named"])
def test_templates_render_as_in_transformers(tmp_path, place):
    save_tokenizer(tmp_path)
    file, config = tmp_path / "chat_template.jinja", tmp_path / "tokenizer_config.json"
    file.write_text(TEMPLATE)
    if place != "file":
        file.unlink()
        named = [{"name": "other", "template": "?"}, {"name": "default", "template": TEMPLATE}]
        settings = {"chat_template": TEMPLATE if place == "config" else named}
        config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for variables in ({}, {"silent": True, "tools": [{"z": 1, "a": "<"}]}):
        assert render(tmp_path, **variables) == reference.apply_chat_template(
            MESSAGES, tokenize=False, add_generation_prompt=True, **variables
        )


@pytest.mark.parametrize(
    ("template", "kind", "message"),
    [
        ("{{ messages.__class__.__name__ }}", syclone.ModelError, "unsafe"),
        ("{{ messages.append(1) }}", syclone.ModelError, "unsafe"),
        ("{% if %}", syclone.ModelError, "cannot read the chat template"),
        ("{{ 1 / 0 }}", syclone.ModelError, "division"),
        ("{{ raise_exception('no \x1b system') }}", syclone.InputError, r"no \\x1b system"),
    ],
)
def test_templates_that_fail(tmp_path, template, kind, message):
    (tmp_path / "chat_template.jinja").write_text(template)
    with pytest.raises(kind, match=message):
        render(tmp_path)


@pytest.mark.parametrize(
    "messages",
    ["Hi", [], ["Hi"], [{"role": "user"}], [{"content": "Hi"}], [MESSAGES[0] | {"a": object()}]],
)
def test_bad_messages(tmp_path, messages):
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    with pytest.raises(syclone.InputError, match=r"role|JSON"):
        render(tmp_path, messages)
