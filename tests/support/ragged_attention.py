"""Attention over sequences of several lengths, and what it should give."""

import numpy as np


def add_attention(net, draw, seed, *, batch, heads, groups, queries, keys, softcap=0.0, rise=0):
    """Gives the result's name and its value in float64. Past a sequence's end lie NaNs.

    Scores grow along the keys in proportion to `rise`.
    """
    depth = draw.choice(24, 64, 72, 128)
    q, k, v = (
        draw.eighths([batch, *size, depth]) for size in ([heads, queries], *[[groups, keys]] * 2)
    )
    q[..., 0], k[..., 0] = rise, np.arange(keys) // 16
    is_causal, has_ends = seed % 2 == 1, seed % 4 > 1
    ends = draw.rng.integers(queries, keys + 1, batch) if has_ends else np.full(batch, keys)
    seen = np.arange(keys) < ends.reshape(-1, 1, 1, 1)
    given = [np.where(seen.mT, x, np.float32(np.nan)) for x in (k, v)]
    if is_causal:
        starts = (ends - queries).reshape(-1, 1, 1, 1) * has_ends
        seen = seen & (np.arange(keys) <= starts + np.arange(queries)[:, None])
    bias = draw.eighths(draw.choice([batch, 1, 1, keys], [queries, keys])) * (seed % 3 == 0)
    inputs = [*map(net.input, (q, *given)), net.input(bias) if bias.any() else "", "", ""]
    y = net.Attention(
        *inputs, net.input(ends) if has_ends else "", is_causal=is_causal, softcap=softcap
    )

    scores = np.float64(q) @ k.repeat(heads // groups, 1).mT / depth**0.5
    scores = (softcap * np.tanh(scores / softcap) if softcap else scores) + bias
    scores = np.where(seen, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return y, weights / weights.sum(-1, keepdims=True) @ v.repeat(heads // groups, 1)
