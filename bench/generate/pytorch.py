"""The decoder in PyTorch: a static cache, compiled layers, and a step replayed as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from bench.generate.decoder import Decoder, Sizes, normalize


def rotate(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cosines - b * sines, a * sines + b * cosines], -1)


def _layer(
    s: Sizes,
    weights: dict[str, Tensor],
    x: Tensor,
    y: Tensor,
    cache: list[Tensor],
    places: Tensor,
    angles: list[Tensor],
    mask: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Takes and gives the residual stream as two terms, so that their sum fuses into a norm."""
    x = x + y
    heads = functional.linear(normalize(x, weights["first"]), weights["qkv"])
    heads = torch.unflatten(heads, 2, (-1, s.depth)).transpose(1, 2)
    q, k, v = torch.split(heads, [s.heads, s.shared_heads, s.shared_heads], 1)
    q, k = rotate(q, *angles), rotate(k, *angles)
    cache[0][:, :, places], cache[1][:, :, places] = k, v
    if mask is None:
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    else:
        y = functional.scaled_dot_product_attention(q, cache[0], cache[1], mask, enable_gqa=True)
    x = x + functional.linear(y.transpose(1, 2).flatten(2), weights["out"])
    gate, up = functional.linear(normalize(x, weights["second"]), weights["gate_up"]).chunk(2, -1)
    return x, functional.linear(functional.silu(gate) * up, weights["down"])


def _head(x: Tensor, y: Tensor, scale: Tensor, embedding: Tensor) -> Tensor:
    return functional.linear(normalize(x + y, scale), embedding)


class Step:
    """Runs a prompt from the start, or one token at `position`. It gives the last logits."""

    def __init__(
        self, decoder: Decoder, batch: int, capacity: int, dtype: torch.dtype, compiles: bool
    ) -> None:
        s, self._decoder, self._dtype = decoder.sizes, decoder, dtype
        shape, device = (batch, s.shared_heads, capacity, s.depth), decoder.norm.device
        self._caches = [
            [torch.randn(shape, dtype=dtype, device=device) for _ in "kv"] for _ in decoder.layers
        ]
        self._slots = torch.arange(capacity, device=device)
        self._layer = torch.compile(_layer, dynamic=False) if compiles else _layer
        self._head = torch.compile(_head, dynamic=False) if compiles else _head

    @torch.no_grad()
    def __call__(self, ids: Tensor, position: Tensor | None = None) -> Tensor:
        d, dtype = self._decoder, self._dtype
        places = self._slots[: ids.shape[1]] if position is None else position
        mask = None if position is None else (self._slots <= position)[None, None, None]
        angles = [d.cosines[places].to(dtype), d.sines[places].to(dtype)]
        x = d.embedding[ids].to(dtype)
        y = torch.zeros_like(x)
        for layer, cache in zip(d.layers, self._caches, strict=True):
            weights = {name: tensor.to(dtype) for name, tensor in layer.items()}
            x, y = self._layer(d.sizes, weights, x, y, cache, places, angles, mask)
        return self._head(x[:, -1], y[:, -1], d.norm.to(dtype), d.embedding.to(dtype))


class Replayed:
    """A function as a CUDA graph. It keeps the function, and so the memory that the graph uses."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self._graph = function, torch.cuda.CUDAGraph()
        for _ in range(2):
            function()
        with torch.cuda.graph(self._graph):
            function()

    def __call__(self) -> None:
        self._graph.replay()


def prompt_runner(decoder: Decoder, ids: Tensor, compiles: bool) -> Callable[[], None]:
    step = Step(decoder, len(ids), ids.shape[1], torch.float16, compiles)
    return Replayed(lambda: step(ids).argmax(-1))


def token_runner(decoder: Decoder, ids: Tensor, count: int, compiles: bool) -> Callable[[], None]:
    """Each call generates `count` tokens, with a cache that just holds them, and never waits."""
    step = Step(
        decoder, len(ids), -(-(ids.shape[1] + count + 2) // 64) * 64, torch.float16, compiles
    )
    token, position = ids[:, -1:].clone(), torch.tensor([ids.shape[1]], device=ids.device)

    def advance() -> None:
        token.copy_(step(token, position).argmax(-1, keepdim=True))
        position.add_(1)

    replay = Replayed(advance)

    def run() -> None:
        position.fill_(ids.shape[1])
        for _ in range(count):
            replay()

    return run
