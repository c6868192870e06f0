"""Where the command's arrays come from, and where they go."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone import InputError, TensorInfo
from syclone.data.datasets import map_npy
from syclone.files import replacing
from syclone.tensor import numpy_dtype


def load(name: str, path: Path) -> NDArray[Any]:
    try:
        return np.array(map_npy(path))
    except InputError as error:
        raise InputError(f"input '{name}': {error}") from error.__cause__


def _terms(axis: str) -> list[str]:
    """Optimum names an axis by the sum that it is, and onnxruntime-genai has a word for it."""
    if axis == "total_sequence_length":
        return ["past_sequence_length", "sequence_length"]
    return [term.strip() for term in axis.split("+")]


def _size(axis: int | str | None, named: Mapping[str, int]) -> int:
    if not isinstance(axis, str):
        return 1 if axis is None else axis
    if axis in named:
        return named[axis]
    return sum(int(term) if term.isdecimal() else named.get(term, 1) for term in _terms(axis))


def with_terms(named: Mapping[str, int]) -> dict[str, int]:
    """Where the size of a sum is given, its first open term takes what the others leave."""
    solved = dict(named)
    for axis, size in named.items():
        terms = _terms(axis)
        if unknown := [term for term in terms if term not in solved and not term.isdecimal()]:
            solved[unknown[0]] = max(0, size + 1 - sum(_size(term, solved) for term in terms))
    return solved


def default_shape(info: TensorInfo, named: Mapping[str, int] | None = None) -> tuple[int, ...]:
    """An open size is 1, unless `named` has its name or it is named as a sum."""
    return tuple(_size(axis, named or {}) for axis in info.shape)


def make_up(info: TensorInfo, shape: tuple[int, ...]) -> NDArray[Any]:
    """Makes seeded random floats, or else ones, which are valid as tokens and as masks."""
    if math.prod(shape) >= 2**31:
        raise InputError(f"input '{info.name}': the shape {list(shape)} has 2^31 elements or more")
    if info.key_dtype:
        raise InputError(f"input '{info.name}' is a map, which only a program can feed")
    if info.dtype == "string":
        return np.full(shape, "1")
    if "float" in info.dtype:
        return np.asarray(np.random.default_rng(0).standard_normal(shape), numpy_dtype(info.dtype))
    return np.ones(shape, info.dtype)


def save(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes an .npz file whole or not at all. Unlike `numpy.savez`, it takes any name."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            # The format lacks the types of ml_dtypes, which float32 holds exactly.
            stored = array.astype(np.float32) if array.dtype.isbuiltin == 2 else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, stored)
