"""Runs a stretch on PyTorch's tensors, as one operation of autograd where a gradient is needed."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from syclone import _core
from syclone.torch.differentiation import Passes
from syclone.torch.exchange import Caller, Tensors, share_all, share_numbers, stream_of
from syclone.torch.recording import example_of, tensors_in
from syclone.torch.settings import Settings
from syclone.torch.translation import SEED, Stretch, result_name, slots_of, storage_order, translate
from syclone.torch.weights import PackedWeights


class Runner:
    """Takes a stretch's inputs and open symbols, and gives its outputs."""

    def __init__(self, stretch: Stretch, stored: Sequence[fx.Node], settings: Settings) -> None:
        self._stretch, self._settings = stretch, settings
        self._slots = [name for node in stretch.inputs for name in slots_of(node)]
        self._is_flat = all(isinstance(example_of(node), torch.Tensor) for node in stretch.inputs)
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
        self._passes: dict[tuple[str, ...], Passes] = {}
        self._packed: dict[tuple[int, ...], tuple[PackedWeights, Caller]] = {}

    def as_function(self) -> Callable[..., Any]:
        def run_in_syclone(*operands: Any) -> Any:
            return self._run(operands)

        return run_in_syclone

    def _run(self, operands: Sequence[Any]) -> Any:
        count = len(self._stretch.inputs)
        tensors = operands[:count] if self._is_flat else tensors_in(operands[:count])
        given = dict(zip(self._slots, tensors, strict=True))
        numbers = dict(zip(self._symbols, operands[count:], strict=True))
        # PyTorch's generator decides, so that `manual_seed` and checkpointing work.
        numbers[SEED] = int(torch.randint(2**62, (), device="cpu")) if self._draws else 0
        sizes = *(x.shape for x in tensors), *operands[count:], stream_of(self._stretch.device)
        wrt = [name for name in self._wrt if given[name].requires_grad]
        if wrt and torch.is_grad_enabled():
            results = self._passes_for(wrt, given)(given, share_numbers(numbers), sizes)
        else:
            # Inference tensors count no versions, so they stay inputs.
            weights = {
                name: given[name] for name in self._weights if not given[name].is_inference()
            }
            feeds = share_all({name: x for name, x in given.items() if name not in weights})
            results = self._caller_for(weights)(feeds | share_numbers(numbers), sizes)[0]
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
        return translate(self._stretch, share_all(weights, settled=True))._handle

    def _passes_for(self, wrt: list[str], given: Tensors) -> Passes:
        key, device = tuple(wrt), self._stretch.device
        with self._lock:
            if key not in self._passes:
                graph = self._translate({name: given[name] for name in self._weights})
                options = self._settings.options_for(device)
                self._passes[key] = Passes(graph, self._of, wrt, options, device)
            return self._passes[key]

    def _caller_for(self, weights: Tensors) -> Caller:
        """Dynamo gives one graph the weights of all modules of a class."""
        key, device = tuple(map(id, weights.values())), self._stretch.device
        with self._lock:
            if key not in self._packed:
                options = self._settings.options_for(device)
                session = _core.Session(self._translate(weights), options)
                self._packed[key] = (
                    PackedWeights(session, weights),
                    Caller(session, device, self._results),
                )
                for weight in weights.values():
                    weakref.finalize(weight, _forget, weakref.ref(self), key).atexit = False
            packed, caller = self._packed[key]
            packed.update(weights)
            return caller


def _forget(runner: "weakref.ref[Runner]", key: tuple[int, ...]) -> None:
    if (alive := runner()) is not None:
        alive._packed.pop(key, None)
