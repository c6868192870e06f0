"""Finding a model's files in a folder, and on a stand-in for the hub."""

import json

import huggingface_hub
import pytest

import syclone
from bigrams import save_folder

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def folder(tmp_path):
    return save_folder(tmp_path / "snapshots" / ("c" * 40), ":OK.")


@pytest.fixture
def fetched(folder, monkeypatch):
    """Serves the folder as any repository, and lists what is downloaded."""
    names = []

    def list_files(_):
        return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]

    def download(_, name, revision=None, local_files_only=False):
        names.append(name)
        return str(folder / name)

    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return names


def answer(model):
    return syclone.Generator(model, "cpu").chat(HELLO)


def move(folder, name, to):
    (folder / to).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).rename(folder / to)


@pytest.mark.parametrize(
    "decoder", ["model.onnx", "onnx/model.onnx", "onnx/decoder_model_merged.onnx"]
)
def test_optimums_layouts(folder, fetched, decoder):
    (folder / "genai_config.json").unlink()
    (folder / "config.json").write_text('{"eos_token_id": 2, "n_positions": 77}')
    move(folder, "model.onnx", decoder)
    needed = {str(path.relative_to(folder)) for path in folder.rglob("*.*")}
    for unused in (decoder.replace(".onnx", "_q4.onnx"), "model.safetensors", "vocab.json"):
        (folder / unused).write_text("unused")
    for model in (folder, str(folder / decoder), "hf:owner/tiny", f"hf:owner/tiny/{decoder}"):
        assert answer(model) == "OK."
    assert set(fetched) == needed
    assert syclone.Generator(folder, "cpu").max_length == 77


def test_genai_names_its_decoder_in_any_folder_of_a_repository(folder, fetched):
    config = folder / "genai_config.json"
    config.write_text(config.read_text().replace("model.onnx", "tiny.onnx"))
    move(folder, "model.onnx", "tiny.onnx")
    (folder / "other.onnx").write_text("unused")
    for path in list(folder.iterdir()):
        move(folder, path.name, f"cpu/int4/{path.name}")
    assert answer(folder / "cpu/int4") == answer("hf:owner/tiny/cpu/int4") == "OK."
    assert "cpu/int4/other.onnx" not in fetched
    with pytest.raises(syclone.ModelError, match=r"several.*cpu/int4/tiny\.onnx"):
        answer("hf:owner/tiny")
    with pytest.raises(syclone.ModelError, match="has no file 'gpu'"):
        answer("hf:owner/tiny/gpu")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(folder, encoding):
    for path in (*folder.glob("*.json"), folder / "chat_template.jinja"):
        path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    assert answer(folder) == "OK."


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["model.onnx"], "lacks 'model.onnx'"),
        (["tokenizer.json"], "lacks tokenizer.json"),
        (["chat_template.jinja"], "lacks chat_template.jinja"),
        (["genai_config.json", "tokenizer_config.json"], "lacks.*ends a text: genai_config.json"),
        (["genai_config.json", "model.onnx"], "no ONNX file.*onnxruntime_genai.models.builder"),
    ],
)
@pytest.mark.usefixtures("fetched")
def test_a_missing_file_is_named(folder, names, message):
    for name in names:
        (folder / name).unlink()
    for model in (folder, "hf:owner/tiny"):
        with pytest.raises(syclone.ModelError, match=message):
            answer(model)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("genai_config.json", b"{"),
        ("genai_config.json", json.dumps({"model": {"eos_token_id": "2"}}).encode()),
        ("genai_config.json", json.dumps({"model": {"context_length": -1}}).encode()),
        ("tokenizer.json", b"{}"),
        ("tokenizer_config.json", b"[]"),
        ("chat_template.jinja", b"caf\xe9!"),
    ],
)
def test_a_damaged_file_is_named(folder, name, contents):
    (folder / name).write_bytes(contents)
    with pytest.raises(syclone.ModelError, match=name):
        answer(folder)


def test_a_path_that_does_not_exist(tmp_path):
    with pytest.raises(syclone.ModelError, match="does not exist"):
        answer(tmp_path / "absent")
