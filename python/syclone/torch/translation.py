"""Replays the recordings of a region of nodes as a Syclone graph."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import sympy
import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from syclone import _core, ops
from syclone._core import ModelError
from syclone.graph import Graph
from syclone.torch.lowerings import Site, lower
from syclone.torch.lowerings.site import type_name
from syclone.torch.recording import Recording, example_of, needs_gradient, tensors_in
from syclone.torch.sizes import Sizes, expression_of, hint_of
from syclone.tracing.values import Value, call, current_builder, trace

#: The input whose number decides all random draws of a run.
SEED = "seed"


def slots_of(node: fx.Node) -> dict[str, torch.Tensor]:
    """Names each tensor of a node's result."""
    return {f"{node.name}.{place}": x for place, x in enumerate(tensors_in(example_of(node)))}


def storage_order(example: torch.Tensor) -> list[int]:
    """Its axes, outermost first. Later views and Dynamo's code rely on a result's strides."""
    if example.is_contiguous():
        return list(range(example.ndim))
    return sorted(range(example.ndim), key=lambda axis: -hint_of(example.stride(axis)))


@dataclass(eq=False)
class Region:
    """Nodes that run as one graph. It computes the views that they read again, from their bases."""

    device: torch.device
    members: dict[fx.Node, Recording] = field(default_factory=dict)
    views: dict[fx.Node, Recording] = field(default_factory=dict)
    inputs: list[fx.Node] = field(default_factory=list)
    outputs: list[fx.Node] = field(default_factory=list)

    def add(self, node: fx.Node, recording: Recording, views: Mapping[fx.Node, Recording]) -> None:
        self._read(recording, views)
        self.members[node] = recording

    def _read(self, recording: Recording, views: Mapping[fx.Node, Recording]) -> None:
        for node in recording.reads:
            if node in self.members or node in self.views or node in self.inputs:
                continue
            if node in views:
                self.views[node] = views[node]
                self._read(views[node], views)
            else:
                self.inputs.append(node)

    @property
    def written_inputs(self) -> list[fx.Node]:
        written = {node for recording in self.members.values() for node in recording.writes}
        return [node for node in self.inputs if node in written]

    def open_symbols(self) -> list[sympy.Symbol]:
        """The symbolic sizes that no input's shape tells. The graph takes them as inputs."""
        steps = [step for each in (self.members | self.views).values() for step in each.steps]
        numbers = tree_leaves(
            [[s.arguments, [list(x.shape) for x in tensors_in(s.result)]] for s in steps]
        )
        used = {
            symbol
            for x in numbers
            if isinstance(x, torch.SymInt)
            for symbol in expression_of(x).free_symbols
        }
        known = {
            expression_of(size)
            for node in self.inputs
            for x in slots_of(node).values()
            for size in x.shape
        }
        return sorted(used - known, key=str)

    def tallies(self) -> list[fx.Node]:
        """The inputs that are read only to be updated, such as a batch norm's running mean."""
        recordings = (self.members | self.views).values()
        read = {node for each in recordings for node in each.reads if node not in each.writes}
        return [node for node in self.written_inputs if node not in read]

    def differentiable_inputs(self, output: fx.Node) -> list[fx.Node]:
        reached = {output}

        def reach(recording: Recording) -> None:
            for node in filter(needs_gradient, recording.reads):
                reached.add(node)
                if node in self.views:
                    reach(self.views[node])

        for node, recording in reversed(self.members.items()):
            if reached.intersection([node, *recording.writes]):
                reach(recording)
        return [node for node in self.inputs if node in reached]


class _Replay:
    def __init__(self, region: Region, given: Mapping[str, Value]) -> None:
        self._views = region.views
        self._values = {node: [given[name] for name in slots_of(node)] for node in region.inputs}
        self._sizes = Sizes({symbol: given[str(symbol)] for symbol in region.open_symbols()})
        for node in region.inputs:
            for name, example in slots_of(node).items():
                self._sizes.learn(example, given[name])
        self._seed = given[SEED]
        self._streams: Iterator[int] = itertools.count()
        self._current_views: dict[fx.Node, list[Value]] = {}
        for node, recording in region.members.items():
            self._values[node] = self._run(node, recording)

    def values_of(self, node: fx.Node) -> list[Value]:
        if node in self._values:
            return self._values[node]
        if node not in self._current_views:
            self._current_views[node] = self._run(node, self._views[node])
        return self._current_views[node]

    def _draw(self, shape: Value) -> Value:
        return call("syclone.SeededUniform", shape, self._seed, seed=next(self._streams))

    def _run(self, node: fx.Node, recording: Recording) -> list[Value]:
        made: dict[torch.Tensor, Value] = {}

        def find(tensor: torch.Tensor) -> Value:
            if tensor in made:
                return made[tensor]
            if tensor in recording.sources:
                source, place = recording.sources[tensor]
                return self.values_of(source)[place]
            if isinstance(tensor, FakeTensor):
                raise ModelError("it reads a tensor that is not among its operands")
            return ops.constant(tensor)

        for step in recording.steps:
            site = Site(step.arguments, step.result, self._sizes, self._draw, needs_gradient(node))
            results = lower(step.operator, site, tree_map_only(torch.Tensor, find, step.arguments))
            made.update(zip(tensors_in(step.result), results, strict=True))
            made.update(site.changes)
            for tensor in step.writes:
                if tensor in recording.sources:
                    source, place = recording.sources[tensor]
                    self._values[source][place] = made[tensor]
                    self._current_views.clear()
        return [find(x) for x in tensors_in(recording.result)]


def _declare(example: torch.Tensor) -> tuple[str, Sequence[int | str]]:
    sizes = map(expression_of, example.shape)
    return type_name(example.dtype), [int(size) if size.is_number else str(size) for size in sizes]


def result_name(slot: str) -> str:
    """The ending makes `grad` give zeros for a flat function such as `sign`, and not refuse it."""
    return f"new {slot}_grad"


def translate(region: Region, weights: Mapping[str, _core.Weight]) -> Graph:
    """Inputs among `weights` become weights. Results lie in their examples' storage order."""
    slots = {name: x for node in region.inputs for name, x in slots_of(node).items()}
    inputs = {name: _declare(x) for name, x in slots.items() if name not in weights}
    inputs |= {str(name): ("int64", []) for name in (*region.open_symbols(), SEED)}

    def compute(**given: Value) -> dict[str, Value]:
        replay = _Replay(
            region,
            given | {name: Value(current_builder().weight(name, x)) for name, x in weights.items()},
        )
        return {
            result_name(name): ops.transpose(value, storage_order(example) or None)
            for node in (*region.outputs, *region.written_inputs)
            for (name, example), value in zip(
                slots_of(node).items(), replay.values_of(node), strict=True
            )
        }

    return trace(compute, **inputs)
