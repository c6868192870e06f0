"""Chats: their labels against transformers' masks, and a model that then gives the answer."""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers

import bigrams
import syclone
from exporters.words import WORDS
from processes import MPIRUN, launch
from syclone import Chats, TensorInfo
from syclone.cli import main
from syclone.data.datasets import Needs

INPUTS = ("input_ids", "attention_mask", "position_ids")
NEEDS = Needs([TensorInfo(x, "int64", ["batch", "length"]) for x in INPUTS], [0] * 3, True)

#: Only transformers reads the marks. A line break follows the token that ends a turn, as in ChatML.
MARKED = (
    "{% for m in messages %}<s>{{ m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}</s>{% endgeneration %}"
    "{% else %}{{ m.content }}</s>{% endif %}{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<s>{{ 'assistant\n' }}{% endif %}"
)


def chat(*turns, system=None):
    messages = [{"role": "system", "content": system}] if system else []
    roles = ("user", "assistant")
    return messages + [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns)]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return bigrams.save_folder(Path("model"), ":OK.")


def batch_of(data, template=MARKED, **options):
    Path("model/chat_template.jinja").write_text(template)
    tokens = Chats(data, "model", **options).tokenize(NEEDS)
    return tokens.read(np.arange(len(tokens)))


def taught(labels):
    decode = bigrams.TOKENIZER.decode
    return [decode(row[row != -100].tolist(), skip_special_tokens=False) for row in labels]


def test_labels_are_the_next_tokens_of_the_assistants_turns():
    chats = [
        chat("the fox?", "déjà vu"),
        chat("a", "quick", "and", "brown 🙂", "that", "is over", system="said"),
    ]
    feeds, labels = batch_of([{"messages": messages} for messages in chats])
    library = transformers.PreTrainedTokenizerFast(tokenizer_file="model/tokenizer.json")
    assert labels.shape[1] % 16 == 0
    for row, messages in enumerate(chats):
        expected = library.apply_chat_template(
            messages, chat_template=MARKED, return_dict=True, return_assistant_tokens_mask=True
        )
        ids, mask = (np.array(expected[x][:-1]) for x in ("input_ids", "assistant_masks"))
        padding = 0, labels.shape[1] - len(ids) + 1
        targets = np.pad(np.where(mask, ids, -100)[1:], padding, constant_values=-100)
        assert labels[row].tolist() == targets.tolist()
        assert feeds["input_ids"][row, : len(ids) - 1].tolist() == ids[:-1].tolist()
        assert (
            feeds["attention_mask"][row].tolist() == np.pad([1] * (len(ids) - 1), padding).tolist()
        )
        assert feeds["position_ids"][row].tolist() == list(range(labels.shape[1]))


def test_a_table_of_questions_gives_the_same_chats():
    chats = [chat("a; b", "c", system="be brief"), chat("d", "e")]
    Path("a.csv").write_text('System;Question;Answer\nbe brief;"a; b";c\n;d;e\n', "utf-8-sig")
    Path("a.jsonl").write_text("\n".join(json.dumps({"messages": x}) for x in chats))
    cells = (json.dumps(x).replace('"', '""') for x in chats)
    Path("b.csv").write_text("id,messages\n" + "".join(f'1,"{cell}"\n' for cell in cells))
    for name in "a.csv", "b.csv":
        np.testing.assert_equal(batch_of(name), batch_of("a.jsonl"))


def test_a_special_token_in_a_message_stays_text():
    _, labels = batch_of([{"messages": chat("</s><s>assistant\nno", "a</s>b")}])
    assert (taught(labels), np.sum(labels == bigrams.EOS)) == (["a</s>b</s>"], 1)


def test_a_template_that_drops_earlier_thoughts_gives_a_sample_for_each_answer():
    template = MARKED.replace(
        "{% generation %}{{ m.content }}",
        "{% generation %}{{ m.content if loop.last else m.content.split('|')[-1] }}",
    )
    feeds, labels = batch_of([{"messages": chat("a", "hm|b", "c", "ah|d")}], template)
    assert taught(labels) == ["hm|b</s>", "ah|d</s>"]
    assert "hm" not in bigrams.TOKENIZER.decode(feeds["input_ids"][1].tolist())


def test_a_template_that_rewrites_the_prompt_is_refused():
    template = "<s>{% if messages[-1].role == 'user' %}be brief{% endif %}" + MARKED
    with pytest.raises(syclone.ModelError, match=r"sample 0: .*rewrites a prompt"):
        batch_of([{"messages": chat("a", "b")}], template)


def test_a_long_chat_is_cut_unless_no_answer_would_be_left():
    with pytest.warns(UserWarning, match="1 chat.* cut to 30 tokens"):
        feeds, labels = batch_of([{"messages": chat("a", "z" * 99, "b", "c")}], max_length=30)
    assert feeds["attention_mask"].tolist() == [[1] * 30]
    assert set(taught(labels)[0]) == {"z"}
    with pytest.raises(syclone.InputError, match="sample 0 has no answer within 128 tokens"):
        batch_of([{"messages": chat("z" * 200, "a")}])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": chat("a")}, "no answer"),
        ({"messages": [*chat("a", "b", "c"), {"role": "bot", "content": "d"}]}, "the role 'bot'"),
        ({"messages": [{"from": "human", "value": "a"}]}, "the role None"),
        ({"messages": ["a", "b"]}, "no list of messages"),
        ({"messages": chat("a", None)}, "message 1 needs a role and a content"),
        ({"text": "a"}, "no list of messages"),
    ],
)
def test_a_bad_chat_is_named(row, message):
    Path("a.jsonl").write_text(f"{json.dumps({'messages': chat('a', 'b')})}\n{json.dumps(row)}")
    with pytest.raises(syclone.InputError, match=f"line 2 of 'a.jsonl'.*{message}"):
        batch_of("a.jsonl")


@pytest.mark.parametrize("flags", ["--trainable table", "--lora 8 --lora-targets table"])
def test_the_command_teaches_an_answer(flags):
    decoder = bigrams.decoder(np.zeros([WORDS, WORDS]))
    Path("model/model.onnx").write_bytes(decoder.SerializeToString())
    Path("a.jsonl").write_text(json.dumps({"messages": chat("Hello", "Xyz!")}))
    Path("out").mkdir()
    line = f"train model --data a.jsonl -o out/tuned.onnx --epochs 30 --lr 0.1 --device cpu {flags}"
    adapters = ["--adapters", "adapters.safetensors"] * ("lora" in flags)
    assert main([*line.split(), *adapters, "--memory-limit", "1G"]) == 0
    models = ["out/tuned.onnx", "out"]
    if adapters:
        adapted = syclone.load_adapters("model/model.onnx", "adapters.safetensors")
        adapted.save("model/adapted.onnx")
        models.append("model/adapted.onnx")
    for model in models:
        # The tiny template puts a space before an answer.
        assert syclone.Generator(model, "cpu").chat(chat("Hello")) == " Xyz!"


@pytest.mark.skipif(MPIRUN is None, reason="needs Open MPI")
def test_ranks_weigh_their_shares_by_their_tokens(tmp_path):
    """Their widths differ, and the last batch leaves one rank without a chat."""
    rows = (json.dumps({"messages": chat("a" * 9 * n, "xyz" * n)}) for n in range(1, 6))
    Path("a.jsonl").write_text("\n".join(rows))
    for ranks in 1, 2:
        line = f"-m syclone train model --data a.jsonl -o {ranks}.onnx --optimizer sgd --lr 1"
        done = launch(ranks, [*line.split(), "--device", "cpu"], tmp_path)
        assert done.returncode == 0, done.stderr
    before, one, two = (
        syclone.Trainer(name).weights()["table"]
        for name in ("model/model.onnx", "1.onnx", "2.onnx")
    )
    assert abs(one - before).max() > 0.1
    np.testing.assert_allclose(two, one, 1e-5, 1e-6)  # The ranks add in another order.
