"""Transcribing with Whisper."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from syclone import _core
from syclone._core import Error, ModelError
from syclone.generation import audio
from syclone.generation.config import Config
from syclone.generation.encoder import Encoder
from syclone.generation.features import LogMel
from syclone.generation.folder import Folder
from syclone.generation.tokenizer import Detokenizer, Tokenizer
from syclone.session import Session
from syclone.tensor import to_device

#: No sample of a silent window is louder (-80 dB). Whisper would make up words for it.
_SILENCE = 1e-4


class Whisper:
    """A decoder with the encoder, spectrogram and special tokens that speech needs."""

    def __init__(
        self, folder: Folder, decoder: _core.Generator, encoder: Encoder, config: Config
    ) -> None:
        self._decoder, self._encoder = decoder, encoder
        self._log_mel = LogMel.of(folder)
        graph = self._log_mel.graph(encoder.inputs["input_features"].dtype)
        # Always in fp32, as the spectrum spans eight decades.
        self._spectrogram = Session(graph, encoder.session.device, encoder.session.threads)
        self._start = config.needed("decoder_start_token_id")
        self._no_timestamps = config.needed("no_timestamps_token_id")
        self._languages = {
            name.strip("<|>"): token for name, token in config.named_tokens("lang_to_id").items()
        }
        self._tasks = config.named_tokens("task_to_id")
        if config.flag("is_multilingual") is False:
            self._languages = {}
        elif not (self._languages and self._tasks):
            raise ModelError(
                f"generation_config.json of {folder.name} lacks lang_to_id or task_to_id"
            )
        others = np.isin(np.arange(decoder.vocabulary), list(self._languages.values()), invert=True)
        self._detection = np.flatnonzero(others).tolist()

    def check(self, language: str | None, task: str) -> None:
        """Refuses a language or a task that the model does not know."""
        languages = sorted(self._languages) or ["en"]
        tasks = sorted(self._tasks) if self._languages else ["transcribe"]
        if language is not None and language not in languages:
            raise Error(f"language is {language!r}: expected one of {', '.join(languages)}")
        if task not in tasks:
            raise Error(f"task is {task!r}: expected {' or '.join(tasks)}")

    def read(self, sound: audio.Audio, rate: int | None) -> audio.Samples:
        """Gives sound at the model's rate."""
        return audio.read(sound, rate, self._log_mel.sampling_rate)

    def _encode(self, window: audio.Samples) -> dict[str, _core.Tensor]:
        padded = np.pad(window, (0, self._log_mel.samples - len(window)))
        feeds = {"sound": to_device(padded, self._spectrogram.device)}
        return self._encoder.of_sound(self._spectrogram.run(None, feeds)[0])

    def _detect_language(self, context: dict[str, _core.Tensor]) -> int:
        options = _core.GenerateOptions()
        options.max_new_tokens, options.suppress, options.context = 1, self._detection, context
        (token,) = self._decoder.start([[self._start]], options).next()
        assert token is not None
        return token

    def transcribe(
        self,
        samples: audio.Samples,
        tokenizer: Tokenizer,
        language: str | None,
        task: str,
        options: _core.GenerateOptions,
    ) -> Iterator[str]:
        """Gives pieces of text. The first window that has sound decides the language of all."""
        spoken = self._languages.get(language or "")
        has_begun = False
        for window in audio.windows(samples, self._log_mel.samples, self._log_mel.sampling_rate):
            if np.abs(window).max(initial=0) < _SILENCE:
                continue
            options.context = context = self._encode(window)
            prompt = [self._start]
            if self._languages:
                spoken = self._detect_language(context) if spoken is None else spoken
                prompt += [spoken, self._tasks[task]]
            generation = self._decoder.start([[*prompt, self._no_timestamps]], options)
            for piece in self._pieces(generation, Detokenizer(tokenizer)):
                if piece := piece if has_begun else piece.lstrip():
                    has_begun = True
                    yield piece

    def _pieces(self, generation: _core.Generation, detokenizer: Detokenizer) -> Iterator[str]:
        while tokens := generation.next():
            if tokens[0] is not None and tokens[0] < self._no_timestamps:  # Timestamps follow it.
                yield detokenizer.push(tokens[0])
        yield detokenizer.finish()
