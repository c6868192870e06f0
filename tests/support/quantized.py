"""Weights that are quantised block by block, as ONNX Runtime's operators take them."""

from dataclasses import dataclass

import numpy as np

MS = {"domain": "com.microsoft"}


def pack(codes, bits):
    """Joins the codes of the last axis into bytes, the first in the low bits."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    fields = padded.reshape(*codes.shape[:-1], -1, count)
    return np.uint8((fields << (bits * np.arange(count))).sum(-1))


def prepack(codes, bits, is_interleaved=True):
    """Reorders [row, code] as CUTLASS's kernels for mixed types read them."""
    run, word, group = 128 // bits, 32 // bits, 16 // bits
    pairs = [
        2 * lane + 8 * step + half
        for lane in range(4)
        for step in range(word // 2)
        for half in (0, 1)
    ]
    moved = codes.reshape(-1, run)[:, pairs]
    if is_interleaved:
        moved = moved.reshape(-1, group, codes.shape[1] // 64, 64).swapaxes(1, 2)
    return moved.reshape(-1, word)[:, np.r_[0:word:2, 1:word:2]].reshape(codes.shape)


@dataclass
class Blocks:
    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray | None
    depth: int
    bits: int

    @classmethod
    def draw(cls, draw, rows, depth, bits=4, block=32, zeros=None):
        """A product with them keeps the size of its input. Halves hold the scales exactly."""
        shape, levels = [rows, -(-depth // block)], 1 << bits
        scales = draw.choice(-1, 1) * draw.rng.integers(64, 128, shape) / 32 / levels
        points = draw.rng.integers(0, levels, shape)
        return cls(
            draw.rng.integers(0, levels, [rows, shape[1] * block]),
            np.float32(scales / 2 ** round(np.log2(depth) / 2)),
            {None: None, "packed": points, "floats": np.float32(points + 0.25)}[zeros],
            depth,
            bits,
        )

    @property
    def values(self):
        zeros = 1 << (self.bits - 1) if self.zeros is None else self.zeros[..., None]
        levels = np.float64(self.codes.reshape(*self.scales.shape, -1) - zeros)
        return (levels * self.scales[..., None]).reshape(self.codes.shape)[:, : self.depth]

    def operands(self):
        codes = pack(self.codes, self.bits).reshape(*self.scales.shape, -1)
        if self.zeros is None:
            return [codes, self.scales, ""]
        is_float = self.zeros.dtype.kind == "f"
        return [codes, self.scales, self.zeros if is_float else pack(self.zeros, self.bits)]

    def multiply(self, net, x, bias="", **attributes):
        block = self.codes.shape[1] // self.scales.shape[1]
        usual = {"K": self.depth, "N": len(self.codes), "bits": self.bits, "block_size": block}
        return net.MatMulNBits(x, *self.operands(), "", bias, **(usual | attributes), **MS)
