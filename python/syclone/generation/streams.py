"""The token loop, as iterators over tokens and over text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from syclone import _core
from syclone.generation.tokenizer import Detokenizer


class StopStrings:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.has_stopped = False

    def push(self, piece: str) -> str:
        """Gives the text that is now known to come before any stop string."""
        if not self._stops:
            return piece
        text = self._held + piece
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.has_stopped, self._held = True, ""
            return text[: min(starts)]
        safe = 0
        while safe < len(text) and not any(stop.startswith(text[safe:]) for stop in self._stops):
            safe += 1
        self._held = text[safe:]
        return text[:safe]

    def finish(self, piece: str) -> str:
        """Takes the last piece, and gives all that is left."""
        return "" if self.has_stopped else self.push(piece) + self._held


def token_steps(generation: _core.Generation) -> Iterator[list[int | None]]:
    """Each sequence's next token, or None for one that has ended."""
    while tokens := generation.next():
        if tokens.count(None) < len(tokens):
            yield tokens


def text_steps(
    generation: _core.Generation, detokenizers: Sequence[Detokenizer], stops: Sequence[str]
) -> Iterator[list[str]]:
    """Each sequence's next piece of text. At least one of a step's pieces is not empty."""
    sequences = [(detokenizer, StopStrings(stops)) for detokenizer in detokenizers]
    while tokens := generation.next():
        pieces = [""] * len(tokens)
        for index, token in enumerate(tokens):
            if token is not None:
                detokenizer, stopper = sequences[index]
                pieces[index] = stopper.push(detokenizer.push(token))
                if stopper.has_stopped:
                    generation.end(index)
        if any(pieces):
            yield pieces
    pieces = [stopper.finish(detokenizer.finish()) for detokenizer, stopper in sequences]
    if any(pieces):
        yield pieces
