"""Giving a module of transformers the adapters of an exported model."""

import re

import torch


def adapt(module, weights):
    """Adds the same adapters to a module, and gives their tensors."""
    tensors = {name: torch.tensor(x).requires_grad_() for name, x in weights.items()}
    for path in {name.removesuffix(".lora_A.weight") for name in weights if "lora_A" in name}:
        own = re.sub(r"\.attn\.(?=[qkvo]+_proj)", ".self_attn.", path)
        parts = [own.replace("qkv", x) for x in "qkv"] if "qkv" in own else [own]
        start = 0
        for layer in map(module.get_submodule, parts):
            rows = slice(start, start := start + getattr(layer, "nf", len(layer.weight)))

            def add(_, inputs, y, path=path, rows=rows):
                down, up = (tensors[f"{path}.lora_{x}.weight"] for x in "AB")
                return y + 2 * inputs[0] @ down.T @ up[rows].T

            layer.register_forward_hook(add)
    return tensors
