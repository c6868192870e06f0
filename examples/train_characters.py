"""Trains a vanilla RNN and an LSTM to predict a text's next character, beside PyTorch.

Both sides start from the same weights and see the same batches, so their losses should agree. The
text is a file that is named, or else Syclone's README.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

import syclone

STEPS, BATCH_SIZE, LENGTH, WIDTH = 150, 16, 32, 64
RATE, CLIP_NORM = 3e-3, 1.0


class Predictor(nn.Module):
    def __init__(self, cell: type[nn.RNN | nn.LSTM], letters: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(letters, WIDTH)
        self.cell = cell(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, letters)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.cell(self.embedding(text))[0])
        return logits


def open_trainer(module: nn.Module) -> syclone.Trainer:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "model.onnx")
        example = (torch.zeros(BATCH_SIZE, LENGTH, dtype=torch.int64),)
        # Folding would merge weights, and store the first states as if they were weights.
        torch.onnx.export(
            module, example, path, input_names=["text"], dynamo=False, do_constant_folding=False
        )
        return syclone.Trainer(path, optimizer=syclone.AdamW(RATE), clip_norm=CLIP_NORM)


def main() -> None:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "README.md"
    letters, text = np.unique(np.frombuffer(source.read_bytes(), np.uint8), return_inverse=True)
    for cell in (nn.RNN, nn.LSTM):
        torch.manual_seed(0)
        module, rng = Predictor(cell, len(letters)), np.random.default_rng(0)
        trainer, optimizer = open_trainer(module), torch.optim.AdamW(module.parameters(), RATE)
        for step in range(STEPS + 1):
            starts = rng.integers(len(text) - LENGTH, size=[BATCH_SIZE, 1])
            given, following = (text[starts + np.arange(LENGTH) + shift] for shift in (0, 1))
            ours = trainer.step({"text": given}, following)

            optimizer.zero_grad()
            theirs = nn.functional.cross_entropy(
                module(torch.tensor(given)).mT, torch.tensor(following)
            )
            theirs.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(module.parameters(), CLIP_NORM)
            optimizer.step()
            if step % 15 == 0:
                print(
                    f"{cell.__name__:4} step {step:3}: "
                    f"Syclone {ours:.4f}, PyTorch {theirs.item():.4f}"
                )


if __name__ == "__main__":
    main()
