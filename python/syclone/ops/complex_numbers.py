"""Making and taking apart complex values, and Fourier transforms with NumPy's arguments."""

from typing import Any

from syclone._core import ModelError
from syclone.tracing.values import Value, as_value, call

__all__ = ["angle", "complex", "conj", "fft", "ifft", "imag", "irfft", "real", "rfft"]


def complex(real: Any, imag: Any) -> Value:
    """Joins two parts that broadcast, both of float32 or both of float64."""
    return call("syclone.Complex", real, imag)


def real(x: Any) -> Value:
    """The real part of each element."""
    return as_value(x).real


def imag(x: Any) -> Value:
    """The imaginary part of each element."""
    return as_value(x).imag


def conj(x: Any) -> Value:
    """The complex conjugate of each element."""
    return as_value(x).conj()


def angle(x: Any) -> Value:
    """The argument of each element, from -pi to pi."""
    return call("syclone.Angle", x)


def _transform(given: Any, n: int | None, axis: int, **options: bool) -> Value:
    """Gives the parts along a new last axis, as ONNX's `DFT` does."""
    x = as_value(given)
    if not -x.ndim <= axis < x.ndim:
        raise ModelError(f"the axis {axis} is out of range for the shape {list(x.shape)}")
    has_both = "complex" in x.dtype or options.get("inverse")
    parts = [part[..., None] for part in ((x.real, x.imag) if has_both else (x,))]
    length = None if n is None else as_value(n)
    return call("DFT", call("Concat", *parts, axis=-1), length, as_value(axis % x.ndim), **options)


def _joined(parts: Value) -> Value:
    return complex(parts[..., 0], parts[..., 1])


def fft(x: Any, n: int | None = None, axis: int = -1) -> Value:
    """The discrete Fourier transform along an axis, which is first cut or padded to `n`."""
    return _joined(_transform(x, n, axis))


def ifft(x: Any, n: int | None = None, axis: int = -1) -> Value:
    """The inverse of `fft`."""
    return _joined(_transform(x, n, axis, inverse=True))


def rfft(x: Any, n: int | None = None, axis: int = -1) -> Value:
    """The first `n // 2 + 1` bins of a real signal's transform."""
    if "complex" in as_value(x).dtype:
        raise ModelError("rfft takes a real signal: use fft")
    return _joined(_transform(x, n, axis, onesided=True))


def irfft(x: Any, n: int | None = None, axis: int = -1) -> Value:
    """The real signal of `n` points that has these bins. By default their number is even."""
    return _transform(x, n, axis, inverse=True, onesided=True)[..., 0]
