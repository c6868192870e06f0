"""The examples, run as their users run them."""

import re
import runpy
import shutil
import sys

import numpy as np
import pytest

import syclone
from networks import download, oracle
from paths import EXAMPLES
from processes import output_of


@pytest.fixture
def run_here(monkeypatch, capsys):
    """Runs a script in this process, which has PyTorch loaded already, and gives what it prints."""

    def run(script):
        monkeypatch.setattr(sys, "argv", [str(script)])
        monkeypatch.syspath_prepend(script.parent)
        sys.modules.pop("common", None)  # The sparse examples' module, which sets the seed.
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_without_the_hub_the_kept_model_runs(tmp_path):
    printed = output_of(
        sys.executable,
        EXAMPLES / "similar_sentences.py",
        HF_HUB_OFFLINE="1",
        HF_HUB_CACHE=str(tmp_path),
    )
    assert "cannot get" in printed
    for name in ("circle", "square", "diamond", "cross"):
        assert printed.count(f"drew a {name}, saw a {name}") == len(syclone.devices())


@pytest.mark.models
def test_minilm_pairs_the_sentences_and_then_needs_no_hub():
    printed = output_of(sys.executable, EXAMPLES / "similar_sentences.py")
    if "cannot get" in printed:
        pytest.skip("the hub cannot be reached")
    for text in (
        printed,
        output_of(sys.executable, EXAMPLES / "similar_sentences.py", HF_HUB_OFFLINE="1"),
    ):
        for first, second in (("cat", "kitten"), ("Shares", "stock"), ("bread", "sourdough")):
            assert sum(first in line and second in line for line in text.splitlines()) == len(
                syclone.devices()
            )


def test_onnx_runtime_loads_the_provider():
    printed = output_of(sys.executable, EXAMPLES / "in_onnxruntime.py")
    assert float(re.fullmatch(r"SycloneExecutionProvider .* by (\S+)\n", printed)[1]) < 1e-4


def test_a_cnn_learns_the_digits():
    printed = output_of(sys.executable, EXAMPLES / "train_digits.py")
    assert float(re.search(r"digits: ([\d.]+)%", printed)[1]) >= 97


def test_character_models_follow_pytorchs_losses(run_here):
    printed = run_here(EXAMPLES / "train_characters.py")
    for cell in ("RNN", "LSTM"):
        found = re.findall(rf"{cell} .* Syclone ([\d.]+), PyTorch ([\d.]+)", printed)
        ours, theirs = np.array(found, float).T
        np.testing.assert_allclose(ours, theirs, atol=2e-3)
        assert ours[-1] < ours[0] * 0.7


@pytest.mark.models
def test_onnx_runtime_runs_a_fine_tuned_minilm(tmp_path):
    download("hf:Xenova/all-MiniLM-L6-v2")
    printed = output_of(sys.executable, EXAMPLES / "fine_tune.py", tmp_path / "tuned.onnx")
    before, after = map(int, re.findall(r"(\d) of 6", printed))
    assert before < 3 < 5 <= after


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_cpp_program_finds_the_package(tmp_path):
    output_of(
        "cmake",
        "-GNinja",
        "-S",
        EXAMPLES / "cpp",
        "-B",
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={sys.prefix}",
    )
    output_of("cmake", "--build", tmp_path)
    (expected,) = oracle(EXAMPLES / "shapes.onnx", {"images": np.ones([1, 1, 24, 24], "f")})
    for device in syclone.devices():
        for program in ("run_model", "in_onnxruntime"):
            printed = output_of(tmp_path / program, EXAMPLES / "shapes.onnx", str(device))
            np.testing.assert_allclose(np.array(printed.split(), "f"), expected[0], rtol=1e-4)
        assert output_of(tmp_path / "fit_line", str(device)) == "b = -1\nw = 3\n"


@pytest.mark.parametrize(
    "name", ["jacobi_weights", "learned_preconditioner", "approximate_inverse", "graph_convolution"]
)
def test_sparse_examples_improve_and_plot(run_here, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = run_here(EXAMPLES / "sparse" / f"{name}.py")
    before, after = map(float, re.search(r"(\S+) before, (\S+) after", printed).groups())
    assert after < 0.6 * before
    assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
