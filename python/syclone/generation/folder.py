"""Finding a decoder, and the files that go with it, in a folder or on the hub."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, TypeAlias

from syclone import hub
from syclone._core import ModelError

_MERGED, _ENCODER = "decoder_model_merged", "encoder_model"

#: The small files that are read where they exist.
COMPANIONS = (
    "genai_config.json",
    "generation_config.json",
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))  # Editors add a BOM, or save UTF-16.
    except OSError as error:
        raise ModelError(f"cannot read '{path}': {error.strerror}") from error
    except UnicodeError as error:
        raise ModelError(f"'{path}' is not text: {error}") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        contents = json.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"'{path}' is not valid JSON: {error}") from None
    if not isinstance(contents, dict):
        raise ModelError(f"'{path}' holds no JSON object")
    return contents


def lookup(config: Any, key: str) -> Any:
    """Follows a key such as "model.decoder.filename". Gives None for one that is absent."""
    for part in key.split("."):
        config = config.get(part) if isinstance(config, dict) else None
    return config


@dataclass(frozen=True)
class Folder:
    """A model's files on this machine. `name` is what the user called it."""

    name: str
    paths: Mapping[str, Path] = field(default_factory=dict)
    encoder_file: str = f"{_ENCODER}.onnx"

    def path(self, file: str, purpose: str) -> Path:
        """Where a file is that must exist."""
        if file not in self.paths:
            raise ModelError(f"{self.name} lacks {file}, which {purpose} needs")
        return self.paths[file]

    def text(self, file: str, purpose: str) -> str:
        """The contents of a file that must exist."""
        return _read_text(self.path(file, purpose))

    def config(self, file: str) -> dict[str, Any]:
        """The contents of a JSON file, or nothing if there is none."""
        return _read_json(self.paths[file]) if file in self.paths else {}


#: A model's ONNX file, its folder, or "hf:OWNER/NAME[/FILE]".
Source: TypeAlias = str | os.PathLike[str] | Folder


def _export_advice(source: str) -> str:
    return (
        f"export a language model with `python -m onnxruntime_genai.models.builder -m {source} "
        "-p int4 -e cpu -o FOLDER --extra_options hf_token=false`, or T5 and Whisper with "
        f"`optimum-cli export onnx -m {source} FOLDER`"
    )


def _choose_decoder(
    name: str, files: Collection[str], within: PurePosixPath, fetch: Callable[[str], Path]
) -> str | None:
    """Gives None if there is no ONNX file at all."""
    if (config := str(within / "genai_config.json")) in files:
        file = lookup(_read_json(fetch(config)), "model.decoder.filename") or "model.onnx"
        if str(within / str(file)) not in files:
            raise ModelError(f"{name} lacks {file!r}, the decoder that genai_config.json names")
        return str(within / file)
    for place in (within, within / "onnx"):
        merged, plain = str(place / f"{_MERGED}.onnx"), str(place / "model.onnx")
        has_encoder = str(place / f"{_ENCODER}.onnx") in files
        for file in (merged,) if has_encoder else (plain, merged):
            if file in files:
                return file
        if has_encoder:
            raise ModelError(f"{name} lacks {merged}, the decoder that goes with its encoder")
    models = sorted(
        file for file in files if file.endswith(".onnx") and within in PurePosixPath(file).parents
    )
    if len(models) > 1:
        raise ModelError(f"{name} has several ONNX files: name the decoder, one of {models}")
    return models[0] if models else None


def own_folder(model: PurePath) -> str:
    """Holds the files of a model that shares its folder with those of another."""
    return f"{model}.files"


def _places(folder: PurePosixPath) -> list[PurePosixPath]:
    return [folder, *([folder.parent] if folder.name == "onnx" else [])]


def _find(
    files: Iterable[str], places: Sequence[PurePosixPath], exists: Callable[[str], bool]
) -> dict[str, str]:
    """The first place that has each file, for those that one has."""
    found = {x: next(filter(exists, (str(place / x) for place in places)), "") for x in files}
    return {file: path for file, path in found.items() if path}


def find_companions(model: PurePath, exists: Callable[[str], bool]) -> dict[str, str]:
    """The paths of the small files that go with an ONNX file."""
    own = _find(COMPANIONS, [PurePosixPath(own_folder(model))], exists)
    return own or _find(COMPANIONS, _places(PurePosixPath(model.parent)), exists)


def _gather(
    name: str, decoder: PurePosixPath, exists: Callable[[str], bool], fetch: Callable[[str], Path]
) -> tuple[Path, Folder]:
    found, encoder = find_companions(decoder, exists), Folder.encoder_file
    if _MERGED in decoder.name:  # A suffix such as "_quantized" is the encoder's too.
        encoder = decoder.name.replace(_MERGED, _ENCODER)
    if encoder != decoder.name and "decoder" in decoder.name:
        found |= _find([encoder], _places(decoder.parent), exists)
    path = fetch(str(decoder))
    return path, Folder(name, {file: fetch(place) for file, place in found.items()}, encoder)


def _open_remote(model: str) -> tuple[Path, Folder]:
    name, repository = f"'{model}'", hub.Repository(model)
    files, place = set(repository.files), PurePosixPath(repository.file)
    if repository.file in files:
        decoder: str | None = repository.file
    elif repository.file and not any(place in PurePosixPath(file).parents for file in files):
        raise ModelError(f"'{hub.PREFIX}{repository.id}' has no file {repository.file!r}")
    else:
        decoder = _choose_decoder(name, files, place, repository.fetch)
    if not decoder:
        raise ModelError(f"{name} has no ONNX file: {_export_advice(repository.id)}")
    return _gather(name, PurePosixPath(decoder), files.__contains__, repository.fetch)


def _open_local(path: Path) -> tuple[Path, Folder]:
    name, path = f"'{path}'", path.absolute()
    if not path.exists():
        raise ModelError(f"{name} does not exist: expected a folder, an ONNX file or hf:OWNER/NAME")
    if path.is_dir():
        places = filter(Path.is_dir, (path, path / "onnx"))
        files = {str(file) for place in places for file in place.iterdir() if file.is_file()}
        decoder = _choose_decoder(name, files, PurePosixPath(path), Path)
        if not decoder:
            raise ModelError(
                f"{name} has no ONNX file, such as model.onnx: {_export_advice('NAME')}"
            )
        path = Path(decoder)
    else:
        name = f"the folder of {name}"
    return _gather(name, PurePosixPath(path), os.path.isfile, Path)


def open_folder(model: str | os.PathLike[str]) -> tuple[Path, Folder]:
    """Gives a model's decoder and its other files. From the hub, it downloads only those."""
    if isinstance(model, str) and model.startswith(hub.PREFIX):
        return _open_remote(model)
    try:
        return _open_local(Path(model))
    except OSError as error:
        raise ModelError(f"cannot read '{model}': {error.strerror}") from error


def open_companions(source: Source) -> Folder:
    """Gives a model's small files alone. A folder or a repository need not have an ONNX file."""
    if isinstance(source, Folder):
        return source
    exists: Callable[[str], bool]
    fetch: Callable[[str], Path]
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        repository = hub.Repository(source)
        files, place = repository.files, PurePosixPath(repository.file)
        exists, fetch = set(files).__contains__, repository.fetch
        models = [PurePosixPath(file) for file in files if file.endswith(".onnx")]
    elif isinstance(source, str | os.PathLike) and os.path.exists(source):  # noqa: PTH110
        exists, fetch, place = os.path.isfile, Path, PurePosixPath(Path(source).absolute())
        models = [PurePosixPath(file) for file in Path(place).glob("*.onnx")]
    else:
        raise ModelError(f"'{source}' is not a model's folder, its ONNX file or hf:OWNER/NAME")
    models = [place] if exists(str(place)) else [x for x in models if x.parent == place]
    if len(models) == 1:
        found = find_companions(models[0], exists)
    else:
        found = _find(COMPANIONS, [*_places(place), place / "onnx"], exists)
    return Folder(f"'{source}'", {file: fetch(path) for file, path in found.items()})
