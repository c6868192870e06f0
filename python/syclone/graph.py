"""Models that are imported, but not yet bound to a device."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, runtime_checkable

from syclone import _core, hub
from syclone._core import Error, ModelError
from syclone.pattern import Pattern
from syclone.tensor import share


@runtime_checkable
class ModelProto(Protocol):
    """What Syclone needs of `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Model: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto | Graph"


@dataclass(frozen=True)
class TensorInfo:
    """An input, output or weight. A dimension is a size, a name, or None if nothing is known.

    For a sequence, `dtype` and `shape` describe its tensors. With a `pattern`, the tensor is the
    vector of a sparse matrix's values. With a `key_dtype` it is a map, whose values are `dtype`.
    """

    name: str
    dtype: str
    shape: list[int | str | None]
    has_shape: bool = True
    is_sequence: bool = False
    is_optional: bool = False
    pattern: Pattern | None = None
    key_dtype: str | None = None

    @property
    def type(self) -> str:
        """The type as ONNX Runtime writes it, such as "tensor(float)"."""
        element = {"float32": "float", "float64": "double"}.get(self.dtype, self.dtype)
        text = f"tensor({element})"
        text = f"map({self.key_dtype},{text})" if self.key_dtype else text
        text = f"seq({text})" if self.is_sequence else text
        return f"optional({text})" if self.is_optional else text


def describe_tensors(
    infos: list[_core.TensorInfo], patterns: Mapping[str, Pattern] | None = None
) -> list[TensorInfo]:
    return [
        TensorInfo(
            info.name,
            info.dtype,
            [None if size == "" else size for size in info.shape],
            info.has_shape,
            info.is_sequence,
            info.is_optional,
            patterns.get(info.name) if patterns else None,
            info.key_dtype,
        )
        for info in infos
    ]


def supported_operators() -> list[str]:
    """The ONNX operators that models may use. Those of other domains read "DOMAIN.NAME"."""
    return _core.supported_operators()


def _import(model: Model) -> _core.Graph:
    if isinstance(model, Graph):
        return model._handle
    if isinstance(model, str) and model.startswith(hub.PREFIX):
        return _core.Graph.load(hub.download(model))
    if isinstance(model, str | os.PathLike):
        return _core.Graph.load(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return _core.Graph.parse(bytes(model))
    if isinstance(model, ModelProto):
        return _core.Graph.parse(model.SerializeToString())
    raise ModelError(
        f"the model is of type {type(model).__name__}: "
        "expected a path, bytes, an onnx.ModelProto or a syclone.Graph"
    )


class Graph:
    """An imported model. Sessions made from one graph share its weights on the host.

    `model` is a path, "hf:OWNER/NAME[/FILE]", a serialised model or an `onnx.ModelProto`.
    """

    def __init__(self, model: "Model | _core.Graph") -> None:
        self._handle: _core.Graph = model if isinstance(model, _core.Graph) else _import(model)
        self._patterns: dict[str, Pattern] = model._patterns if isinstance(model, Graph) else {}
        if isinstance(model, Graph | _core.Graph):
            return
        try:
            _ = self.inputs, self.outputs, self.operators
        except (UnicodeDecodeError, TypeError):
            raise ModelError("the model is damaged: it has a name that is not UTF-8") from None

    @property
    def inputs(self) -> list[TensorInfo]:
        """The tensors that a run must be fed, in the model's order."""
        return describe_tensors(self._handle.inputs(), self._patterns)

    @property
    def outputs(self) -> list[TensorInfo]:
        """The tensors that a run can give, in the model's order."""
        return describe_tensors(self._handle.outputs(), self._patterns)

    @property
    def weights(self) -> list[TensorInfo]:
        """The named tensors that the model holds, which `Session.set_weight` can replace."""
        return describe_tensors(self._handle.weights())

    @property
    def operators(self) -> dict[str, int]:
        """How often the file uses each ONNX operator."""
        return self._handle.operators()

    @property
    def host_operators(self) -> dict[str, int]:
        """The same for the nodes that run on the host whatever the device, as those on text do."""
        return self._handle.host_operators()

    @property
    def metadata(self) -> dict[str, str]:
        """The file's `metadata_props`."""
        return self._handle.metadata()

    def with_metadata(self, entries: Mapping[str, str]) -> "Graph":
        """The same model with more metadata. An empty text removes its entry."""
        if not all(isinstance(text, str) for pair in entries.items() for text in pair):
            raise Error(f"the metadata is {entries!r}: expected texts as its keys and values")
        return self._derive(self._handle.with_metadata(dict(entries)))

    def with_weights(self, weights: Mapping[str, Any]) -> "Graph":
        """The same model with other values for some weights."""
        return self._derive(self._handle.with_weights({k: share(x) for k, x in weights.items()}))

    def cut(self, outputs: str | Sequence[str] = (), inputs: str | Sequence[str] = ()) -> "Graph":
        """The part that computes the values named `outputs`, by default the model's own.

        It takes the values named `inputs`, and those of the model's inputs that it still needs.
        """
        names = [[x] if isinstance(x, str) else list(x) for x in (outputs, inputs)]
        if not all(isinstance(name, str) for part in names for name in part):
            raise Error(f"expected names of values, but got {outputs!r} and {inputs!r}")
        return self._derive(self._handle.cut(*names))

    def __call__(self, *values: Any, **named: Any) -> Any:
        """Adds the model to the function that is being traced, with inputs by position or name.

        Gives its only output, or a dict of them all.
        """
        from syclone.tracing.values import call_graph  # It is written in this module's terms.

        return call_graph(self, values, named)

    def _derive(self, handle: _core.Graph) -> "Graph":
        graph = Graph(handle)
        graph._patterns = self._patterns
        return graph

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes standard ONNX, whole or not at all. Past 2 GiB, weights go to a file beside it."""
        if not isinstance(path, str | os.PathLike):
            raise Error(f"{path!r} is no path")
        self._handle.save(path)

    def __bytes__(self) -> bytes:
        """The file that `save` writes."""
        return self._handle.serialize()
