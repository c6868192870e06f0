"""Runs a stretch on PyTorch's tensors, as one operation of autograd where a gradient is needed."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

from syclone import _core
from syclone.tensor import share as share_array
from syclone.torch.exchange import adopt, share, stream_of
from syclone.torch.recording import example_of, tensors_in
from syclone.torch.settings import Settings
from syclone.torch.translation import SEED, Stretch, result_name, slots_of, storage_order, translate
from syclone.torch.weights import PackedSession

Feeds = dict[str, _core.Tensor]
Tensors = Mapping[str, torch.Tensor]


def _share_all(tensors: Tensors, *, settled: bool = False) -> Feeds:
    return {name: share(x, settled=settled) for name, x in tensors.items()}


def _run(
    session: _core.Session,
    names: Sequence[str],
    feeds: Feeds,
    device: torch.device,
    out: Feeds | None = None,
) -> list[Any]:
    return session.run(names, feeds, out or {}, stream_of(device), None)


class _Saved:
    """What a forward pass keeps. Its memory serves the next one, whose pages are then mapped."""

    def __init__(self, values: Feeds, spares: dict[Any, Feeds], key: Any) -> None:
        self.values, self._spares, self._key = values, spares, key

    def __del__(self) -> None:
        self._spares.clear()
        self._spares[self._key] = self.values


class _Passes:
    """The forward and the backward session, which read the weights where they lie."""

    def __init__(
        self,
        graph: _core.Graph,
        of: list[str],
        wrt: list[str],
        options: _core.SessionOptions,
        device: torch.device,
    ) -> None:
        self.of, self.wrt, self.device = of, wrt, device
        forward, backward = _core.split_grad(graph, of, wrt)
        self._forward, self._backward = (
            _core.Session(forward, options),
            _core.Session(backward, options),
        )
        self._forward_inputs = [info.name for info in forward.inputs()]
        self._outputs = [info.name for info in forward.outputs()]
        self.results = [info.name for info in graph.outputs()]
        self.backward_inputs = {info.name for info in backward.inputs()}
        self._spares: dict[Any, Feeds] = {}

    def forward(self, feeds: Feeds, key: Any) -> tuple[list[torch.Tensor], _Saved]:
        given = {name: feeds[name] for name in self._forward_inputs}
        found = _run(self._forward, self._outputs, given, self.device, self._spares.pop(key, None))
        count = len(self.results)
        saved = _Saved(
            dict(zip(self._outputs[count:], found[count:], strict=True)), self._spares, key
        )
        return [adopt(x, self.device) for x in found[:count]], saved

    def backward(self, feeds: Feeds) -> list[torch.Tensor]:
        given = {name: feeds[name] for name in self.backward_inputs}
        found = _run(self._backward, [f"{name}_grad" for name in self.wrt], given, self.device)
        return [adopt(x, self.device) for x in found]


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, passes: _Passes, numbers: dict[str, int], names: list[str], *tensors: torch.Tensor
    ) -> Any:
        given = dict(zip(names, tensors, strict=True))
        ctx.numbers = _share_numbers(numbers)
        key = (
            [x.shape for x in tensors],
            [x for name, x in numbers.items() if name != SEED],
            stream_of(passes.device),
        )
        results, saved = passes.forward(_share_all(given) | ctx.numbers, repr(key))
        ctx.passes, ctx.names = passes, names
        ctx.devices = [x.device for x in tensors]
        ctx.saved = saved
        ctx.kept = [name for name in names if name in passes.backward_inputs]
        ctx.save_for_backward(*(given[name] for name in ctx.kept))
        ctx.mark_non_differentiable(
            *(x for name, x in zip(passes.results, results, strict=True) if name not in passes.of)
        )
        return tuple(results)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        if not hasattr(ctx, "saved"):
            raise RuntimeError(
                "Trying to backward through the graph a second time: pass retain_graph=True"
            )
        passes: _Passes = ctx.passes
        given = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        given |= {
            f"{name}_grad": x
            for name, x in zip(passes.results, seeds, strict=True)
            if name in passes.of
        }
        found = dict(
            zip(
                passes.wrt,
                passes.backward(_share_all(given) | ctx.numbers | ctx.saved.values),
                strict=True,
            )
        )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.saved
        return (
            None,
            None,
            None,
            *(
                found[name].to(device) if name in found else None
                for name, device in zip(ctx.names, ctx.devices, strict=True)
            ),
        )


_apply: Callable[..., Any] = _Operation.apply


def _share_numbers(numbers: Mapping[str, int]) -> Feeds:
    return {name: share_array(np.int64(x)) for name, x in numbers.items()}


class Runner:
    """Takes a stretch's inputs and open symbols, and gives its outputs."""

    def __init__(self, stretch: Stretch, stored: Sequence[fx.Node], settings: Settings) -> None:
        self._stretch, self._settings = stretch, settings
        self._slots = [name for node in stretch.inputs for name in slots_of(node)]
        self._symbols = [str(symbol) for symbol in stretch.open_symbols()]
        self._weights = [
            name
            for node in stored
            for name, x in slots_of(node).items()
            if x.is_floating_point() and x.ndim > 0 and x.numel() > 0
        ]
        results = {name: x for node in stretch.outputs for name, x in slots_of(node).items()}
        written = {name: x for node in stretch.written_inputs for name, x in slots_of(node).items()}
        self._written = list(written)
        self._results = [result_name(name) for name in results | written]
        orders = map(storage_order, (results | written).values())
        self._orders = [
            None if order == sorted(order) else np.argsort(order).tolist() for order in orders
        ]
        self._layout = tree_flatten([example_of(node) for node in stretch.outputs])[1]
        self._of = [result_name(name) for name, x in results.items() if x.requires_grad]
        self._wrt = [name for node in stretch.differentiable_inputs() for name in slots_of(node)]
        self._draws = "syclone.SeededUniform" in translate(stretch, {}).operators
        self._lock = threading.Lock()
        self._passes: dict[tuple[str, ...], _Passes] = {}
        self._packed: dict[tuple[int, ...], PackedSession] = {}

    def as_function(self) -> Callable[..., Any]:
        def run_in_syclone(*operands: Any) -> Any:
            return self._run(operands)

        return run_in_syclone

    def _run(self, operands: Sequence[Any]) -> Any:
        count = len(self._stretch.inputs)
        tensors = (
            operands[:count]
            if count == len(self._slots)
            and all(isinstance(x, torch.Tensor) for x in operands[:count])
            else tensors_in(operands[:count])
        )
        given = dict(zip(self._slots, tensors, strict=True))
        numbers = dict(zip(self._symbols, operands[count:], strict=True))
        # PyTorch's generator decides, so that `manual_seed` and checkpointing work.
        numbers[SEED] = int(torch.randint(2**62, (), device="cpu")) if self._draws else 0
        wrt = (
            tuple(name for name in self._wrt if given[name].requires_grad)
            if torch.is_grad_enabled()
            else ()
        )
        if wrt:
            results = list(_apply(self._passes_for(wrt, given), numbers, self._slots, *tensors))
        else:
            results = self._infer(given, numbers)
        results = [
            x if order is None else x.permute(order)
            for x, order in zip(results, self._orders, strict=True)
        ]
        count = len(results) - len(self._written)
        if self._written:
            with torch.no_grad():
                torch._foreach_copy_([given[name] for name in self._written], results[count:])
        return tree_unflatten(results[:count], self._layout)

    def _translate(self, weights: Tensors) -> _core.Graph:
        return translate(self._stretch, _share_all(weights, settled=True))._handle

    def _passes_for(self, wrt: tuple[str, ...], given: Tensors) -> _Passes:
        with self._lock:
            if wrt not in self._passes:
                graph, device = (
                    self._translate({name: given[name] for name in self._weights}),
                    self._stretch.device,
                )
                self._passes[wrt] = _Passes(
                    graph, self._of, list(wrt), self._settings.options_for(device), device
                )
            return self._passes[wrt]

    def _infer(self, given: Tensors, numbers: Mapping[str, int]) -> list[torch.Tensor]:
        device = self._stretch.device
        # One graph serves all modules of a class. Inference tensors count no versions.
        weights = {name: given[name] for name in self._weights if not given[name].is_inference()}
        key = tuple(map(id, weights.values()))
        with self._lock:
            if key not in self._packed:
                session = _core.Session(
                    self._translate(weights), self._settings.options_for(device)
                )
                self._packed[key] = PackedSession(session, weights)
                for weight in weights.values():
                    weakref.finalize(weight, _forget, weakref.ref(self), key).atexit = False
            session = self._packed[key].with_weights(weights)
        feeds = {name: share(x) for name, x in given.items() if name not in weights}
        return [
            adopt(x, device)
            for x in _run(session, self._results, feeds | _share_numbers(numbers), device)
        ]


def _forget(runner: "weakref.ref[Runner]", key: tuple[int, ...]) -> None:
    if (alive := runner()) is not None:
        alive._packed.pop(key, None)
