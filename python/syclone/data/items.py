"""Data sets that give one sample at a time, as PyTorch's and Hugging Face's do."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from syclone._core import InputError
from syclone.data.datasets import IGNORED, LABELS, Arrays, Batch, Needs, fingerprint_of, match_names
from syclone.data.tokens import IDS, MASK, pad, padded_length


@runtime_checkable
class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def item_of(data: Indexable, index: int) -> Any:
    try:
        return data[index]
    except (LookupError, NotImplementedError) as error:
        raise InputError(
            f"the data, a {type(data).__name__}, gives no sample {index}: {error!r}"
        ) from error


def _to_array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "getbands"):  # NumPy would take Pillow's image, unscaled and channels last.
        raise InputError(f"'{name}' is an image: give the data set a transform that makes an array")
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"'{name}' is no array: {error}") from None
    if array.dtype.kind in "OSU":
        raise InputError(f"'{name}' is a {type(value).__name__}: expected numbers")
    return array


def _refuse_unshifted(ids: NDArray[Any], labels: NDArray[Any]) -> None:
    """transformers shifts a language model's labels itself. Here they would teach it to copy."""
    if ids.shape == labels.shape:
        counted = labels != IGNORED
        if len(np.unique(labels[counted])) > 2 and (ids == labels)[counted].all():
            raise InputError(f"the labels are the {IDS} themselves: each must be the next token")


class Items:
    """A sample is a dict by the inputs' names, or a tuple of the inputs and then the label.

    Sequences of tokens may differ in length, if the model takes a mask.
    """

    def __init__(self, data: Indexable, needs: Needs) -> None:
        self._data, self._needs = data, needs
        self._names = [info.name for info in needs.inputs] + [LABELS] * needs.takes_labels
        lengths = {info.name: info.shape[1] for info in needs.inputs if len(info.shape) == 2}
        self._pads = {IDS, MASK} <= lengths.keys() and not any(needs.batch_axes)
        length = lengths.get(IDS)
        self._fixed_length = length if isinstance(length, int) else None

    def __len__(self) -> int:
        return len(self._data)

    def fingerprint(self) -> str | None:
        return fingerprint_of(self._data)

    def _name(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        parts = list(item) if isinstance(item, tuple | list) else [item]
        if len(parts) == 2 and isinstance(parts[0], Mapping):
            return {**parts[0], LABELS: parts[1]}
        if len(parts) != len(self._names):
            raise InputError(f"it has {len(parts)} part(s): expected {self._names}")
        return dict(zip(self._names, parts, strict=True))

    def _sample(self, index: int) -> dict[str, NDArray[Any]]:
        item = item_of(self._data, index)
        try:
            named = self._name(item)
            if IDS in self._names and IDS not in named:
                raise InputError(f"it lacks {IDS}: open texts with syclone.Texts or syclone.Chats")
            sample = {k: _to_array(v, k) for k, v in match_names(named, self._names).items()}
            if IDS in sample and LABELS in sample:
                _refuse_unshifted(sample[IDS], sample[LABELS])
        except InputError as error:
            raise InputError(f"sample {index}: {error}") from None
        return sample

    def _pad(self, samples: Sequence[dict[str, NDArray[Any]]]) -> None:
        lengths = [sample[IDS].size for sample in samples]
        if len(set(lengths)) == 1 and self._fixed_length is None:
            return
        width = max(*lengths, self._fixed_length or padded_length(max(lengths)))
        for name in self._names:
            rows = [sample[name] for sample in samples]
            if [row.shape for row in rows] == [(length,) for length in lengths]:
                padded = pad(rows, width, IGNORED if name == LABELS else 0)
                for sample, row in zip(samples, padded, strict=True):
                    sample[name] = row

    def read(self, indices: NDArray[np.int64]) -> Batch:
        # An empty share takes its shapes from a sample.
        samples = [self._sample(int(index)) for index in (indices if len(indices) else [0])]
        if self._pads:
            self._pad(samples)
        axes = list(self._needs.batch_axes)
        axes += [next((axis for axis in axes if axis is not None), 0)] * self._needs.takes_labels
        arrays = {}
        for name, axis in zip(self._names, axes, strict=True):
            parts = [sample[name] for sample in samples]
            if len(shapes := {part.shape for part in parts}) > 1:
                raise InputError(f"the samples' '{name}' differ in shape: {sorted(shapes)[:3]}")
            arrays[name] = parts[0] if axis is None else np.stack(parts, min(axis, parts[0].ndim))
        return Arrays(arrays, self._needs).read(np.arange(len(indices)))
