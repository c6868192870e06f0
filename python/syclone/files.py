"""Writing a file atomically: whole or not at all. All of the package's Python code writes here."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from syclone._core import Error


def _resolve(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise Error(f"cannot write '{path}': it is not a regular file")
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from error
    return target


def check_writable(path: Path) -> None:
    """Raises now what writing the file would raise later, short of a full disk."""
    try:
        tempfile.TemporaryFile(dir=_resolve(path).parent).close()
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a file that takes the place of `path` once it is complete."""
    target = _resolve(path)
    partial = target.with_name(f".syclone-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise Error(f"cannot write '{path}': {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
