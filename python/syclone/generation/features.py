"""Whisper's log-mel spectrogram, as a graph."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from syclone import ops
from syclone._core import ModelError
from syclone.generation.folder import Folder
from syclone.graph import Graph
from syclone.tracing.values import trace

_FILE = "preprocessor_config.json"

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27
_TOP_HERTZ = 8000
_DECADES = 8  # The range of power that is kept, below the loudest.


@dataclass(frozen=True)
class LogMel:
    """The settings of preprocessor_config.json, with transformers' defaults."""

    feature_size: int = 80
    sampling_rate: int = 16000
    hop_length: int = 160
    chunk_length: int = 30
    n_fft: int = 400

    @classmethod
    def of(cls, folder: Folder) -> Self:
        """Reads a model's settings."""
        path, config = folder.path(_FILE, "transcribing"), folder.config(_FILE)
        settings = {x.name: config.get(x.name, x.default) for x in fields(cls)}
        for name, value in settings.items():
            if type(value) is not int or not 0 < value < 2**17:
                raise ModelError(f"{name} in '{path}' is {value!r}: expected a positive number")
        return cls(**settings)

    @property
    def samples(self) -> int:
        """The length of a window of sound."""
        return self.chunk_length * self.sampling_rate

    def _filters(self) -> NDArray[Any]:
        """Triangles of equal area, as [mel, frequency]."""
        top = _KNEE_MELS + math.log(_TOP_HERTZ / _KNEE_HERTZ) / _LOG_STEP
        mels = np.linspace(0, top, self.feature_size + 2)[:, None]
        corners = _KNEE_HERTZ * np.where(
            mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) * _LOG_STEP)
        )
        low, peak, high = corners[:-2], corners[1:-1], corners[2:]
        hertz = np.linspace(0, self.sampling_rate // 2, self.n_fft // 2 + 1)
        slopes = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak))
        filters: NDArray[Any] = np.maximum(slopes, 0) * 2 / (high - low)
        return filters

    def graph(self, dtype: str) -> Graph:
        """Takes `samples` of sound, and gives [1, mel, frame] in the encoder's type."""
        size, hop, bins = self.n_fft, self.hop_length, self.n_fft // 2 + 1
        count = self.samples // hop
        angles = 2 * np.pi * np.arange(size)[:, None] / size
        hann = 0.5 - 0.5 * np.cos(angles)
        turns = angles * np.arange(bins)
        fourier = (hann * np.hstack([np.cos(turns), np.sin(turns)])).astype(np.float32)

        def spectrogram(sound: ops.Value) -> ops.Value:
            # Frames overlap, so they are put together from shifted rows of one hop each.
            shifts = -(-size // hop)
            length = (count + shifts - 1) * hop
            after = max(0, length - size // 2 - self.samples)
            padded = ops.concat([sound[size // 2 : 0 : -1], sound, sound[-2 : -2 - after : -1]])
            rows = ops.Reshape(padded[:length], [-1, hop])
            parts = [rows[at : at + count, : min(hop, size - at * hop)] for at in range(shifts)]
            spectrum = ops.concat(parts, axis=1) @ fourier
            real, imaginary = spectrum[:, :bins], spectrum[:, bins:]
            power = (real * real + imaginary * imaginary) @ self._filters().T.astype(np.float32)
            level = ops.Log(ops.Max(power, 1e-10)) / math.log(10)
            level = (ops.Max(level, ops.max(level) - _DECADES) + 4) / 4
            return ops.cast(ops.transpose(level)[None], dtype)

        return trace(spectrogram, sound=("float32", [self.samples]))
