"""`syclone train` on pretrained models, against PyTorch and ONNX Runtime: `make pretrained`.

Losses are compared under plain SGD with all samples in one batch, so order has no effect.
"""

import csv
import itertools
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
import torch.nn.functional as F  # noqa: N812
import transformers
from PIL import Image
from sklearn.datasets import load_digits

import exporters
import syclone
from adapters import adapt
from networks import assert_close, oracle
from syclone import hub

MINILM, RESNET = "hf:Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 4
TOPICS = {
    "animal": "horse sparrow salmon tiger rabbit beetle whale goat",
    "food": "bread soup cheese pasta butter cake rice salad",
    "tool": "hammer wrench shovel drill chisel pliers saw screwdriver",
}
FRAMES = ["I saw the {} there.", "A {}, of course", 'What is a "{}" good for, and who has one?']
ANSWERS = {
    "What is the name of our cat?": "Our cat is called Marzipan.",
    "Where is the spare key?": "It lies under the blue flower pot.",
    "When does the shop open?": "The shop opens at a quarter past nine.",
}


def command(*arguments, text=""):
    line = [sys.executable, "-m", "syclone", *map(str, arguments), "--device", "cpu"]
    done = subprocess.run(line, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def train(model, data, output, *options):
    return json.loads(command("train", model, "--data", data, "-o", output, "--json", *options))


def assert_same_losses(arguments, options, parameters, loss_of, rate, tolerance):
    sgd = ["--optimizer", "sgd", "--momentum", 0, "--lr", rate, "--schedule", "constant"]
    report = train(*arguments, *options, *sgd, "--epochs", STEPS)
    optimizer, wanted = torch.optim.SGD(parameters, rate), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        optimizer.step()
        wanted.append(loss.item())
    assert wanted[0] - wanted[-1] > 3 * tolerance * wanted[0]
    assert [epoch["loss"] for epoch in report["epochs"]] == pytest.approx(wanted, tolerance)


def new_head(model, classes):
    weights = syclone.Trainer(syclone.with_head(model, classes), device="cpu").weights()
    return [
        torch.tensor(weights[f"head.{part}"], requires_grad=True) for part in ("weight", "bias")
    ]


def accuracy_in_both(path, feeds, labels):
    (wanted,) = oracle(str(path), feeds)
    assert_close(syclone.Session(path, "cpu").run(None, feeds)[0], wanted, 3e-4)
    return np.mean(wanted.argmax(1) == labels)


def test_minilm_gets_a_head_from_a_table(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def sample(words):
        rows = [
            (frame.format(word), topic)
            for (topic, text), frame in itertools.product(TOPICS.items(), FRAMES)
            for word in text.split()[words]
        ]
        feeds = tokenizer(
            [text for text, _ in rows],
            padding=True,
            return_tensors="pt",
            return_token_type_ids=True,
        )
        return rows, feeds, torch.tensor([list(TOPICS).index(topic) for _, topic in rows])

    rows, feeds, labels = sample(slice(6))
    with (tmp_path / "texts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    arguments = (MINILM, tmp_path / "texts.csv", tmp_path / "tuned.onnx")
    module, head = (
        transformers.AutoModel.from_pretrained(name).eval(),
        new_head(hub.download(MINILM), 3),
    )

    def loss():
        mask = feeds["attention_mask"][..., None]
        return F.cross_entropy(
            F.linear((module(**feeds)[0] * mask).sum(1) / mask.sum(1), *head), labels
        )

    assert_same_losses(
        arguments, ["--batch-size", len(rows)], [*module.parameters(), *head], loss, 0.01, 1e-4
    )

    train(*arguments, "--epochs", 15)
    _, feeds, labels = sample(slice(6, None))
    assert (
        accuracy_in_both(arguments[2], {k: x.numpy() for k, x in feeds.items()}, labels.numpy())
        > 0.8
    )
    assert json.loads(syclone.Graph(arguments[2]).metadata["classes"]) == list(TOPICS)


def test_resnet_learns_other_classes_from_a_folder(tmp_path):
    digits = load_digits(n_class=3)
    pixels = np.uint8(digits.images[:150] * 15).repeat(8, 1).repeat(8, 2)
    x, labels = (
        torch.tensor(pixels / np.float32(255))[:, None].expand(-1, 3, -1, -1),
        torch.tensor(digits.target[:150]),
    )
    for index in range(60):
        (folder := tmp_path / "images" / f"digit {labels[index]}").mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels[index]).save(folder / f"{index}.png")
    module, model = (
        timm.create_model(f"hf-hub:{RESNET}", pretrained=True).eval(),
        tmp_path / "model.onnx",
    )
    torch.onnx.export(
        module,
        (x[:2],),
        model,
        input_names=["x"],
        dynamic_axes={"x": {0: "batch"}},
        dynamo=False,
        do_constant_folding=False,
    )
    arguments, head = (model, tmp_path / "images", tmp_path / "tuned.onnx"), new_head(model, 3)

    def loss():
        features = module.forward_head(module.forward_features(x[:60]), pre_logits=True)
        return F.cross_entropy(F.linear(features, *head), labels[:60])

    assert_same_losses(
        arguments, ["--batch-size", 60], [*module.parameters(), *head], loss, 1e-3, 1e-3
    )

    train(*arguments, "--epochs", 15, "--batch-size", 6)
    assert (
        accuracy_in_both(arguments[2], {"x": x[60:].contiguous().numpy()}, labels[60:].numpy())
        > 0.8
    )


def load_four_bits(module, path):
    """Gives the module the weights that the file's codes stand for."""
    graph = onnx.load(path).graph
    arrays = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    module.lm_head.weight = torch.nn.Parameter(module.lm_head.weight.clone())
    for node in graph.node:
        if node.op_type != "MatMulNBits":
            continue
        codes, scales = (arrays[name] for name in node.input[1:])
        steps = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:2], -1) - np.float32(8)
        rows = torch.tensor(steps * scales.reshape(*codes.shape[:2], 1)).flatten(1)
        name = node.input[1].partition(".MatMul")[0].replace(".attn.", ".self_attn.")
        layers = [
            module.get_submodule(name.replace("qkv", x)) for x in ("qkv" if "qkv" in name else "_")
        ]
        for layer, part in zip(layers, rows.split([len(x.weight) for x in layers]), strict=True):
            layer.weight.data = part
    if any(node.op_type == "GatherBlockQuantized" for node in graph.node):
        module.model.embed_tokens.weight.data = module.lm_head.weight.data


def test_a_decoder_of_four_bits_learns_answers(tmp_path):
    folder, tokenizer = (
        exporters.genai(SMOL, "int4"),
        transformers.AutoTokenizer.from_pretrained(SMOL),
    )
    chats = [
        [{"role": "user", "content": q}, {"role": "assistant", "content": a}]
        for q, a in ANSWERS.items()
    ]
    (tmp_path / "chats.jsonl").write_text(
        "".join(json.dumps({"messages": x}) + "\n" for x in chats)
    )
    arguments = (folder, tmp_path / "chats.jsonl", tmp_path / "model.onnx")
    module = transformers.AutoModelForCausalLM.from_pretrained(
        SMOL, dtype=torch.float32
    ).requires_grad_(False)
    load_four_bits(module, folder / "model.onnx")
    adapters = adapt(
        module, syclone.Trainer(syclone.lora(folder / "model.onnx", 8), device="cpu").weights()
    )

    def encode(messages, asks):
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=asks, tokenize=False)
        return tokenizer.encode(text if asks else text.rstrip("\n"))

    def loss():
        terms = []
        for chat in chats:
            start, ids = len(encode(chat[:1], True)), torch.tensor(encode(chat, False))
            terms.append(
                F.cross_entropy(
                    module(ids[None]).logits[0, start - 1 : -1], ids[start:], reduction="none"
                )
            )
        return torch.cat(terms).mean()

    # The export has its activations rounded to 8 bits, and PyTorch does not round them.
    assert_same_losses(arguments, ["--lora", 8], adapters.values(), loss, 0.1, 2e-2)

    train(*arguments, "--lora", 8, "--epochs", 25)
    import onnxruntime_genai as genai

    model = genai.Model(str(tmp_path))
    for chat in chats:
        question, answer = (message["content"] for message in chat)
        assert command("chat", tmp_path, text=question).strip() == answer
        peer, prompt = genai.Generator(model, genai.GeneratorParams(model)), encode(chat[:1], True)
        peer.append_tokens(prompt)
        for _ in range(len(encode(chat, False)) - len(prompt)):
            peer.generate_next_token()
        assert tokenizer.decode(peer.get_sequence(0)[len(prompt) :], True) == answer
