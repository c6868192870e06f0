"""Sound from a file or an array, as windows of one channel at a model's rate."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error, InputError

Audio: TypeAlias = str | os.PathLike[str] | NDArray[Any]
Samples: TypeAlias = NDArray[np.float32]

_RATES = range(1_000, 1_000_001)
_MOST_CHANNELS = 64

#: A window is cut in the quietest stretch of this many seconds. It outlasts a stop within a word.
_PAUSE = 0.3


def _av() -> ModuleType:
    try:
        import av
    except ImportError:
        raise Error("decoding and resampling audio need a package: pip install av") from None
    return av


def _resample(frames: Iterable[Any], rate: int) -> Samples:
    parts = [np.zeros(0, np.float32)]
    # Recordings that were joined can change their form on the way.
    for _, alike in itertools.groupby(frames, lambda x: (x.rate, x.layout.name, x.format.name)):
        resampler = _av().AudioResampler("flt", rate=rate)
        for frame in itertools.chain(alike, [None]):
            for part in resampler.resample(frame):
                channels = part.to_ndarray().reshape(part.samples, -1)
                parts.append(channels.mean(axis=1))
    return np.concatenate(parts)


def _decode(path: Path, rate: int) -> Samples:
    av = _av()
    try:
        # FFmpeg gets an open file and no protocol, or a name or a playlist could send it anywhere.
        with (
            path.open("rb") as file,
            av.open(file, options={"protocol_whitelist": "none"}) as media,
        ):
            if not media.streams.audio:
                raise InputError(f"'{path}' has no sound")
            return _resample(media.decode(audio=0), rate)
    except av.FFmpegError as error:
        raise InputError(f"cannot decode '{path}' as audio: {error.strerror}") from error
    except OSError as error:
        raise InputError(f"cannot read '{path}' as audio: {error.strerror}") from error


def _convert(array: NDArray[Any], given_rate: int | None, rate: int) -> Samples:
    if given_rate is None or given_rate not in _RATES:
        raise InputError(f"rate is {given_rate!r}: an array needs its samples per second")
    if array.ndim == 2 and 0 < min(array.shape) <= _MOST_CHANNELS:
        channels = array if array.shape[0] >= array.shape[1] else array.T
    elif array.ndim == 1:
        channels = array[:, None]
    else:
        raise InputError(f"the audio has the shape {list(array.shape)}: expected samples, channels")
    if not (array.dtype.kind == "f" or array.dtype.name in ("int16", "int32", "uint8")):
        raise InputError(f"the audio is {array.dtype}: expected floats, int16, int32 or uint8")
    samples: Samples = channels.mean(axis=1, dtype=np.float32)
    if array.dtype.kind != "f":
        samples = samples / np.float32(2 ** (8 * array.itemsize - 1)) - (array.dtype.kind == "u")
    if given_rate == rate or not samples.size:
        return samples
    frame = _av().AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.rate = int(given_rate)
    return _resample([frame], rate)


def read(audio: Audio, given_rate: int | None, rate: int) -> Samples:
    """Gives the mean of the channels at `rate`, where full scale is 1."""
    if isinstance(audio, np.ndarray):
        samples = _convert(audio, given_rate, rate)
    elif not isinstance(audio, str | os.PathLike):
        raise InputError(
            f"the audio is of type {type(audio).__name__}: expected a path or an array"
        )
    elif given_rate is not None:
        raise InputError("rate is for an array: a file says its own")
    else:
        samples = _decode(Path(audio), rate)
    if not np.isfinite(samples).all():
        raise InputError("the audio holds a NaN or an infinity")
    return samples


def windows(samples: Samples, size: int, rate: int) -> Iterator[Samples]:
    """Splits sound into parts of at most `size` samples, at pauses, so that words stay whole."""
    pause = max(1, min(int(_PAUSE * rate), size // 10))
    while len(samples) > size:
        # A scrap at the end would give the model too little to go by.
        start, end = size * 2 // 3, min(size, len(samples) - size // 10)
        energy = np.cumsum(np.square(samples[start:end], dtype=np.float64))
        cut = start + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
