"""A trained model gets its tokenizer and configuration, and other files stay as they are."""

import json
from pathlib import Path

import huggingface_hub
import pytest

import bigrams
import syclone
from syclone.cli import main
from syclone.generation.folder import open_companions

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bigrams.save_folder(Path("model"), ":OK.")
    Path("out").mkdir()


def save(output="out/tuned.onnx"):
    syclone.Graph("model/model.onnx").save(output)
    return syclone.save_companions("model", output)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_they_go_beside_the_model_and_name_it():
    assert save() == save() == Path("out")
    found, expected = contents("out"), contents("model")
    assert json.loads(found["genai_config.json"])["model"]["decoder"]["filename"] == "tuned.onnx"
    for name in "tokenizer.json", "tokenizer_config.json", "chat_template.jinja":
        assert found[name] == expected[name]
    assert syclone.Generator("out", "cpu").chat(HELLO) == "OK."


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json", "other.onnx"])
def test_they_get_a_folder_of_their_own_where_other_files_are_in_the_way(name):
    Path("out", name).write_text("the user's")
    assert save() == Path("out/tuned.onnx.files")
    assert contents("out").keys() == {name, "tuned.onnx"}
    assert Path("out", name).read_text() == "the user's"
    assert syclone.Generator("out/tuned.onnx", "cpu").chat(HELLO) == "OK."


def test_the_folder_of_the_source_stays_as_it_was():
    before = contents("model")
    save("model/tuned.onnx")
    assert before.items() < contents("model").items()
    assert syclone.Generator("model/tuned.onnx", "cpu").chat(HELLO) == "OK."


def test_those_of_a_replaced_model_do_not_linger():
    Path("out/config.json").write_text("{}")
    save()
    Path("model/chat_template.jinja").unlink()
    save()
    assert "chat_template.jinja" not in open_companions("out/tuned.onnx").paths
    Path("bare").mkdir()
    assert syclone.save_companions("bare", "out/tuned.onnx") is None
    assert not Path("out/tuned.onnx.files").exists()


def test_a_config_of_something_else_is_not_copied():
    Path("project").mkdir()
    Path("project/config.json").write_text('{"password": "secret"}')
    assert (syclone.save_companions("project", "out/tuned.onnx"), contents("out")) == (None, {})


@pytest.mark.parametrize("source", ["hf:a/model", "bare.onnx --preprocessor hf:a/model"])
def test_the_command_takes_them_from_the_hub(monkeypatch, source):
    names = list(contents("model"))
    if "bare" in source:
        Path("model/model.onnx").rename("bare.onnx")
        names.remove("model.onnx")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: names)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, **__: f"model/{name}")
    Path("a.csv").write_text("prompt,completion\nHello,OK.\n")
    assert main(f"train {source} --data a.csv -o out/tuned.onnx --lr 0".split()) == 0
    assert syclone.Generator("out/tuned.onnx", "cpu").chat(HELLO) == "OK."
