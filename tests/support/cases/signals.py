"""Fourier transforms. Their lengths are powers of two, as ONNX Runtime is inexact at others."""

import numpy as np
import torch
from torch import fft, view_as_complex, view_as_real

from cases.registry import N, add

add("dft", lambda n, x: n.DFT(x), lambda x: view_as_real(fft.fft(view_as_complex(x))), [N, 8, 2])
add(
    "dft-inverse",
    lambda n, x: n.DFT(x, np.int64(8), inverse=1),
    lambda x: view_as_real(fft.ifft(view_as_complex(x), 8)),
    [N, 5, 2],
)
add(
    "dft-real",
    lambda n, x: n.DFT(x, onesided=1),
    lambda x: view_as_real(fft.rfft(x[..., 0])),
    [N, 16, 1],
)
add(
    "stft",
    lambda n, x, window: n.STFT(x, np.int64(3), window),
    lambda x, window: view_as_real(
        torch.stft(x[..., 0], 8, 3, 8, window, False, return_complex=True).mT
    ),
    [N, 21, 1],
    [8],
)
