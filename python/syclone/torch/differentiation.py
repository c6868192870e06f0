"""A graph as one operation of autograd. Its derivatives are such graphs too, to any order."""

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad

from syclone import _core
from syclone.torch.exchange import Caller, Feeds, share

T = TypeVar("T")
Names = tuple[str, ...]
Tensors = Sequence[torch.Tensor]
Optionals = Sequence[torch.Tensor | None]


def is_transformed() -> bool:
    """Whether a transform of `torch.func` or forward-mode differentiation is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _untraced(function: T) -> T:
    """Dynamo would step into a backward pass that compiled code starts."""
    return cast(T, torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def _present(names: Sequence[str], values: Optionals) -> dict[str, torch.Tensor]:
    return {name: x for name, x in zip(names, values, strict=True) if x is not None}


class Operation:
    """Takes a tensor for each input of a graph without weights, and gives one for each output.

    `sources` names the outputs that have gradients, and the inputs that those reach. By default
    they are all floats.
    """

    def __init__(
        self,
        graph: _core.Graph,
        options: _core.SessionOptions,
        device: torch.device,
        sources: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self._graph, self._options, self._device = graph, options, device
        self.inputs = [info.name for info in graph.inputs()]
        self.outputs = [info.name for info in graph.outputs()]
        if sources is None:
            floats = {info.name for info in graph.inputs() if "float" in info.dtype}
            sources = {info.name: floats for info in graph.outputs() if "float" in info.dtype}
        self.sources = sources
        reached = set[str]().union(*sources.values())
        self._variables = [(place, x) for place, x in enumerate(self.inputs) if x in reached]

        #: The outputs that the last backward pass had seeds for, as the next one is likely to.
        self.seeded = tuple(name for name in self.outputs if name in sources)
        self._lock = threading.Lock()
        self._parts: dict[Hashable, Any] = {}

    def __call__(self, tensors: Tensors, sizes: Hashable) -> Tensors:
        """`sizes` must be equal only for calls whose results have the same shapes."""
        if is_transformed():
            return cast(Tensors, _Transformed.apply(self, sizes, *tensors))  # type: ignore[no-untyped-call]
        if torch.is_grad_enabled() and (
            wrt := tuple(name for place, name in self._variables if tensors[place].requires_grad)
        ):
            return cast(Tensors, _Taped.apply((self, wrt, sizes), *tensors))  # type: ignore[no-untyped-call]
        return self.run(tensors, sizes)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._parts:
            with self._lock:
                if key not in self._parts:
                    self._parts[key] = make()
        return cast(T, self._parts[key])

    def _compile(self) -> Caller:
        return Caller(_core.Session(self._graph, self._options), self._device, self.outputs)

    def run(self, tensors: Tensors, sizes: Hashable) -> list[torch.Tensor]:
        """Computes the outputs without recording anything for autograd."""
        feeds = dict(zip(self.inputs, map(share, tensors), strict=True))
        return self._once("run", self._compile)(feeds, sizes)[0]

    def _connected(self, of: Collection[str], wrt: Collection[str]) -> tuple[Names, Names]:
        """Keeps the outputs that depend on one of these inputs, and the inputs that they use."""
        of = tuple(y for y in of if any(x in self.sources.get(y, ()) for x in wrt))
        return of, tuple(x for x in wrt if any(x in self.sources[y] for y in of))

    def passes(self, wrt: Names) -> "_Passes":
        seeded = self.seeded

        def make() -> _Passes:
            ends = self._connected(seeded, wrt)
            ends = ends if ends[0] else self._connected(self.outputs, wrt)
            return _Passes(self._graph, *ends, self._options, self._device)

        return self._once(("passes", seeded, wrt), make)

    def _gradient(self, of: Names, wrt: Names) -> "Operation":
        """Takes the inputs and the seeds, and so computes the forward pass again."""

        def make() -> Operation:
            graph = _core.Builder.with_ports(
                _core.grad(self._graph, of, wrt),
                [f"x{place}" for place in range(len(self.inputs) + len(of))],
                [(f"y{place}_grad", f"{name}_grad") for place, name in enumerate(wrt)],
            )
            return Operation(graph, self._options, self._device)

        return self._once(("gradient", of, wrt), make)

    def pull_back(
        self, tensors: Tensors, seeds: Mapping[str, torch.Tensor], wrt: Names, sizes: Hashable
    ) -> dict[str, torch.Tensor]:
        of, wrt = self._connected(seeds, wrt)
        if not of:
            return {}
        found = self._gradient(of, wrt)([*tensors, *(seeds[name] for name in of)], sizes)
        return dict(zip(wrt, found, strict=True))

    def push_forward(
        self,
        tensors: Tensors,
        tangents: Mapping[str, torch.Tensor],
        zeros: Mapping[str, torch.Tensor],
        sizes: Hashable,
    ) -> dict[str, torch.Tensor]:
        """A gradient is linear in its seeds, so its own gradient for those is the tangent.

        `zeros` are shaped like the outputs.
        """
        of, wrt = self._connected(self.outputs, tangents)
        if not of:
            return {}
        gradient = self._gradient(of, wrt)
        found = gradient.pull_back(
            [*tensors, *(zeros[name] for name in of)],
            {end: tangents[name] for end, name in zip(gradient.outputs, wrt, strict=True)},
            tuple(gradient.inputs[len(tensors) :]),
            sizes,
        )
        return dict(zip(of, found.values(), strict=True))


class _Saved:
    """What a forward pass keeps. Its memory serves the next one, whose pages are then mapped."""

    def __init__(self, values: Feeds, spares: dict[Hashable, Feeds], sizes: Hashable) -> None:
        self.values, self._spares, self.sizes = values, spares, sizes

    def __del__(self) -> None:
        self._spares.clear()
        self._spares[self.sizes] = self.values


class _Passes:
    """A forward session, and a backward one that reads what the first has saved."""

    def __init__(
        self,
        graph: _core.Graph,
        of: Names,
        wrt: Names,
        options: _core.SessionOptions,
        device: torch.device,
    ) -> None:
        forward, backward = _core.split_grad(graph, of, wrt)
        self.of, self._wrt = of, wrt
        self.backward_inputs = {info.name for info in backward.inputs()}
        names, count = [info.name for info in forward.outputs()], len(graph.outputs())
        self._forward = Caller(
            _core.Session(forward, options), device, names[:count], names[count:]
        )
        self._backward = Caller(
            _core.Session(backward, options), device, [f"{name}_grad" for name in wrt]
        )
        self._spares: dict[Hashable, Feeds] = {}

    def forward(
        self, given: Mapping[str, torch.Tensor], sizes: Hashable
    ) -> tuple[list[torch.Tensor], _Saved]:
        feeds = {name: share(x) for name, x in given.items()}
        results, saved = self._forward(feeds, sizes, self._spares.pop(sizes, None))
        return results, _Saved(saved, self._spares, sizes)

    def backward(
        self, kept: Mapping[str, torch.Tensor], seeds: Mapping[str, torch.Tensor], saved: _Saved
    ) -> dict[str, torch.Tensor]:
        given = {**kept, **{f"{name}_grad": x for name, x in seeds.items()}}
        feeds = {name: share(x) for name, x in given.items()} | saved.values
        gradients = self._backward(
            {name: feeds[name] for name in self.backward_inputs}, saved.sizes
        )[0]
        return dict(zip(self._wrt, gradients, strict=True))


def _version(x: torch.Tensor) -> int:
    return 0 if x.is_inference() else x._version


def _describe_outputs(ctx: Any, operation: Operation, results: Tensors) -> None:
    """An output that nothing uses gets no seed, as even a zero makes NaN of an infinite slope."""
    named = dict(zip(operation.outputs, results, strict=True))
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(x for name, x in named.items() if name not in operation.sources))
    ctx.layouts = {name: (x.shape, x.dtype, x.device) for name, x in named.items()}


def _zeros(ctx: Any, names: Collection[str]) -> dict[str, torch.Tensor]:
    layouts = ((name, ctx.layouts[name]) for name in names)
    return {
        name: torch.zeros(shape, dtype=dtype, device=at) for name, (shape, dtype, at) in layouts
    }


class _Taped(torch.autograd.Function):
    """The usual, quick way: a first derivative reads what the forward pass has saved."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Names, Hashable], *tensors: torch.Tensor) -> Any:
        operation, wrt, sizes = ctx.call = call
        passes = ctx.passes = operation.passes(wrt)
        given = dict(zip(operation.inputs, tensors, strict=True))
        results, ctx.saved = passes.forward(given, sizes)
        ctx.devices = {name: x.device for name, x in given.items()}
        ctx.kept = [name for name in given if name in passes.backward_inputs]
        ctx.save_for_backward(*map(given.pop, ctx.kept))
        # Only other derivatives read these, so a write to one must not fail the first.
        ctx.others = {name: (x, _version(x)) for name, x in given.items()}
        _describe_outputs(ctx, operation, results)
        return tuple(results)

    @staticmethod
    @_untraced
    def backward(ctx: Any, *given: torch.Tensor | None) -> Any:
        if not hasattr(ctx, "saved"):
            raise RuntimeError(
                "Trying to backward through the graph a second time: pass retain_graph=True"
            )
        operation, wrt, sizes = ctx.call
        passes: _Passes = ctx.passes
        seeds = _present(operation.outputs, given)
        kept = dict(zip(ctx.kept, ctx.saved_tensors, strict=True))
        is_first = not (torch.is_grad_enabled() or is_transformed())
        if is_first and tuple(seeds) == passes.of:
            found = passes.backward(kept, seeds, ctx.saved)
        elif all(_version(x) == version for x, version in ctx.others.values()):
            kept |= {name: x for name, (x, _) in ctx.others.items()}
            found = operation.pull_back([kept[x] for x in operation.inputs], seeds, wrt, sizes)
            if is_first and seeds:
                operation.seeded = tuple(seeds)
        elif is_first and set(seeds) < set(passes.of):
            found = passes.backward(kept, _zeros(ctx, passes.of) | seeds, ctx.saved)
        else:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an "
                "inplace operation"
            )
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.saved, ctx.others
        return None, *(
            found[name].to(at) if name in found else None for name, at in ctx.devices.items()
        )


class _Transformed(torch.autograd.Function):
    """For `torch.func` and forward mode. It saves only its inputs."""

    @staticmethod
    def forward(operation: Operation, sizes: Hashable, *tensors: torch.Tensor) -> Any:
        return tuple(operation.run(tensors, sizes))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.operation, ctx.sizes, *tensors = inputs
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        _describe_outputs(ctx, ctx.operation, output)

    @staticmethod
    @_untraced
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        operation: Operation = ctx.operation
        given = dict(zip(operation.inputs, ctx.saved_tensors, strict=True))
        wrt = tuple(x for x, needs in zip(given, ctx.needs_input_grad[2:], strict=True) if needs)
        found = operation.pull_back(
            list(given.values()), _present(operation.outputs, seeds), wrt, ctx.sizes
        )
        return None, None, *(found[x].to(given[x].device) if x in found else None for x in given)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor | None) -> Any:
        operation: Operation = ctx.operation
        zeros = _zeros(ctx, operation.sources)
        # PyTorch has switched forward mode off, which would zero the tangents of outer levels.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]  # type: ignore[no-untyped-call]
            found = operation.push_forward(
                primals, _present(operation.inputs, tangents[2:]), zeros, ctx.sizes
            )
        return tuple(map((zeros | found).get, operation.outputs))

    @staticmethod
    def vmap(
        info: Any, axes: Sequence[Any], operation: Operation, sizes: Hashable, *tensors: Any
    ) -> Any:
        pairs = list(zip(tensors, axes[2:], strict=True))
        samples = [
            operation([x if axis is None else x.select(axis, index) for x, axis in pairs], sizes)
            for index in range(info.batch_size)
        ]
        return tuple(map(torch.stack, zip(*samples, strict=True))), 0
