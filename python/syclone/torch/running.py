"""Runs a region on PyTorch's tensors, as one operation of autograd where a gradient is needed."""

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils._pytree import tree_flatten, tree_unflatten

from syclone import _core
from syclone.torch.differentiation import Operation
from syclone.torch.exchange import Caller, share_all, stream_of
from syclone.torch.recording import example_of, tensors_in
from syclone.torch.settings import Settings
from syclone.torch.translation import Region, result_name, slots_of, storage_order, translate
from syclone.torch.weights import Snapshot


def _number(value: int) -> torch.Tensor:
    return torch.scalar_tensor(value, dtype=torch.int64, device="cpu")


@torch.no_grad()
def _copy_all(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """PyTorch copies a list in one launch only if its tensors have one type."""
    for dtype in {x.dtype for x in targets}:
        pairs = [pair for pair in zip(targets, sources, strict=True) if pair[0].dtype == dtype]
        torch._foreach_copy_([x for x, _ in pairs], [x for _, x in pairs])


class Runner:
    """Takes a region's inputs and open symbols, and gives its outputs.

    Without gradients, it computes with a snapshot of the `frozen` inputs. With them, it takes
    copies of the `overwritten` ones, which a backward pass may read later.
    """

    def __init__(
        self,
        region: Region,
        frozen: Sequence[fx.Node],
        overwritten: Sequence[fx.Node],
        settings: Settings,
    ) -> None:
        self._region, self._settings = region, settings
        self._is_flat = all(isinstance(example_of(node), torch.Tensor) for node in region.inputs)
        results = {name: x for node in region.outputs for name, x in slots_of(node).items()}
        written = {name: x for node in region.written_inputs for name, x in slots_of(node).items()}
        orders = map(storage_order, (results | written).values())
        self._orders = [
            None if order == sorted(order) else np.argsort(order).tolist() for order in orders
        ]
        self._layout = tree_flatten([example_of(node) for node in region.outputs])[1]

        sources = {
            result_name(name): {
                slot for source in region.differentiable_inputs(node) for slot in slots_of(source)
            }
            for node in region.outputs
            for name, x in slots_of(node).items()
            if x.requires_grad
        }
        graph = translate(region, {})
        self._draws = "syclone.SeededUniform" in graph.operators
        self._operation = Operation(
            graph._handle, settings.options_for(region.device), region.device, sources
        )
        self._is_differentiable = bool(sources)
        places = {name: place for place, name in enumerate(self._operation.inputs)}
        self._open = [  # Dynamo guards the other inputs' shapes.
            places[name]
            for node in region.inputs
            for name, x in slots_of(node).items()
            if not all(isinstance(size, int) for size in x.shape)
        ]
        self._written = [places[name] for name in written]
        self._tallies = [places[name] for node in region.tallies() for name in slots_of(node)]
        self._copied = {places[name] for node in overwritten for name in slots_of(node)}
        self._copied.difference_update(self._tallies)
        self._frozen = [
            name
            for node in frozen
            for name, x in slots_of(node).items()
            if x.is_floating_point() and x.ndim > 0 and x.numel() > 0
        ]
        self._lock = threading.Lock()
        self._snapshots: dict[tuple[int, ...], tuple[Snapshot, _core.Session, Caller]] = {}

    def as_function(self) -> Callable[..., Any]:
        def run_in_syclone(*operands: Any) -> Any:
            return self._run(operands)

        return run_in_syclone

    def _run(self, operands: Sequence[Any]) -> Any:
        count = len(self._region.inputs)
        tensors = list(operands[:count]) if self._is_flat else tensors_in(operands[:count])
        shapes = (tensors[place].shape for place in self._open)
        sizes = *shapes, *operands[count:], stream_of(self._region.device)
        tensors.extend(map(_number, operands[count:]))
        # PyTorch's generator decides, so that `manual_seed` and checkpointing work.
        tensors.append(torch.randint(2**62, (), device="cpu") if self._draws else _number(0))
        written = [tensors[place] for place in self._written]
        if self._is_differentiable and torch.is_grad_enabled():
            for place in self._copied:
                tensors[place] = tensors[place].clone()
            for (
                place
            ) in self._tallies:  # No derivative depends on them, so their writes are hidden.
                tensors[place] = tensors[place].data
            results = self._operation(tensors, sizes)
        elif self._frozen:
            results = self._run_frozen(tensors, sizes)
        else:
            results = self._operation.run(tensors, sizes)
        results = [
            x if order is None else x.permute(order)
            for x, order in zip(results, self._orders, strict=True)
        ]
        count = len(results) - len(written)
        if written:
            _copy_all(written, results[count:])
        return tree_unflatten(results[:count], self._layout)

    def _run_frozen(self, tensors: Sequence[torch.Tensor], sizes: Hashable) -> list[torch.Tensor]:
        given = dict(zip(self._operation.inputs, tensors, strict=True))
        # Inference tensors count no versions, so they stay inputs.
        weights = {name: given.pop(name) for name in self._frozen if not given[name].is_inference()}
        return self._caller_for(weights)(share_all(given), sizes)[0]

    def _caller_for(self, weights: Mapping[str, torch.Tensor]) -> Caller:
        """Dynamo gives one graph the weights of all modules of a class."""
        key, device = tuple(map(id, weights.values())), self._region.device
        with self._lock:
            if key not in self._snapshots:
                snapshot = Snapshot(weights)
                graph = translate(self._region, snapshot.handles())
                session = _core.Session(graph._handle, self._settings.options_for(device))
                self._snapshots[key] = (
                    snapshot,
                    session,
                    Caller(session, device, self._operation.outputs),
                )
                for weight in weights.values():
                    weakref.finalize(weight, _forget, weakref.ref(self), key).atexit = False
            snapshot, session, caller = self._snapshots[key]
            snapshot.update(session, weights)
            return caller


def _forget(runner: "weakref.ref[Runner]", key: tuple[int, ...]) -> None:
    if (alive := runner()) is not None:
        alive._snapshots.pop(key, None)
