"""Operators that sort, scan and scatter, and those whose output's shape depends on data."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle


@pytest.mark.parametrize("seed", range(20))
def test_ranking_and_running_sums(check, seed):
    draw, net = Draw(seed), Net()
    shape = draw.shape(1)
    axis = draw.integer(0, len(shape) - 1)
    x = net.input(draw.array(shape, draw.choice("float32", "float64", "int32", "int64")))
    check(
        net,
        *net.TopK(
            x, [draw.integer(1, shape[axis])], axis=axis, largest=int(draw.flag()), outputs=2
        ),
        net.ArgMax(x, axis=axis, select_last_index=int(draw.flag()), keepdims=int(draw.flag())),
        net.CumSum(
            x, net.input(np.int64(axis)), exclusive=int(draw.flag()), reverse=int(draw.flag())
        ),
    )


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("seed", range(3))
def test_scatter_with_repeated_indices(check, reduction, seed):
    draw, net = Draw(seed), Net()
    data, rows, updates = draw.array([4, 5, 6]), draw.rng.integers(-4, 4, 9), draw.array([9, 5, 6])
    expected = data.copy()
    fold = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}.get(reduction)
    for row, update in zip(rows, updates, strict=True):
        expected[row] = fold(expected[row], update) if fold else update
    x, spread = net.input(data), np.broadcast_to(rows[:, None, None], updates.shape)
    by_tuples = net.ScatterND(x, net.input(rows[:, None]), updates, reduction=reduction)
    check(
        net,
        by_tuples,
        net.ScatterElements(x, net.input(spread), updates, reduction=reduction),
        expected=[expected] * 2,
    )


@pytest.mark.parametrize("seed", range(10))
def test_unique(check, seed):
    draw, net = Draw(seed), Net()
    x = net.input(draw.rng.integers(0, 2 + seed % 3, [9, 2]).astype(draw.choice("f", "int64")))
    check(net, *net.Unique(x, sorted=int(draw.flag()), outputs=4, **draw.choice({}, {"axis": 0})))


@pytest.mark.parametrize("seed", range(8))
def test_non_max_suppression(check, seed):
    draw, net = Draw(seed), Net()
    boxes, scores = net.input(np.abs(draw.array([2, 40, 4]))), net.input(draw.array([2, 3, 40]))
    limits = [draw.choice(0, 4, 100)], np.array([0.2], "f"), *[np.array([0.1], "f")] * draw.flag()
    check(net, net.NonMaxSuppression(boxes, scores, *limits, center_point_box=int(draw.flag())))


def test_shapes_that_depend_on_data_change_from_run_to_run(device):
    draw, net = Draw(0), Net()
    x = net.input(draw.array([1, 8]), ["rows", 8])
    picked = net.Compress(x, net.Greater(net.ReduceSum(x, [1], keepdims=0), np.float32(1)), axis=0)
    places = net.NonZero(net.Relu(net.MatMul(picked, draw.array([8, 8]))))
    steps = net.Range(
        np.int64(0),
        net.ReduceSum(net.Cast(net.Greater(x, np.float32(2)), to=7), keepdims=0),
        np.int64(1),
    )
    model = net.model(places, net.Concat(picked, x, axis=0), steps, net.Shape(places))
    session = syclone.Session(model, device)
    for _ in range(100):
        feeds = {"x0": draw.array([draw.integer(1, 6), 8])}
        for actual, expected in zip(session.run(None, feeds), oracle(model, feeds), strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize(
    "equation",
    [
        "bij,bjk->bki",
        "...ij,...j->...i",
        "ii->i",
        "ij,jk,kl",
        "ij,kl->lijk",
        "i,i",
        "bij,bji->b",
        "ij->",
    ],
)
def test_einsum(check, equation):
    draw, net = Draw(0), Net()
    terms = equation.partition("->")[0].replace("...", "xy").split(",")
    arrays = [draw.array([2 + ord(label) % 4 for label in term]) for term in terms]
    check(
        net,
        net.Einsum(*map(net.input, arrays), equation=equation),
        expected=[np.asarray(np.einsum(equation, *arrays))],
        tolerance=2e-5,
    )


def test_random_numbers(device):
    net = Net()
    model = net.model(
        net.RandomUniform(shape=[50000], low=2.0, high=4.0, seed=1.0),
        net.RandomNormal(shape=[50000], mean=1.0, scale=3.0, seed=1.0),
        net.Bernoulli(np.full(50000, 0.3, "f"), seed=2.0),
        net.Multinomial(np.log([[0.2, 0.8]]).astype("f"), sample_size=50000, seed=3.0),
        net.Dropout(np.ones(50000, "f"), np.float32(0.75), np.True_, seed=4),
    )
    session = syclone.Session(model, device)
    runs = [session.run(None, {}) for _ in range(3)]
    moments = [(3, 3**-0.5), (1, 3), (0.3, 0.21**0.5), (0.8, 0.4), (1, 3**0.5)]
    np.testing.assert_allclose([(y.mean(), y.std()) for y in runs[0]], moments, rtol=0.04)
    assert abs(np.corrcoef([run[0] for run in runs])[[0, 1], [1, 2]]).max() < 0.02
    np.testing.assert_array_equal(syclone.Session(model, device).run(None, {})[0], runs[0][0])
