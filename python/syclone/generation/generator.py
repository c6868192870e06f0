"""Text, chats and transcripts from a language or speech model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

from syclone._core import Error, InputError
from syclone.device import Device, describe
from syclone.generation.arguments import Prompts, parse_prompts, parse_stops
from syclone.generation.audio import Audio
from syclone.generation.model import OpenModel
from syclone.generation.streams import text_steps, token_steps
from syclone.generation.tokenizer import Detokenizer
from syclone.graph import Model

Prompt: TypeAlias = str | Sequence[str] | Sequence[int] | Sequence[Sequence[int]]
Stop: TypeAlias = str | int | Sequence[str | int] | None

_WHISPER_CONTEXT = 448  # For a folder that does not say.


class Generator:
    """A language or speech model on one device. Threads that share one take turns.

    `model` is a folder, "hf:OWNER/NAME[/FILE]" or a decoder's .onnx file, as onnxruntime-genai's
    builder or Optimum writes them. `device`, `precision` and `threads` are as for `Session`. No
    sequence grows past `max_length` tokens, its prompt included, or past the model's context.
    """

    def __init__(
        self,
        model: Model,
        device: str | Device = "auto",
        precision: str = "fp32",
        threads: int | None = None,
        max_length: int | None = None,
    ) -> None:
        self._open: OpenModel | None = OpenModel(model, device, precision, threads, max_length)

    @property
    def _model(self) -> OpenModel:
        if self._open is None:
            raise Error("the generator is closed")
        return self._open

    @property
    def device(self) -> Device:
        """The device that it runs on."""
        return describe(self._model.decoder.device)

    @property
    def max_length(self) -> int | None:
        """How many tokens a sequence may have, or None if nothing limits them."""
        return self._model.limit or None

    def _steps(self, prompts: Prompts, stop: Stop, **sampling: Any) -> Iterator[list[Any]]:
        model = self._model
        strings, tokens = parse_stops(stop)
        if not (prompts.texts or prompts.ids):
            return iter(())
        if prompts.ids:
            if strings:
                raise InputError("stop strings need prompts that are text: give stop tokens")
            return token_steps(model.start(prompts.ids, model.options(tokens, False, **sampling)))
        ids = [model.tokenizer.encode(text) for text in prompts.texts]
        generation = model.start(ids, model.options(tokens, True, **sampling))
        detokenizers = [Detokenizer(model.tokenizer, () if model.has_encoder else x) for x in ids]
        return text_steps(generation, detokenizers, strings)

    def generate(
        self,
        prompts: Prompt,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        repetition_penalty: float = 1.0,
    ) -> Any:
        """Gives what follows a text, token ids, or each in a list of those, in the same form.

        A `temperature` of zero picks the likeliest token. Otherwise one is drawn from the `top_k`
        likeliest, and of those from the fewest that have `top_p` of the probability. A sequence
        ends before the model's own stop tokens, and before the strings and token ids in `stop`.
        A `repetition_penalty` above 1 makes the tokens that have occurred less likely.
        """
        batch = parse_prompts(prompts)
        steps = self._steps(
            batch,
            stop,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            repetition_penalty=repetition_penalty,
        )
        columns = list(zip(*steps, strict=True)) or [()] * len(batch.texts or batch.ids)
        results = [
            "".join(column) if batch.texts else [token for token in column if token is not None]
            for column in columns
        ]
        return results[0] if batch.is_single else results

    def stream(
        self,
        prompts: Prompt,
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        repetition_penalty: float = 1.0,
    ) -> Iterator[Any]:
        """Gives what `generate` gives, as it comes: pieces of text, or token ids.

        For a list of prompts, each item is a list, with "" or None for those that have no news.
        """
        batch = parse_prompts(prompts)
        steps = self._steps(
            batch,
            stop,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            repetition_penalty=repetition_penalty,
        )
        return (step[0] for step in steps) if batch.is_single else steps

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_new_tokens: int = 64,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        repetition_penalty: float = 1.0,
        *,
        variables: Mapping[str, Any] | None = None,
        stream: bool = False,
    ) -> Any:
        """Gives the answer to messages such as {"role": "user", "content": "Hello"}.

        The turns that the last call has seen are not computed again. `variables` go to the chat
        template, as in {"enable_thinking": False}. With `stream`, it gives an iterator of pieces.
        """
        model = self._model
        strings, tokens = parse_stops(stop)
        text = model.template.render(messages, variables or {}, model.tokenizer.escape)
        options = model.options(
            tokens,
            True,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            repetition_penalty=repetition_penalty,
        )
        generation = model.start([model.tokenizer.encode(text, is_chat=True)], options)
        steps = text_steps(generation, [Detokenizer(model.tokenizer)], strings)
        pieces = (step[0] for step in steps)
        return pieces if stream else "".join(pieces)

    def transcribe(
        self,
        audio: Audio,
        rate: int | None = None,
        *,
        language: str | None = None,
        task: str = "transcribe",
        stream: bool = False,
    ) -> Any:
        """Gives the words in a file of sound, or in an array with `rate` samples a second.

        `language` is a code such as "en", and is detected if it is None. The `task` "translate"
        gives English. With `stream`, it gives an iterator of pieces.
        """
        model = self._model
        whisper, tokenizer = model.whisper, model.tokenizer
        whisper.check(language, task)
        options = model.options([], True, max_new_tokens=model.limit or _WHISPER_CONTEXT)
        pieces = whisper.transcribe(whisper.read(audio, rate), tokenizer, language, task, options)
        return pieces if stream else "".join(pieces)

    def close(self) -> None:
        """Gives the model's memory back, once no stream uses it. Later calls raise `Error`."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
