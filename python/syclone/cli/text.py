"""Showing text that came from a user's file, to a reader who may have left."""

import os
from typing import TextIO

_CONTROLS = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"
}


def printable(text: str) -> str:
    """Keeps a name from a model file from sending control characters to the terminal."""
    return text if text.isprintable() else repr(text)


def harmless(text: str, stream: TextIO) -> str:
    """Spells out a model's control characters, and those that the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    return text.translate(_CONTROLS).encode(encoding, "backslashreplace").decode(encoding)


def silence(stream: TextIO) -> None:
    """Drops all further output, also that which Python would complain about at exit."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def say(line: str, stream: TextIO) -> None:
    """A closed pipe or terminal, or a full log, is no reason to end a long job."""
    try:
        print(line, file=stream, flush=True)
    except OSError:
        silence(stream)
