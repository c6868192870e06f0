"""Tensors on a device, and their exchange with NumPy and through DLPack."""

import functools
import operator
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from syclone import _core
from syclone._core import Error, InputError
from syclone.device import Device

# DLPack's numbers for kinds of device, and for CUDA's default stream.
_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "sycl": 14}
_HAS_STREAMS = (2, 13)
_DEFAULT_STREAM = 1


class Tensor:
    """A result of a run, or a copy made by `to_device`. Other libraries take it through DLPack."""

    __slots__ = ("_handle",)

    def __init__(self, handle: _core.Tensor) -> None:
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._handle.shape)

    @property
    def dtype(self) -> str:
        """NumPy's name for the type, such as "float32"."""
        return self._handle.dtype

    @property
    def device(self) -> str:
        """The name of the device that holds it, such as "cpu" or "cuda:0"."""
        return self._handle.device

    def numpy(self) -> NDArray[Any]:
        """Gives a view of a tensor on the host, and a copy of one on another device."""
        self.wait()
        return to_numpy(self._handle if self.device == "cpu" else self._handle.copy_to("cpu"))

    def wait(self) -> None:
        """Waits for the run on a stream that writes it, and raises its `Error` if it failed."""
        self._handle.wait()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and self.device != "cpu":
            raise ValueError(f"a tensor on {self.device} cannot become an array without a copy")
        return np.array(self.numpy(), dtype=dtype, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        backend, _, index = self.device.partition(":")
        return _DEVICE_TYPES[backend], int(index or 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.device
        if dl_device not in (None, self.__dlpack_device__()):
            if dl_device != (_DEVICE_TYPES["cpu"], 0) or copy is False:
                raise BufferError(f"the tensor is on {device}, not on DLPack device {dl_device}")
            device, copy = "cpu", True
        handle = self._handle.copy_to(device) if copy else self._handle
        if stream != -1:  # Which asks for no ordering.
            handle.order_before(stream or _DEFAULT_STREAM)
        return handle.to_dlpack(max_version is not None and max_version >= (1, 0))

    def __repr__(self) -> str:
        return f"syclone.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"


@functools.cache
def is_foreign(dtype: str) -> bool:
    """Whether NumPy knows the type only through the ml_dtypes package."""
    return dtype in ("bfloat16", "int4", "uint4", "int2", "uint2") or "_e" in dtype


def numpy_dtype(name: str) -> np.dtype[Any]:
    if not is_foreign(name):
        return np.dtype(object if name == "string" else name)
    try:
        import ml_dtypes
    except ImportError:
        raise Error(f"NumPy needs a package for {name}: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


def to_numpy(handle: _core.Tensor) -> NDArray[Any]:
    dtype = handle.dtype
    array = handle.to_numpy()
    return array.view(numpy_dtype(dtype)) if is_foreign(dtype) else array


def stream_handle(stream: Any) -> int:
    """Gives the `cudaStream_t` of a PyTorch or CuPy stream, or of an integer."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    try:
        handle = operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except TypeError:
        handle = -1
    if not 0 <= handle < 2**64:
        raise Error(f"stream is {stream!r}: expected a CUDA stream or its handle")
    return handle or _DEFAULT_STREAM


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def _is_aligned(array: NDArray[Any]) -> bool:
    """NumPy aligns complex numbers only to their parts."""
    if array.dtype.kind == "c":
        return not any(step % array.itemsize for step in (array.ctypes.data, *array.strides))
    return array.flags.aligned


def _from_numpy(array: NDArray[Any], writable: bool) -> _core.Tensor:
    if array.dtype.kind in "OSTU":
        return _core.Tensor.from_texts(array.ravel().tolist(), array.shape)
    dtype = _name_of(array.dtype)
    if not (_is_aligned(array) and array.dtype.isnative):
        if writable:
            raise InputError("it is not aligned, or not in this machine's byte order")
        array = array.astype(array.dtype.newbyteorder("="))
    if writable and not array.flags.writeable:
        raise InputError("it is read-only")
    bits = array.view(f"u{array.itemsize}") if is_foreign(dtype) else array
    return _core.Tensor.from_buffer(bits, dtype)


def _from_dlpack(value: Any, stream: int | None, writable: bool) -> _core.Tensor:
    try:
        has_streams = value.__dlpack_device__()[0] in _HAS_STREAMS
        ordering = {"stream": stream or _DEFAULT_STREAM} if has_streams else {}
        try:
            capsule = value.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # A producer from before DLPack 1.0.
            capsule = value.__dlpack__(**ordering)
    except (BufferError, RuntimeError, ValueError) as error:
        raise InputError(f"it cannot be shared through DLPack: {error}") from error
    return _core.Tensor.from_dlpack(capsule, writable)


def resolve(value: Any) -> Any:
    """Gives a PyTorch tensor whose memory holds its values. DLPack carries nothing but memory."""
    return value.clone() if value.is_neg() or value.is_conj() or value._is_zerotensor() else value


def _from_torch(value: Any, stream: int | None, writable: bool) -> _core.Tensor:
    if not writable:
        value = resolve(value.detach())
    elif resolve(value) is not value:
        raise InputError(
            "its memory does not hold its values, as after a lazy negation: pass a clone"
        )
    if not value.is_cuda:
        return _from_dlpack(value, stream, writable)
    with sys.modules["torch"].cuda.device(value.device):  # PyTorch exports from no other.
        return _from_dlpack(value, stream, writable)


def share(value: Any, stream: int | None = None, *, writable: bool = False) -> _core.Tensor:
    """Views a caller's tensor, and orders `stream` (or the default one) after what writes it."""
    if isinstance(value, np.ndarray):
        return _from_numpy(value, writable)
    if isinstance(value, Tensor):
        if stream is None and not writable:
            value.wait()
        return value._handle
    if isinstance(value, np.generic) and not writable:
        return _from_numpy(np.asarray(value), writable)
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _from_torch(value, stream, writable)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, stream, writable)
    raise InputError(
        f"it is of type {type(value).__name__}: expected a NumPy array or a DLPack tensor"
    )


def to_device(value: Any, device: str | Device) -> Tensor:
    """Copies a NumPy array or a DLPack tensor to a device."""
    return Tensor(share(value).copy_to(str(device)))
