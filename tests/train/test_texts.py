"""Tables of texts as people save them, and their tokens against transformers'."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import transformers

import syclone
from language import reviews, save_encoder, save_reviews
from networks import oracle
from syclone import SGD, Error, Texts, Trainer, heads
from syclone.cli import main
from syclone.data.opening import open_data
from syclone.data.tokens import padded_length
from syclone.training.batching import needs_of

ROWS = [
    ('He said "no", twice; then left', "bad"),
    ("déjà vu\n日本語", "good"),
    ("NA", "None"),
    ("007", "good"),
    ("it's a\u2028b\tc", "bad"),
]


@pytest.fixture(autouse=True)
def encoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_encoder(Path("encoder"))


def batch_of(texts, model="encoder/model.onnx"):
    trainer = Trainer(syclone.with_head(model, texts.classes), device="cpu")
    return open_data(texts, needs_of(trainer)).read(np.arange(len(texts)))


def tokens_of(*columns, width=48):
    library = transformers.PreTrainedTokenizerFast(
        tokenizer_file="encoder/tokenizer.json", pad_token="<pad>"
    )
    options = {"padding": "max_length", "truncation": True, "max_length": width}
    return dict(library(*map(list, columns), **options, return_token_type_ids=True))


def table(rows=ROWS, above=(), header=("text", "label"), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([*above, header, *rows])
    return file.getvalue()


LINES = [json.dumps({"label": y, "text": x}, ensure_ascii=False) for x, y in ROWS]
SAVED = {
    "plain.csv": table(lineterminator="\n").encode(),
    "semicolons and a mark.CSV": table(delimiter=";").encode("utf-8-sig"),
    "all quoted.csv": table(delimiter=";", quoting=csv.QUOTE_ALL).encode(),
    "tabs.tsv": table(delimiter="\t").encode(),
    "unicode text.txt": table(delimiter="\t").encode("utf-16"),
    "old mac.csv": table(lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "empty rows.csv": table(
        [("", ""), *ROWS, (), (" ", "")], [(), ("", "")], delimiter=";"
    ).encode(),
    "title.csv": table(above=[("Bob's reviews", ""), ("", "")], delimiter=";").encode("utf-8-sig"),
    "typed title.csv": table(above=[("My reviews",), ()]).encode(),
    "hint.csv": ("sep=;\n" + table(delimiter=";")).encode(),
    "offset.csv": table([("", *x, "") for x in ROWS], header=("", "Text", "LABEL ", "")).encode(),
    "index.csv": table([(7, *x) for x in ROWS], header=("", "review", "sentiment")).encode(),
    "spaces.csv": table([(x, f" {y} ") for x, y in ROWS], header=("text", " label")).encode(),
    "joined.csv": (table(ROWS[:2]) + table(ROWS[2:])).encode(),
    "lines.jsonl": "\n".join(LINES).encode(),
    "windows.jsonl": ("\r\n\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("name", [*SAVED, "rows in memory"])
def test_every_way_of_saving_gives_the_same_batch(name):
    data = [{"text": text, "label": label} for text, label in ROWS]
    if name in SAVED:
        (data := Path(name)).write_bytes(SAVED[name])
    texts = Texts(data, "encoder")
    feeds, labels = batch_of(texts)
    assert (texts.classes, labels.tolist()) == (["None", "bad", "good"], [1, 2, 0, 2, 1])
    np.testing.assert_equal(feeds, tokens_of([text for text, _ in ROWS], width=32))


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        (
            "a.csv",
            b"Reviews, 2024\ntext,label\na,b\n",
            r"\['Reviews', '2024'\]. If that is a title",
        ),
        ("a.csv", b"Reviews, 2024\nid,text,label\n1,a,b\n", "line 2 .* any title above"),
        ("a.csv", b"nice,good\nawful,bad\n", "make the header the first line"),
        ("a.csv", b"text,label\na,b\nyes, please,good\n", "line 3 .* has 3 cells"),
        ("a.csv", b"text,label,\nyes, please,good\n", "line 2 .* has 3 cells"),
        ("a.csv", b'text,label\na,b\n"open,good\nc,d\n', "line 3 .* begins with a quote"),
        ("a.tsv", b'text\tlabel\n"a\tb\nc"\td\n', "line 2 .* several rows"),
        ("a.csv", b'text,label\n"a\nb",c\nd,\n', "line 4 .* has no 'label'"),
        ("a.csv", b"text,label\n,b\n", "line 2 .* has no 'text'"),
        ("a.csv", "text,label\ndéjà,b\n".encode("cp1252"), "not in UTF-8"),
        ("a.csv", b"text,label\na,Good\nb,good\n", "'Good' and 'good'"),
        ("a.csv", b"text;label\na;0,5\nb;1\n", "labels such as 0,5"),
        ("a.csv", b"text,label,label\na,b,c\n", "a name twice"),
        ("a.csv", b"text,class,target\na,b,c\n", "name one of them"),
        ("a.csv", b"title,body,label\na,b,c\n", "the text column"),
        ("a.csv", b"text,label\n" + b"a" * 200_000 + b",b\n", "line 2 .* field limit"),
        ("a.csv", b"text,label\n", "no samples"),
        ("a.csv", b"text|label\na|b\n", "no header"),
        ("a.csv", b"", "no header"),
        ("a.xlsx", b"PK", "export it as CSV"),
        ("a.jsonl", b'{"text": "a", "label": 1}\n{"text": ', "line 2 .* JSON"),
        ("a.json", b'[{"text": "a", "label": 1}]', "line 1 .* is a list"),
        ("a.jsonl", b"[" * 200_000, "line 1 .* JSON"),
        ("a.jsonl", b'{"text": "a", "label": [1, 2]}', "a list as 'label'"),
        ("a.jsonl", b'{"text": "a", "label": NaN}', "has no 'label'"),
        ("a.jsonl", rb'{"text": "\ud800", "label": 1}', "not valid Unicode"),
    ],
    ids=range(26),
)
def test_a_table_that_is_unclear_is_refused(name, contents, message):
    Path(name).write_bytes(contents)
    with pytest.raises(syclone.InputError, match=message):
        Texts(name, "encoder")


def test_pairs_and_long_texts_are_cut_as_transformers_cuts_them():
    first, second = ["xyz" * 30, "a", "b" * 25], ["k", "lm" * 30, "c" * 25]
    rows = [{"a": a, "b": b, "y": a[0]} for a, b in zip(first, second, strict=True)]
    for max_length, width in (None, 40), (20, 20), (99, 40):
        options = {"text_column": ["a", "b"], "label_column": "y", "max_length": max_length}
        with pytest.warns(UserWarning, match=f"3 text.* cut to {width} tokens"):
            feeds, _ = batch_of(Texts(rows, "encoder", **options))
        np.testing.assert_equal(feeds, tokens_of(first, second, width=width))
    with pytest.raises(Error, match="leaves no room"):
        batch_of(Texts(rows, "encoder", **options | {"max_length": 3}))


def test_a_fixed_length_is_taken_from_the_model():
    model = save_encoder(Path("fixed"), 36) / "model.onnx"
    feeds, _ = batch_of(Texts([{"text": x, "label": x} for x in "ab"], model), model)
    np.testing.assert_equal(feeds, tokens_of("ab", width=36))


def test_padding_makes_few_shapes_and_wastes_little():
    widths = np.array([padded_length(n) for n in range(1, 8193)])
    lengths = np.arange(1, 8193)
    assert len(set(widths)) == 32
    assert ((lengths <= widths) & (widths <= np.maximum(lengths + 15, 1.25 * lengths))).all()


def test_batches_hold_texts_of_like_length_and_each_text_once(monkeypatch):
    rows, seen = reviews(203), []
    monkeypatch.setattr(
        Trainer,
        "step",
        lambda *given, step=Trainer.step, **k: seen.append(given[1]) or step(*given, **k),
    )
    texts = Texts(save_reviews(Path("a.csv"), rows), "encoder")
    syclone.fit(Trainer(syclone.with_head("encoder/model.onnx", 3)), texts, 2, 8)
    expected = sorted(tokens_of([text for text, _ in rows])["input_ids"])
    for epoch in seen[:26], seen[26:]:
        ids = [[*row, *[0] * (48 - len(row))] for x in epoch for row in x["input_ids"].tolist()]
        assert sorted(ids) == expected
        widths = [x["input_ids"].shape[1] for x in epoch]
        assert widths[:-1] != sorted(widths[:-1])
        # Only a batch between two widths, and the short one, may be padded further.
        loose = [x for x in epoch if (1 - x["attention_mask"]).sum(1).max() >= 16]
        assert len(loose) <= 3
    assert {x["input_ids"].tobytes() for x in seen[:26]}.isdisjoint(
        x["input_ids"].tobytes() for x in seen[26:]
    )


def test_labels_that_are_numbers():
    texts = Texts([{"text": "a", "label": x} for x in (10, 2.0, "2", -1)], "encoder")
    assert (texts.classes, batch_of(texts)[1].tolist()) == (["-1", "2", "10"], [2, 1, 1, 0])
    needs = needs_of(Trainer(syclone.with_head("encoder/model.onnx", 4)))
    some = Texts([{"text": "a", "label": x} for x in (3, 1)], "encoder")
    assert open_data(some, needs).read(np.arange(2))[1].tolist() == [3, 1]
    with pytest.raises(Error, match="3 classes and the model 4"):
        open_data(texts, needs)


def test_validation_reads_texts_as_training_did():
    rows = reviews()
    trainer = Trainer(syclone.with_head("encoder/model.onnx", 3), optimizer=SGD(0))
    part = [row for row in rows if row[1] != "bad"]
    save_reviews(Path("part.csv"), part)
    with pytest.raises(Error, match=r"open it with syclone\.Texts"):
        syclone.fit(trainer, "part.csv")
    texts = Texts(save_reviews(Path("all.csv"), rows), "encoder")
    (epoch,) = syclone.fit(trainer, texts, validation="part.csv")
    feeds = tokens_of([text for text, _ in part])
    expected = trainer.evaluate(feeds, [texts.classes.index(label) for _, label in part])
    for score in epoch.validation, syclone.validate(trainer, Texts("part.csv", "encoder")):
        assert score == syclone.Score(pytest.approx(expected.loss), 40, expected.accuracy)
    with pytest.raises(Error, match=r"\['odd'\], which are not among"):
        syclone.validate(trainer, save_reviews(Path("odd.csv"), [("a", "odd")]))


def train(capsys, line):
    assert main(["train", *line.split(), "--device", "cpu", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def predictions(model, rows):
    feeds = {name: np.array(x) for name, x in tokens_of([text for text, _ in rows]).items()}
    names = json.loads({x.key: x.value for x in onnx.load(model).metadata_props}["classes"])
    return [names[number] for number in oracle(model, feeds)[0].argmax(1)]


def test_the_command_gives_an_encoder_a_head_and_goes_on_with_its_classes(capsys):
    rows = reviews()
    save_reviews(Path("all.csv"), rows)
    assert train(capsys, "encoder --data all.csv -o slow.onnx")["learning_rate"] == 5e-5
    train(capsys, "encoder --data all.csv -o tuned.onnx --epochs 9 --lr 0.05")
    assert predictions("tuned.onnx", rows) == [label for _, label in rows]

    save_reviews(Path("part.csv"), [row for row in rows if row[1] != "bad"])
    line = "tuned.onnx --data part.csv --validation part.csv -o again.onnx"
    report = train(capsys, line)
    assert report["classes"] == heads.class_names("again.onnx") == ["bad", "good", "so so"]
    assert report["epochs"][0]["validation"]["accuracy"] == 1
    train(capsys, f"{line} --head new")
    assert heads.class_names("again.onnx") == ["good", "so so"]


def test_a_new_head_trains_beside_what_is_named(capsys):
    save_reviews(Path("all.csv"), reviews())
    report = train(capsys, "encoder --data all.csv -o tuned.onnx --trainable types")
    assert set(report["parameters"]) == {"types", "head.weight", "head.bias"}


def test_a_head_that_is_kept_has_the_order_of_its_configuration(capsys):
    syclone.with_head("encoder/model.onnx", 3).save("encoder/model.onnx")
    names = ["so so", "bad", "good"]
    Path("encoder/config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
    save_reviews(Path("all.csv"), reviews())
    train(capsys, "encoder --data all.csv -o tuned.onnx --lr 0")
    assert heads.class_names("tuned.onnx") == names
    np.testing.assert_equal(*(Trainer(x).weights() for x in ("tuned.onnx", "encoder/model.onnx")))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data one.csv", "only the class 'bad'"),
        ("--data absent.csv", "cannot read 'absent.csv'"),
        ("--preprocessor none", "lacks tokenizer.json"),
        ("--preprocessor absent", "'absent' is not a model's folder"),
        ("--label-column stars", "lacks the column 'stars'"),
        ("--random-flip", "--random-flip needs a folder of images"),
        ("--adapters a.safetensors", "--adapters needs --lora"),
        ("--patience 2", "need validation data"),
        ("--html all.csv", "the page 'all.csv' would replace the data"),
        ("--html out.onnx", "both the output and the page"),
    ],
)
def test_the_command_refuses_before_it_writes(capsys, flags, message):
    save_reviews(Path("all.csv"), reviews())
    save_reviews(Path("one.csv"), reviews(1))
    before = set(Path().iterdir())
    assert main(f"train encoder --data all.csv -o out.onnx {flags}".split()) == 1
    assert message in capsys.readouterr().err
    assert set(Path().iterdir()) == before
