"""Steps whose gradients are not finite, or whose updates could overflow."""

import numpy as np
import pytest

from networks import Draw
from syclone import SGD, AdamW, Error, Trainer, ops, trace


def state_of(trainer, folder):
    trainer.save_checkpoint(folder / "state")
    return (folder / "state").read_bytes()


def own_gradients(sizes, dtype="float32"):
    """A model whose loss is zero, and whose gradients are the squares of its inputs."""

    def model(**inputs):
        terms = [ops.weight(f"w{name}", np.zeros(x.shape, dtype)) for name, x in inputs.items()]
        terms = [ops.sum(w * x * x) for w, x in zip(terms, inputs.values(), strict=True)]
        return {"loss": sum(terms[1:], terms[0])}

    return trace(model, **{f"x{index}": (dtype, [size]) for index, size in enumerate(sizes)})


@pytest.mark.parametrize("optimizer", [SGD(0.1, 0.9), AdamW(0.1)])
@pytest.mark.parametrize("clip_norm", [None, 1])
@pytest.mark.parametrize("accumulate", [1, 3])
def test_a_gradient_that_is_not_finite_changes_nothing(
    device, tmp_path, optimizer, clip_norm, accumulate
):
    def model(x):
        return ops.sqrt(x @ ops.weight("w", np.full([4, 3], 2, "f")))

    graph, draw = trace(model, x=("float32", ["n", 4])), Draw(0)
    options = {"clip_norm": clip_norm, "accumulate": accumulate}
    spoiled, clean = (Trainer(graph, "mse", optimizer, device, **options) for _ in range(2))
    for _ in range(6):
        x, labels = abs(draw.array([5, 4])), draw.array([5, 3])
        before = state_of(spoiled, tmp_path)
        with pytest.raises(Error, match="gradients are not finite"):
            spoiled.step({"x": x * (np.arange(5) > 0)[:, None]}, labels)
        assert state_of(spoiled, tmp_path) == before
        assert spoiled.step({"x": x}, labels) == clean.step({"x": x}, labels)
    assert state_of(spoiled, tmp_path) == state_of(clean, tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"clip_norm": 1}, {"accumulate": 2}])
def test_any_element_of_any_gradient_is_seen(device, dtype, options):
    sizes = [*range(1, 50), 4095, 4096, 4101, 9001]  # More than one launch takes.
    trainer = Trainer(own_gradients(sizes, dtype), "loss", SGD(1), device, **options)
    draw, huge = Draw(0), np.finfo(dtype).max / 4
    for index in (0, 2, 3, 4, 46, 47, 48, 49, 50, 51, 52):
        for position in {0, sizes[index] - 1, draw.integer(0, sizes[index] - 1)}:
            feeds = {f"x{number}": np.ones(size, dtype) for number, size in enumerate(sizes)}
            feeds[f"x{index}"][position] = huge
            with pytest.raises(Error, match="gradients are not finite"):
                trainer.step(feeds)
    assert not any(weight.any() for weight in trainer.weights().values())


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(
    ("optimizer", "gradient"),
    [(SGD(1e10), 1e30), (SGD(0, 1), 1e38), (AdamW(), 1e20), (AdamW(1e30), 1)],
)
def test_an_update_that_would_overflow_fails(device, optimizer, gradient, accumulate):
    trainer = Trainer(own_gradients([5]), "loss", optimizer, device, accumulate=accumulate)
    feeds = {"x0": np.full(5, gradient**0.5, "f")}
    with pytest.raises(Error, match="update could overflow"):
        [trainer.step(feeds) for _ in range(4 * accumulate)]
    assert np.isfinite(trainer.weights()["wx0"]).all()


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("clip_norm", [None, 2])
@pytest.mark.parametrize("size", [1, 1e25, 1e36])
def test_large_gradients_are_no_fault(device, accumulate, clip_norm, size):
    sizes, draw = [3, 5000, 130], Draw(0)
    feeds = {f"x{index}": draw.array([n]) * size**0.5 for index, n in enumerate(sizes)}
    rate = 1 if clip_norm else 1 / size
    options = {"accumulate": accumulate, "clip_norm": clip_norm}
    trainer = Trainer(own_gradients(sizes), "loss", SGD(rate), device, **options)
    for _ in range(accumulate):
        trainer.step(feeds)
    gradients = {f"w{name}": np.float64(x) ** 2 for name, x in feeds.items()}
    scale = clip_norm / np.linalg.norm(np.concatenate([*gradients.values()])) if clip_norm else 1
    for name, weight in trainer.weights().items():
        np.testing.assert_allclose(weight, -rate * scale * gradients[name], 1e-5)


def test_adam_without_epsilon_leaves_a_weight_without_gradient(device):
    trainer = Trainer(own_gradients([2]), "loss", AdamW(0.5, eps=0), device)
    trainer.step({"x0": np.float32([0, 3])})
    np.testing.assert_allclose(trainer.weights()["wx0"], [0, -0.5], 1e-6)


@pytest.mark.parametrize("kind", ["product", "lookup"])
def test_a_large_gradient_is_judged_by_its_terms(device, kind):
    def model(x, ids, scale):
        weight = ops.weight("w", np.zeros([2048, 2048], "f"))
        y = x @ weight if kind == "product" else ops.gather(weight, ids)
        return {"loss": ops.sum(y * scale * scale)}

    graph = trace(model, x=("float32", [2, 2048]), ids=("int64", [2]), scale=("float32", [2, 1]))
    trainer = Trainer(graph, "loss", SGD(1e-30), device)

    def feeds(scale):
        return {"x": np.ones([2, 2048], "f"), "ids": [7, 7], "scale": np.full([2, 1], scale, "f")}

    for scale in (1e30, 1.5e19):  # The terms of the second are finite, and their sum is not.
        with pytest.raises(Error, match="gradients are not finite"):
            trainer.step(feeds(scale))
    trainer.step(feeds(1e15))
    np.testing.assert_allclose(trainer.weights()["w"][7], -2, 1e-6)
    kernels = [kernel.name for kernel in trainer.profile(feeds(1), runs=1).kernels]
    assert sum("Screen" in name for name in kernels) == 2
