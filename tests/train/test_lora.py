"""Adapters, and decoders with a cache, against transformers with the same adapters."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn

import exporters
import syclone
from adapters import adapt
from networks import assert_close, oracle
from syclone import ops

RANK, RATE = 4, 0.05
MASK = (torch.arange(12) < torch.tensor([[12], [7], [9]])).long()
IDS = torch.randint(3, 200, MASK.shape, generator=torch.Generator().manual_seed(0))
LABELS = torch.where(MASK.roll(-1, 1) * MASK == 1, IDS.roll(-1, 1), -100)


def feeds_for(trainer):
    known = {
        "input_ids": IDS,
        "attention_mask": MASK,
        "position_ids": torch.arange(12).repeat(3, 1),
    }
    return {info.name: known[info.name].numpy() for info in trainer.get_inputs()}


def follow(trainer, module, parameters, tolerance):
    optimizer = torch.optim.SGD(parameters, RATE)
    for _ in range(4):
        logits = module(IDS, attention_mask=MASK).logits
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), LABELS.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert trainer.step(feeds_for(trainer), LABELS) == pytest.approx(loss.item(), tolerance)


def check_generation(path, module):
    prompt = IDS[:1, :5]
    wanted = module.generate(prompt, max_new_tokens=6, do_sample=False, eos_token_id=None)
    found = syclone.Generator(syclone.Graph(path), "cpu").generate(prompt.tolist(), 6)
    assert found == wanted[:, 5:].tolist()


@pytest.mark.parametrize(
    "export",
    ["llama-fp32-cpu", "llama-int4-cuda", "qwen3-fp32-cpu", "gemma3-fp32-cpu", "gpt2-onnx"],
)
def test_a_cached_decoder_learns_as_in_pytorch(export, device, tmp_path):
    folder = exporters.optimum() if "onnx" in export else exporters.genai()
    module = transformers.AutoModelForCausalLM.from_pretrained(folder / export.split("-")[0]).eval()
    base = syclone.Graph(folder / export / "model.onnx")
    trainer = syclone.Trainer(syclone.lora(base, RANK), optimizer=syclone.SGD(RATE), device=device)
    assert all(".lora_" in name and "lm_head" not in name for name in trainer.parameters)
    tensors = adapt(module, trainer.weights())
    is_half = "cuda" in export  # Its rotary tables are rounded.
    follow(trainer, module, tensors.values(), 2e-4 if is_half else 2e-5)
    if is_half:
        return
    for name, found in trainer.weights().items():
        assert_close(found, tensors[name].detach().numpy(), 1e-4)

    trainer.save(tmp_path / "merged.onnx")
    merged = syclone.Graph(tmp_path / "merged.onnx")
    assert not any("lora" in info.name for info in merged.weights)
    check_generation(merged, module)
    trainer.save_adapters(tmp_path / "adapters.safetensors")
    check_generation(syclone.load_adapters(base, tmp_path / "adapters.safetensors"), module)


def test_all_weights_of_a_cached_decoder_train(tmp_path):
    folder = exporters.optimum()
    module = transformers.AutoModelForCausalLM.from_pretrained(folder / "gpt2").eval()
    trainer = syclone.Trainer(
        folder / "gpt2-onnx" / "model.onnx", optimizer=syclone.SGD(RATE), device="cpu"
    )
    follow(trainer, module, module.parameters(), 2e-5)
    trainer.save(tmp_path / "tuned.onnx")
    check_generation(tmp_path / "tuned.onnx", module)


def test_a_base_of_four_bits_stays_packed(tmp_path):
    path = exporters.genai() / "llama-int4-cpu" / "model.onnx"
    trainer = syclone.Trainer(syclone.lora(path, RANK, "*attention*"), device="cpu")
    assert {name.split(".")[3] for name in trainer.parameters} == {"attn"}
    feeds = feeds_for(trainer)
    losses = [trainer.step(feeds, LABELS) for _ in range(10)]
    assert losses[-1] < losses[0] - 0.1
    trainer.save(tmp_path / "tuned.onnx")
    old, new = (
        {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(file).graph.initializer}
        for file in (path, tmp_path / "tuned.onnx")
    )
    assert new.keys() - old.keys() == trainer.parameters.keys()
    for name, values in old.items():
        np.testing.assert_array_equal(new[name], values)

    caches = [x for x in syclone.Graph(path).inputs if "past" in x.name]
    empty = {x.name: np.zeros((1, 2, 0, 64), np.float32) for x in caches}
    first = {name: x[:1] for name, x in feeds.items()}
    logits = torch.tensor(oracle(str(tmp_path / "tuned.onnx"), first | empty)[0][0])
    # Both round the activations to 8 bits, each in its own blocks.
    wanted = pytest.approx(nn.functional.cross_entropy(logits, LABELS[0]).item(), 5e-3)
    assert trainer.evaluate(first, LABELS[:1]).loss == wanted
    again = syclone.Trainer(tmp_path / "tuned.onnx", device="cpu")
    assert again.parameters == trainer.parameters


def small_model():
    rng = np.random.default_rng(0)

    def function(x):
        def weight(name):
            return ops.weight(f"{name}.weight", rng.standard_normal((6, 6), np.float32) / 2)

        tied = weight("tied")
        h = ops.tanh(ops.Gemm(x, weight("first"), alpha=0.5, transB=1)) @ weight("second").T
        return ops.tanh(h @ tied) * tied[0] @ weight("last")

    return syclone.trace(function, x=("float32", ["n", 6]))


def test_merging_changes_no_result_and_leaves_a_tied_weight(tmp_path):
    x, labels = {"x": np.random.default_rng(1).standard_normal((8, 6), np.float32)}, [0, 1] * 4
    graph = syclone.lora(syclone.with_head(small_model(), 2), 2, alpha=3)
    trainer = syclone.Trainer(graph, optimizer=syclone.AdamW(0.1), device="cpu")
    adapters = {f"{m}.lora_{x}.weight" for m in ("first", "second", "tied") for x in "AB"}
    assert trainer.parameters.keys() == adapters | {"head.weight", "head.bias"}
    for _ in range(5):
        trainer.step(x, labels)
    trainer.save(tmp_path / "apart.onnx", training=True)
    trainer.save(tmp_path / "merged.onnx")
    left = [info.name for info in syclone.Graph(tmp_path / "merged.onnx").weights]
    assert [name for name in left if "lora" in name] == ["tied.lora_A.weight", "tied.lora_B.weight"]
    apart, merged = (oracle(str(tmp_path / f"{name}.onnx"), x)[0] for name in ("apart", "merged"))
    assert_close(merged, apart, 1e-5)
    loss = nn.functional.cross_entropy(torch.tensor(merged), torch.tensor(labels))
    assert trainer.evaluate(x, labels).loss == pytest.approx(loss.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "rank is 0"),
        ({"rank": 2.5}, "expected numbers"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"targets": []}, "targets is empty"),
        ({"targets": "third"}, r"matches the target 'third': the model has \[first, last, second"),
    ],
)
def test_bad_adapters(options, message):
    with pytest.raises(syclone.Error, match=message):
        syclone.lora(small_model(), **options)


def test_bad_files_of_adapters(tmp_path):
    path, adapted = tmp_path / "a.safetensors", syclone.lora(small_model(), 2)
    with pytest.raises(syclone.ModelError, match="has adapters already"):
        syclone.lora(adapted)
    with pytest.raises(syclone.ModelError, match="has no adapters"):
        syclone.Trainer(small_model(), device="cpu").save_adapters(path)
    syclone.Trainer(adapted, device="cpu").save_adapters(path)
    with pytest.raises(syclone.ModelError, match="do not fit"):
        syclone.load_adapters(exporters.optimum() / "gpt2-onnx" / "model.onnx", path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(syclone.InputError, match="cannot read"):
        syclone.load_adapters(small_model(), path)
