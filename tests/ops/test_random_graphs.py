"""Random graphs against PyTorch in float64, element by element.

SYCLONE_TEST_GRAPHS=5000 searches further than CI does.
"""

import os

import pytest

import syclone
from networks import assert_within, run_guarded
from random_graphs import EXTREMES, NON_FINITE, RandomGraph

SEEDS = range(int(os.environ.get("SYCLONE_TEST_GRAPHS", "120")))


@pytest.mark.parametrize("seed", SEEDS)
def test_results(device, seed):
    graph = RandomGraph(seed, (None, EXTREMES, EXTREMES + NON_FINITE * 3)[seed % 3])
    session = syclone.Session(graph.model, device, threads=3)
    found = run_guarded(session, graph.net.feeds, session.run(None, graph.net.feeds))
    for result, (wanted, bound) in zip(found, graph.expect(), strict=True):
        assert_within(result, wanted, bound)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients(device, seed):
    graph = RandomGraph(seed, (None, EXTREMES, EXTREMES)[seed % 3])
    seeds = [graph.draw.array(y.shape) for y in graph.evaluate()]
    feeds = graph.net.feeds | {f"{y}_grad": x for y, x in zip(graph.outputs, seeds, strict=True)}
    gradient = syclone.grad(graph.model, graph.outputs, graph.used)
    session = syclone.Session(gradient, device, threads=3)
    found = run_guarded(session, feeds, session.run(None, feeds))[-len(graph.used) :]
    for result, (wanted, bound) in zip(found, graph.expect(seeds), strict=True):
        assert_within(result, wanted, bound)
