"""A graph as one operation of autograd, with Syclone's own backward pass."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from syclone import _core
from syclone.torch.exchange import Caller, Feeds, Tensors, share_all


class _Saved:
    """What a forward pass keeps. Its memory serves the next one, whose pages are then mapped."""

    def __init__(self, values: Feeds, spares: dict[Hashable, Feeds], sizes: Hashable) -> None:
        self.values, self._spares, self.sizes = values, spares, sizes

    def __del__(self) -> None:
        self._spares.clear()
        self._spares[self.sizes] = self.values


class Passes:
    """The forward and the backward session, which read the weights where they lie."""

    def __init__(
        self,
        graph: _core.Graph,
        of: list[str],
        wrt: list[str],
        options: _core.SessionOptions,
        device: torch.device,
    ) -> None:
        forward, backward = _core.split_grad(graph, of, wrt)
        self.results = [info.name for info in graph.outputs()]
        self.of, self.wrt = set(of), wrt
        self.backward_inputs = {info.name for info in backward.inputs()}
        saved = [info.name for info in forward.outputs()][len(self.results) :]
        self._forward = Caller(_core.Session(forward, options), device, self.results, saved)
        self._backward = Caller(
            _core.Session(backward, options), device, [f"{name}_grad" for name in wrt]
        )
        self._forward_inputs = [info.name for info in forward.inputs()]
        self._spares: dict[Hashable, Feeds] = {}

    def __call__(self, tensors: Tensors, numbers: Feeds, sizes: Hashable) -> list[torch.Tensor]:
        apply: Callable[..., Any] = _Operation.apply
        return list(apply((self, list(tensors), numbers, sizes), *tensors.values()))

    def forward(self, feeds: Feeds, sizes: Hashable) -> tuple[list[torch.Tensor], _Saved]:
        given = {name: feeds[name] for name in self._forward_inputs}
        results, saved = self._forward(given, sizes, self._spares.pop(sizes, None))
        return results, _Saved(saved, self._spares, sizes)

    def backward(self, feeds: Feeds, saved: _Saved) -> Tensors:
        feeds = feeds | saved.values
        gradients = self._backward(
            {name: feeds[name] for name in self.backward_inputs}, saved.sizes
        )[0]
        return dict(zip(self.wrt, gradients, strict=True))


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: tuple[Passes, list[str], Feeds, Hashable], *tensors: torch.Tensor
    ) -> Any:
        passes, names, numbers, sizes = call
        given = dict(zip(names, tensors, strict=True))
        results, ctx.saved = passes.forward(share_all(given) | numbers, sizes)
        ctx.passes, ctx.numbers = passes, numbers
        ctx.devices = {name: x.device for name, x in given.items()}
        ctx.kept = [name for name in names if name in passes.backward_inputs]
        ctx.save_for_backward(*(given[name] for name in ctx.kept))
        named = zip(passes.results, results, strict=True)
        ctx.mark_non_differentiable(*(x for name, x in named if name not in passes.of))
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        if not hasattr(ctx, "saved"):
            raise RuntimeError(
                "Trying to backward through the graph a second time: pass retain_graph=True"
            )
        passes: Passes = ctx.passes
        given = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        named = zip(passes.results, seeds, strict=True)
        given |= {f"{name}_grad": x for name, x in named if name in passes.of}
        found = passes.backward(share_all(given) | ctx.numbers, ctx.saved)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.saved
        return None, *(
            found[name].to(at) if name in found else None for name, at in ctx.devices.items()
        )
