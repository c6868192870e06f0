"""The encoder of a model such as T5 or Whisper."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from syclone import _core
from syclone._core import InputError
from syclone.graph import Graph
from syclone.session import Session
from syclone.tensor import Tensor, share, to_device

STATES, MASK = "encoder_hidden_states", "encoder_attention_mask"


class Encoder:
    """Computes what a decoder attends to, and leaves it on the device."""

    def __init__(self, session: Session, decoder: Graph) -> None:
        self.session = session
        self.inputs = {info.name: info for info in session.get_inputs()}
        self._gives_mask = any(info.name == MASK for info in decoder.inputs)

    def _run(self, feeds: dict[str, Tensor]) -> dict[str, _core.Tensor]:
        (states,) = self.session.run([self.session.get_outputs()[0].name], feeds)
        return {STATES: share(states)}

    def of_sound(self, features: Tensor) -> dict[str, _core.Tensor]:
        """The decoder's context for a spectrogram."""
        return self._run({"input_features": features})

    def of_tokens(self, prompts: Sequence[list[int]], limit: int) -> dict[str, _core.Tensor]:
        """The decoder's context for prompts, of at most `limit` tokens unless that is zero."""
        if "input_ids" not in self.inputs:
            raise InputError("this model takes no prompt: a speech model has `transcribe`")
        lengths = np.array([len(prompt) for prompt in prompts])
        if not lengths.all():
            raise InputError("a prompt is empty")
        if 0 < limit < lengths.max():
            raise InputError(
                f"a prompt has {lengths.max()} tokens, which is past the context of {limit}"
                " (max_length)"
            )
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(prompts)
        if ids.min() < 0:  # Gather would count it from the end.
            raise InputError(f"a prompt has the token {ids.min()}, which is not in the vocabulary")
        feeds = {
            name: to_device(array.astype(self.inputs[name].dtype), self.session.device)
            for name, array in (("input_ids", ids), ("attention_mask", mask))
            if name in self.inputs
        }
        context = self._run(feeds)
        return context | {MASK: share(feeds["attention_mask"])} if self._gives_mask else context
