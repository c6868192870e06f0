"""Matrix Market files. NumPy parses the numbers, as SciPy silently cuts a malformed one short."""

import bz2
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from syclone._core import InputError
from syclone.files import replacing

_MAX_LINE = 1 << 20
_MAX_SIZE = 2**31 - 2

#: How many numbers a value has.
_FIELDS = {"real": 1, "double": 1, "integer": 1, "unsigned-integer": 1, "complex": 2, "pattern": 0}

#: What lies across the diagonal from a value.
_MIRRORS: dict[str, Any] = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}

#: By suffix: how a file begins, and what opens it.
_COMPRESSIONS: dict[str, tuple[bytes, Any]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".bz2": (b"BZh", bz2.open),
}

_FORTRAN_EXPONENTS = str.maketrans("dD", "ee")


@dataclass(frozen=True)
class Coordinates:
    rows: NDArray[np.int32]
    columns: NDArray[np.int32]
    values: NDArray[Any]
    shape: tuple[int, int]


@dataclass(frozen=True)
class _Header:
    is_array: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    count: int

    @property
    def width(self) -> int:
        """The numbers on an entry's line."""
        return (0 if self.is_array else 2) + _FIELDS[self.field]


@contextmanager
def writing(path: Path) -> Iterator[Any]:
    """Gives a stream for SciPy's writer, compressed as the suffix asks."""
    compression = _COMPRESSIONS.get(path.suffix.lower())
    with (
        replacing(path) as file,
        compression[1](file, "wb") if compression else nullcontext(file) as stream,
    ):
        yield SimpleNamespace(write=stream.write)  # It would seek, which bz2 cannot.


class _Lines:
    """A file's lines, one by one or in blocks. `number` is that of the last one taken."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self.number = file, 0

    def _finish_line(self) -> str:
        line = self._file.readline(_MAX_LINE)
        if len(line) == _MAX_LINE:
            raise InputError(f"a line is past the limit of {_MAX_LINE:,} characters")
        return line

    def words(self, comment: str | None) -> list[str]:
        """The words of the next line that has any."""
        while line := self._finish_line():
            self.number += 1
            if words := (line.partition(comment)[0] if comment else line).split():
                return words
        raise InputError("it ends within its header")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """Gives the rest in blocks of whole lines, each with the number of its first."""
        while text := self._file.read(_MAX_LINE) + self._finish_line():
            yield self.number + 1, text
            self.number += text.count("\n")


def _read_header(lines: _Lines) -> _Header:
    banner = [word.lower() for word in lines.words(None)]
    if banner[0].lstrip("%") != "matrixmarket" or len(banner) != 5:
        raise InputError(
            f"line {lines.number} is no banner: expected one such as "
            "'%%MatrixMarket matrix coordinate real general', in UTF-8"
        )
    kinds = ["matrix"], ["coordinate", "array"], list(_FIELDS), list(_MIRRORS)
    for word, known in zip(banner[1:], kinds, strict=True):
        if word not in known:
            raise InputError(f"line {lines.number} has {word[:40]!r}: expected one of {known}")
    is_array, field, symmetry = banner[2] == "array", banner[3], banner[4]
    if is_array and field == "pattern":
        raise InputError(f"line {lines.number}: an array cannot be a pattern")

    words, names = lines.words("%"), ["rows", "columns", "entries"][: 2 if is_array else 3]
    are_sizes = all(re.fullmatch(r"\+?[0-9]{1,20}", x) and int(x) <= _MAX_SIZE for x in words)
    if len(words) != len(names) or not are_sizes:
        raise InputError(
            f"line {lines.number} is {' '.join(words)[:80]!r}: expected the numbers of "
            f"{', '.join(names)}, each under 2^31 - 1"
        )
    rows, columns, *count = map(int, words)
    if symmetry != "general" and rows != columns:
        raise InputError(f"line {lines.number}: a {symmetry} matrix must be square")
    if is_array:
        side = rows - (symmetry == "skew-symmetric")
        count = [rows * columns if symmetry == "general" else side * (side + 1) // 2]
    return _Header(is_array, field, symmetry, (rows, columns), count[0])


def _parse(text: str, header: _Header) -> NDArray[np.float64]:
    """Gives a row for each entry. Raises `ValueError` with the cause."""
    if "%" in text:
        text = re.sub("%.*", "", text)
    if not text or text.isspace():
        return np.empty((0, header.width))
    try:
        numbers = np.loadtxt(text.translate(_FORTRAN_EXPONENTS).split("\n"), comments=None, ndmin=2)
    except ValueError:
        hint = ", with points for decimals and no commas" * ("," in text)
        raise ValueError(f"expected {header.width} number(s){hint}") from None
    if numbers.shape[1] != header.width:
        raise ValueError(f"expected {header.width} number(s)")
    if (infinite := np.isinf(numbers).sum()) and infinite > text.lower().count("inf"):
        raise ValueError("a number is past the range of float64")
    if not header.is_array:
        places = numbers[:, :2]
        if not ((places >= 1) & (places <= header.shape) & (places == places.round())).all():
            rows, columns = header.shape
            raise ValueError(f"expected a row from 1 to {rows} and a column from 1 to {columns}")
    return numbers


def _find_fault(first: int, text: str, header: _Header, remaining: int) -> str:
    """Parses a faulty block again line by line, to name the line at fault."""
    for number, line in enumerate(text.split("\n"), first):
        try:
            remaining -= len(_parse(line, header))
        except ValueError as error:
            return f"line {number} is {line.strip()[:80]!r}: {error}"
        if remaining < 0:
            break
    return f"line {number} has an entry past the {header.count} that the header announces"


def _read_entries(lines: _Lines, header: _Header) -> NDArray[np.float64]:
    blocks, remaining = [np.empty((0, header.width))], header.count
    for first, text in lines.blocks():
        try:
            blocks.append(_parse(text, header))
        except ValueError:
            raise InputError(_find_fault(first, text, header, remaining)) from None
        if len(blocks[-1]) > remaining:
            raise InputError(_find_fault(first, text, header, remaining))
        remaining -= len(blocks[-1])
    if remaining:
        raise InputError(f"it ends after {header.count - remaining} of its {header.count} entries")
    return np.concatenate(blocks)


def _locate(numbers: NDArray[np.float64], header: _Header) -> Coordinates:
    parts = np.ascontiguousarray(numbers[:, header.width - _FIELDS[header.field] :])
    values = (
        np.ones(len(numbers))
        if header.field == "pattern"
        else parts.view(np.complex128 if header.field == "complex" else np.float64)[:, 0]
    )
    if not header.is_array:
        rows, columns = numbers[:, :2].T - 1
    else:  # Column by column. Only entries that are not zero are kept.
        (kept,) = values.nonzero()
        if header.symmetry == "general":
            columns, rows = np.divmod(kept, max(header.shape[0], 1))
        else:
            triangle = np.triu_indices(header.shape[0], header.symmetry == "skew-symmetric")
            columns, rows = (places[kept] for places in triangle)
        values = values[kept]
    return Coordinates(rows.astype(np.int32), columns.astype(np.int32), values, header.shape)


def _mirror(given: Coordinates, symmetry: str) -> Coordinates:
    """Either triangle may be given, but no entry together with its mirror image."""
    rows, columns, values = given.rows, given.columns, given.values
    mirrored, size = _MIRRORS[symmetry](values), np.int64(given.shape[0])
    odd = (rows == columns) & (mirrored != values) & ~np.isnan(values)
    if odd.any():
        raise InputError(
            f"it is {symmetry}, but has {values[odd][0]} in row {rows[odd][0] + 1}'s diagonal"
        )
    if (above := rows < columns).any():
        twice = np.intersect1d(
            (rows * size + columns)[rows > columns], (columns * size + rows)[above]
        )
        if twice.size:
            row, column = (int(place) + 1 for place in divmod(twice[0], size))
            raise InputError(
                f"it is {symmetry}, but has both the entries {row} {column} and {column} {row}: "
                "keep one triangle, or call it general"
            )
    off = rows != columns
    pairs = (rows, columns[off]), (columns, rows[off]), (values, mirrored[off])
    rows, columns, values = map(np.concatenate, pairs)
    return Coordinates(rows, columns, values, given.shape)


def read(path: Path) -> Coordinates:
    """Compression is told by the contents, as browsers unpack files and keep their names."""
    try:
        with path.open("rb") as file:
            start = file.peek(3)
            unpack = next(
                (x for magic, x in _COMPRESSIONS.values() if start.startswith(magic)), None
            )
            stream = unpack(file) if unpack else file
            with io.TextIOWrapper(stream, "utf-8-sig", errors="replace") as text:
                lines = _Lines(text)
                header = _read_header(lines)
                given = _locate(_read_entries(lines, header), header)
        return given if header.symmetry == "general" else _mirror(given, header.symmetry)
    except (InputError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read '{path}' as Matrix Market: {cause}") from error
