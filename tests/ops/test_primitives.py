"""Sorts, scans, compactions, gathers and scatters, at sizes that reach each of their methods."""

import itertools

import numpy as np
import pytest

from networks import Draw, Net

TYPES = ["float32", "float64", "float16", "int32", "int64", "uint8"]


def awkward(draw, shape, dtype):
    """With many ties, and every special value of its type."""
    x = draw.array(shape, dtype)
    if x.dtype.kind == "f":
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    is_special = draw.rng.random(shape) < draw.choice(0, 0.01, 0.5)
    return np.where(is_special, draw.rng.choice(special, shape), x)


@pytest.mark.parametrize("seed", range(36))
def test_top_k_is_stable(check, seed):
    draw, net = Draw(seed), Net()
    length = [5, 64, 129, 300, 1500, 9000][seed // 6]
    x = awkward(draw, [draw.choice(1, 7), length], TYPES[seed % 6])
    if draw.flag():
        x = np.sort(x)
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NaN is largest.
    outputs, expected = [], []
    for largest, k in ((1, 1), (0, min(length, 20)), (1, length // 5), (draw.flag(), length)):
        outputs += net.TopK(net.input(x), [k], largest=int(largest), outputs=2)
        order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
        expected += [np.take_along_axis(x, order, 1), order]
    check(net, *outputs, expected=expected)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint32", "uint64"])
def test_top_k_of_a_row_of_many_tiles(check, dtype):
    net, x = Net(), awkward(Draw(1), [140_001], dtype)
    order = np.argsort(x, kind="stable")
    outputs = [net.TopK(net.input(x), [k], largest=0, outputs=2)[1] for k in (200, 5000)]
    check(net, *outputs, expected=[order[:200], order[:5000]])


@pytest.mark.parametrize("seed", range(24))
def test_positions_of_extremes(check, seed):
    draw, net = Draw(seed), Net()
    shape = [[3, 1000], [700, 3], [2, 21, 300], [2, 20_011]][seed // 6]
    x = awkward(draw, shape, TYPES[seed % 6])
    given, outputs, expected = net.input(x), [], []
    for axis, (name, find) in itertools.product((0, 1), (("Max", np.argmax), ("Min", np.argmin))):
        for last in (0, 1):
            node = getattr(net, f"Arg{name}")
            outputs.append(node(given, axis=axis, keepdims=0, select_last_index=last))
        expected += [find(x, axis), x.shape[axis] - 1 - find(np.flip(x, axis), axis)]
    check(net, *outputs, expected=expected)


@pytest.mark.parametrize("shape", [[5, 20_011], [700, 3], [2, 300, 270]])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_scans_and_folds_of_whole_numbers_are_exact(check, shape, dtype):
    net, x = Net(), Draw(0).array(shape, "int8").astype(dtype)
    given, outputs, expected = net.input(x), [], []
    for axis in (0, 1):
        outputs.append(net.CumSum(given, np.int64(axis)))
        outputs.append(net.CumSum(given, np.int64(axis), exclusive=1, reverse=1))
        sums = x.cumsum(axis, dtype)
        expected += [sums, x.sum(axis, dtype, keepdims=True) - sums]
    for axes in ([0], [1], [0, x.ndim - 1]):
        outputs += [net.ReduceSum(given, axes, keepdims=0), net.ReduceMin(given, axes, keepdims=0)]
        expected += [np.asarray(x.sum(tuple(axes), dtype)), np.asarray(x.min(tuple(axes)))]
    check(net, *outputs, expected=expected, tolerance=1e-30)


@pytest.mark.parametrize("shape", [[3, 20_000], [3000, 5]])
def test_a_running_product_is_finite_where_that_of_a_part_is_not(check, shape):
    axis = int(np.argmax(shape))
    x = np.empty(shape, "float32")
    steps = np.moveaxis(x, axis, 0)
    steps[:, 0] = np.resize(np.float32([2.0**-120, 2.0**120, 2.0**120, 2.0**-120]), len(steps))
    steps[:, 1:] = 1000
    steps[0, 1:] = 0
    net = Net(26)
    expected = np.float32(np.cumprod(np.float64(x), axis))
    check(net, net.CumProd(net.input(x), np.int64(axis)), expected=[expected], magnitude=0)


#: Few long lines and many short ones, adjacent or interleaved. They run along the second axis.
LINES = [[3, 20_011], [700, 5], [400, 32], [2, 21, 300], [2, 3000, 6]]


@pytest.mark.parametrize("shape", LINES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_softmax_along_lines(check, shape, dtype):
    net, x = Net(), Draw(0).array(shape, dtype) * 3
    x[0, : shape[1] * 3 // 4] = -np.inf
    shifted = np.float64(x) - x.max(1, keepdims=True)
    logarithms = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    outputs = net.Softmax(net.input(x), axis=1), net.LogSoftmax(net.input(x), axis=1)
    check(net, *outputs, expected=[np.exp(logarithms).astype(dtype), logarithms.astype(dtype)])


@pytest.mark.parametrize("shape", LINES)
@pytest.mark.parametrize("mean", [0, 1e4])
def test_layer_norm_along_lines(check, shape, mean):
    draw, net = Draw(0), Net()
    x, scale, bias = draw.array(shape) + np.float32(mean), *draw.array([2, shape[1]])
    x[1] = mean + 0.1
    order = [0, *range(2, x.ndim), 1]
    y = net.LayerNormalization(net.Transpose(net.input(x), perm=order), scale, bias)
    lines = np.float64(x.transpose(order))
    centred = lines - lines.mean(-1, keepdims=True)
    expected = centred / np.sqrt(lines.var(-1, keepdims=True) + 1e-5) * scale + bias
    check(net, y, expected=[np.float32(expected)])


@pytest.mark.parametrize("dtype", TYPES)
def test_programs_over_broadcast_and_strided_operands(check, dtype):
    draw, net = Draw(0), Net()
    a, b, c = (draw.array(shape, dtype) for shape in ([37, 5, 67], [67, 1, 37], [5, 1]))
    turned = net.Transpose(net.input(b), perm=[2, 1, 0])
    larger = net.Max(net.input(a), turned)
    y = net.Where(net.Less(larger, net.input(c)), net.Sub(turned, larger), larger)
    expected = np.maximum(a, b.T)
    check(net, y, expected=[np.where(expected < c, b.T - expected, expected)])


@pytest.mark.parametrize("shape", [[0], [1], [64], [65], [3, 0, 2], [37, 501], [3, 5, 7, 211]])
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_non_zero(check, shape, share):
    net, x = Net(), Draw(0).rng.random(shape) < share
    y = net.NonZero(net.input(x, [*"abcd"[: x.ndim]]))
    check(net, y, expected=[np.array(x.nonzero())])


@pytest.mark.parametrize("high", [3, 1000, 2**62])
def test_unique(check, high):
    net, x = Net(), Draw(0).rng.integers(-high, high, 5000)
    check(net, *net.Unique(net.input(x), outputs=4), expected=np.unique(x, True, True, True))


FOLDS = {
    "none": lambda _, x: x,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@pytest.mark.parametrize("reduction", FOLDS)
@pytest.mark.parametrize("seed", range(8))
def test_repeated_indices_fold_in_their_order(check, reduction, seed):
    """Floats that are added in another order would give other bits."""
    draw, net = Draw(seed), Net()
    dtype = ["float32", "int64", "float64", "int32"][seed % 4]
    columns = draw.choice(1, 3, 24, 70)
    x = draw.array([2, 40, columns], dtype)
    rows = draw.rng.integers([-2, -40], [2, 40], [500, 2])
    places = draw.rng.integers(-40, 40, [2, 150, draw.integer(1, columns)], draw.choice("i", "l"))
    outputs, expected = [], []
    for node, indices, shape in (
        (net.ScatterND, rows, [500, columns]),
        (net.ScatterElements, places, places.shape),
    ):
        updates, y = draw.array(shape, dtype), x.copy()
        options = {} if indices is rows else {"axis": 1}
        outputs.append(node(*map(net.input, (x, indices, updates)), reduction=reduction, **options))
        for at in np.ndindex(*shape):
            to = (*rows[at[0]], at[1]) if indices is rows else (at[0], places[at], at[2])
            y[to] = FOLDS[reduction](y[to], updates[at])
        expected.append(y)
    check(net, *outputs, expected=expected, tolerance=1e-30)


@pytest.mark.parametrize("reduction", ["add", "max", "min"])
def test_a_scatter_of_many_terms_passes_nans_on(check, reduction):
    draw, net = Draw(2), Net()
    x, terms = draw.array([700]), draw.array([9000])
    x[::50], terms[::500] = -np.nan, np.nan
    places, expected = draw.rng.integers(0, 700, 9000), x.copy()
    with np.errstate(invalid="ignore"):
        FOLDS[reduction].at(expected, places, terms)
    y = net.ScatterElements(*map(net.input, (x, places, terms)), reduction=reduction)
    check(net, y, expected=[expected], tolerance=1e-30)


@pytest.mark.parametrize("seed", range(12))
def test_gathers(check, seed):
    draw, net = Draw(seed), Net()
    x = draw.array([3, 300, draw.choice(1, 2, 3, 40)], TYPES[seed % 6])
    scattered = draw.rng.integers(-300, 300, 5000, draw.choice("i", "l"))
    outputs, expected = [], []
    for indices in (scattered, np.sort(scattered % 300)):
        outputs.append(net.Gather(net.input(x), net.input(indices), axis=1))
        expected.append(x[:, indices])
    each = draw.rng.integers(-300, 300, [3, 1700, x.shape[2]])
    outputs.append(net.GatherElements(net.input(x), net.input(each), axis=1))
    check(net, *outputs, expected=[*expected, np.take_along_axis(x, each, 1)])


@pytest.mark.parametrize("seed", range(8))
def test_suppression_of_many_boxes(check, seed):
    draw, net = Draw(seed), Net()
    count = [100, 700][seed // 4]
    corners = draw.rng.integers(0, 60, [2, count, 2])
    boxes = np.float32(
        np.concatenate([corners, corners + draw.rng.integers(0, 25, corners.shape)], -1)
    )
    scores = np.float32(draw.rng.integers(0, 200, [2, 3, count]))
    limit = np.int64([[70, 2**63 - 1][seed // 2 % 2]])
    settings = [net.input(limit) if draw.flag() else limit, np.float32([0.31]), np.float32([99])]
    check(
        net, net.NonMaxSuppression(net.input(boxes), net.input(scores), *settings[: 2 + seed % 2])
    )


def test_a_score_that_is_not_a_number_hides_no_other(check):
    net = Net()
    boxes = net.input(np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]))
    scores = net.input(np.float32([[[np.nan, 0.9]]]))
    y = net.NonMaxSuppression(boxes, scores, [5], np.float32([0.5]), np.float32([0.1]))
    check(net, y, expected=[np.array([[0, 0, 1]])])


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("seed", range(6))
def test_borders_of_any_width(check, mode, seed):
    draw, net = Draw(seed), Net()
    x = draw.array(draw.shape(1, 3), TYPES[seed])
    pads = [draw.choice(0, 1, 2, 23) for _ in range(2 * x.ndim)]
    expected = np.pad(x, np.reshape(pads, [2, -1]).T, mode)
    check(net, net.Pad(net.input(x), pads, mode=mode), expected=[expected])


@pytest.mark.parametrize("dtype", TYPES)
def test_transposes_of_every_width(check, dtype):
    draw, net = Draw(0), Net()
    arrays = [
        draw.array([2, *shape], dtype) for shape in ([3, 4200], [4200, 3], [67, 130], [2, 99])
    ]
    outputs = [net.Transpose(net.input(x), perm=[0, 2, 1]) for x in arrays]
    check(net, *outputs, expected=[x.mT for x in arrays])


@pytest.mark.parametrize("seed", range(12))
def test_col2im(check, seed):
    draw, net = Draw(seed), Net()
    rank = seed % 3 + 1
    image, block = (
        np.array([*draw.integers(5, 8, rank - 1), 40]),
        np.array(draw.integers(1, 3, rank)),
    )
    strides, dilations = (np.array(draw.integers(1, 2, rank)) for _ in range(2))
    pads = np.array(draw.integers(0, 2, 2 * rank))
    padded = image + pads[:rank] + pads[rank:]
    windows = (padded - (block - 1) * dilations - 1) // strides + 1
    x, y = draw.eighths([2, 3, *block, *windows]), np.zeros([2, 3, *padded], "f")
    for tap in np.ndindex(*block):
        start = tap * dilations
        y[..., *map(slice, start, start + windows * strides, strides)] += x[:, :, *tap]
    options = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    result = net.Col2Im(net.input(x.reshape(2, -1, windows.prod())), image, block, **options)
    check(net, result, expected=[y[..., *map(slice, pads[:rank], pads[:rank] + image)]])
