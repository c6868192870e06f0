"""Teaches a pretrained MiniLM some German, from its ONNX file alone.

Each token of a German sentence learns the embedding that the model gave the English one. ONNX
Runtime then runs the saved file, and looks up the translations of sentences that were held out.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

import syclone
from syclone import hub

MODEL = "hf:Xenova/all-MiniLM-L6-v2"
SUBJECTS = {
    "the horse": "das Pferd",
    "the bird": "der Vogel",
    "the teacher": "die Lehrerin",
    "the doctor": "der Arzt",
    "the girl": "das Mädchen",
    "the farmer": "der Bauer",
}
VERBS = {
    "sleeps": "schläft",
    "eats": "isst",
    "waits": "wartet",
    "jumps": "springt",
    "listens": "horcht",
    "falls": "stürzt",
}

Feeds = dict[str, NDArray[Any]]


def tokenize(subjects: list[str], verbs: list[str]) -> Feeds:
    tokenizer = Tokenizer.from_file(str(hub.download(f"{MODEL}/tokenizer.json")))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(
        [" ".join(pair) for pair in itertools.product(subjects, verbs)]
    )
    ids = np.array([encoding.ids for encoding in encodings])
    mask = np.array([encoding.attention_mask for encoding in encodings])
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def embed(model: Path, feeds: Feeds) -> NDArray[np.float32]:
    states = onnxruntime.InferenceSession(model).run(None, feeds)[0]
    return np.asarray(np.mean(states, 1, where=feeds["attention_mask"][..., None] == 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default="minilm-german.onnx")
    tuned, pretrained = parser.parse_args().output, hub.download(MODEL)
    english = embed(pretrained, tokenize(list(SUBJECTS), list(VERBS)))
    german = tokenize(list(SUBJECTS.values()), list(VERBS.values()))
    is_held_out = np.eye(len(SUBJECTS), len(VERBS), dtype=bool).flatten()

    labels = np.repeat(english[:, None], german["input_ids"].shape[1], 1)
    data = {name: x[~is_held_out] for name, x in (german | {"labels": labels}).items()}
    with syclone.Trainer(pretrained, "mse", syclone.AdamW(3e-4), frozen="embeddings.*") as trainer:
        syclone.fit(trainer, data, epochs=40, batch_size=10)
        trainer.save(tuned)

    for name, model in (("before", pretrained), ("after", tuned)):
        similarity = embed(model, german) @ english.T / np.linalg.norm(english, axis=1)
        is_found = similarity.argmax(1) == np.arange(len(english))
        print(f"{name}: {is_found[is_held_out].sum()} of {is_held_out.sum()} translations found")
    print(f"saved in {tuned}")


if __name__ == "__main__":
    try:
        main()
    except syclone.Error as error:
        sys.exit(str(error))
