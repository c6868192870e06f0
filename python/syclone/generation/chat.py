"""A conversation as the text that a model was trained to continue."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from syclone._core import InputError, ModelError
from syclone.generation.folder import Folder
from syclone.generation.tokenizer import special_tokens


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses the messages: {message!r}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _plain(value: Any, escape: Callable[[str], str]) -> Any:
    """Copies data as JSON's types, whose methods are all that the sandbox knows to be safe."""
    if isinstance(value, str):
        return escape(str.__str__(value))
    if isinstance(value, Mapping):
        return {_plain(key, escape): _plain(item, escape) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, escape) for item in value]
    if value is None or type(value) in (bool, int, float):
        return value
    raise InputError(f"a chat holds a {type(value).__name__}: expected text, or JSON's other types")


def _check(messages: object) -> None:
    example = '{"role": "user", "content": "Hello"}'
    if not isinstance(messages, list | tuple) or not messages:
        raise InputError(f"the messages must be a list such as [{example}]")
    for index, message in enumerate(messages):
        if not (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and (isinstance(message.get("content"), str | list) or message.get("tool_calls"))
        ):
            raise InputError(f"message {index} needs a role and a content, as in {example}")


def _find_source(folder: Folder) -> str:
    source = folder.config("tokenizer_config.json").get("chat_template")
    if isinstance(source, list):
        named = {x.get("name"): x.get("template") for x in source if isinstance(x, dict)}
        source = named.get("default")
    if isinstance(source, str) and "chat_template.jinja" not in folder.paths:
        return source
    return folder.text("chat_template.jinja", "a chat")


class ChatTemplate:
    """A folder's chat template, which runs in a sandbox with the names that transformers gives."""

    def __init__(self, folder: Folder) -> None:
        self._name = f"the chat template of {folder.name}"
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        names = {
            **special_tokens(folder),
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
            "add_generation_prompt": True,
            "tools": None,
            "documents": None,
        }
        try:
            self._template = environment.from_string(_find_source(folder), names)
        except (jinja2.TemplateError, RecursionError) as error:
            raise ModelError(f"cannot read {self._name}: {error!r}") from None

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        variables: Mapping[str, Any],
        escape: Callable[[str], str],
    ) -> str:
        """Gives the prompt for the next answer. `escape` is applied to the messages' texts."""
        _check(messages)
        if not isinstance(variables, Mapping):
            raise InputError(f"variables is of type {type(variables).__name__}: expected a dict")
        given = [{k: v for k, v in message.items() if v is not None} for message in messages]
        names = {**_plain(variables, str), "messages": _plain(given, escape)}
        try:
            return self._template.render(names)
        except InputError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ModelError(f"{self._name} fails on these messages: {error!r}") from error
