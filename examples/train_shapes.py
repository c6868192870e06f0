"""Trains examples/shapes.onnx, the model that `make run` uses where there is no hub."""

from pathlib import Path

import numpy as np
import shapes
import torch
from torch import nn

STEPS = 400


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def batch(size: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    kinds = rng.integers(len(shapes.NAMES), size=size)
    return torch.from_numpy(shapes.draw(kinds, rng)), torch.from_numpy(kinds)


def main() -> None:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(shapes.NAMES)))
    model = nn.Sequential(block(1, 8), block(8, 16), block(16, 32), head)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(STEPS):
        images, kinds = batch(64, rng)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), kinds))
        optimizer.step()

    images, kinds = batch(2000, rng)
    print(
        f"accuracy on new drawings: {(model.eval()(images).argmax(1) == kinds).float().mean():.1%}"
    )
    torch.onnx.export(
        model,
        (images[:1],),
        Path(__file__).with_name("shapes.onnx"),
        input_names=["images"],
        output_names=["scores"],
        dynamic_axes={"images": {0: "batch"}, "scores": {0: "batch"}},
        dynamo=False,
    )


if __name__ == "__main__":
    main()
