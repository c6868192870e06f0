"""Syclone's side of the benchmarks of generation."""

import time
from collections.abc import Iterable

import numpy as np

import syclone
from syclone.tensor import to_numpy


def seconds_per_token(steps: Iterable[object]) -> float:
    """The time of each step after the first, which is the prompt's."""
    times = [time.perf_counter() for _ in steps]
    return (times[-1] - times[0]) / (len(times) - 1)


def first_logits(
    generator: syclone.Generator, prompts: list[list[int]], count: int
) -> tuple[list[list[int | None]], np.ndarray]:
    """Gives so many greedy tokens as [step, prompt], and the logits that chose them."""
    options = syclone._core.GenerateOptions()
    options.max_new_tokens, options.keeps_logits = count, True
    generation = generator._model.decoder.start(prompts, options)
    steps = [(generation.next(), to_numpy(generation.logits())) for _ in range(count)]
    return [tokens for tokens, _ in steps], np.stack([logits for _, logits in steps])
