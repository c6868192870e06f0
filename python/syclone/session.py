"""A model compiled for one device."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from syclone import _core
from syclone._core import Error
from syclone.device import Device, describe
from syclone.graph import Graph, Model, TensorInfo
from syclone.tensor import Tensor, numpy_dtype, share, stream_handle, to_numpy

_PYTHON_DATA = (list, tuple, int, float)

_MAX_THREADS = 1024


@dataclass(frozen=True)
class Plan:
    """What a run with given shapes does: its kernels in order, and its memory for intermediates."""

    kernels: list[str]
    arena_bytes: int


def _from_python(value: Any, dtype: str) -> Any:
    """Gives lists and numbers the input's type, as they have none of their own."""
    wanted = numpy_dtype(dtype)
    try:
        natural = np.asarray(value)
        if natural.size and natural.dtype.kind not in ("biu" if wanted.kind in "biu" else "biuf"):
            raise Error(f"it holds {natural.dtype.name} values: expected {dtype}")
        return np.asarray(value, wanted)
    except (ValueError, OverflowError) as error:
        raise Error(f"it is no {dtype} array: {error}") from error


def _check_names(what: str, tensors: object) -> None:
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise Error(f"{what} must be a dict whose keys are names, not {type(tensors).__name__}")


def _share_all(
    kind: str, tensors: Mapping[str, Any], convert: Callable[[str, Any], Any]
) -> dict[str, Any]:
    _check_names(f"the {kind} tensors", tensors)
    shared = {}
    for name, value in tensors.items():
        try:
            shared[name] = convert(name, value)
        except Error as error:
            raise Error(f"{kind} '{name}': {error}") from error.__cause__
    return shared


def _is_tensor_object(value: Any) -> bool:
    """Whether a feed asks for results of the same kind, rather than for NumPy arrays."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_tensor_object(value[0])
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def _present(
    result: _core.Tensor | list[_core.Tensor] | None, as_numpy: bool, stream: int | None
) -> Any:
    if isinstance(result, list):
        return [_present(item, as_numpy, stream) for item in result]
    return result and (to_numpy(result) if as_numpy else Tensor(result, stream))


class State:
    """Outputs that stay on the device and feed the next run. `Session.state` makes one."""

    def __init__(self, handle: _core.State) -> None:
        self._handle = handle

    def reset(self) -> None:
        """Forgets them, so that the next run starts anew."""
        self._handle.reset()

    def values(self) -> dict[str, Any]:
        """Gives what the next run gets, by the inputs' names."""
        return {name: _present(kept, False, None) for name, kept in self._handle.values().items()}


class Session:
    """A model compiled for one device. Any number of threads may run it at once.

    `model` is anything that `Graph` takes. `device` is "auto" (the best GPU, else the CPU), "cpu",
    "sycl[:N]" or "cuda[:N]". `threads` defaults to the cores that this process may really use.
    `precision` is the lowest that products may use: "fp32", "tf32", "fp16" or "bf16". Inputs and
    outputs keep the model's types.
    """

    def __init__(
        self,
        model: Model,
        device: str | Device = "auto",
        threads: int | None = None,
        precision: str = "fp32",
    ) -> None:
        if threads is not None and threads not in range(1, _MAX_THREADS + 1):
            raise Error(f"threads is {threads!r}: expected a number from 1 to {_MAX_THREADS}")
        graph = Graph(model)
        self._handle = _core.Session(graph._handle, str(device), int(threads or 0), str(precision))
        self._inputs = {info.name: info for info in graph.inputs}
        self._outputs = graph.outputs
        self._precision = precision

    @property
    def device(self) -> Device:
        return describe(self._handle.device)

    @property
    def threads(self) -> int:
        return self._handle.threads

    @property
    def precision(self) -> str:
        return self._precision

    def get_inputs(self) -> list[TensorInfo]:
        return list(self._inputs.values())

    def get_outputs(self) -> list[TensorInfo]:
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
        the call does not wait for it unless results go to the host. A sequence is a list, and an
        absent optional is None. A `state` feeds the inputs that it keeps, unless the call does.
        """
        if not isinstance(state, State | None):
            raise Error(f"state is of type {type(state).__name__}: expected one from Session.state")
        if isinstance(output_names, str) or not all(isinstance(n, str) for n in output_names or ()):
            raise Error(f"output_names is {output_names!r}: expected a list of names, or None")
        names = list(output_names or (info.name for info in self._outputs))
        out = {} if out is None else out
        handle = None if stream is None else stream_handle(stream)
        results = self._handle.run(
            names,
            _share_all(
                "input", input_feed, lambda name, value: self._share_feed(name, value, handle)
            ),
            _share_all("out", out, lambda _, value: share(value, handle, writable=True)),
            handle,
            state._handle if state else None,
        )
        as_numpy = not any(map(_is_tensor_object, input_feed.values()))
        for given in out.values():
            if isinstance(given, Tensor):
                given._stream = handle
        return [
            out[name] if name in out else _present(result, as_numpy, handle)
            for name, result in zip(names, results, strict=True)
        ]

    def _share_feed(
        self, name: str, value: Any, stream: int | None
    ) -> _core.Tensor | list[_core.Tensor] | None:
        info = self._inputs.get(name)

        def share_one(item: Any) -> _core.Tensor:
            if isinstance(item, _PYTHON_DATA) and not isinstance(item, np.generic):
                item = _from_python(item, info.dtype if info else "float32")
            return share(item, stream)

        if info and info.is_optional and value is None:
            return None
        if info and info.is_sequence and isinstance(value, list | tuple):
            return [share_one(item) for item in value]
        return share_one(value)

    def state(self, links: Mapping[str, str]) -> State:
        """Makes a state that keeps each output named by a key, and feeds it to the named input.

        In its first run, an input that is not fed is zeros, and empty along its growing axis.
        """
        _check_names("the links", links)
        return State(self._handle.state({output: str(name) for output, name in links.items()}))

    def prepare(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Plan:
        """Plans as much of a run as shapes decide. Inputs of a fixed shape may be left out."""
        shapes = {} if shapes is None else shapes
        _check_names("the shapes", shapes)
        try:
            plan = self._handle.prepare(
                {name: [operator.index(size) for size in shape] for name, shape in shapes.items()}
            )
        except TypeError:
            raise Error(f"the shapes are {shapes}: expected sequences of integers") from None
        return Plan(plan.kernels, plan.arena_bytes)

    def set_weight(self, name: str, value: Any) -> None:
        """Replaces a weight with a copy of `value`. Later runs repack what depends on it."""
        self._handle.set_weight(name, share(value))

    def close(self) -> None:
        """Gives the session's memory back. Results stay valid, and later runs raise `Error`."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
