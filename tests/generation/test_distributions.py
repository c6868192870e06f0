"""What `Generator` draws, against the distributions that NumPy computes."""

import numpy as np
import pytest
from scipy import stats

import syclone
from bigrams import WORDS, decoder
from gradients import DEVICES

LOGITS = np.random.default_rng(0).normal(0, 2, WORDS).astype(np.float32)
SEQUENCES, LENGTH = 32, 96

#: The seeds are fixed. A right sampler with other random numbers fails one time in 100,000.
SIGNIFICANCE = 1e-5


@pytest.fixture(scope="module", params=DEVICES)
def generator(request):
    return syclone.Generator(decoder(np.tile(LOGITS, (WORDS, 1))), request.param)


def penalised(seen, penalty):
    logits = LOGITS.astype(np.float64)
    logits[seen] = np.where(logits[seen] > 0, logits[seen] / penalty, logits[seen] * penalty)
    return logits


def probabilities(logits, temperature, top_k=None, top_p=1):
    order = np.argsort(-logits)[:top_k]
    weights = np.exp((np.float64(logits[order]) - logits.max()) / temperature)
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    return np.bincount(order, weights, WORDS) / weights.sum()


def assert_drawn_from(tokens, expected):
    counts = np.bincount(np.ravel(tokens), minlength=WORDS)
    assert not counts[expected == 0].any()
    # The chi-squared test needs some draws in each class, so rare tokens share one.
    order = np.argsort(expected)
    classes = np.ceil(np.cumsum(expected[order]) * counts.sum() / 30).astype(int)
    seen, due = (np.bincount(classes, x[order]) for x in (counts, expected * counts.sum()))
    assert stats.chisquare(seen[due > 0], due[due > 0]).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1},
        {"temperature": 0.5},
        {"temperature": 3},
        {"temperature": 2, "top_k": 5},
        {"temperature": 1, "top_k": 1000},
        {"temperature": 1, "top_p": 0.6},
        {"temperature": 1.5, "top_k": 20, "top_p": 0.7},
    ],
    ids=str,
)
def test_distribution(generator, settings):
    tokens = generator.generate([[3]] * SEQUENCES, LENGTH, seed=1, **settings)
    expected = probabilities(LOGITS, **settings)
    assert_drawn_from(tokens, expected)
    if np.count_nonzero(expected) <= 20:
        assert set(np.ravel(tokens)) == set(np.flatnonzero(expected))


@pytest.mark.parametrize(
    "settings", [{"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-6}], ids=str
)
def test_the_limits_are_greedy(generator, settings):
    assert generator.generate([3], 8, **{"temperature": 1} | settings) == [LOGITS.argmax()] * 8


def test_the_penalty_counts_each_sequences_prompt_and_output(generator):
    order = np.argsort(-LOGITS).tolist()
    prompts = [order[:1], order[1:4]]
    for prompt, tokens in zip(
        prompts, generator.generate(prompts, 24, repetition_penalty=1.5), strict=True
    ):
        assert tokens == [penalised(prompt + tokens[:at], 1.5).argmax() for at in range(24)]


def test_the_penalty_lowers_negative_logits_too(generator):
    seen = np.argsort(LOGITS)[np.r_[0:120, -4:0]].tolist()
    settings = {"temperature": 4, "repetition_penalty": 3}
    tokens = [generator.generate([seen] * SEQUENCES, 1, seed=x, **settings) for x in range(24)]
    assert_drawn_from(tokens, probabilities(penalised(seen, 3), 4))


def test_seeds(generator):
    def draw(seed):
        return generator.generate([[3], [3]], 24, temperature=2, seed=seed)

    first = draw(7)
    assert first[0] != first[1]
    assert draw(8) != first == draw(7)
    assert draw(None) != draw(None)
    steps = generator.stream([[3], [3]], 24, temperature=2, seed=7)
    assert np.transpose(list(steps)).tolist() == first
