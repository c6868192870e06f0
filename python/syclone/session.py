"""A model compiled for one device."""

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from syclone import _core
from syclone._core import Error, InputError
from syclone.device import Device, describe
from syclone.feeds import Shared, check_names, share_all, share_feeds
from syclone.graph import Graph, Model, TensorInfo
from syclone.profiling import Profile, Roofline, summarise
from syclone.tensor import Tensor, is_foreign, share, stream_handle, to_numpy

Folder = str | os.PathLike[str]

_MAX_THREADS = 1024


@dataclass(frozen=True)
class Plan:
    """What a run with given shapes does: its kernels in order, and its memory for intermediates."""

    kernels: list[str]
    arena_bytes: int


def make_options(
    device: str | Device, threads: int | None, precision: str, tuning_cache: Folder | None
) -> _core.SessionOptions:
    if threads is not None and threads not in range(1, _MAX_THREADS + 1):
        raise Error(f"threads is {threads!r}: expected a number from 1 to {_MAX_THREADS}")
    if not isinstance(tuning_cache, str | os.PathLike | None):
        raise Error(f"tuning_cache is {tuning_cache!r}: expected the path of a folder")
    folder = os.fspath(tuning_cache or "")
    return _core.SessionOptions(str(device), int(threads or 0), str(precision), folder)


def _is_tensor_object(value: Any) -> bool:
    """Whether a feed asks for results of the same kind, rather than for NumPy arrays."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_tensor_object(value[0])
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def _present(result: Shared, as_numpy: bool) -> Any:
    if isinstance(result, _core.Tensor):
        return to_numpy(result) if as_numpy or result.dtype == "string" else Tensor(result)
    if isinstance(result, _core.Map):
        return result.to_python()
    return result and [_present(item, as_numpy) for item in result]


class State:
    """Outputs that stay on the device and feed the next run. `Session.state` makes one."""

    def __init__(self, handle: _core.State) -> None:
        self._handle = handle

    def reset(self) -> None:
        """Forgets them, so that the next run starts anew."""
        self._handle.reset()

    def rewind(self, count: int) -> None:
        """Drops the last `count` positions of its caches, as if they had not been run."""
        if not isinstance(count, int | np.integer) or abs(count) >= 2**63:
            raise InputError(f"count is {count!r}: expected a number of positions")
        self._handle.rewind(int(count))

    def values(self) -> dict[str, Any]:
        """Gives what the next run gets, by the inputs' names."""
        return {name: _present(kept, False) for name, kept in self._handle.values().items()}


class Session:
    """A model compiled for one device. Any number of threads may run it at once.

    `model` is anything that `Graph` takes. `device` is "auto" (the best GPU, else the CPU), "cpu",
    "sycl[:N]" or "cuda[:N]". `threads` defaults to the cores that this process may really use.
    `precision` is the lowest that products may use: "fp32", "tf32", "fp16" or "bf16". Inputs and
    outputs keep the model's types. `tuning_cache` is the folder that `tune` wrote to, if that was
    not the user's cache.
    """

    def __init__(
        self,
        model: Model,
        device: str | Device = "auto",
        threads: int | None = None,
        precision: str = "fp32",
        *,
        tuning_cache: Folder | None = None,
    ) -> None:
        options = make_options(device, threads, precision, tuning_cache)
        graph = Graph(model)
        self._handle = _core.Session(graph._handle, options)
        self._inputs = {info.name: info for info in graph.inputs}
        self._outputs = graph.outputs
        self._precision = precision
        self._gives_plain_arrays = not any(is_foreign(info.dtype) for info in self._outputs)

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return describe(self._handle.device)

    @property
    def threads(self) -> int:
        """The number of CPU threads that a run uses."""
        return self._handle.threads

    @property
    def precision(self) -> str:
        """The lowest precision that its products may use."""
        return self._precision

    def get_inputs(self) -> list[TensorInfo]:
        """Describes the model's inputs, in its order."""
        return list(self._inputs.values())

    def get_outputs(self) -> list[TensorInfo]:
        """Describes the model's outputs, in its order."""
        return list(self._outputs)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
        state: State | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them for None.

        NumPy arrays give NumPy arrays. DLPack tensors on the session's device are read in place,
        and give `Tensor`s on that device. Outputs named in `out` are written to those tensors,
        which are also returned. With a CUDA `stream`, the run is in order with that stream, and
        the call does not wait for it unless results go to the host; if it fails later, reading or
        waiting for its results raises the error. A sequence is a list, and an absent optional is
        None. Strings are arrays of `str`, and a map is a dict. A `state` feeds the inputs that it
        keeps, unless the call does.
        """
        return self._run(output_names, input_feed, out, stream, state)

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
        state: State | None = None,
        poll: Callable[[], None] | None = None,
    ) -> list[Any]:
        is_plain = out is None and stream is None and state is None and poll is None
        if (
            is_plain
            and self._gives_plain_arrays
            and (arrays := self._handle.run_arrays(output_names, input_feed))
        ):
            return arrays
        if state is not None and not isinstance(state, State):
            raise Error(f"state is of type {type(state).__name__}: expected one from Session.state")
        if isinstance(output_names, str) or not all(isinstance(n, str) for n in output_names or ()):
            raise InputError(f"output_names is {output_names!r}: expected a list of names, or None")
        names = list(output_names or (info.name for info in self._outputs))
        out = {} if out is None else out
        handle = None if stream is None else stream_handle(stream)
        results = self._handle.run(
            names,
            share_feeds(self._inputs, input_feed, handle),
            share_all("out", out, lambda _, value: share(value, handle, writable=True)),
            handle,
            state._handle if state else None,
            poll,
        )
        as_numpy = not any(map(_is_tensor_object, input_feed.values()))
        for name, result in zip(names, results, strict=True):
            if isinstance(given := out.get(name), Tensor) and isinstance(result, _core.Tensor):
                given._handle = result  # The same memory, with the run that now writes it.
        return [
            out[name] if name in out else _present(result, as_numpy)
            for name, result in zip(names, results, strict=True)
        ]

    def state(self, links: Mapping[str, str]) -> State:
        """Makes a state that keeps each output named by a key, and feeds it to the named input.

        In its first run, an input that is not fed is zeros, and empty along its growing axis.
        """
        check_names("the links", links)
        return State(self._handle.state({output: str(name) for output, name in links.items()}))

    def prepare(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Plan:
        """Plans as much of a run as shapes decide. Inputs of a fixed shape may be left out."""
        shapes = {} if shapes is None else shapes
        check_names("the shapes", shapes)
        try:
            plan = self._handle.prepare(
                {name: [operator.index(size) for size in shape] for name, shape in shapes.items()}
            )
        except TypeError:
            raise InputError(f"the shapes are {shapes}: expected sequences of integers") from None
        return Plan(plan.kernels, plan.arena_bytes)

    def profile(self, input_feed: Mapping[str, Any], runs: int = 10) -> Profile:
        """Gives each kernel's median time in so many runs, after one that warms up."""
        if not isinstance(runs, int) or runs < 1:
            raise Error(f"runs is {runs!r}: expected a positive number")
        feeds = share_feeds(self._inputs, input_feed, None)
        self._handle.profile(feeds)
        return summarise([self._handle.profile(feeds) for _ in range(runs)])

    def roofline(self) -> Roofline:
        """Measures the device with this session's threads and precision, in about a second."""
        rates = self._handle.roofline()
        return Roofline(rates.operations_per_second, rates.bytes_per_second)

    def set_weight(self, name: str, value: Any) -> None:
        """Replaces a weight with a copy of `value`. Later runs repack what depends on it."""
        self._handle.set_weight(name, _core.Weight(share(value)))

    def close(self) -> None:
        """Gives the session's memory back. Results stay valid, and later runs raise `Error`."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
