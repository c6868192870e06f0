"""Adding cases: `add` and `add_layer` take a line, and `@cases` makes a seeded family."""

import itertools
from functools import partial

from harness import Case
from networks import Draw, Net

#: By name, functions that make a `Case`. The benchmark gives them a `scale` for the batch.
CASES = {}

#: In a shape given to `add`, the batch: 3, times the scale.
N = "n"


def register(name, make):
    assert name not in CASES, f"there is a case called {name} already"
    CASES[name] = make


def add(name, build, function, *shapes, is_open=False, **options):
    """Adds a case with normally distributed inputs of `shapes`.

    `build(net, *inputs)` gives the output or outputs, and `function` is the same in PyTorch.
    If `is_open`, the model names its axes and declares no sizes. The other options are `Case`'s.
    """

    def make(scale=1):
        draw, net = Draw(0), Net()
        arrays = [draw.array([3 * scale if n == N else n for n in shape]) for shape in shapes]
        inputs = [net.input(x, [*"abcdefgh"[: x.ndim]] if is_open else None) for x in arrays]
        return Case.of(net, build(net, *inputs), function, **options)

    register(name, make)


def add_layer(name, build, function, shape=(N, 4, 8)):
    """Adds an operator of one input: alone, and behind another layer with fixed and open sizes."""
    add(name, build, function, shape)
    behind_tanh = lambda net, x: build(net, net.Tanh(x)), lambda x: function(x.tanh())
    add(f"{name}-tanh", *behind_tanh, shape)
    add(f"{name}-tanh-open", *behind_tanh, shape, is_open=True)


def cases(seeds=1, **choices):
    """Adds a case for each seed and each combination of `choices`.

    The decorated function takes a `Draw`, the scale and one of each choice, and returns a `Case`.
    """

    def decorate(family):
        def make(seed, chosen, scale=1):
            return family(Draw(seed), scale, **chosen)

        for *values, seed in itertools.product(*choices.values(), range(seeds)):
            name = "-".join(map(str, [family.__name__, *values, *[seed] * (seeds > 1)]))
            register(name, partial(make, seed, dict(zip(choices, values, strict=True))))
        return family

    return decorate


def partly_open(net, draw, array):
    """Adds an input with some axes open, and unrelated to all others."""
    return net.input(array, [draw.choice(size, None) for size in array.shape])
