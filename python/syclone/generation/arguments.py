"""Checking the types of what callers pass. The core checks the values."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from syclone import _core
from syclone._core import Error, InputError


def _ids(tokens: Any, what: str) -> list[int]:
    try:
        ids = list(map(operator.index, tokens))
    except TypeError as error:
        raise InputError(f"{what}: {error}") from None
    if ids and (largest := max(max(ids), min(ids), key=abs)).bit_length() > 63:
        raise InputError(f"the token {largest} is not in the vocabulary")
    return ids


@dataclass(frozen=True)
class Prompts:
    """Either `texts` or `ids`, as a batch."""

    texts: list[str]
    ids: list[list[int]]
    is_single: bool


def parse_prompts(prompts: Any) -> Prompts:
    """Tells a text, texts, token ids and lists of token ids apart."""
    expected = "the prompts must be a text, texts, token ids or lists of token ids"
    if isinstance(prompts, str):
        return Prompts([prompts], [], True)
    if hasattr(prompts, "tolist"):  # NumPy's arrays, and PyTorch's.
        prompts = prompts.tolist()
    if not isinstance(prompts, list | tuple | range):
        raise InputError(f"{expected}, not {type(prompts).__name__}")
    if all(isinstance(prompt, str) for prompt in prompts):
        return Prompts(list(map(str, prompts)), [], False)
    if isinstance(prompts[0], int | np.integer):
        return Prompts([], [_ids(prompts, expected)], True)
    if any(isinstance(prompt, str | bytes) for prompt in prompts):
        raise InputError(f"{expected}, not bytes or a mix")
    return Prompts([], [_ids(prompt, expected) for prompt in prompts], False)


def parse_stops(stop: Any) -> tuple[list[str], list[int]]:
    """Gives the stop strings and the stop tokens."""
    stops = stop if isinstance(stop, list | tuple | set) else [] if stop is None else [stop]
    strings = [item for item in stops if isinstance(item, str)]
    if not all(strings):
        raise InputError("a stop string is empty")
    tokens = (item for item in stops if not isinstance(item, str))
    return strings, _ids(tokens, "stop must be strings or token ids")


def make_sampling(**settings: Any) -> _core.GenerateOptions:
    """A setting that is None keeps the core's default."""
    options = _core.GenerateOptions()
    for name, value in settings.items():
        try:
            if value is not None or name == "max_new_tokens":
                setattr(options, name, value)
        except TypeError:
            kind = "a whole number" if name in ("max_new_tokens", "top_k") else "a number"
            expected = "a whole number from 0 to 2^64 - 1" if name == "seed" else kind
            raise Error(f"{name} is {value!r}: expected {expected}") from None
    return options
