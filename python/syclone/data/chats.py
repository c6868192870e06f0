"""Conversations, of which a model learns the assistant's turns."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from syclone._core import InputError, ModelError
from syclone.data.datasets import IGNORED, Needs
from syclone.data.tables import Row, Rows, Table, parse_json, read_table
from syclone.data.tokens import Tokens, check_max_length, find_layout
from syclone.generation.folder import Source, open_companions
from syclone.generation.tokenizer import Tokenizer

_WHOLE_CHATS = ("messages", "conversations", "conversation")
_EXCHANGES = (
    ("prompt", "completion"),
    ("prompt", "response"),
    ("question", "answer"),
    ("user", "assistant"),
)
_ROLES = ("system", "developer", "user", "assistant", "tool")

Messages = Sequence[Mapping[str, Any]]


def chat_columns(table: Table) -> list[str]:
    """The column of whole chats, or those of a question and its answer. Empty if it has neither."""
    if column := table.find(*_WHOLE_CHATS):
        return [column]
    pairs = ([column for column in map(table.find, names) if column] for names in _EXCHANGES)
    return next((pair for pair in pairs if len(pair) == 2), [])


def _structure(row: Row, column: str) -> Any:
    """A cell of CSV holds it as JSON."""
    value = row.cells.get(column) or None
    return parse_json(value, f"{column!r} in {row.place}") if isinstance(value, str) else value


def _messages(row: Row, columns: Sequence[str], system: str | None) -> Messages:
    if len(columns) == 1:
        messages = _structure(row, columns[0])
    else:
        turns = zip(("user", "assistant"), map(row.text, columns), strict=True)
        messages = [{"role": role, "content": content} for role, content in turns]
    if not isinstance(messages, list) or not all(isinstance(x, Mapping) for x in messages):
        raise InputError(f"{row.place} has no list of messages, each with a role and a content")
    if system and row.cells.get(system) and not any(x.get("role") == "system" for x in messages):
        messages = [{"role": "system", "content": row.text(system)}, *messages]
    roles = [message.get("role") for message in messages]
    if unknown := [role for role in roles if role not in _ROLES]:
        raise InputError(f"{row.place} has the role {unknown[0]!r}: expected one of {_ROLES}")
    if "assistant" not in roles[1:]:
        raise InputError(f"{row.place} has no answer of the assistant's, so nothing to learn")
    return list(messages)


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    length = min(len(first), len(second))
    return next((place for place in range(length) if first[place] != second[place]), length)


class Chats:
    """Conversations from JSON Lines, CSV or TSV, or from a data set of dicts.

    `tokenizer` is the model whose files have it and the chat template, as a file, a folder or
    "hf:OWNER/NAME". A chat is cut at `max_length` tokens, or at the model's context.
    """

    def __init__(self, data: Rows, tokenizer: Source, *, max_length: int | None = None) -> None:
        from syclone.generation.chat import ChatTemplate  # Jinja is slow to import.

        check_max_length(max_length)
        table = read_table(data)
        if not (columns := chat_columns(table)):
            raise table.lacks("a column 'messages', or 'prompt' and 'completion'")
        system, tools = table.find("system"), table.find("tools")
        self._chats = [
            (row.place, _messages(row, columns, system), tools and _structure(row, tools))
            for row in table.rows
        ]
        self._name, self._max_length = table.name, max_length
        self._folder = open_companions(tokenizer)
        self._tokenizer, self._template = Tokenizer(self._folder), ChatTemplate(self._folder)

    def __len__(self) -> int:
        return len(self._chats)

    def open_other(self, data: Rows) -> "Chats":
        """Reads further chats as these were read."""
        return Chats(data, self._folder, max_length=self._max_length)

    def _encode(self, messages: Messages, tools: Any, *, asks: bool) -> list[int]:
        variables = {"add_generation_prompt": asks, "tools": tools}
        text = self._template.render(messages, variables, self._tokenizer.escape)
        return self._tokenizer.encode(text, is_chat=True)

    def _answers(self, messages: Messages, tools: Any) -> Iterator[tuple[list[int], slice]]:
        """For each answer, the chat up to its end, and the tokens that the model would write."""
        for turn in range(1, len(messages)):
            if messages[turn]["role"] != "assistant":
                continue
            prompt = self._encode(messages[:turn], tools, asks=True)
            ids = self._encode(messages[: turn + 1], tools, asks=False)
            start = _shared_length(prompt, ids)
            if start < len(prompt):  # They may differ in how the answer opens, and not before.
                history = self._encode(messages[:turn], tools, asks=False)
                if start < max(_shared_length(prompt, history) - 1, 1):
                    raise ModelError("the chat template rewrites a prompt once it has an answer")
            # What follows the token that ends the turn is the template's.
            stop = len(ids)
            if ends := [x + 1 for x in range(start, stop) if not self._tokenizer.is_text(ids[x])]:
                stop = stop if self._tokenizer.decode(ids[ends[-1] :]).strip() else ends[-1]
            yield ids[:stop], slice(start, stop)

    def _sequences(
        self, messages: Messages, tools: Any, limit: int
    ) -> list[tuple[list[int], list[int]]]:
        """Tokens and their labels. A template that rewrites earlier turns makes several."""
        sequences: list[tuple[list[int], list[int]]] = []
        for ids, answer in self._answers(messages, tools):
            labels = [IGNORED] * answer.start + ids[answer]
            if sequences and ids[: len(sequences[-1][0])] == sequences[-1][0]:
                earlier = sequences.pop()[1]
                labels[: len(earlier)] = earlier
            sequences.append((ids, labels))
            if limit and len(ids) > limit + 1:
                break
        return sequences

    def tokenize(self, needs: Needs) -> Tokens:
        """Gives the samples as a model takes them: each token's label is the next."""
        layout = find_layout(needs, self._folder, self._tokenizer, self._max_length)
        end = layout.limit + 1 if layout.limit else None
        inputs, targets, cuts = [], [], 0
        for place, messages, tools in self._chats:
            try:
                sequences = self._sequences(messages, tools, layout.limit)
            except (InputError, ModelError) as error:
                raise type(error)(f"{place}: {error}") from None
            except RecursionError:
                raise InputError(f"{place} is nested too deeply") from None
            cuts += bool(end and len(sequences[-1][0]) > end)
            kept = [x for x in sequences if any(label != IGNORED for label in x[1][1:end])]
            if not kept:
                within = f" within {layout.limit} tokens" if end else ""
                raise InputError(f"{place} has no answer{within}")
            inputs += [np.array(ids[:end][:-1], np.int32) for ids, _ in kept]
            targets += [np.array(labels[1:end], np.int32) for _, labels in kept]
        layout.warn_of_cuts(cuts, f"chat(s) of {self._name}")
        # Not of the tokens: some templates write today's date, and a run may go on tomorrow.
        source = json.dumps([layout.limit, [chat[1:] for chat in self._chats]], default=repr)
        return Tokens(layout, inputs, targets, hashlib.sha256(source.encode()).hexdigest())
