"""Checking what callers pass as tensors, and sharing it with the core."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from syclone import _core
from syclone._core import Error, InputError
from syclone.graph import TensorInfo
from syclone.pattern import split_sparse
from syclone.tensor import numpy_dtype, share

Shared = _core.Tensor | list[_core.Tensor] | _core.Map | None

_PYTHON_DATA = (list, tuple, int, float, str, bytes)


def _from_python(value: Any, dtype: str) -> Any:
    """Gives lists and numbers the input's type, as they have none of their own."""
    wanted = numpy_dtype(dtype)
    if dtype == "string":
        return np.array(value, wanted)
    try:
        natural = np.asarray(value)
        if natural.size and natural.dtype.kind not in ("biu" if wanted.kind in "biu" else "biuf"):
            raise InputError(f"it holds {natural.dtype.name} values: expected {dtype}")
        return np.asarray(value, wanted)
    except (ValueError, OverflowError) as error:
        raise InputError(f"it is no {dtype} array: {error}") from error


def check_names(what: str, tensors: object) -> None:
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise InputError(
            f"{what} must be a dict whose keys are names, not {type(tensors).__name__}"
        )


def list_names(what: str, names: object) -> list[str]:
    """Takes one name, or a list of them."""
    found = [names] if isinstance(names, str) else names
    if not isinstance(found, list | tuple) or not all(isinstance(name, str) for name in found):
        raise Error(f"{what} is {names!r}: expected a name or a list of names")
    return list(found)


def share_all(
    kind: str, tensors: Mapping[str, Any], convert: Callable[[str, Any], Any]
) -> dict[str, Any]:
    check_names(f"the {kind} tensors", tensors)
    shared = {}
    for name, value in tensors.items():
        try:
            shared[name] = convert(name, value)
        except Error as error:
            raise type(error)(f"{kind} '{name}': {error}") from error.__cause__
    return shared


def _share_map(value: Any, key_dtype: str, dtype: str) -> _core.Map:
    # ONNX Runtime also takes a batch of one.
    entries = value[0] if isinstance(value, list | tuple) and len(value) == 1 else value
    if not isinstance(entries, Mapping):
        raise InputError(f"it is of type {type(value).__name__}: expected one dict")
    return _core.Map(
        share(_from_python(list(entries), key_dtype)),
        share(_from_python(list(entries.values()), dtype)),
    )


def _share_feed(info: TensorInfo | None, value: Any, stream: int | None) -> Shared:
    def share_one(item: Any) -> _core.Tensor:
        if isinstance(item, _PYTHON_DATA) and not isinstance(item, np.generic):
            item = _from_python(item, info.dtype if info else "float32")
        return share(item, stream)

    if info and not isinstance(value, np.ndarray) and (parts := split_sparse(value)):
        if info.pattern is None:
            raise InputError(
                "it is a sparse matrix: trace the function with one, or feed its values"
            )
        if parts[0] is not info.pattern:
            raise InputError("its pattern is not the one that the function was traced with")
        value = parts[1]
    if info and info.is_optional and value is None:
        return None
    if info and info.key_dtype:
        return _share_map(value, info.key_dtype, info.dtype)
    if info and info.is_sequence and isinstance(value, list | tuple):
        return [share_one(item) for item in value]
    return share_one(value)


def share_feeds(
    inputs: Mapping[str, TensorInfo], feeds: Mapping[str, Any], stream: int | None
) -> dict[str, Any]:
    return share_all(
        "input", feeds, lambda name, value: _share_feed(inputs.get(name), value, stream)
    )
