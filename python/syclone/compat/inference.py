"""ONNX Runtime's session."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from syclone._core import Error, InputError
from syclone.compat.binding import IOBinding, OrtValue
from syclone.compat.options import RunOptions, SessionOptions, refuse
from syclone.compat.providers import CPU, CUDA, Provider, Providers, choose
from syclone.graph import Graph, Model, TensorInfo, describe_tensors
from syclone.session import Session, State
from syclone.tensor import share


@dataclass(frozen=True)
class ModelMetadata:
    """What a file says of itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _poll_of(run_options: RunOptions | None) -> Callable[[], None] | None:
    if run_options is None:
        return None
    if not isinstance(run_options, RunOptions):
        raise Error(f"run_options is {run_options!r}: expected syclone.RunOptions")
    run_options._poll()
    return run_options._poll


class InferenceSession(Session):
    """A `Session` with the arguments and methods of `onnxruntime.InferenceSession`.

    The first of `providers` that is available picks the device. Without any, it is "auto". An
    option that Syclone cannot honour raises `Error`.
    """

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        for name in kwargs.keys() - {"enable_fallback"}:
            refuse(f"the argument '{name}'")
        self._options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(self._options, SessionOptions):
            raise Error(f"sess_options is {sess_options!r}: expected syclone.SessionOptions")
        self._options._check()
        self._graph = Graph(path_or_bytes)
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Opens the model anew, on the first of these providers that is available."""
        provider = choose(providers, provider_options)
        arguments: dict[str, Any] = {"threads": self._options.intra_op_num_threads or None}
        super().__init__(self._graph, **(arguments | provider.session_arguments()))
        if not providers and not self.device.name.startswith("sycl"):
            provider = Provider(CUDA if self.device.is_gpu else CPU, {})
        self._provider = provider

    def get_providers(self) -> list[str]:
        """Names the provider that it runs on, and then the CPU's, as ONNX Runtime does."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """Gives the options that each of those was given."""
        given = {key: str(value) for key, value in self._provider.options.items()}
        return {self._provider.name: given} | ({} if self._provider.name == CPU else {CPU: {}})

    def get_session_options(self) -> SessionOptions:
        """Gives the options that it was opened with."""
        return self._options

    def get_modelmeta(self) -> ModelMetadata:
        """Gives the model's producer, names, descriptions, version and `metadata_props`."""
        info = self._graph._handle.info()
        names = info.producer, info.graph_name, info.domain
        descriptions = info.description, info.graph_description
        return ModelMetadata(*names, *descriptions, info.version, self._graph.metadata)

    def get_overridable_initializers(self) -> list[TensorInfo]:
        """Describes the inputs that a run may feed, but need not."""
        return describe_tensors(self._graph._handle.defaulted_inputs())

    def disable_fallback(self) -> None:
        """Does nothing, as a failed run is never tried again on another device."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
        state: State | None = None,
    ) -> list[Any]:
        """As `Session.run`, but an `OrtValue` among the feeds gives NumPy arrays too."""
        results = self._run(output_names, input_feed, out, stream, state, _poll_of(run_options))
        if not out and OrtValue in map(type, input_feed.values()):
            return [x.numpy() if hasattr(x, "numpy") else x for x in results]
        return results

    def io_binding(self) -> IOBinding:
        """Makes an empty binding."""
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Computes the binding's outputs from its inputs."""
        places = iobinding._places
        if not places:
            raise InputError("no output is bound")
        out = {name: place for name, place in places.items() if isinstance(place, OrtValue)}
        iobinding._keep(self._run(list(places), iobinding._feeds, out, poll=_poll_of(run_options)))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, from and to values that stay on their device."""
        results = self._run(output_names, input_dict_ort_values, poll=_poll_of(run_options))
        return [OrtValue(share(x)) for x in results]
