"""Text to tokens, and back as they come."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from syclone._core import Error, InputError, ModelError
from syclone.generation.folder import Folder

_REPLACEMENT = "\ufffd"  # What the bytes of an unfinished character decode to.
_BREAK = "\ufdd0"  # A noncharacter, which Unicode keeps for a program's own use.
_LONGEST_CHARACTER = 4  # In bytes, and so in tokens.
_TEXTS_AT_ONCE = 1024


def special_tokens(folder: Folder) -> dict[str, str]:
    """The tokens that a template knows by name, such as `eos_token`."""
    config = folder.config("tokenizer_config.json")
    named = folder.config("special_tokens_map.json") | {k: v for k, v in config.items() if v}
    texts = {
        name: token.get("content") if isinstance(token, dict) else token
        for name, token in named.items()
        if name.endswith("_token")
    }
    return {name: text for name, text in texts.items() if isinstance(text, str)}


class Tokenizer:
    """A folder's tokenizer.json."""

    def __init__(self, folder: Folder) -> None:
        self._source = folder.text("tokenizer.json", "text")
        self._name = folder.name
        self._tokenizer = self._load()
        self.decode = self._tokenizer.decode
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {id_: token for id_, token in added.items() if token.special}

    def _load(self) -> Any:
        try:
            import tokenizers
        except ImportError:
            raise Error("text needs a package: pip install tokenizers") from None
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self._source)
        except Exception as error:  # The library has no class of its own.
            raise ModelError(f"cannot read tokenizer.json of {self._name}: {error}") from None
        # The file keeps whatever its last user had set, which would cut a prompt short.
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _special_pattern(self) -> re.Pattern[str]:
        names = (re.escape(token.content) for token in self._special.values())
        return re.compile(f"(?={'|'.join(names) or '(?!)'}).", re.DOTALL)

    @cached_property
    def _unescaping(self) -> Any:
        """A tokenizer that drops the breaks after it has looked for special tokens."""
        from tokenizers import AddedToken, normalizers

        tokenizer = self._load()
        steps = [normalizers.Replace(_BREAK, ""), tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        tokenizer.add_special_tokens(
            [
                AddedToken(x.content, lstrip=x.lstrip, rstrip=x.rstrip, normalized=False)
                for x in self._special.values()
            ]
        )
        return tokenizer

    def escape(self, text: str) -> str:
        """Breaks up the special tokens that a text spells, so that `encode` takes them as text."""
        return self._special_pattern.sub(rf"\g<0>{_BREAK}", text)

    def encode(self, text: str, *, is_chat: bool = False) -> list[int]:
        """A chat's template has already put in the tokens that begin a sequence."""
        try:
            text.encode()
        except UnicodeError as error:
            raise InputError(f"the prompt is not valid Unicode: {error}") from None
        tokenizer = self._unescaping if is_chat and _BREAK in text else self._tokenizer
        # Unlike `encode`, it tracks no offsets.
        (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=not is_chat)
        ids: list[int] = encoding.ids
        return ids

    def encode_cut(self, texts: Sequence[str | tuple[str, ...]], limit: int) -> Iterator[Any]:
        """Gives the library's encodings of texts or pairs, cut to `limit` tokens unless it is 0."""
        tokenizer = self._load()
        if limit:
            if limit <= tokenizer.num_special_tokens_to_add(isinstance(texts[0], tuple)) + 1:
                raise InputError(f"a length of {limit} tokens leaves no room for a text")
            tokenizer.enable_truncation(limit)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield from tokenizer.encode_batch(texts[start : start + _TEXTS_AT_ONCE])

    def id_of(self, token: str) -> int | None:
        """The id of a token, if there is such a token."""
        found: int | None = self._tokenizer.token_to_id(token)
        return found

    def is_text(self, token: int) -> bool:
        """Special tokens are not, nor those that only pad a model's vocabulary."""
        return token not in self._special and self._tokenizer.id_to_token(token) is not None


class Detokenizer:
    """Turns tokens into pieces of text, each in constant time.

    A token's text depends on its neighbours: a first word loses its space, and a character may
    span tokens. So each is decoded behind the last few, whose text is then taken off.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._window: list[int] = []
        last: list[int] = []
        for token in islice(filter(tokenizer.is_text, reversed(prompt)), _LONGEST_CHARACTER):
            last.insert(0, token)
            if _REPLACEMENT not in tokenizer.decode(last):
                self._window = last
                break
        self._old_tokens = len(self._window)
        self._old_characters = len(tokenizer.decode(self._window))

    def push(self, token: int) -> str:
        """Gives the text that this token completes."""
        if not self._tokenizer.is_text(token):
            return ""
        window, decode = self._window, self._tokenizer.decode
        window.append(token)
        text: str = decode(window)
        if not text.endswith(_REPLACEMENT):
            kept, held = window[self._old_tokens :], 0
        elif len(window) - self._old_tokens > 4 * _LONGEST_CHARACTER:
            # Of a long run of stray bytes, only the last can still become a character.
            kept, held = window[-_LONGEST_CHARACTER:], 1
        else:
            return ""
        piece = text[self._old_characters : len(text) - held]
        self._window, self._old_tokens = kept, len(kept)
        self._old_characters = len(decode(kept)) - held
        return piece

    def finish(self) -> str:
        """Gives what was held back for a token that never came."""
        text: str = self._tokenizer.decode(self._window)
        return text[self._old_characters :]
