"""Which pixel a nearest Resize takes, and other indices that float arithmetic could move."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import syclone
from gradients import differentiate, run_gradients
from networks import Draw, Net, oracle

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
#: Of a position, the scale, and the sizes before and after.
MAPPINGS = {
    "asymmetric": lambda i, s, n, m: i / s,
    "half_pixel": lambda i, s, n, m: (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, s, n, m: (i + HALF) / s - HALF if m > 1 else 0,
    "half_pixel_symmetric": lambda i, s, n, m: n * HALF * (1 - m / (n * s)) + (i + HALF) / s - HALF,
    "tf_half_pixel_for_nn": lambda i, s, n, m: (i + HALF) / s if s != 1 else i,
    "align_corners": lambda i, s, n, m: Fraction(i * (n - 1), max(m - 1, 1)),
    "tf_crop_and_resize": lambda i, s, n, m: (n - 1) * (Fraction(i, m - 1) if m > 1 else HALF),
}
MODES = list(itertools.product(MAPPINGS, ROUNDINGS))
PAIRS = [(20, 60), (224, 64), (100, 60), (56, 64), (20, 12), (14, 46), (7, 7), (9, 1), (1, 5)]


def exact_pixels(mapping, rounding, before, after, scale=None):
    scale = scale or Fraction(after, before)
    places = (MAPPINGS[mapping](i, scale, before, after) for i in range(after))
    return np.clip([ROUNDINGS[rounding](x) for x in places], 0, before - 1)


def resize(net, x, scales, sizes, mapping, rounding, **attributes):
    region = np.float32([0, 1]) if mapping == "tf_crop_and_resize" else ""
    options = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    return net.Resize(x, region, scales, sizes, **options, **attributes)


def ramp(size):
    return np.arange(size, dtype="f")


def test_nearest_to_any_size(device):
    net = Net()
    x, sizes = net.input(ramp(1), ["n"], "x"), net.input([1], name="sizes")
    model = net.model(*(resize(net, x, "", sizes, *mode) for mode in MODES))
    session = syclone.Session(model, device)
    for before, after in PAIRS + Draw(0).rng.integers(1, 100, [12, 2]).tolist():
        results = session.run(None, {"x": ramp(before), "sizes": np.int64([after])})
        for mode, y in zip(MODES, results, strict=True):
            np.testing.assert_array_equal(y, exact_pixels(*mode, before, after), str(mode))


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("before", "after"), PAIRS[:6])
def test_gradients_and_exports_take_the_same_pixels(before, after, is_open):
    net = Net()
    x = net.input(ramp(before), ["n" if is_open else before], "x")
    modes = [("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")]
    outputs = [resize(net, x, "", np.int64([after]), *mode) for mode in modes]
    graph, seeded = differentiate(
        net.model(*outputs).SerializeToString(), net.feeds, outputs, ["x"]
    )
    pixels = [exact_pixels(*mode, before, after) for mode in modes]
    seeds = [seeded[f"{name}_grad"] for name in outputs]
    wanted = np.bincount(np.concatenate(pixels), np.concatenate(seeds), before)
    *exported, slope = oracle(bytes(graph), seeded)
    np.testing.assert_array_equal(exported, pixels)
    for found in (slope, *run_gradients(graph, seeded, ["x"])):
        np.testing.assert_allclose(found, wanted, 0, 2e-6)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("scale", [0.3, 0.6, 0.7, 1 / 3, 1.1, 1.5, 3, 10 / 3])
def test_nearest_by_scales(check, scale, is_fixed):
    net = Net()
    x = net.input(ramp(90), [90 if is_fixed else "n"])
    scales = (net.weight if is_fixed else net.input)(np.float32([scale]))
    modes = [mode for mode in MODES if mode[0] != "half_pixel_symmetric"]
    check(net, *(resize(net, x, scales, "", *mode) for mode in modes))


@pytest.mark.parametrize("scale", [0.375, 1.5, 5])
def test_a_scale_that_float32_holds_is_exact(check, scale):
    net, after = Net(), int(21 * scale)
    x = net.input(ramp(21))
    outputs = [resize(net, x, np.float32([scale]), "", *mode) for mode in MODES]
    expected = [np.float32(exact_pixels(*mode, 21, after, Fraction(scale))) for mode in MODES]
    check(net, *outputs, expected=expected)


@pytest.mark.parametrize(("policy", "choose"), [("not_larger", min), ("not_smaller", max)])
def test_keeping_the_aspect_ratio(device, policy, choose):
    net, mode = Net(), ("asymmetric", "floor")
    x, sizes = net.input(np.zeros([1, 1], "f"), ["h", "w"], "x"), net.input([1, 1], name="sizes")
    y = resize(net, x, "", sizes, *mode, keep_aspect_ratio_policy=policy)
    session = syclone.Session(net.model(y), device)
    for shape, sizes in Draw(0).rng.integers(10, 60, [20, 2, 2]).tolist():
        scale = choose(map(Fraction, sizes, shape))
        pixels = [exact_pixels(*mode, n, math.floor(n * scale + HALF), scale) for n in shape]
        image = ramp(math.prod(shape)).reshape(shape)
        (found,) = session.run(None, {"x": image, "sizes": np.int64(sizes)})
        np.testing.assert_array_equal(found, image[np.ix_(*pixels)])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-11)])
@pytest.mark.parametrize("antialias", [False, True])
def test_a_long_axis_is_interpolated_at_the_right_places(check, dtype, tolerance, antialias):
    net, x = Net(), Draw(0).array([1, 1, 1, 9000], dtype)
    wanted = torch.nn.functional.interpolate(
        torch.tensor(x).double(), [1, 2821], mode="bilinear", antialias=antialias
    )
    options = {"mode": "linear", "antialias": int(antialias), "exclude_outside": int(antialias)}
    y = net.Resize(net.input(x), "", "", np.int64(wanted.shape), **options)
    check(net, y, expected=[wanted.numpy().astype(dtype)], tolerance=tolerance)


def test_regions_whose_bins_end_on_pixels(check):
    net = Net()
    x = net.input(Draw(0).array([1, 2, 44, 44]))
    boxes = np.float32([[0, 1, 2, size, size + 1] for size in range(1, 43)])
    outputs = []
    for bins in (3, 6, 7):
        outputs.append(net.MaxRoiPool(x, net.input(boxes), pooled_shape=[bins, bins]))
        regions = (net.input(boxes[:, 1:]), np.zeros(len(boxes), "int64"))
        outputs.append(net.RoiAlign(x, *regions, output_height=bins, output_width=bins))
    check(net, *outputs, tolerance=2e-5)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_between_two_pixels(check, padding, aligned):
    net, x = Net(), ramp(40).reshape(1, 1, 5, 8) + 1
    grid = np.stack(np.meshgrid(*[np.arange(-24, 25, dtype="f") / 8] * 2), -1)[None]
    wanted = torch.nn.functional.grid_sample(
        torch.tensor(x), torch.tensor(grid), "nearest", padding, aligned
    )
    options = {"mode": "nearest", "padding_mode": padding, "align_corners": int(aligned)}
    check(net, net.GridSample(net.input(x), net.input(grid), **options), expected=[wanted.numpy()])


def test_a_mel_filter_starts_on_the_bin_of_its_lower_edge(device):
    net = Net()
    edges = [net.input(np.float32(16 * first)) for first in range(1, 12)]
    settings = [np.int32(number) for number in (4, 511, 8192)]
    outputs = [net.MelWeightMatrix(*settings, edge, np.float32(4000)) for edge in edges]
    results = syclone.Session(net.model(*outputs), device).run(None, net.feeds)
    assert [np.flatnonzero(weights[:, 0])[0] for weights in results] == list(range(2, 13))


def test_the_length_of_a_range(check):
    net = Net()
    whole = [
        np.int16([-30000, 30000, 7000]),
        np.int32([2**31 - 1, -(2**31), -(2**30)]),
        np.int64([0, 2**60 + 1, 2**58]),
        np.int64([5, 4, 3]),
        np.int64([4, 5, -3]),
    ]
    expected = [np.array(range(*bounds), bounds.dtype) for bounds in whole]
    outputs = [
        net.Range(*map(given, bounds)) for given in (net.input, net.weight) for bounds in whole
    ]
    check(net, *outputs, expected=expected * 2)
    net = Net()
    floats = np.float32([[0, 0.3, 0.1], [1, 1.3, 0.1], [0, 2.1, 0.3], [1, 0, -0.1]])
    check(net, *(net.Range(*map(net.input, bounds)) for bounds in floats))
