"""What a model's configuration files say about generating with it."""

from collections.abc import Callable
from typing import Any

from syclone._core import ModelError
from syclone.generation.folder import Folder, lookup

#: An earlier file overrides a later one.
FILES = ("genai_config.json", "generation_config.json", "config.json")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


class Config:
    """The settings of onnxruntime-genai's and of transformers' files, under the latter's names."""

    def __init__(self, folder: Folder) -> None:
        self._name = folder.name
        self._files = {file: folder.config(file) for file in FILES}

    def _find(self, keys: tuple[str, ...], is_valid: Callable[[Any], bool], expected: str) -> Any:
        for file, config in self._files.items():
            for key in keys:
                for section in ("", "model.", "text_config."):
                    if (value := lookup(config, section + key)) is None:
                        continue
                    if not is_valid(value):
                        raise ModelError(
                            f"{key} in {file} of {self._name} is {value!r}: expected {expected}"
                        )
                    return value
        return None

    def number(self, *keys: str) -> int | None:
        """The first of these settings that is there."""
        found: int | None = self._find(keys, _is_count, "a whole number")
        return found

    def needed(self, key: str) -> int:
        """A number without which the model cannot run."""
        if (found := self.number(key)) is None:
            raise ModelError(f"{self._name} lacks a generation_config.json that has {key}")
        return found

    def tokens(self, key: str) -> list[int]:
        """A setting that is a token or a list of them."""

        def listed(value: Any) -> list[Any]:
            return value if isinstance(value, list) else [value]

        found = self._find((key,), lambda x: all(map(_is_count, listed(x))), "token ids")
        return [] if found is None else listed(found)

    def named_tokens(self, key: str) -> dict[str, int]:
        """A setting that maps names to tokens."""

        def is_valid(value: Any) -> bool:
            return isinstance(value, dict) and all(map(_is_count, value.values()))

        return self._find((key,), is_valid, "names with token ids") or {}

    def flag(self, key: str) -> bool | None:
        """A setting that is true or false."""
        found: bool | None = self._find((key,), lambda x: isinstance(x, bool), "true or false")
        return found

    def limit(self, max_length: int | None) -> int:
        """How many tokens a sequence may have, given the user's wish. Zero sets no limit."""
        context = self.number(
            "context_length", "max_target_positions", "max_position_embeddings", "n_positions"
        )
        # Relative positions, as T5 has, go on past the length that the model was trained on.
        if context and max_length and not self.number("relative_attention_num_buckets"):
            return min(context, max_length)
        return max_length or context or 0
