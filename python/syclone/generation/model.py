"""An open model: its decoder, and the parts that are loaded when text or sound first needs them."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from syclone import _core
from syclone._core import Error, ModelError
from syclone.device import Device
from syclone.generation.arguments import make_sampling
from syclone.generation.config import FILES, Config
from syclone.generation.encoder import STATES, Encoder
from syclone.generation.folder import Folder, open_folder
from syclone.generation.tokenizer import Tokenizer, special_tokens
from syclone.generation.whisper import Whisper
from syclone.graph import Graph, Model
from syclone.session import Session, make_options

if TYPE_CHECKING:
    from syclone.generation.chat import ChatTemplate


class OpenModel:
    """All that a `Generator` holds, so that closing one is dropping this."""

    def __init__(
        self,
        model: Model,
        device: str | Device,
        precision: str,
        threads: int | None,
        max_length: int | None,
    ) -> None:
        options = make_options(device, threads, precision, None)
        if max_length is not None and not (isinstance(max_length, int) and 0 < max_length < 2**31):
            raise Error(f"max_length is {max_length!r}: expected a positive number of tokens")
        self._folder = Folder("a model that has no folder")
        if isinstance(model, str | os.PathLike):
            model, self._folder = open_folder(model)
        self._config = config = Config(self._folder)
        self.limit = config.limit(max_length)
        self._stop = config.tokens("eos_token_id")
        self._suppress = config.tokens("suppress_tokens")
        self._suppress_first = config.tokens("begin_suppress_tokens")

        graph = Graph(model)
        self._encoder = None
        if any(info.name == STATES for info in graph.inputs):
            path = self._folder.path(self._folder.encoder_file, "its decoder")
            self._encoder = Encoder(Session(path, device, threads, precision), graph)
        self.decoder = _core.Generator(graph._handle, options, self.limit)

    @property
    def has_encoder(self) -> bool:
        """Whether prompts go to an encoder, and are answered rather than continued."""
        return self._encoder is not None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The folder's tokenizer."""
        return Tokenizer(self._folder)

    @cached_property
    def template(self) -> ChatTemplate:
        """The folder's chat template."""
        from syclone.generation.chat import ChatTemplate  # Jinja is slow to import.

        return ChatTemplate(self._folder)

    @cached_property
    def whisper(self) -> Whisper:
        """The parts that transcribe."""
        if not self._encoder or "input_features" not in self._encoder.inputs:
            raise ModelError(f"{self._folder.name} holds no speech model: expected Whisper")
        return Whisper(self._folder, self.decoder, self._encoder, self._config)

    @cached_property
    def _end_of_text(self) -> list[int]:
        """Without a configuration, the tokenizer's last word. An answer must not run on unasked."""
        if any(file in self._folder.paths for file in FILES):
            return []
        token = self.tokenizer.id_of(special_tokens(self._folder).get("eos_token", ""))
        if token is None:
            raise ModelError(
                f"{self._folder.name} lacks a file that names the token that ends a text: "
                f"{', '.join(FILES)} or tokenizer_config.json"
            )
        return [token]

    def options(self, stop: list[int], is_text: bool, **sampling: Any) -> _core.GenerateOptions:
        """The caller's settings, with the model's own stop tokens and suppressed tokens."""
        options = make_sampling(**sampling)
        # A configuration can name tokens that its model lacks, which can then never come.
        words = self.decoder.vocabulary
        own = self._stop + self._end_of_text if is_text else self._stop
        options.stop = [token for token in own if token < words] + stop
        options.suppress = [token for token in self._suppress if token < words]
        options.suppress_first = [token for token in self._suppress_first if token < words]
        return options

    def start(self, prompts: list[list[int]], options: _core.GenerateOptions) -> _core.Generation:
        """Begins to continue prompts or, with an encoder, to answer them."""
        if self._encoder:
            options.context = self._encoder.of_tokens(prompts, self.limit)
            first = self._config.needed("decoder_start_token_id")
            prompts = [[first, *self._config.tokens("forced_bos_token_id")]] * len(prompts)
        return self.decoder.start(prompts, options)
