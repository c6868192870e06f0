"""Finds which sentences are alike with a pretrained MiniLM, on each device of this machine.

Where the hub cannot be reached, it classifies drawings with a small model kept here instead.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapes
from numpy.typing import NDArray
from tokenizers import Tokenizer

import syclone
from syclone import hub

MODEL = "hf:Xenova/all-MiniLM-L6-v2"
SENTENCES = (
    "The cat is asleep on the sofa.",
    "Shares fell sharply after the report.",
    "How do I bake a loaf of bread?",
    "A kitten naps on the couch.",
    "The stock market dropped on the news.",
    "I need a recipe for sourdough.",
)


@dataclass(frozen=True)
class Task:
    model: Path
    feeds: dict[str, NDArray[Any]]
    explain: Callable[[NDArray[np.float32]], list[str]]


def sentence_task() -> Task:
    tokenizer = Tokenizer.from_file(str(hub.download(f"{MODEL}/tokenizer.json")))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(list(SENTENCES))
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])

    def explain(states: NDArray[np.float32]) -> list[str]:
        embeddings = (states * mask[..., None]).sum(1)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        similarity = embeddings @ embeddings.T
        np.fill_diagonal(similarity, -1)
        pairs = sorted({(min(a, b), max(a, b)) for a, b in enumerate(similarity.argmax(1))})
        return [f"{similarity[a, b]:.2f}  {SENTENCES[a]:40}{SENTENCES[b]}" for a, b in pairs]

    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return Task(hub.download(MODEL), feeds, explain)


def drawing_task() -> Task:
    def explain(scores: NDArray[np.float32]) -> list[str]:
        seen = (shapes.NAMES[kind] for kind in scores.argmax(1))
        return [
            f"drew a {drawn}, saw a {guess}"
            for drawn, guess in zip(shapes.NAMES, seen, strict=True)
        ]

    images = shapes.draw(np.arange(len(shapes.NAMES)), np.random.default_rng(1))
    return Task(Path(__file__).with_name("shapes.onnx"), {"images": images}, explain)


def main() -> None:
    try:
        task = sentence_task()
        print(f"{MODEL}: the closest pairs of {len(SENTENCES)} sentences")
    except syclone.Error as error:
        task = drawing_task()
        print(f"{error}\nRunning examples/shapes.onnx instead.")

    graph = syclone.Graph(task.model)
    for device in syclone.devices():
        print(f"\n{device} ({device.description})", flush=True)
        with syclone.Session(graph, device) as session:
            for line in task.explain(session.run(None, task.feeds)[0]):
                print(f"  {line}")
            times = []
            for _ in range(9):
                start = time.perf_counter()
                session.run(None, task.feeds)
                times.append(time.perf_counter() - start)
            print(f"  latency {statistics.median(times) * 1e3:.2f} ms")
    for backend, reason in syclone.missing_backends().items():
        print(f"\n{backend} is not available: {reason}")


if __name__ == "__main__":
    main()
