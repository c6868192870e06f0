"""Tiny random decoders from onnxruntime-genai's builder: python with_genai.py FOLDER

FOLDER/NAME is a checkpoint, and FOLDER/NAME-PRECISION-PROVIDER an export of it. The matrices lose
nothing in 4 bits, so that transformers is the oracle for every export.
"""

import importlib.util
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from words import BOS, EOS, PAD, WORDS, save_tokenizer

FORMS = [("fp32", "cpu"), ("int4", "cpu"), ("fp16", "cuda"), ("int4", "cuda")]
BLOCK = 32

#: MXFP4's values by their codes, and the codes of those that 4-bit integers hold as halves.
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
EXACT_CODES, MINUS_FOUR = torch.tensor([0, 1, 2, 3, 4, 5, 9, 10, 11, 12, 13]), 14


def configurations():
    sizes = {
        "vocab_size": WORDS,
        "hidden_size": 256,  # The builder rounds its root, by which Gemma scales embeddings.
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        "pad_token_id": PAD,
    }
    longrope = {
        **dict.fromkeys(("type", "rope_type"), "longrope"),
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.75,
        "short_factor": [1 + at / 24 for at in range(24)],
        "long_factor": [2 + at / 4 for at in range(24)],
    }
    layers = ["sliding_attention", "full_attention"]
    return {
        "llama": transformers.LlamaConfig(**sizes, tie_word_embeddings=True),
        "qwen3": transformers.Qwen3Config(**sizes, head_dim=128),
        "gemma3": transformers.Gemma3TextConfig(
            **sizes, head_dim=256, sliding_window=8, layer_types=layers
        ),
        # The builder does not read Phi's epsilon, and writes this one.
        "phi": transformers.PhiConfig(**sizes | {"num_key_value_heads": 4}, layer_norm_eps=1e-6),
        "phi3long": transformers.Phi3Config(
            **sizes, original_max_position_embeddings=32, rope_parameters=longrope
        ),
        "gptoss": transformers.GptOssConfig(
            **sizes, head_dim=64, num_local_experts=4, num_experts_per_tok=2, sliding_window=8
        ),
    }


def four_bit_matrix(rows, columns):
    """Each block holds a -8, from which the builder takes its scale: a power of two."""
    values = torch.randint(-7, 8, (rows, columns // BLOCK, BLOCK))
    values.scatter_(2, torch.randint(BLOCK, (*values.shape[:2], 1)), -8)
    return (values * 2.0 ** torch.randint(-7, -5, (*values.shape[:2], 1))).flatten(1)


def mxfp4_experts(experts, inputs, outputs):
    """Gives [expert, input, output] weights, and the blocks and scales that hold them."""
    shape = experts, outputs, inputs // BLOCK
    codes = EXACT_CODES[torch.randint(len(EXACT_CODES), (*shape, BLOCK))]
    codes.scatter_(3, torch.randint(BLOCK, (*shape, 1)), MINUS_FOUR)
    exponents = torch.full(shape, -5)
    weights = (FP4[codes] * 2.0 ** exponents[..., None]).flatten(2).transpose(1, 2)
    return weights, (codes[..., ::2] | codes[..., 1::2] << 4).byte(), (exponents + 127).byte()


@torch.no_grad()
def save_checkpoint(config, folder):
    torch.manual_seed(0)
    model, packed = transformers.AutoModelForCausalLM.from_config(config), {}
    for name, weight in model.named_parameters():
        if weight.ndim == 3:
            values, packed[f"{name}_blocks"], packed[f"{name}_scales"] = mxfp4_experts(
                *weight.shape
            )
            weight.copy_(values)
        elif weight.ndim == 2 and "bias" not in name:
            weight.copy_(four_bit_matrix(*weight.shape))
        else:  # Norms, biases and sinks start as ones or zeros, which would hide their faults.
            weight.copy_((weight + 0.2 * torch.randn_like(weight)).half())
    model.save_pretrained(folder)
    file = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(tensors | packed, file, {"format": "pt"})
    save_tokenizer(folder)


def export(builder, checkpoint, precision, provider):
    output = f"{checkpoint}-{precision}-{provider}"
    arguments = None, str(checkpoint), output, precision, provider, f"{checkpoint}-cache"
    options = builder.parse_extra_options(*arguments, ["hf_token=false"])
    config = options["hf_details"]["hf_config"]
    if config.model_type == "gemma3_text":  # The builder reads these as transformers 4 had them.
        rope = config.rope_parameters
        config.rope_local_base_freq = rope["sliding_attention"]["rope_theta"]
        config.rope_parameters = rope["full_attention"]
    builder.create_model(*arguments, **options)


def main(folder):
    # The builder is plain Python, and needs nothing of its package's native library.
    sys.path.append(
        str(Path(importlib.util.find_spec("onnxruntime_genai").origin).parent / "models")
    )
    builder = importlib.import_module("builder")
    for name, config in configurations().items():
        save_checkpoint(config, folder / name)
        for form in FORMS:
            export(builder, folder / name, *form)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
