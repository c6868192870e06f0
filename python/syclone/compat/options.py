"""ONNX Runtime's options. What only tunes its own machinery is accepted, and the rest refused."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from syclone._core import Error

#: These say how ONNX Runtime's threads wait and where it keeps memory, and change no result.
_HINTS = frozenset(
    "session.intra_op.allow_spinning session.inter_op.allow_spinning session.force_spinning_stop "
    "session.dynamic_block_base session.use_env_allocators session.disable_cpu_ep_fallback "
    "session.use_device_allocator_for_initializers".split()
)


def refuse(option: str, advice: str = "") -> NoReturn:
    raise Error(f"Syclone cannot honour {option}" + (f": {advice}" if advice else ""))


class GraphOptimizationLevel(IntEnum):
    """Syclone runs all its passes at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Syclone orders the kernels itself in either mode."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """For `InferenceSession`. `intra_op_num_threads` sets the threads, and zero means all cores."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Raises `Error` unless the entry only tunes ONNX Runtime's threads or its allocators."""
        if key not in _HINTS and (key, value) != ("ep.context_enable", "0"):
            refuse(f"the session's entry '{key}'")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Gives what was added under that key."""
        if key not in self._entries:
            raise Error(f"the options have no entry '{key}'")
        return self._entries[key]

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Raises `Error`, as such a library is written against ONNX Runtime."""
        refuse("register_custom_ops_library", "run Syclone within it, by syclone.ort.session")

    def add_free_dimension_override_by_name(self, name: str, size: int) -> NoReturn:
        """Raises `Error`. Each shape gets a plan of its own anyway."""
        refuse("add_free_dimension_override_by_name", "leave it out, as each shape has its plan")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """Raises `Error`. Sessions share the weights of one `Graph`."""
        refuse("add_initializer", "use Graph.with_weights")

    def _check(self) -> None:
        if self.enable_profiling:
            refuse("enable_profiling", "use Session.profile")
        if self.optimized_model_filepath:
            refuse("optimized_model_filepath", "its optimised form is no ONNX model")


@dataclass(slots=True)
class RunOptions:
    """For `InferenceSession.run`. Setting `terminate`, from any thread, ends its runs."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> NoReturn:
        """Raises `Error`, as Syclone knows none of these entries."""
        refuse(f"the run's entry '{key}'")

    def _poll(self) -> None:
        if self.terminate:
            raise Error("the run has ended, as its options' `terminate` is set")


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, as Syclone keeps no log."""
