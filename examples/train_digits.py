"""Traces a small CNN, and trains it on scikit-learn's handwritten digits.

The digits are the test set of "Optical Recognition of Handwritten Digits" by E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository (CC BY 4.0).
"""

import math

import numpy as np
from sklearn.datasets import load_digits

import syclone
from syclone import ops

EPOCHS, BATCH_SIZE, HELD_OUT = 15, 32, 360

rng = np.random.default_rng(0)


def weight(name: str, *shape: int) -> ops.Value:
    """Its first axis is the outputs'."""
    return ops.weight(name, np.float32(rng.normal(0, (2 / math.prod(shape[1:])) ** 0.5, shape)))


def network(images: ops.Value) -> ops.Value:
    x = ops.relu(ops.conv(images, weight("conv1", 16, 1, 3, 3), pads=[1] * 4))
    x = ops.relu(ops.conv(x, weight("conv2", 32, 16, 3, 3), pads=[1] * 4))
    x = ops.max_pool(x, kernel_shape=[2, 2], strides=[2, 2])
    logits: ops.Value = ops.flatten(x) @ weight("head", 10, 32 * 4 * 4).T
    return logits


def main() -> None:
    digits = load_digits()
    training, held_out = (
        {"images": digits.images[part, None] / 16, "labels": digits.target[part]}
        for part in np.split(rng.permutation(len(digits.target)), [-HELD_OUT])
    )
    trainer = syclone.Trainer(
        syclone.trace(network, images=("float32", ["n", 1, 8, 8])),
        optimizer=syclone.AdamW(lr=1e-2),
        schedule=syclone.CosineSchedule(EPOCHS * math.ceil(len(training["labels"]) / BATCH_SIZE)),
    )
    syclone.fit(trainer, training, EPOCHS, BATCH_SIZE)
    score = syclone.validate(trainer, held_out)
    print(f"accuracy on {HELD_OUT} held-out digits: {score.accuracy:.1%}, on {trainer.device}")


if __name__ == "__main__":
    main()
