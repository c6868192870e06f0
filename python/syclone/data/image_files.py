"""Listing a folder of images with a subfolder for each class."""

import warnings
from collections.abc import Iterator
from pathlib import Path

from syclone._core import InputError
from syclone.data.pixels import has_image_suffix, is_image

#: Pictures that Pillow reads only with a plugin, or not at all.
_OTHER_PICTURES = frozenset(".arw .avif .cr2 .cr3 .dcm .exr .hdr .heic .heif .jxl .nef".split())


def _is_shown(path: Path) -> bool:
    """Systems and editors leave files and folders of their own among the images."""
    name = path.name.lower()
    return not name.startswith(".") and name not in ("__macosx", "thumbs.db", "desktop.ini")


def _walk(folder: Path, outer: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Its files, in the order of their paths. Follows links, but not in a circle."""
    real = folder.resolve()
    if real not in outer:
        for path in sorted(filter(_is_shown, folder.iterdir())):
            yield from _walk(path, (*outer, real)) if path.is_dir() else [path]


def _is_sample(path: Path) -> bool:
    if has_image_suffix(path):
        if not path.is_file():
            raise InputError(
                f"cannot read the image '{path}': it is a broken link, or no regular file"
            )
        return True
    if path.is_file() and is_image(path):
        return True
    if path.suffix.lower() in _OTHER_PICTURES:
        raise InputError(f"Pillow cannot read the image '{path}': convert it, or register a plugin")
    return False


def list_images(root: Path) -> dict[str, list[Path]]:
    """The images of each class, both in the order of their names."""
    files: dict[str, list[Path]] = {}
    skipped: list[Path] = []
    try:
        for entry in sorted(filter(_is_shown, root.iterdir())):
            if entry.is_dir():
                files[entry.name] = []
                for path in _walk(entry):
                    (files[entry.name] if _is_sample(path) else skipped).append(path)
            elif has_image_suffix(entry) or not entry.exists():
                skipped.append(entry)
    except OSError as error:
        raise InputError(f"cannot read '{error.filename}': {error.strerror}") from error
    if not any(files.values()):
        raise InputError(f"'{root}' has neither .npy files nor folders of images")
    if skipped:
        warnings.warn(
            f"{len(skipped)} file(s) are left out, as they are no images in a class's folder: "
            + ", ".join(repr(str(path)) for path in skipped[:3])
            + ", ..." * (len(skipped) > 3),
            stacklevel=3,
        )
    return files
