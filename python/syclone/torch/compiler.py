"""Divides a graph of Dynamo's into regions for Syclone, and nodes that stay in PyTorch."""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from syclone._core import Error
from syclone.torch.differentiation import is_transformed
from syclone.torch.guards import guard_hooks
from syclone.torch.recording import (
    Recording,
    example_of,
    needs_gradient,
    record,
    storage_of,
    tensors_in,
)
from syclone.torch.running import Runner
from syclone.torch.settings import Settings
from syclone.torch.sizes import expression_of
from syclone.torch.translation import Region, slots_of, translate

#: These change an example after other nodes have been given it.
_RESHAPE_IN_PLACE = frozenset(
    "as_strided_ detach_ resize_ resize_as_ set_ squeeze_ swapaxes_ swapdims_ t_ transpose_ "
    "unsqueeze_".split()
)
#: These begin a transform, within which tensors carry more than their examples tell.
_TRANSFORMS = frozenset(
    "_enter_dual_level _func_increment_nesting _grad_increment_nesting _jvp_increment_nesting "
    "_vmap_increment_nesting".split()
)
_BACKEND_OPTIONS = ("device", "threads", "precision", "strict", "tuning_cache", "freeze")
_reported_by_backend: set[str] = set()


def _name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_stored(node: fx.Node) -> bool:
    """Whether it is a parameter or a buffer. With Inductor's freezing on, those are attributes."""
    if node.op == "get_attr":
        return True
    source = getattr(node.meta.get("grapharg"), "source", None)
    return node.op == "placeholder" and (
        isinstance(example_of(node), torch.nn.Parameter) or "'_buffers'" in repr(source)
    )


def _unwraps_number(node: fx.Node) -> bool:
    """Dynamo passes a Python float as a tensor, once it has seen that change."""
    return node.target == "item" and any(
        getattr(each.meta.get("grapharg"), "pass_arg_as_tensor", False)
        for each in node.all_input_nodes
    )


def _is_watched(node: fx.Node) -> bool:
    """Whether code outside can ask for its gradient. If so, its region must end with it."""
    return needs_gradient(node) and any(
        user.op == "output" or _name_of(user) in ("register_hook", "grad") for user in node.users
    )


class _Partition:
    """Partitions a graph into regions for Syclone and nodes for PyTorch, in the order they run.

    A node that only makes a view or reads a size is given to neither. Each side that needs it
    computes it again from the base tensor. That way a later region sees what PyTorch has written
    through a view, and a view that the graph returns still shares memory with its base.
    """

    def __init__(self, graph: fx.Graph, settings: Settings) -> None:
        self._settings = settings
        self.parts: list[Region | fx.Node] = []
        self.views: dict[fx.Node, Recording] = {}
        self.symbols: dict[Any, fx.Node] = {}
        self._owners = Counter[int]()  #: How many of PyTorch's nodes show each storage.
        self._last_writes: dict[int, int] = {}  #: By storage: the part that last wrote it.
        self._seen: set[fx.Node] = set()
        self._kept: set[fx.Node] = set()
        for node in graph.nodes:
            self._seen.add(node)
            self._place(node)
            if isinstance(example_of(node), torch.SymInt):
                self.symbols.setdefault(expression_of(example_of(node)), node)

    def _keep(self, node: fx.Node) -> None:
        # An attribute depends on nothing, and so need not end a region.
        goes_before = node.op == "get_attr" and any(isinstance(x, Region) for x in self.parts[-1:])
        self.parts.insert(len(self.parts) - goes_before, node)
        self._kept.add(node)
        self._owners.update(
            {storage_of(x) for x in tensors_in(example_of(node)) if x.layout == torch.strided}
        )

    def _place(self, node: fx.Node) -> None:
        if node.op in ("placeholder", "get_attr", "output") or _unwraps_number(node):
            return self._keep(node)
        if node.target is torch._C._set_grad_enabled:
            self._pin_views()
        recording = record(node)
        operands = tensors_in([example_of(each) for each in node.all_input_nodes])
        results = tensors_in(example_of(node))
        if recording is None or (_name_of(node).endswith("_") and not recording.steps):
            if operands and recording is None and node.target is not operator.getitem:
                self._settings.report(_name_of(node), "it has no lowering")
            return self._keep(node)
        for step in recording.steps:
            self._last_writes.update(dict.fromkeys(map(storage_of, step.writes), len(self.parts)))
        if not results and not recording.steps:
            self.views[node] = recording
            return None

        if self._replace_by_operand(node, recording) and not recording.steps:
            return None
        if not self._can_take(node, recording, operands, results):
            return self._keep(node)
        if recording.is_view and len(node.users) > 1 and _is_watched(node):
            self._keep(node)
        elif recording.is_view:
            self.views[node] = recording
        else:
            self._join(node, recording, results[0].device)
        return None

    @staticmethod
    def _replace_by_operand(node: fx.Node, recording: Recording) -> bool:
        """For a node that returns one of its operands, as those that work in place do."""
        is_tensor = isinstance(recording.result, torch.Tensor)
        same = recording.sources.get(recording.result) if is_tensor else None
        if same is None or not isinstance(example_of(same[0]), torch.Tensor):
            return False
        node.replace_all_uses_with(same[0])
        return True

    def _can_take(
        self,
        node: fx.Node,
        recording: Recording,
        operands: list[torch.Tensor],
        results: list[torch.Tensor],
    ) -> bool:
        """Whether Syclone can run the node. Warns if not, unless it is only a view or a copy."""
        moves = (
            bool(results)
            and len({x.device for x in (*operands, *results) if x.ndim > 0 or x is results[0]}) > 1
        )
        reason = "it joins two devices" if moves else self._why_refused(node, recording)
        if reason and not (recording.is_view and results) and not (moves and len(operands) == 1):
            self._settings.report(_name_of(node), reason)
        return not reason

    def _pin_views(self) -> None:
        """Has PyTorch make the views now, as the grad mode decides whether they carry gradients."""
        for node in list(self.views):
            if tensors_in(example_of(node)) and not self._seen.issuperset(node.users):
                del self.views[node]
                self._keep(node)

    def _why_refused(self, node: fx.Node, recording: Recording) -> str:
        results = tensors_in(example_of(node))
        if not results:
            return "it gives no tensor"
        if results[0].device.type not in ("cpu", "cuda"):
            return f"its tensors are on {results[0].device}"
        if recording.writes_through_view or any(
            each in self.views or self._is_shared(each) for each in recording.writes
        ):
            return "it writes through a view"
        if [x.dtype for x in results] != [x.dtype for x in tensors_in(recording.result)]:
            return "it is in a region of autocast"
        alone = Region(results[0].device, outputs=[node])
        alone.add(node, recording, {})
        if any(symbol not in self.symbols for symbol in alone.open_symbols()):
            return "its shape depends on the data"
        try:
            translate(alone, {})
        except Error as error:
            return str(error)
        return ""

    def _is_shared(self, node: fx.Node) -> bool:
        shown = int(node in self._kept)
        return any(self._owners[storage_of(x)] > shown for x in tensors_in(example_of(node)))

    def _bases(self, recording: Recording) -> Iterator[fx.Node]:
        """The nodes that a recording reads and does not write, directly or through views."""
        for node in recording.reads:
            if node in self.views:
                yield from self._bases(self.views[node])
            elif node not in recording.writes:
                yield node

    def _join(self, node: fx.Node, recording: Recording, device: torch.device) -> None:
        last = self.parts[-1] if self.parts else None
        region = last if isinstance(last, Region) and last.device == device else Region(device)
        if any(each in region.members and _is_watched(each) for each in self._bases(recording)):
            region = Region(device)
        if any(needs_gradient(each) and each not in region.members for each in recording.writes):
            self._keep(node)  # Autograd must see the change of a tensor that it already knows.
            return
        if region is not last:
            self.parts.append(region)
        region.add(node, recording, self.views)

    def operands_of(self, region: Region) -> list[fx.Node]:
        return [*region.inputs, *(self.symbols[symbol] for symbol in region.open_symbols())]

    def overwritten_inputs(self, region: Region) -> list[fx.Node]:
        """The region's inputs that it, or a later part, writes."""
        place, written = self.parts.index(region), region.written_inputs
        return [
            node
            for node in region.inputs
            if node in written
            or any(self._last_writes.get(storage_of(x), 0) > place for x in slots_of(node).values())
        ]

    def find_wanted(self) -> set[fx.Node]:
        """The nodes whose results PyTorch must have."""
        wanted: set[fx.Node] = set()
        pending = [
            node
            for part in self.parts
            for node in (
                self.operands_of(part) if isinstance(part, Region) else part.all_input_nodes
            )
        ]
        while pending:
            node = pending.pop()
            if node not in wanted and node in self.views:
                pending += node.all_input_nodes
            wanted.add(node)
        return wanted


def _assemble(partition: _Partition, settings: Settings) -> fx.Graph:
    graph, images = fx.Graph(), dict[fx.Node, fx.Node]()

    def image(node: fx.Node) -> fx.Node:
        if node not in images:
            images[node] = graph.node_copy(node, image)
            images[node].meta = {}
        return images[node]

    wanted = partition.find_wanted()
    # What PyTorch reads itself, it may also write in every call.
    changing = {
        node
        for part in partition.parts
        for node in (part.written_inputs if isinstance(part, Region) else part.all_input_nodes)
    }
    for part in partition.parts:
        if isinstance(part, fx.Node):
            image(part)
            continue
        part.outputs = [node for node in part.members if node in wanted]
        if part.outputs or part.written_inputs:
            stored = [node for node in part.inputs if _is_stored(node) and node not in changing]
            frozen = stored if settings.freeze else []
            results = graph.call_function(
                Runner(part, frozen, partition.overwritten_inputs(part), settings).as_function(),
                tuple(map(image, partition.operands_of(part))),
            )
            for place, node in enumerate(part.outputs):
                images[node] = graph.call_function(operator.getitem, (results, place))
    return graph


def compile_graph(
    module: fx.GraphModule, inputs: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    names = [_name_of(node) for node in module.graph.nodes if node.op != "placeholder"]
    guard_hooks(has_gradients=torch.is_grad_enabled() or "_set_grad_enabled" in names)
    for name in names:
        if name in _RESHAPE_IN_PLACE:
            settings.report(f"the graph with {name}", "it changes a shape in place")
            return module.forward
        if name in _TRANSFORMS:
            settings.report_transform()
            return module.forward
    divided = fx.GraphModule(module, _assemble(_Partition(module.graph, settings), settings))

    def run(*operands: Any) -> Any:
        if not is_transformed():
            return divided.forward(*operands)
        settings.report_transform()
        return module.forward(*operands)

    return run


def backend(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The back end "syclone" of `torch.compile`. `options` are those of `convert`."""
    if unknown := sorted(set(options or {}) - set(_BACKEND_OPTIONS)):
        raise Error(f"unknown options {unknown}: expected some of {list(_BACKEND_OPTIONS)}")
    return compile_graph(module, inputs, Settings(**(options or {}), reported=_reported_by_backend))
