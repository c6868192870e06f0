"""Giving a trained model the tokenizer and the configuration of the one that it came from."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from syclone._core import Error
from syclone.data import preparation
from syclone.files import replacing
from syclone.generation.folder import (
    COMPANIONS,
    Folder,
    Source,
    find_companions,
    lookup,
    open_companions,
    own_folder,
)
from syclone.images import ImageFolder

#: A config.json without any of these may be anything.
_TELLING = ("tokenizer.json", "genai_config.json", preparation.FILE)


def _as_json(config: Mapping[str, Any]) -> bytes:
    return json.dumps(config, indent=2).encode() + b"\n"


def _describe(
    config: Mapping[str, Any], classes: Sequence[str] | None, images: ImageFolder | None
) -> dict[str, Any]:
    """A config.json for the trained model, under the names of transformers and of timm."""
    updated, timm = dict(config), config.get("pretrained_cfg")
    if classes:
        updated |= {key: len(classes) for key in ("num_labels", "num_classes") if key in config}
        updated["id2label"] = dict(enumerate(classes))
        updated["label2id"] = {name: number for number, name in enumerate(classes)}
    if classes and timm:
        updated["label_names"] = list(classes)
        updated.pop("label_descriptions", None)
    if images and isinstance(timm, dict):
        updated["pretrained_cfg"] = timm | images.preparation.to_timm()
    return updated


def gather_companions(
    folder: Folder, output: Path, classes: Sequence[str] | None, images: ImageFolder | None
) -> dict[str, bytes]:
    """The contents of the files that describe the trained model."""
    stated = images and preparation.read_preparation(folder)
    if not (stated or folder.paths.keys() & _TELLING):
        return {}
    try:
        files = {x: folder.paths[x].read_bytes() for x in COMPANIONS if x in folder.paths}
    except OSError as error:
        raise Error(f"cannot read '{error.filename}': {error.strerror}") from error
    genai = folder.config("genai_config.json")
    if isinstance(decoder := lookup(genai, "model.decoder"), dict):
        decoder["filename"] = output.name
        files["genai_config.json"] = _as_json(genai)
    if (classes or images) and (config := folder.config("config.json")):
        files["config.json"] = _as_json(_describe(config, classes, images))
    if images and stated and (images.preparation != stated or preparation.FILE not in files):
        files[preparation.FILE] = _as_json(images.preparation.to_config())
    return files


def _fit_beside(files: Mapping[str, bytes], output: Path) -> bool:
    """They must neither replace nor mix with other files, nor change how another model is read."""
    present = find_companions(output, os.path.lexists)
    if any(
        not Path(x).is_file() or Path(x).read_bytes() != files.get(k) for k, x in present.items()
    ):
        return False
    others = [
        model
        for model in (*output.parent.glob("*.onnx"), *output.parent.glob("onnx/*.onnx"))
        if model != output
        and not model.name.startswith(f"{output.stem}.step-")
        and not Path(own_folder(model)).is_dir()
    ]
    return not others or present.keys() == files.keys()


def write_companions(files: Mapping[str, bytes], output: Path) -> Path | None:
    """Gives the folder that has them, if there are any."""
    own = Path(own_folder(output))
    try:
        has_own = own.is_dir()
        if has_own:  # They were those of the model that has been replaced.
            for name in set(COMPANIONS) - files.keys():
                (own / name).unlink(missing_ok=True)
        if not files:
            with suppress(OSError):
                own.rmdir()
            return None
        place = own if has_own or not _fit_beside(files, output.absolute()) else output.parent
        place.mkdir(exist_ok=True)
        for name, contents in files.items():
            if place == own or not (place / name).exists():
                with replacing(place / name) as file:
                    file.write(contents)
    except OSError as error:
        raise Error(f"cannot write '{error.filename}': {error.strerror}") from error
    return place


def save_companions(
    model: Source,
    output: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    images: ImageFolder | None = None,
) -> Path | None:
    """Copies the tokenizer, configuration and preprocessor of `model` for the ONNX file `output`.

    They go beside it or, if other files or models are in the way, into the folder OUTPUT.files.
    They name the `classes`, and say how the `images` were prepared. Gives the folder, if any.
    """
    output = Path(output)
    files = gather_companions(open_companions(model), output, classes, images)
    return write_companions(files, output)
