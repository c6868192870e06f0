"""Sequences of tokens, padded by batch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syclone._core import Error, InputError
from syclone.data.datasets import IGNORED, Batch, Needs
from syclone.generation.config import Config
from syclone.generation.folder import Folder
from syclone.generation.tokenizer import Tokenizer, special_tokens
from syclone.tensor import numpy_dtype

IDS, MASK = "input_ids", "attention_mask"
_TYPES, _POSITIONS = "token_type_ids", "position_ids"

Ids = NDArray[np.int32]


def padded_length(length: int) -> int:
    """Each shape is a plan of its own, so there are few: multiples of 16, and four an octave."""
    step = max(16, 1 << max(length.bit_length() - 3, 0))
    return max(-(-length // step), 1) * step


def pad(rows: Sequence[NDArray[Any]], length: int, filler: int) -> NDArray[Any]:
    """Stacks rows, and fills them on the right."""
    padded = np.full(
        (len(rows), length), filler, np.result_type(np.int64, *{x.dtype for x in rows})
    )
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return padded


@dataclass(frozen=True)
class Layout:
    """How a model takes tokens."""

    needs: Needs
    limit: int  #: The most in a sequence, or 0.
    is_fixed: bool  #: Whether its shape asks for just so many.
    filler: int

    def width(self, length: int) -> int:
        if self.is_fixed:
            return self.limit
        return min(padded_length(length), self.limit or padded_length(length))

    def warn_of_cuts(self, count: int, what: str) -> None:
        if count:
            warnings.warn(f"{count} {what} are cut to {self.limit} tokens", stacklevel=2)


def check_max_length(max_length: int | None) -> None:
    if max_length is not None and not (type(max_length) is int and 0 < max_length < 2**31):
        raise Error(f"max_length is {max_length!r}: expected a positive number of tokens")


def find_layout(
    needs: Needs, folder: Folder, tokenizer: Tokenizer, max_length: int | None
) -> Layout:
    shapes = {info.name: info.shape for info in needs.inputs}
    if (
        not {IDS} <= shapes.keys() <= {IDS, MASK, _TYPES, _POSITIONS}
        or any(len(shape) != 2 for shape in shapes.values())
        or any(needs.batch_axes)
    ):
        raise InputError(
            f"texts need a model that takes {IDS} and at most {MASK}, {_TYPES} and {_POSITIONS}, "
            f"all as [batch, length]: this one takes {dict(list(shapes.items())[:6])}"
        )
    if not needs.takes_labels:
        raise InputError("texts need a loss that takes labels, such as cross_entropy")
    named = special_tokens(folder)
    fillers = [
        folder.config("config.json").get("pad_token_id"),
        *(tokenizer.id_of(named[name]) for name in ("pad_token", "eos_token") if name in named),
    ]
    filler = next((x for x in fillers if type(x) is int and 0 <= x < 2**31), 0)
    if isinstance(fixed := shapes[IDS][1], int):
        return Layout(needs, fixed, True, filler)
    # RoBERTa has more positions than tokens, and only its tokenizer says so. 1e30 means no limit.
    stated = folder.config("tokenizer_config.json").get("model_max_length")
    limits = [Config(folder).limit(max_length), stated]
    limit = min((x for x in limits if type(x) is int and 0 < x < 2**31), default=0)
    return Layout(needs, limit, False, filler)


class Tokens:
    """Sequences with a class each, or with a label for each token."""

    def __init__(
        self,
        layout: Layout,
        ids: Sequence[Ids],
        labels: NDArray[np.int64] | list[Ids],
        digest: str,
        types: Sequence[Ids] | None = None,
    ) -> None:
        self._layout, self._ids, self._labels, self._types = layout, ids, labels, types
        self._digest = digest
        self.class_numbers = None if isinstance(labels, list) else labels
        #: Of each sample with its padding.
        self.widths = np.array([layout.width(len(row)) for row in ids], np.int64)

    def __len__(self) -> int:
        return len(self._ids)

    def fingerprint(self) -> str:
        return self._digest

    def read(self, indices: NDArray[np.int64]) -> Batch:
        width = int(self.widths[indices].max(initial=self._layout.width(1)))
        rows = [self._ids[index] for index in indices]
        positions = np.broadcast_to(np.arange(width), (len(rows), width))
        types = (
            [row[:0] for row in rows] if self._types is None else [self._types[x] for x in indices]
        )
        arrays = {
            IDS: pad(rows, width, self._layout.filler),
            MASK: positions < np.array([len(row) for row in rows], np.int64)[:, None],
            _TYPES: pad(types, width, 0),
            _POSITIONS: positions,
        }
        feeds = {
            info.name: np.ascontiguousarray(arrays[info.name], numpy_dtype(info.dtype))
            for info in self._layout.needs.inputs
        }
        if isinstance(self._labels, list):
            return feeds, pad([self._labels[index] for index in indices], width, IGNORED)
        return feeds, self._labels[indices]
