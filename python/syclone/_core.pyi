import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

class Error(RuntimeError):
    """The base class of what Syclone raises."""

class ModelError(Error):
    """A model cannot be read or built, or uses something that Syclone lacks."""

class InputError(Error):
    """The data of a call do not fit: a name, a type, a shape or a value."""

class DeviceError(Error):
    """A device is absent, or its driver has failed."""

class OutOfMemoryError(Error):
    """The host or a device cannot supply the memory."""

class ConvergenceError(Error):
    """An iterative solver has not reached its tolerance."""

    x: Any
    iterations: int
    residuals: Any

class DeviceInfo:
    name: str
    description: str
    is_gpu: bool

def devices() -> list[DeviceInfo]: ...
def missing_backends() -> dict[str, str]: ...

class Comparison:
    model: str
    precision: str
    size: int
    kernels: list[str]
    error: float
    bound: float
    failure: str
    has_passed: bool

class Timing:
    model: str
    precision: str
    seconds: float
    floor_seconds: float

class DeviceCheck:
    device: DeviceInfo
    facts: list[tuple[str, str]]
    rooflines: list[tuple[str, Roofline]]
    comparisons: list[Comparison]
    timings: list[Timing]

def check_device(name: str, seconds: float, /) -> DeviceCheck: ...

class Tensor:
    shape: list[int]
    dtype: str
    device: str
    address: int
    @staticmethod
    def from_address(address: int, dtype: str, shape: Sequence[int], device: str, /) -> Tensor: ...
    @staticmethod
    def from_texts(items: list[str | bytes], shape: Sequence[int], /) -> Tensor: ...
    @staticmethod
    def from_buffer(array: object, dtype: str, /) -> Tensor: ...
    @staticmethod
    def from_dlpack(capsule: object, writable: bool, /) -> Tensor: ...
    def to_numpy(self) -> NDArray[Any]: ...
    def to_dlpack(self, versioned: bool, /) -> object: ...
    def copy_to(self, device: str, /) -> Tensor: ...
    def view(self, offset: int, dtype: str, shape: Sequence[int]) -> Tensor: ...
    def wait(self) -> None: ...
    def order_before(self, consumer: int) -> None: ...

class Weight:
    def __init__(self, value: Tensor, /) -> None: ...

class Map:
    def __init__(self, keys: Tensor, values: Tensor, /) -> None: ...
    def to_python(self) -> dict[Any, Any] | list[dict[Any, Any]]: ...

class Pattern:
    shape: list[int]
    is_compressed: bool
    size: int
    offsets: Tensor
    indices: Tensor
    id: int
    @staticmethod
    def of_rows(rows: int, columns: int, offsets: Tensor, indices: Tensor, /) -> Assembly: ...
    @staticmethod
    def of_coordinates(rows: int, columns: int, i: Tensor, j: Tensor, /) -> Assembly: ...
    @staticmethod
    def of_list(shape: Sequence[int], coordinates: Sequence[Tensor], /) -> Assembly: ...
    def coordinates(self, axis: int, /) -> Tensor: ...
    def compressed(self) -> Pattern: ...
    def listed(self) -> Pattern: ...

class Assembly:
    pattern: Pattern
    sources: Pattern | None

class TensorInfo:
    name: str
    dtype: str
    shape: list[int | str]
    has_shape: bool
    is_sequence: bool
    is_optional: bool
    key_dtype: str | None

class ModelInfo:
    producer: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int

def supported_operators() -> list[str]: ...
def external_files(model: str | os.PathLike[str]) -> list[str]: ...

class Graph:
    @staticmethod
    def load(path: str | os.PathLike[str], /) -> Graph: ...
    @staticmethod
    def parse(model: bytes, /) -> Graph: ...
    def inputs(self) -> list[TensorInfo]: ...
    def outputs(self) -> list[TensorInfo]: ...
    def weights(self) -> list[TensorInfo]: ...
    def defaulted_inputs(self) -> list[TensorInfo]: ...
    def operators(self) -> dict[str, int]: ...
    def host_operators(self) -> dict[str, int]: ...
    def info(self) -> ModelInfo: ...
    def metadata(self) -> dict[str, str]: ...
    def with_metadata(self, entries: Mapping[str, str], /) -> Graph: ...
    def with_weights(self, weights: Mapping[str, Tensor], /) -> Graph: ...
    def cut(self, outputs: Sequence[str], inputs: Sequence[str], /) -> Graph: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...
    def serialize(self) -> bytes: ...

class PlanInfo:
    kernels: list[str]
    arena_bytes: int

class State:
    def rewind(self, count: int) -> None: ...
    def reset(self) -> None: ...
    def values(self) -> dict[str, Tensor | list[Tensor] | Map | None]: ...

class KernelRecord:
    kernel: str
    origin: builtins.bytes
    seconds: float
    operations: float
    bytes: float
    problem: str
    methods: list[str]
    method: str

class Roofline:
    operations_per_second: float
    bytes_per_second: float

class TunedProblem:
    problem: str
    method: str
    seconds: float
    default_method: str
    default_seconds: float

class Tuning:
    file: Path
    problems: list[TunedProblem]

class SessionOptions:
    device: str
    threads: int
    def __init__(self, device: str, threads: int, precision: str, cache: str, /) -> None: ...

def tune(
    graph: Graph,
    feeds: Mapping[str, Tensor | list[Tensor] | Map | None],
    options: SessionOptions,
    progress: Callable[[int, int], None],
) -> Tuning: ...

class Session:
    device: DeviceInfo
    threads: int
    def __init__(self, graph: Graph, options: SessionOptions, /) -> None: ...
    def run(
        self,
        outputs: Sequence[str],
        feeds: Mapping[str, Tensor | list[Tensor] | Map | None],
        out: Mapping[str, Tensor],
        stream: int | None,
        state: State | None,
        poll: Callable[[], None] | None = None,
    ) -> list[Tensor | list[Tensor] | Map | None]: ...
    def run_arrays(self, outputs: object, feeds: object, /) -> list[Any] | None: ...
    def state(self, links: Mapping[str, str], /) -> State: ...
    def prepare(self, shapes: Mapping[str, Sequence[int]], /) -> PlanInfo: ...
    def profile(
        self, feeds: Mapping[str, Tensor | list[Tensor] | Map | None]
    ) -> list[KernelRecord]: ...
    def roofline(self) -> Roofline: ...
    def set_weight(self, name: str, value: Weight, /) -> None: ...
    def close(self) -> None: ...

def grad(model: Graph, of: Sequence[str], wrt: Sequence[str], /) -> Graph: ...
def split_grad(model: Graph, of: Sequence[str], wrt: Sequence[str], /) -> tuple[Graph, Graph]: ...
def vmap(model: Graph, over: Sequence[str], /) -> Graph: ...
def rank() -> int: ...
def rank_count() -> int: ...
def sum_over_ranks(term: Tensor, /) -> Tensor: ...
def place_rank(options: SessionOptions, /) -> SessionOptions: ...
def leave_ranks() -> None: ...

class Builder:
    @staticmethod
    def with_ports(
        model: Graph, inputs: Sequence[str], outputs: Sequence[tuple[str, str]], /
    ) -> Graph: ...
    def input(self, name: str, dtype: str, shape: Sequence[int | str], /) -> TensorInfo: ...
    def weight(self, name: str, value: Weight, /) -> TensorInfo: ...
    def constant(self, value: Tensor, /) -> TensorInfo: ...
    def sparse(self, pattern: Pattern, values: str, /) -> TensorInfo: ...
    def call_model(self, model: Graph, inputs: Sequence[str], /) -> list[TensorInfo]: ...
    def linear_operator(self, apply: Callable[[Tensor, bool], Tensor], /) -> TensorInfo: ...
    def pattern_of(self, value: str, /) -> Pattern | None: ...
    def call(
        self, name: str, inputs: Sequence[str], attributes: Mapping[str, Any], outputs: int, /
    ) -> list[TensorInfo]: ...
    def finish(self, outputs: Sequence[tuple[str, str]], /) -> Graph: ...

class SGD:
    def __init__(self, lr: float, momentum: float, decay: float, nesterov: bool, /) -> None: ...

class AdamW:
    def __init__(self, lr: float, b1: float, b2: float, eps: float, decay: float, /) -> None: ...

class LastLayer:
    features: str
    classes: int
    is_convolution: bool

class LoraOptions:
    def __init__(
        self, rank: int, targets: Sequence[str], alpha: float | None, seed: int, /
    ) -> None: ...

def find_last_layer(model: Graph, output: str, /) -> LastLayer | None: ...
def lora(model: Graph, options: LoraOptions, /) -> Graph: ...
def merge_adapters(model: Graph, /) -> Graph: ...

class TrainerOptions:
    memory_limit: int | None
    output: str
    class_axis: int | None
    schedule: Callable[[int], float] | None
    clip_norm: float | None
    accumulate: int
    frozen: list[str]
    trainable: list[str]
    batch_statistics: bool | None
    seed: int
    distributed: bool
    def __init__(self, loss: str, optimizer: SGD | AdamW, session: SessionOptions, /) -> None: ...

class Batch:
    def __init__(
        self, feeds: Mapping[str, Tensor], labels: Tensor | None, is_share: bool, /
    ) -> None: ...

class Score:
    loss: float
    count: float
    accuracy: float | None

class StepTimes:
    compute: float
    communication: float

class Trainer:
    inputs: list[TensorInfo]
    device: DeviceInfo
    threads: int
    takes_labels: bool
    classes: int | None
    parameters: list[TensorInfo]
    constants: list[TensorInfo]
    batch_axes: list[int | None]
    steps: int
    updates: int

    times: StepTimes
    rank: int
    ranks: int
    gradient_bytes: int
    def __init__(
        self, model: Graph | str | os.PathLike[str], options: TrainerOptions, /
    ) -> None: ...
    def step(self, batch: Batch, /) -> float: ...
    def profile(self, batch: Batch, /) -> list[KernelRecord]: ...
    def evaluate(self, batch: Batch, /) -> Score: ...
    def weights(self) -> dict[str, Tensor]: ...
    def save(self, path: str | os.PathLike[str], training: bool, /) -> None: ...
    def set_weights(self, weights: Mapping[str, Tensor], /) -> None: ...
    def metadata(self) -> dict[str, str]: ...
    def save_checkpoint(self, path: str | os.PathLike[str], note: str, /) -> None: ...
    def load_checkpoint(
        self, path: str | os.PathLike[str], check: Callable[[str], None] | None, /
    ) -> str: ...
    def sum_over_ranks(self, numbers: Sequence[float], /) -> list[float]: ...

class GenerateOptions:  # Made with no arguments; set the attributes.
    max_new_tokens: int
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float
    seed: int | None
    stop: list[int]
    suppress: list[int]
    suppress_first: list[int]
    context: dict[str, Tensor]
    keeps_logits: bool

class Generation:
    def next(self) -> list[int | None]: ...
    def end(self, sequence: int) -> None: ...
    def logits(self) -> Tensor: ...
    @property
    def reused_tokens(self) -> int: ...

class Generator:
    def __init__(self, decoder: Graph, options: SessionOptions, max_length: int) -> None: ...
    @property
    def device(self) -> DeviceInfo: ...
    @property
    def vocabulary(self) -> int: ...
    def start(self, prompts: list[list[int]], options: GenerateOptions) -> Generation: ...
