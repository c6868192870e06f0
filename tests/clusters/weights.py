"""Run as a program, trains a network on however many ranks were started, and saves each one's."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

import syclone
from syclone import ops


def train():
    rng = np.random.default_rng(0)

    def weight(name, *shape):
        return ops.weight(name, np.float32(rng.standard_normal(shape) / np.sqrt(shape[0])))

    def model(x):  # The second matrix fills a bucket of its own.
        hidden = ops.tanh(x @ weight("a", 4, 1100)) @ weight("b", 1100, 1000)
        return ops.tanh(hidden) @ weight("c", 1000, 3)

    graph = syclone.trace(model, x=("float32", ["n", 4]))
    trainer = syclone.Trainer(graph, optimizer=syclone.SGD(0.01, 0.9), device="cpu")
    x = rng.standard_normal((23, 4), np.float32)
    syclone.fit(trainer, {"x": x, "labels": x[:, :3].argmax(1)}, 2, 7, progress=False)
    name = f"{trainer.rank} of {trainer.ranks}"
    np.savez(name, **trainer.weights())
    Path(f"{name}.host").write_text(socket.gethostname())


def train_alone(folder):
    subprocess.run([sys.executable, __file__], cwd=folder, check=True)
    return dict(np.load(folder / "0 of 1.npz"))


def assert_all_have(expected, folder, ranks):
    """Only the order of a batch's sum differs, which moves a weight by a few roundings."""
    first, *others = (dict(np.load(folder / f"{rank} of {ranks}.npz")) for rank in range(ranks))
    assert set(first) == set(expected) == {"a", "b", "c"}
    for name, value in expected.items():
        np.testing.assert_allclose(first[name], value, rtol=1e-6, atol=1e-7)
    np.testing.assert_equal(others, [first] * (ranks - 1))


if __name__ == "__main__":
    train()
