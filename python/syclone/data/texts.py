"""Texts with a class each."""

import copy
import hashlib
import re
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np

from syclone._core import Error, InputError
from syclone.data.datasets import Needs
from syclone.data.tables import Row, Rows, Table, read_table
from syclone.data.tokens import Tokens, check_max_length, find_layout
from syclone.feeds import list_names
from syclone.generation.folder import Source, open_companions
from syclone.generation.tokenizer import Tokenizer

_LABEL_COLUMNS = ("label", "labels", "class", "category", "target", "sentiment")
_TEXT_COLUMNS = ("text", "sentence")
_WHOLE, _FRACTION = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?"), re.compile(r"[-+]?[0-9]*[.,][0-9]+")


def _named_column(table: Table, name: str) -> str:
    if (column := table.find(name)) is None:
        raise table.lacks(f"the column {name!r}")
    return column


def _label_column(table: Table, name: str | None) -> str:
    if name is not None:
        return _named_column(table, name)
    found = [column for column in map(table.find, _LABEL_COLUMNS) if column]
    if not found:
        raise table.lacks("a column 'label', or the name of another as the label column")
    if len(found) > 1 and not table.find(_LABEL_COLUMNS[0]):
        raise InputError(f"{table.name} has {found}: name one of them as the label column")
    return found[0]


def _text_columns(table: Table, names: Sequence[str] | None, label: str) -> list[str]:
    if names is not None:
        return [_named_column(table, name) for name in names]
    if column := table.find(*_TEXT_COLUMNS):
        return [column]
    others = [column for column in table.columns if column != label]
    if len(others) != 1:
        raise table.lacks("a column 'text', or the name of another as the text column")
    return others


def _label(row: Row, column: str) -> str:
    """Programs write a whole number as 1 or as 1.0."""
    name = row.text(column)
    return name.partition(".")[0] if _WHOLE.fullmatch(name) else name


def _sort_classes(names: Collection[str], table: Table) -> list[str]:
    if all(map(_WHOLE.fullmatch, names)):
        return sorted(names, key=lambda name: (int(name), name))
    if all(_WHOLE.fullmatch(name) or _FRACTION.fullmatch(name) for name in names):
        fraction = min(filter(_FRACTION.fullmatch, names))
        raise InputError(f"{table.name} has labels such as {fraction}: expected classes")
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"{table.name} has the labels {other!r} and {name!r}: spell a class in one way"
            )
    return sorted(names)


class Texts:
    """Texts and their classes, from CSV, TSV or JSON Lines, or from a data set of dicts.

    `tokenizer` is the model whose files have it, as a file, a folder or "hf:OWNER/NAME". Two names
    in `text_column` make pairs. Classes are numbered in the order of their names, or of `classes`.
    A text is cut at `max_length` tokens, or at the most that the model takes.
    """

    def __init__(
        self,
        data: Rows,
        tokenizer: Source,
        *,
        text_column: str | Sequence[str] | None = None,
        label_column: str | None = None,
        classes: Sequence[str] | None = None,
        max_length: int | None = None,
    ) -> None:
        check_max_length(max_length)
        names = None if text_column is None else list_names("text_column", text_column)
        if names is not None and len(names) not in (1, 2):
            raise Error(f"the text columns are {names}: expected one, or two for pairs")
        table = read_table(data)
        label = _label_column(table, label_column)
        columns = _text_columns(table, names, label)
        self._name, self._max_length = table.name, max_length
        self._text_column, self._label_column = names, label_column
        self._texts = [tuple(map(row.text, columns)) for row in table.rows]
        self._labels = [_label(row, label) for row in table.rows]
        #: Their names, by their numbers.
        self.classes = _sort_classes(set(self._labels), table)
        self._is_numbered = False
        if classes is not None:
            self._number(classes)
        self._folder = open_companions(tokenizer)
        self._tokenizer = Tokenizer(self._folder)

    def _number(self, classes: Sequence[str]) -> None:
        self.classes, self._is_numbered = list(map(str, classes)), True
        if unknown := sorted(set(self._labels) - set(self.classes)):
            raise InputError(
                f"{self._name} has the classes {unknown[:20]}, "
                f"which are not among {self.classes[:20]}"
            )

    def __len__(self) -> int:
        return len(self._texts)

    def with_classes(self, classes: Sequence[str]) -> Self:
        """A copy that numbers its classes by this list."""
        twin = copy.copy(self)
        twin._number(classes)
        return twin

    def like(self, other: "Texts") -> Self:
        """A copy with the class numbers of `other`, unless it was given its own."""
        return self if self._is_numbered else self.with_classes(other.classes)

    def open_other(self, data: Rows) -> "Texts":
        """Reads further texts as these were read."""
        return Texts(
            data,
            self._folder,
            text_column=self._text_column,
            label_column=self._label_column,
            max_length=self._max_length,
        )

    def for_classes(self, count: int | None) -> Self:
        """Numbers the classes for a model with so many, where their order alone does not."""
        if count in (None, len(self.classes)) or (self._is_numbered and len(self.classes) < count):
            return self
        numbers = list(map(str, range(count or 0)))
        if not set(self.classes) <= set(numbers):
            raise InputError(
                f"{self._name} has {len(self.classes)} classes and the model {count}: fit its "
                "last layer to them with syclone.with_head, or give the model's classes"
            )
        return self.with_classes(numbers)

    def tokenize(self, needs: Needs) -> Tokens:
        """Gives the samples as a model takes them."""
        layout = find_layout(needs, self._folder, self._tokenizer, self._max_length)
        texts = [text if len(text) > 1 else text[0] for text in self._texts]
        numbers = {name: number for number, name in enumerate(self.classes)}
        labels = np.array([numbers[name] for name in self._labels], np.int64)
        ids, types, cuts, digest = [], [], 0, hashlib.sha256(labels.tobytes())
        for encoding in self._tokenizer.encode_cut(texts, layout.limit):
            ids.append(np.array(encoding.ids, np.int32))
            types.append(np.array(encoding.type_ids, np.int32))
            cuts += bool(encoding.overflowing)
            digest.update(b"%d\0%s" % (len(ids[-1]), ids[-1].tobytes()))
        layout.warn_of_cuts(cuts, f"text(s) of {self._name}")
        return Tokens(layout, ids, labels, digest.hexdigest(), types)
