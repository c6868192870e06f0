"""The commands for language and speech models. A function's docstring is its help."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import syclone
from syclone.cli.commands import Report
from syclone.cli.text import harmless, say

_SAMPLING = "max_new_tokens temperature top_k top_p seed stop repetition_penalty".split()


def _add_sampling(parser: ArgumentParser, tokens: int) -> None:
    add = parser.add_argument
    add("--max-new-tokens", type=int, default=tokens, metavar="N", help=f"(default: {tokens})")
    add("--temperature", type=float, default=0.0, help="0 picks the likeliest token (default: 0)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--repetition-penalty", type=float, default=1.0, metavar="R", help="(default: 1, none)")
    add("--seed", type=int, help="draw the same tokens each time")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add("--max-length", type=int, metavar="N", help="tokens in all (default: the model's context)")


def add_arguments(chat: ArgumentParser, generate: ArgumentParser, speech: ArgumentParser) -> None:
    """Adds what follows MODEL."""
    chat.add_argument("--system", metavar="TEXT", help="the system prompt")
    _add_sampling(chat, 1024)
    generate.add_argument("prompt", metavar="PROMPT", help="the text to continue")
    _add_sampling(generate, 64)
    speech.add_argument("file", metavar="FILE", help="sound, in any format that FFmpeg reads")
    speech.add_argument("--language", help="a code such as en (default: detect it)")
    speech.add_argument("--task", default="transcribe", choices=("transcribe", "translate"))
    speech.set_defaults(max_length=None)


def _open(options: Namespace) -> syclone.Generator:
    return syclone.Generator(
        options.model, options.device, options.precision, options.threads, options.max_length
    )


def _sampling(options: Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _SAMPLING}


def _show(pieces: Iterable[str], shown: list[str], options: Namespace) -> None:
    """Prints pieces as they come. `shown` has them even if Ctrl-C ends the call."""
    try:
        for piece in pieces:
            shown.append(piece)
            if not options.json:
                print(harmless(piece, sys.stdout), end="", flush=True)
    finally:
        if not options.json:
            print(flush=True)


def _report(data: dict[str, Any], options: Namespace) -> Report:
    return Report(data, [""] if options.json else [])  # People have already read it.


def _answer(pieces: Iterable[str], options: Namespace) -> Report:
    shown: list[str] = []
    _show(pieces, shown, options)
    return _report({"text": "".join(shown)}, options)


def generate(options: Namespace) -> Report:
    """Continue a text with a language model."""
    return _answer(_open(options).stream(options.prompt, **_sampling(options)), options)


def transcribe(options: Namespace) -> Report:
    """Write down the words in a recording, with Whisper."""
    pieces = _open(options).transcribe(
        options.file, language=options.language, task=options.task, stream=True
    )
    return _answer(pieces, options)


def _questions(at_terminal: bool) -> Iterator[str]:
    if at_terminal:
        import readline  # noqa: F401  (It gives `input` editing, and lines of any length.)

        say("Ctrl-C ends an answer, /clear starts anew, and Ctrl-D leaves.", sys.stderr)
    while True:
        try:
            line = input("> " if at_terminal else "")
        except EOFError:
            if at_terminal:
                print()
            return
        except UnicodeError as error:
            raise syclone.InputError(f"the input is not text: {error}") from None
        if line := line.removeprefix("\ufeff").strip():
            yield line


def chat(options: Namespace) -> Report:
    """Talk with a language model. Each line of the input is a message."""
    generator = _open(options)
    first = [] if options.system is None else [{"role": "system", "content": options.system}]
    messages = list(first)
    # What is wrong with the model or the settings is better said before anyone types.
    hello = [*first, {"role": "user", "content": ""}]
    generator.chat(hello, **_sampling(options), stream=True)

    at_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    for line in _questions(at_terminal):
        if at_terminal and line == "/clear":
            messages = list(first)
            continue
        asked = [*messages, {"role": "user", "content": line}]
        shown: list[str] = []
        try:
            _show(generator.chat(asked, **_sampling(options), stream=True), shown, options)
        except KeyboardInterrupt:
            pass
        except syclone.InputError as error:
            if not at_terminal:
                raise
            say(f"syclone: error: {error}. /clear starts anew.", sys.stderr)
            continue
        messages = [*asked, {"role": "assistant", "content": "".join(shown)}]
    return _report({"messages": messages}, options)
