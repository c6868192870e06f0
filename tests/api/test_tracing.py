"""Traced values against NumPy: the same types, shapes and elements, or an error from both."""

import operator

import numpy as np
import onnxruntime
import pytest

import syclone
from syclone import ops

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64".split()
BINARY = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift".split()
BINARY += "eq ne lt le gt ge".split()
NUMBERS = [0, 1, 2, 3, -1, -7, 300, 2**40, 2**63, True, False, 0.5, -2.5, 0.1, 2.0, float("inf")]


def draw(rng, dtype, shape):
    """Small numbers, and the type's extremes."""
    pool = [0, 1, 2, 3, 5, 7]
    if "int" in dtype:
        limits = np.iinfo(dtype)
        pool += [limits.max, limits.max - 1, *([limits.min, -1, -2, -7] if limits.min else [])]
    elif "float" in dtype:
        pool += [-1, -7, 0.1, -0.3, 2.5, 1000.5, np.inf, -np.inf, np.nan]
    return rng.choice(np.array(pool, dtype), shape)


def run(function, feeds, device="cpu", specs=None):
    graph = syclone.trace(function, **(specs or feeds))
    return syclone.Session(graph, device).run(None, feeds)[0]


def check(function, feeds, device="cpu", specs=None, ulps=0, note=""):
    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(function(**feeds))
    except (TypeError, ValueError, OverflowError, IndexError):
        with pytest.raises(syclone.Error):
            run(function, feeds, device, specs)
        return
    found = run(function, feeds, device, specs)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.kind == "f":
        limits = np.finfo(expected.dtype)
        np.testing.assert_allclose(found, expected, ulps * limits.eps, limits.tiny, err_msg=note)
    else:
        np.testing.assert_array_equal(found, expected, note)


@pytest.mark.parametrize("name", BINARY)
def test_operators(name, device):
    rng, function = np.random.default_rng(BINARY.index(name)), getattr(operator, name)
    for _ in range(120 if device == "cpu" else 25):
        left, right = rng.choice(TYPES, 2)
        right = left if rng.random() < 0.3 else right
        a, b = draw(rng, left, [6, 6]), draw(rng, right, [6])
        if name == "matmul":  # Sums of extremes depend on their order.
            a, b = (rng.integers(0, 12, x.shape).astype(x.dtype) for x in (a, b))
        elif name == "pow" and "int" in right and rng.random() < 0.8:
            b = b % b.dtype.type(5)
        kind = rng.choice(["traced", "array", "list", "scalar", "number"])
        number = NUMBERS[rng.integers(len(NUMBERS))]
        other = {"array": b, "list": b.tolist(), "scalar": b[0], "number": number}.get(kind)
        order = -1 if rng.random() < 0.4 else 1
        if name == "pow" and kind in ("number", "scalar") and order == 1:
            a = np.where(a == -np.inf, a[:1] != 0, a)  # NumPy takes the root for a power of 0.5.
            if left == "bool":  # And for a power of 2 the square, which has another type.
                continue

        def traced(a, b, other=other, order=order):
            return function(*(a, b if other is None else other)[::order])

        # A power's error grows with its exponent; GPUs may also be 2.5 ulp off in a quotient.
        ulps = 16 if name == "pow" else 3 * (name == "truediv")
        check(traced, {"a": a, "b": b}, device, ulps=ulps, note=f"{a!r} {b!r} {other!r} {order}")


@pytest.mark.parametrize("dtype", TYPES)
def test_unary_operators_and_reductions(dtype):
    rng = np.random.default_rng(0)
    for function in (operator.neg, operator.pos, operator.abs, operator.invert):
        check(lambda x, function=function: function(x), {"x": draw(rng, dtype, [40])})
    x = rng.integers(0, 120, [5, 7]).astype(dtype)
    for name in ("sum", "mean"):
        found = run(lambda x, name=name: getattr(ops, name)(x, np.int64(1)), {"x": x})
        expected = getattr(np, name)(x, 1)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, 1e-3 if dtype == "float16" else 1e-6)


def draw_key(rng, shape, feeds):
    """Gives a function of the feeds, to which it adds the indices that are traced."""

    def either(array):
        if rng.random() < 0.4:
            feeds[name := f"i{len(feeds)}"] = array
            return lambda given: given[name]
        constant = array.tolist() if rng.random() < 0.5 else array
        return lambda _: constant

    def bound():
        return None if rng.random() < 0.3 else int(rng.integers(-7, 8))

    parts, axis, has_ellipsis = [], 0, False
    while axis < len(shape) and rng.random() < 0.9:
        kind, size = rng.choice([*"iissaaamn.b"]), shape[axis]
        if kind == "i" or kind == "a":
            sizes = [[], [2], [1], [3, 1], [1, 2]][0 if kind == "i" else rng.integers(1, 5)]
            dtype = rng.choice(["int64", "int32", "int8"])
            parts.append(either(np.array(rng.integers(-size, size, sizes), dtype)))
            axis += 1
        elif kind == "s":
            part = slice(bound(), bound(), [None, 1, 2, -1, -2, -3][rng.integers(6)])
            parts.append(lambda _, part=part: part)
            axis += 1
        elif kind == "m":
            mask = np.zeros(shape[axis : axis + rng.integers(1, 3)], bool)
            mask.flat[rng.choice(mask.size, 2, replace=False)] = True
            parts.append(either(mask))
            axis += mask.ndim
        elif kind == "b":
            parts.append(either(np.array(True)))
        elif kind == "n":
            parts.append(lambda _: None)
        elif not has_ellipsis:
            parts.append(lambda _: ...)
            has_ellipsis, axis = True, axis + rng.integers(0, len(shape) - axis)
    return lambda given: tuple(part(given) for part in parts[:5])


@pytest.mark.parametrize("seed", range(4))
def test_indexing(seed, device):
    rng = np.random.default_rng(seed)
    for _ in range(200 if device == "cpu" else 25):
        shape = tuple(rng.integers(2, 6, rng.integers(1, 5)))
        feeds = {"x": np.arange(np.prod(shape), dtype="f").reshape(shape)}
        key = draw_key(rng, shape, feeds)
        sizes = [size if rng.random() < 0.6 else f"n{axis}" for axis, size in enumerate(shape)]
        specs = feeds | {"x": ("float32", sizes)}
        note = f"{sizes} {shape} {key(feeds)}"
        check(lambda x, key=key, **given: x[key(given)], feeds, device, specs, note=note)


@pytest.mark.parametrize(
    "key",
    [
        *(3, -4, [0, 3], 0.5, [0.5], "a", (0, 0, 0), (..., ...), ([0, 1], [0, 1, 2])),
        *([True, False], slice(None, None, 0), slice(0.5), [], False, range(2), ((0, 1), 1)),
        *(slice(-9, None, -1), slice(10**30), np.zeros([3, 4], bool), np.uint64([2])),
    ],
    ids=repr,
)
@pytest.mark.parametrize("rows", [3, "n"])
def test_odd_indices(key, rows):
    check(lambda x: x[key], {"x": np.arange(12).reshape(3, 4)}, specs={"x": ("int64", [rows, 4])})


def test_slices_by_traced_bounds():
    for start in range(-6, 7):
        feeds = {"x": np.arange(4), "i": np.array(start)}
        check(lambda x, i: x[i : i + 2], feeds)
        check(lambda x, i: x[i::-1], feeds)


def test_saved_graphs_are_standard():
    def function(x, k):
        return (x[0, :, [2, 0]] % -1.5 + k // 2 + k / 4)[:, ::-1][x[0, 0, :2] > 0]

    feeds = {"x": np.arange(24.0).reshape(2, 3, 4), "k": np.array([-3, 0, 5])}
    session = onnxruntime.InferenceSession(bytes(syclone.trace(function, **feeds)))
    np.testing.assert_array_equal(session.run(None, feeds)[0], function(**feeds))


def test_a_number_is_not_wrapped_into_an_operands_type():
    with pytest.raises(syclone.Error, match="300 is out of the range of uint8"):
        syclone.trace(lambda x: ops.maximum(x, 300), x=("uint8", [1]))
