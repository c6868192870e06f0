"""The README and the manual: their Python samples run, and their links lead somewhere."""

import re
import textwrap
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

import bigrams
import exporters
import language
from networks import Draw, Net
from paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

#: Blocks in these are not run. Any other language is a mistake, which would hide a sample.
OTHER_LANGUAGES = ("sh", "c", "cpp", "mermaid", "")

DECODER = """<ir_version: 10, opset_import: ["": 20]>
main (int64[1, n] input_ids, float[1, past, 8] "past.0.key", float[1, past, 8] "past.0.value")
  => (float[1, n, 8] logits, float[1, all, 8] "present.0.key", float[1, all, 8] "present.0.value")
  <int64 words = {8}, float[2] off_on = {0, 1}> {
    x = OneHot(input_ids, words, off_on)
    "present.0.key" = Concat<axis = 1>("past.0.key", x)
    "present.0.value" = Concat<axis = 1>("past.0.value", x)
    keys = Transpose<perm = [0, 2, 1]>("present.0.key")
    scores = MatMul(x, keys)
    logits = MatMul(scores, "present.0.value") }"""


def name_of(page):
    return str(page.relative_to(ROOT))


def samples(page):
    """Each is padded to start on its own line of the page, so that tracebacks point there."""
    text = page.read_text()
    return [
        "\n" * text.count("\n", 0, block.start(3)) + textwrap.dedent(block[3])
        for block in FENCE.finditer(text)
        if block[2] == "python"
    ]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def users_folder(page, tmp_path, monkeypatch):
    """A working folder with small stand-ins for the files that the samples name."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    net, draw = Net(), Draw(0)
    images = draw.array([2, 3, 224, 224])
    colours = net.Flatten(net.GlobalAveragePool(net.input(images, ["n", 3, 224, 224], "x")))
    net.Gemm(colours, net.weight(draw.array([1000, 3]), "fc.weight"), transB=1)
    net.nodes[-1].output[0] = "y"
    onnx.save(net.model("y"), "model.onnx")
    onnx.save(onnx.parser.parse_model(DECODER), "decoder.onnx")
    for name in ("train.npz", "test.npz"):
        np.savez(name, x=images, labels=[3, 7])
    if page.name == "data.md":
        language.save_encoder(Path("minilm"))
        language.save_reviews(Path("reviews.csv"), language.reviews())
        Path("tuned").mkdir()
    if page.name == "fine-tuning.md":
        language.save_encoder(Path("minilm"))
        Path("smollm2-int4").symlink_to(exporters.genai() / "llama-int4-cpu")
        Path("chats.jsonl").write_text('{"prompt": "good", "completion": "film"}')
        net.nodes[1].output[0] = net.nodes[2].input[0] = "features"
        onnx.save(net.model("y"), "resnet18.onnx")
    if page.name == "generation.md":
        bigrams.save_folder(Path("smol"), ":OK.")
        Path("whisper").symlink_to(exporters.optimum() / "whisper-onnx")
        with wave.open("talk.wav", "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(np.random.default_rng(0).bytes(8000))


@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=name_of)
def test_python_samples_run_as_written(page):
    """A page's samples run in order, and have no names but those that they define."""
    names = {}
    for sample in samples(page):
        exec(compile(sample, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_is_overlooked(page):
    assert "```" not in prose(page)
    assert {block[2] for block in FENCE.finditer(page.read_text())} <= {"python", *OTHER_LANGUAGES}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((.+?)\)", prose(PAGES[0]).partition("## Manual")[2])
    assert set(map(name_of, PAGES[1:])) <= set(listed)
