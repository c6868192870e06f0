"""From ONNX Runtime's lists of execution providers to a device."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from syclone._core import DeviceError, Error
from syclone.compat.options import refuse
from syclone.device import devices, missing_backends

CPU, CUDA, SYCLONE = "CPUExecutionProvider", "CUDAExecutionProvider", "SycloneExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

#: These choose among cuDNN's algorithms and ONNX Runtime's allocators, and change no result.
_HINTS = frozenset(
    "arena_extend_strategy cudnn_conv_algo_search cudnn_conv_use_max_workspace enable_cuda_graph "
    "cudnn_conv1d_pad_to_nc1d do_copy_in_default_stream prefer_nhwc use_arena".split()
)


@dataclass(frozen=True)
class Provider:
    name: str
    options: Mapping[str, Any]

    def session_arguments(self) -> dict[str, Any]:
        left = {key: str(value) for key, value in self.options.items() if key not in _HINTS}
        arguments: dict[str, Any] = {"device": "cpu"}
        if self.name == CUDA:
            arguments["device"] = f"cuda:{left.pop('device_id', 0)}"
            if left.pop("use_tf32", "0") in ("1", "True", "true"):
                arguments["precision"] = "tf32"
        elif self.name == SYCLONE:
            known = ("device", "threads", "precision", "tuning_cache")
            arguments = {key: left.pop(key) for key in known if key in left}
            if arguments.get("threads", "").isdecimal():
                arguments["threads"] = int(arguments["threads"])
        for key in left:
            refuse(f"the option '{key}' of {self.name}")
        return arguments


def _has_cuda() -> bool:
    return any(device.name.startswith("cuda") for device in devices())


def get_available_providers() -> list[str]:
    """Lists the providers that `InferenceSession` can use here, the best first."""
    return [SYCLONE, *([CUDA] if _has_cuda() else []), CPU]


def get_device() -> str:
    """Gives "GPU" if Syclone has one here, and else "CPU"."""
    return "GPU" if any(device.is_gpu for device in devices()) else "CPU"


def _pair_up(providers: Providers, options: Sequence[Mapping[str, Any]] | None) -> list[Provider]:
    if isinstance(providers, str) or (options is not None and len(options) != len(providers)):
        raise Error("providers must be a list, and provider_options one of the same length")
    listed = []
    for entry, own in zip(providers, options or [{}] * len(providers), strict=True):
        match entry:
            case str() if entry.endswith("ExecutionProvider") and isinstance(own, Mapping):
                listed.append(Provider(entry, own))
            case (str(name), Mapping() as given) if name.endswith("ExecutionProvider") and not own:
                listed.append(Provider(name, given))
            case _:
                raise Error(f"{entry!r} is no provider's name, nor a pair of that and its options")
    return listed


def choose(providers: Providers | None, options: Sequence[Mapping[str, Any]] | None) -> Provider:
    """Takes the first that can be had. Like ONNX Runtime, it warns of those before it."""
    listed = _pair_up(providers or [], options) or [Provider(SYCLONE, {})]
    for provider in listed:
        if provider.name in (CPU, SYCLONE) or (provider.name == CUDA and _has_cuda()):
            for skipped in listed[: listed.index(provider)]:
                warnings.warn(
                    f"{skipped.name} is not available: using {provider.name}", stacklevel=4
                )
            return provider
    names = [provider.name for provider in listed]
    reason = f" ({missing_backends().get('cuda')})" if CUDA in names else ""
    raise DeviceError(
        f"none of {names} is available{reason}: expected one of {get_available_providers()}"
    )
