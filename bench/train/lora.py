"""LoRA on a decoder of Llama 3.2 1B's sizes, with adapters on all of its layers' products."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import syclone
from bench.generate import decoder
from bench.generate.pytorch import rotate
from bench.train.task import Task

RANK, SCALE, TOKENS = 8, 2, 512


class Adapted(nn.Module):
    """A frozen matrix, and an adapter that is not zero, so that both its gradients count."""

    weight: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        rows, columns = weight.shape
        self.register_buffer("weight", weight.bfloat16())
        self.down = nn.Parameter(torch.randn(RANK, columns) / columns**0.5)
        self.up = nn.Parameter(torch.randn(rows, RANK) / 100)

    def forward(self, x: Tensor) -> Tensor:
        change = functional.linear(functional.linear(x, self.down) * SCALE, self.up)
        return functional.linear(x, self.weight) + change


class Layer(nn.Module):
    first: Tensor
    second: Tensor

    def __init__(self, sizes: decoder.Sizes, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.sizes = sizes
        matrices = weights["qkv"], weights["out"], *weights["gate_up"].chunk(2), weights["down"]
        self.qkv, self.out, self.gate, self.up, self.down = map(Adapted, matrices)
        for name in "first", "second":
            self.register_buffer(name, weights[name].bfloat16())

    def forward(self, x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        s = self.sizes
        heads = torch.unflatten(self.qkv(decoder.normalize(x, self.first)), 2, (-1, s.depth))
        q, k, v = torch.split(heads.transpose(1, 2), [s.heads, s.shared_heads, s.shared_heads], 1)
        q, k = rotate(q, cosines, sines), rotate(k, cosines, sines)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        h = decoder.normalize(x, self.second)
        result: Tensor = x + self.down(functional.silu(self.gate(h)) * self.up(h))
        return result


def _loss(x: Tensor, scale: Tensor, embedding: Tensor, labels: Tensor) -> Tensor:
    logits = functional.linear(decoder.normalize(x, scale), embedding)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Module(nn.Module):
    """Its base is in bfloat16, as people load it."""

    embedding: Tensor
    norm: Tensor
    cosines: Tensor
    sines: Tensor

    def __init__(self, base: decoder.Decoder) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(base.sizes, weights) for weights in base.layers)
        for name in "embedding", "norm":
            self.register_buffer(name, getattr(base, name).bfloat16())
        for name in "cosines", "sines":
            self.register_buffer(name, getattr(base, name)[:TOKENS].bfloat16())


@dataclass(frozen=True)
class LoraTask(Task):
    base: decoder.Decoder
    names: list[str]  #: Of the adapters in the model, in the module's order.

    @classmethod
    def of_sizes(cls, sizes: decoder.Sizes, batch: int, device: str) -> "LoraTask":
        torch.manual_seed(0)
        base = decoder.Decoder(sizes, device)
        for tensor in base.embedding, base.norm, base.cosines, base.sines:
            tensor.copy_(tensor.bfloat16())  # So that both sides have the same numbers.
        for tensor in (x for layer in base.layers for x in layer.values()):
            tensor.copy_(tensor.bfloat16())
        ids = torch.randint(sizes.words, (batch, TOKENS))
        feeds = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return cls(Module(base), feeds, ids.roll(-1, 1), base, [])

    @property
    def adapts(self) -> bool:
        return True

    def model(self, folder: Path) -> syclone.Graph:
        graph = syclone.lora(decoder.write(self.base, folder, is_quantized=False), RANK)
        names = [info.name for info in graph.weights if ".lora_" in info.name]
        self.names[:] = sorted(names, key=lambda name: (len(name), name))
        weights = self.parameters_of(self.module)
        return graph.with_weights({name: x.detach() for name, x in weights.items()})

    def parameters_of(self, module: nn.Module) -> dict[str, Tensor]:
        return dict(zip(self.names, module.parameters(), strict=True))

    def loss_of(
        self, module: nn.Module, wrap: Callable[..., Callable[..., Tensor]] = lambda f: f
    ) -> Callable[..., Tensor]:
        assert isinstance(module, Module)
        layers, head = [wrap(layer) for layer in module.layers], wrap(_loss)

        def loss(labels: Tensor, ids: Tensor, _: Tensor) -> Tensor:
            x = module.embedding[ids]
            for layer in layers:
                x = layer(x, module.cosines, module.sines)
            return head(x, module.norm, module.embedding, labels)

        return loss

    def compiled_loss_of(self, module: nn.Module) -> Callable[..., Tensor]:
        """One layer is compiled for all."""
        return self.loss_of(module, lambda function: torch.compile(function, dynamic=False))
