"""Telling what kind of data a user has given."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from syclone._core import InputError
from syclone.data.chats import Chats
from syclone.data.datasets import Arrays, Dataset, Needs, load_npz, map_npy
from syclone.data.items import Indexable, Items
from syclone.data.tables import is_table
from syclone.data.texts import Texts
from syclone.images import ImageFolder

Data: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Dataset | Texts | Chats | Indexable


def _npy_files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.npy") if not file.name.startswith("."))


def is_image_folder(path: Path) -> bool:
    return path.is_dir() and not _npy_files(path)


def _open_path(path: Path, needs: Needs) -> Dataset:
    if is_image_folder(path):
        if len(needs.inputs) != 1 or not needs.takes_labels:
            raise InputError(
                f"'{path}' has no .npy files, and images need a model of one input and labels"
            )
        return ImageFolder(path, needs.inputs[0])
    if path.is_dir():
        return Arrays({file.stem: map_npy(file) for file in _npy_files(path)}, needs)
    if not path.is_file():
        raise InputError(f"cannot read '{path}': there is no such file or folder")
    if is_table(path):
        raise InputError(
            f"'{path}' is a table, which needs a tokenizer: open it with syclone.Texts or "
            "syclone.Chats"
        )
    return Arrays({path.stem: map_npy(path)} if path.suffix == ".npy" else load_npz(path), needs)


def open_data(data: Data, needs: Needs) -> Dataset:
    """Gives any kind of data as batches for a model."""
    if isinstance(data, Texts):
        return data.for_classes(needs.classes).tokenize(needs)
    if isinstance(data, Chats):
        return data.tokenize(needs)
    if isinstance(data, str | os.PathLike):
        return _open_path(Path(data), needs)
    if isinstance(data, Mapping):
        return Arrays(data, needs)
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Indexable):
        return Items(data, needs)
    raise InputError(
        f"the data is of type {type(data).__name__}: expected a path, a dict of arrays, or an "
        "object with __len__ and __getitem__"
    )
