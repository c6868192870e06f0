"""What training needs of samples, and arrays and files of them."""

import hashlib
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from syclone._core import InputError
from syclone.data.fingerprints import fingerprint_array
from syclone.graph import TensorInfo
from syclone.tensor import numpy_dtype

LABELS = "labels"

#: The label that the cross-entropy leaves out.
IGNORED = -100

#: The inputs by their names, and the labels if the loss takes any.
Batch: TypeAlias = tuple[dict[str, Any], Any]


@runtime_checkable
class Dataset(Protocol):
    """What `fit` needs of samples. It reads on a thread of its own.

    One that also has `fingerprint()`, which gives a text, resumes only checkpoints with the same.
    """

    def __len__(self) -> int: ...

    def read(self, indices: NDArray[np.int64]) -> Batch:
        """Gives the samples with these numbers: a dict of the inputs, and the labels or None."""


def fingerprint_of(data: object) -> str | None:
    fingerprint = getattr(data, "fingerprint", None)
    found = fingerprint() if callable(fingerprint) else None
    return None if found is None else str(found)


@dataclass(frozen=True)
class Needs:
    """What a trainer takes."""

    inputs: Sequence[TensorInfo]
    batch_axes: Sequence[int | None]
    takes_labels: bool
    classes: int | None = None  #: Of the output, if its shape tells.


def map_npy(path: Path) -> NDArray[Any]:
    try:
        # Mapping refuses a header that promises more than the file holds.
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from error
    except Exception as error:  # NumPy's header parser raises errors of many types.
        raise InputError(f"'{path}' is not a whole .npy file of numbers") from error
    return array


def load_npz(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            return {name[:-4]: np.lib.format.read_array(archive.open(name)) for name in names}
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror or error}") from error
    except Exception as error:  # As above.
        raise InputError(f"'{path}' is not a whole .npz file of numbers") from error


def match_names(arrays: Mapping[str, Any], wanted: Sequence[str]) -> dict[str, Any]:
    """Labels may also be called y, and a model's only input may have any name."""
    found = {name: arrays[name] for name in wanted if name in arrays}
    spare = [name for name in arrays if name not in found]
    if LABELS in wanted and LABELS not in found:
        alias = next(
            (name for name in spare if name.lower() in ("y", "label", "target", "targets")), None
        )
        if alias is not None:
            found[LABELS] = arrays[alias]
            spare.remove(alias)
    inputs = [name for name in wanted if name != LABELS]
    if len(inputs) == len(spare) == 1 and inputs[0] not in found:
        found[inputs[0]] = arrays[spare[0]]
    if missing := [name for name in wanted if name not in found]:
        raise InputError(f"the data lacks {missing}: it has {list(arrays)}")
    return found


class Arrays:
    """An array for each input, with its samples along the input's batch axis, and "labels".

    A batch is converted to the input's type, unless that would turn floats into integers.
    """

    def __init__(self, arrays: Mapping[str, Any], needs: Needs) -> None:
        names = [info.name for info in needs.inputs]
        found = match_names(arrays, names + [LABELS] * needs.takes_labels)
        self._inputs = []
        sizes = {}
        for info, axis in zip(needs.inputs, needs.batch_axes, strict=True):
            array, dtype = np.asarray(found[info.name]), numpy_dtype(info.dtype)
            if array.dtype.kind not in (
                "biu" if dtype.kind in "biu" else "biufV"
            ) or array.ndim != len(info.shape):
                raise InputError(
                    f"the data for input '{info.name}' is {array.dtype}{list(array.shape)}: "
                    f"expected {info.dtype}{info.shape}"
                )
            self._inputs.append((info.name, array, axis, dtype))
            if axis is not None:
                sizes[info.name] = array.shape[axis]
        self._labels = np.asarray(found[LABELS]) if needs.takes_labels else None
        self._label_axis = 0
        if self._labels is not None:
            if self._labels.dtype.kind not in "biuf" or self._labels.ndim == 0:
                raise InputError(
                    f"the labels are {self._labels.dtype}{list(self._labels.shape)}: "
                    "expected an array of numbers"
                )
            # Labels for each step of a sequence lie as the sequence does.
            axis = next((axis for axis in needs.batch_axes if axis is not None), 0)
            if axis < self._labels.ndim and self._labels.shape[axis] in sizes.values():
                self._label_axis = axis
            sizes[LABELS] = self._labels.shape[self._label_axis]
        if len(set(sizes.values())) != 1:
            raise InputError(f"the arrays must have one number of samples, but have {sizes}")
        self._size: int = next(iter(sizes.values()))

    def __len__(self) -> int:
        return self._size

    def fingerprint(self) -> str:
        parts = [fingerprint_array(x, axis or 0, dtype) for _, x, axis, dtype in self._inputs]
        if self._labels is not None:
            parts.append(fingerprint_array(self._labels, self._label_axis, np.dtype(np.float64)))
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def read(self, indices: NDArray[np.int64]) -> Batch:
        feeds = {
            name: np.asarray(array if axis is None else array.take(indices, axis), dtype)
            for name, array, axis, dtype in self._inputs
        }
        return feeds, None if self._labels is None else self._labels.take(indices, self._label_axis)
