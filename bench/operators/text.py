"""Strings and images' files, which the host works on."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import torchvision
from PIL import Image

from bench.operators.row import Operand, Row, Scaled, integers, row

WORDS = np.array([f"{stem}{n}" for stem in ("word", "Größe") for n in range(500)], object)


def _texts(words: int, *shape: int) -> Operand:
    def draw(random: np.random.Generator, size: list[int]) -> Any:
        chosen = random.choice(WORDS, [np.prod(size), words])
        return np.reshape([" ".join(line) for line in chosen], size)

    return Operand(shape, "object", draw)


def _as_png(pixels: Any) -> Any:
    file = io.BytesIO()
    Image.fromarray(pixels.astype("uint8")).save(file, "PNG")
    return np.frombuffer(file.getvalue(), "uint8")


def rows() -> Iterator[Row]:
    words, sentences = _texts(1, Scaled(4096)), _texts(16, Scaled(256))
    yield row("StringConcat", [words, words])
    yield row("StringSplit", [sentences], outputs=2)
    yield row("RegexFullMatch", [words], pattern=r"word\d*[13579]")
    yield row("StringNormalizer", [words], stopwords=WORDS[:50].tolist(), is_case_sensitive=1)
    yield row("com.microsoft.MurmurHash3", [words])
    yield row(
        "com.microsoft.Tokenizer", [sentences], tokenexp=r"\S+", mark=0, mincharnum=1, pad_value="#"
    )
    yield row(
        "TfIdfVectorizer",
        [_texts(1, Scaled(256), 16)],
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        pool_strings=WORDS.tolist() * 2,
        ngram_counts=[0, 1000],
        ngram_indexes=list(range(1500)),
    )
    yield row(
        "ImageDecoder",
        [integers(0, 16, Scaled(224), 224, 3, dtype="uint8").then(_as_png)],
        lambda file: torchvision.io.decode_image(file.cpu()).permute(1, 2, 0).to(file.device),
    )
