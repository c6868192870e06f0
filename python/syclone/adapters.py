"""Low-rank adapters (LoRA): adding them to a model, and their files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from syclone import _core
from syclone._core import Error, InputError, ModelError
from syclone.feeds import list_names
from syclone.files import replacing
from syclone.graph import Graph, Model

_ALPHA, _FORMAT, _VERSION = "syclone.lora_alpha", "syclone.adapters", "1"
_DOWN, _UP = ".lora_A.weight", ".lora_B.weight"


def lora(
    model: Model,
    rank: int = 8,
    targets: str | Sequence[str] | None = None,
    *,
    alpha: float | None = None,
    seed: int = 0,
) -> Graph:
    """Gives a model with the same results, in which only new adapters train, and a new head.

    `targets` are paths of modules or parts of those, with * and ? as wildcards. By default all
    products with a weight get an adapter, but for the last layer. Each adapter's result is scaled
    by `alpha` / `rank`, which is 2 by default.
    """
    patterns = [] if targets is None else list_names("targets", targets)
    if targets is not None and not patterns:
        raise Error("targets is empty, so nothing would train: leave it out for all products")
    try:
        options = _core.LoraOptions(rank, patterns, alpha, seed)
    except TypeError:
        raise Error(f"expected numbers as rank, alpha and seed: {(rank, alpha, seed)}") from None
    return Graph(_core.lora(Graph(model)._handle, options))


def merge_adapters(model: Model) -> Graph:
    """Adds adapters into their weights. Those stay whose weight is quantised or shared."""
    return Graph(_core.merge_adapters(Graph(model)._handle))


def _safetensors() -> ModuleType:
    try:
        import safetensors.numpy
    except ImportError:
        raise Error("files of adapters need safetensors: install syclone[lora]") from None
    return safetensors


def write_adapters(
    path: Path, weights: Mapping[str, NDArray[Any]], metadata: Mapping[str, str]
) -> None:
    """`weights` are all that have trained, and `metadata` is their model's."""
    if _ALPHA not in metadata:
        raise ModelError("the model has no adapters: syclone.lora adds them")
    contents = _safetensors().numpy.save(weights, {_FORMAT: _VERSION, _ALPHA: metadata[_ALPHA]})
    with replacing(path) as file:
        file.write(contents)


def load_adapters(model: Model, path: str | os.PathLike[str]) -> Graph:
    """Gives `model` with what `Trainer.save_adapters` wrote. It must have the head that trained."""
    safetensors = _safetensors()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read '{path}': {error}") from error
    ranks = {name.removesuffix(_DOWN): x.shape[:1] for name, x in weights.items() if _DOWN in name}
    try:
        ((rank,),), alpha = set(ranks.values()), float(metadata[_ALPHA])
    except (KeyError, ValueError):
        raise InputError(f"'{path}' holds no adapters that Syclone has written") from None
    if metadata.get(_FORMAT) != _VERSION:
        raise InputError(f"'{path}' has format {metadata.get(_FORMAT)}: expected {_VERSION}")
    if missing := [module for module in ranks if module + _UP not in weights]:
        raise InputError(f"'{path}' lacks {missing[0]}{_UP}")
    try:
        return lora(model, rank, list(ranks), alpha=alpha).with_weights(weights)
    except ModelError as error:
        raise ModelError(f"the adapters in '{path}' do not fit: {error}") from None
