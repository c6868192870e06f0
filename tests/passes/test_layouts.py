"""Reshapes, transposes and concatenations copy only where they must, and keep the results."""

import math
import re

import numpy as np
import pytest

import syclone
from networks import Draw, Net


@pytest.fixture
def kernels():
    return "tuned"


def pointwise(net, draw, x, inputs, outputs):
    return net.Conv(x, draw.array([outputs, inputs, 1, 1]) / inputs**0.5, draw.array([outputs]))


def regroup(draw, shape):
    """Another shape with the same size, whose axes may split, merge or cross the old ones."""
    factors = [f for size in shape for f in {4: (2, 2), 6: (2, 3), 16: (2, 8)}.get(size, (size,))]
    if draw.integer(0, 3) == 0:
        draw.rng.shuffle(factors)
    cuts = sorted(draw.integers(0, len(factors), draw.integer(0, 4)))
    return [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("seed", range(60))
def test_any_sequence_of_views_keeps_the_order_of_elements(check, seed):
    draw, net = Draw(seed), Net()
    shape = [draw.choice(1, 2, 4), draw.choice(3, 6, 16), draw.choice(1, 4, 6), draw.choice(1, 16)]
    x = net.input(draw.array(shape), ["batch", *shape[1:]] if draw.flag() else None)
    y = pointwise(net, draw, x, shape[1], shape[1])
    outputs = []
    for _ in range(6):
        step = draw.choice("reshape", "reshape", "transpose", "transpose", "add")
        if step == "reshape":
            shape = regroup(draw, shape)
            y = net.Reshape(y, [-1, *shape[1:]])
        elif step == "transpose":
            order = draw.rng.permutation(len(shape)).tolist()
            y, shape = net.Transpose(y, perm=order), [shape[axis] for axis in order]
        else:
            y = net.Add(y, net.input(draw.array(draw.choice(shape, draw.broadcastable(shape)))))
            outputs += [y] * draw.flag()
    check(net, *outputs, net.Neg(y))


def test_an_image_that_becomes_tokens_and_back_is_not_copied(check):
    def count_kernels(detours):
        draw, net = Draw(0), Net()
        y = pointwise(net, draw, net.input(draw.array([2, 16, 4, 6])), 16, 16)
        if detours:
            y = net.Transpose(net.Reshape(y, [2, 16, 24]), perm=[0, 2, 1])
        y = net.Gelu(y)
        if detours:
            y = net.Reshape(net.Transpose(y, perm=[0, 2, 1]), [2, 16, 4, 6])
        return len(check(net, pointwise(net, draw, y, 16, 16)))

    assert count_kernels(True) == count_kernels(False)


@pytest.mark.parametrize(
    ("split", "order", "shuffled"),
    [
        ([2, 2, 16, 4, 6], [0, 2, 1, 3, 4], [2, 32, 4, 6]),
        ([2, 8, 2, 2, 4, 6], [0, 1, 4, 2, 5, 3], [2, 8, 8, 12]),
    ],
    ids=["channels", "pixels"],
)
def test_a_shuffle_is_one_copy(check, split, order, shuffled):
    def count_kernels(shuffles):
        draw, net = Draw(0), Net()
        y = pointwise(net, draw, net.input(draw.array([2, 16, 4, 6])), 16, 32)
        if shuffles:
            y = net.Reshape(net.Transpose(net.Reshape(y, split), perm=order), shuffled)
        return len(check(net, pointwise(net, draw, y, shuffled[1] if shuffles else 32, 16)))

    assert count_kernels(True) == count_kernels(False) + 1


def test_a_map_reads_windows_where_they_lie(check):
    draw, net = Draw(0), Net()
    windows = net.Transpose(net.input(draw.array([2, 3, 4, 4, 16])), perm=[0, 2, 1, 3, 4])
    image = net.Reshape(windows, [8, 12, 16])
    assert len(check(net, net.Add(image, net.input(draw.array([8, 12, 16]))))) == 1


@pytest.mark.parametrize("index", [0, 2, -1, -3])
def test_a_known_slice_and_an_empty_pad_are_views(check, index):
    net = Net()
    y = net.Gather(net.input(Draw(0).array([4, 3, 8])), np.array(index), axis=1)
    assert len(check(net, net.Relu(net.Pad(y, [0] * 4)))) == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("growth", [3, 8, 12, 32])
def test_a_dense_block_grows_in_place(check, growth, precision):
    def count_kernels(layers):
        draw, net = Draw(0), Net()
        parts = [pointwise(net, draw, net.input(draw.array([2, 8, 9, 7])), 8, 32)]
        for layer in range(layers):
            inputs = 32 + layer * growth
            filters = draw.array([growth, inputs, 3, 3]) / (9 * inputs) ** 0.5
            parts.append(net.Relu(net.Conv(net.Concat(*parts, axis=1), filters, pads=[1] * 4)))
        y = pointwise(net, draw, net.Concat(*parts, axis=1), 32 + layers * growth, 8)
        # Winograd's transforms, or 16-bit storage, round more.
        tolerance = {"fp32": 2e-5, "fp16": 4e-3}[precision]
        return len(check(net, y, precision=precision, tolerance=tolerance))

    added = count_kernels(4) - count_kernels(2)
    assert added <= (2 if growth == 32 else 14)


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("width", [2, 18, 26, 52])
def test_a_part_that_ends_inside_a_vector_spares_its_neighbour(check, width, precision):
    draw, net = Draw(0), Net()
    x = pointwise(net, draw, net.input(draw.array([2, 8, 20, 20])), 8, 4 * width)
    parts = net.Split(x, axis=1, num_outputs=4, outputs=4)
    for index in (2, 0):
        parts[index] = pointwise(net, draw, parts[index], width, width)
    y = pointwise(net, draw, net.Concat(*parts, axis=1), 4 * width, 8)
    check(net, y, precision=precision, tolerance=None if precision == "fp32" else 4e-3)


def test_a_roll_along_two_axes_copies_each_element_once(device):
    net = Net()
    x = Draw(0).array([2, 14, 14, 32])
    y = net.input(x)
    for axis in (1, 2):
        y = net.Concat(net.Slice(y, [3], [99], [axis]), net.Slice(y, [0], [3], [axis]), axis=axis)
    session = syclone.Session(net.model(y), device)
    np.testing.assert_array_equal(session.run(None, net.feeds)[0], np.roll(x, (-3, -3), (1, 2)))
    assert sum(kernel.bytes for kernel in session.profile(net.feeds, 1).kernels) == 2 * x.nbytes


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("channels", [4, 6, 16])
def test_enlarged_images_are_written_into_their_concatenation(check, channels, precision):
    draw, net = Draw(0), Net()
    parts = [
        net.Resize(
            pointwise(net, draw, net.input(draw.array([2, 8, size, size])), 8, channels),
            *("", "", [2, channels, 12, 12]),
            mode="linear",
        )
        for size in (3, 6)
    ]
    y = pointwise(net, draw, net.Concat(*parts, axis=1), 2 * channels, 8)
    launched = check(net, y, precision=precision, tolerance=4e-3 if precision == "fp16" else None)
    if channels == 16:
        *_, last = (n for n, name in enumerate(launched) if re.search("Blend|Interpolate", name))
        assert "Gemm" in launched[last + 1]
