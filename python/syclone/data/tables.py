"""Rows with named columns, from CSV, TSV and JSON Lines or from a list of dicts."""

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from syclone._core import InputError
from syclone.data.items import Indexable, item_of

_DELIMITED = (".csv", ".tsv", ".tab", ".txt")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_TO_EXPORT = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")
_DELIMITERS = ",;\t"


@dataclass(frozen=True)
class Row:
    place: str  #: For messages.
    cells: Mapping[str, Any]

    def text(self, column: str) -> str:
        """A cell that must hold a text or a number."""
        value = self.cells.get(column)
        if not isinstance(value, str | Real | None):
            raise InputError(f"{self.place} has a {type(value).__name__} as {column!r}, not a text")
        if value is None or value != value or not str(value).strip():  # NaN marks a gap too.
            raise InputError(f"{self.place} has no {column!r}")
        try:
            return str(value).encode().decode().strip()
        except UnicodeError as error:
            raise InputError(f"{self.place} is not valid Unicode: {error}") from None


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    rows: Sequence[Row]
    has_header: bool = False

    def find(self, *names: str) -> str | None:
        """The first of these columns that there is, in any case of letters."""
        columns = {x.casefold(): x for x in self.columns} | {x: x for x in self.columns}
        return next(
            filter(None, (columns.get(x) or columns.get(x.casefold()) for x in names)), None
        )

    def lacks(self, what: str) -> InputError:
        message = f"{self.name} lacks {what}: its columns are {[x[:40] for x in self.columns[:20]]}"
        if self.has_header:
            message += ". If that is a title or a sample, make the header the first line"
        return InputError(message)


Rows: TypeAlias = str | os.PathLike[str] | Indexable | Table


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (*_DELIMITED, *_JSON_LINES, *_TO_EXPORT) and not path.is_dir()


def _read_lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
        return io.StringIO(data.decode(json.detect_encoding(data)), newline="").readlines()
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"'{path}' is not in UTF-8: save it in that encoding ({error})") from None


def _records(path: Path) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each record, less the empty cells at its end."""
    lines, start = _read_lines(path), 1
    first = next((line for line in lines if any(x in line for x in _DELIMITERS)), ",")
    try:
        delimiter = csv.Sniffer().sniff(first[:1024], _DELIMITERS).delimiter
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for record in reader:
            # Programs often write TSV without quoting, and two stray quotes then join its lines.
            if delimiter == "\t" and any("\t" in x and "\n" in x for x in record):
                raise csv.Error("a quoted cell holds what may be several rows")
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            yield f"line {start} of '{path}'", cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"cannot read line {start} of '{path}': {error}. A cell that begins with a quote must "
            "end with one, and have those within it doubled"
        ) from None


def _read_delimited(path: Path) -> Table:
    records = _records(path)
    # A title has one cell.
    header = next((cells for _, cells in records if sum(map(bool, cells)) > 1), None)
    if header is None:
        raise InputError(
            f"'{path}' has no header of two columns or more, between commas, semicolons or tabs"
        )
    columns = [name for name in header if name]
    if len(set(columns)) < len(columns):
        raise InputError(f"the header of '{path}' has a name twice: {columns[:20]}")
    rows = []
    for place, cells in records:
        if len(cells) > len(header):
            raise InputError(
                f"{place} has {len(cells)} cells, and the header {header[:20]} has {len(header)}: "
                "quote a text that holds the delimiter, and remove any title above the header"
            )
        if cells and cells != header:  # Files that were joined repeat it.
            rows.append(Row(place, dict(zip(header, cells, strict=False))))
    return Table(f"'{path}'", columns, rows, has_header=True)


def parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(f"{place} is not one whole value in JSON: {reason}") from None


def _json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(_read_lines(path), 1):
        if line.strip():
            place = f"line {number} of '{path}'"
            yield Row(place, parse_json(line, place))


def _from_rows(name: str, rows: Sequence[Row]) -> Table:
    for row in rows:
        if not isinstance(row.cells, Mapping):
            raise InputError(
                f"{row.place} is a {type(row.cells).__name__}: expected an object with fields"
            )
    return Table(name, list(dict.fromkeys(str(key) for row in rows for key in row.cells)), rows)


def _read_file(path: Path) -> Table:
    if path.suffix.lower() in _TO_EXPORT:
        raise InputError(f"cannot read '{path}': export it as CSV in UTF-8, or as JSON Lines")
    if path.suffix.lower() in _JSON_LINES:
        return _from_rows(f"'{path}'", list(_json_rows(path)))
    return _read_delimited(path)


def read_table(data: Rows) -> Table:
    """Reads a file, or the dicts of any object with a length and items."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        table = _read_file(Path(data))
    elif isinstance(data, Indexable):
        rows = [Row(f"sample {index}", item_of(data, index)) for index in range(len(data))]
        table = _from_rows("the data", rows)
    else:
        raise InputError(f"the data is of type {type(data).__name__}: expected a path or rows")
    if not table.rows:
        raise InputError(f"{table.name} has no samples")
    return table
