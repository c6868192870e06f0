"""Inputs and outputs that stay on a device, in ONNX Runtime's terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from syclone import _core
from syclone._core import Error
from syclone.graph import TensorInfo
from syclone.tensor import Tensor, share, to_device


def _device_name(device_type: str, device_id: int) -> str:
    return device_type if device_type == "cpu" else f"{device_type}:{device_id}"


class OrtValue(Tensor):
    """A `Tensor` with ONNX Runtime's methods."""

    __slots__ = ()

    @staticmethod
    def ortvalue_from_numpy(
        array: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Views the array on the CPU, and copies it to any other device."""
        device = _device_name(device_type, device_id)
        return OrtValue(share(array if device == "cpu" else to_device(array, device)))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: DTypeLike, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Makes a tensor of zeros."""
        return OrtValue.ortvalue_from_numpy(np.zeros(shape, element_type), device_type, device_id)

    def shape(self) -> list[int]:  # type: ignore[override]
        """The size of each axis."""
        return self._handle.shape

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return TensorInfo("", self.dtype, []).type

    def device_name(self) -> str:
        """Such as "cpu" or "cuda"."""
        return self.device.partition(":")[0]

    def data_ptr(self) -> int:
        """The address of the first element."""
        return self._handle.address

    def is_tensor(self) -> bool:
        """Always true."""
        return True


class IOBinding:
    """What `InferenceSession.run_with_iobinding` reads and writes. `io_binding` makes one."""

    def __init__(self) -> None:
        self._feeds: dict[str, Any] = {}
        self._places: dict[str, OrtValue | str] = {}  #: For each output, its memory or a device.
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """Each run reads the array."""
        self._feeds[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads the value where it lies."""
        self._feeds[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Each run reads row-major memory at that address, which the caller keeps alive."""
        self._feeds[name] = _at_address(
            buffer_ptr, element_type, shape, _device_name(device_type, device_id)
        )

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run writes to that address, or without one to new memory on that device."""
        device = _device_name(device_type, device_id)
        if not buffer_ptr:
            self._places[name] = device
        elif element_type is None or shape is None:
            raise Error("an output at an address needs its element_type and its shape")
        else:
            self._places[name] = _at_address(buffer_ptr, element_type, shape, device)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes into the value."""
        self._places[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Gives the latest run's results, in the order in which they were bound."""
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        """Gives copies of them."""
        return [np.array(result) for result in self._results]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self._feeds.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self._places.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Does nothing, as a run comes after the work on CUDA's default stream."""

    def synchronize_outputs(self) -> None:
        """Does nothing, as a run is complete when it returns."""

    def _keep(self, results: Sequence[Any]) -> None:
        self._results = []
        for place, result in zip(self._places.values(), results, strict=True):
            value = OrtValue(share(result))
            is_elsewhere = isinstance(place, str) and value.device != place
            self._results.append(
                OrtValue(value._handle.copy_to(str(place))) if is_elsewhere else value
            )


def _at_address(
    address: int, element_type: DTypeLike, shape: Sequence[int], device: str
) -> OrtValue:
    return OrtValue(
        _core.Tensor.from_address(address, np.dtype(element_type).name, list(shape), device)
    )
