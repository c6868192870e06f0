"""Operators that resize, warp and pool regions, and those that undo a window."""

import numpy as np
import pytest
import torch

from networks import Draw, Net


@pytest.mark.parametrize("seed", range(40))
def test_resize(check, seed):
    draw, net = Draw(seed), Net()
    mode = draw.choice("nearest", "linear", "cubic")
    x = net.input(
        draw.array([2, 3, *draw.integers(3, 12, 2)]), ["n", 3, "h", draw.choice("w", None)]
    )
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": draw.choice(
            "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
        "nearest_mode": draw.choice("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "exclude_outside": int(mode == "cubic" and draw.flag()),
    }
    given = draw.choice(net.input, net.weight)
    if draw.flag():
        y = net.Resize(
            x,
            "",
            given(np.array([1, 1, draw.choice(0.5, 2, 1.7), draw.choice(0.75, 3)], "f")),
            **attributes,
        )
    else:
        y = net.Resize(x, "", "", given(np.array([2, 3, *draw.integers(13, 20, 2)])), **attributes)
    check(net, y, tolerance=2e-5)


@pytest.mark.parametrize("opset", [7, 9, 10])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_resizing(check, opset, mode):
    net = Net(opset)
    x, scales = net.input(Draw(0).array([1, 2, 5, 6])), [1.0, 1.0, 2.5, 0.6 if opset == 10 else 2.0]
    operator = net.Resize if opset == 10 else net.Upsample
    check(
        net,
        operator(x, scales=scales, mode=mode)
        if opset == 7
        else operator(x, np.array(scales, "f"), mode=mode),
    )


@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_warps_of_an_image_in_either_layout(check, padding, aligned):
    draw, net = Draw(0), Net()
    grid = net.input(draw.array([2, 9, 40, 2]))
    images = [
        net.input(draw.array([2, 3, 12, 14])),
        net.Transpose(net.input(draw.array([2, 12, 1, 9])), perm=[0, 3, 1, 2]),
    ]
    check(
        net, *(net.GridSample(x, grid, padding_mode=padding, align_corners=aligned) for x in images)
    )


@pytest.mark.parametrize("seed", range(12))
def test_regions(check, seed):
    draw = Draw(seed)
    net = Net(draw.choice(10, 16))
    x = net.input(draw.array([2, 3, 12, 14]))
    corners = draw.rng.uniform(-2, 20, [5, 2])
    boxes = np.hstack([corners, corners + draw.rng.uniform(1, 14, [5, 2])]).astype("f")
    images = draw.rng.integers(0, 2, 5)
    aligned = net.RoiAlign(
        x,
        net.input(boxes),
        net.input(images),
        output_height=3,
        output_width=2,
        spatial_scale=0.5,
        sampling_ratio=draw.integer(0, 2),
        mode=draw.choice("avg", "avg", "max"),
    )
    pooled = net.MaxRoiPool(
        x,
        net.input(np.hstack([images[:, None], boxes]).astype("f")),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    )
    check(net, aligned, pooled, tolerance=2e-5)


@pytest.mark.parametrize("seed", range(12))
def test_a_nan_reaches_only_its_own_window_in_conv_transpose(check, seed):
    draw, net, rank = Draw(seed), Net(), seed % 3 + 1
    x = draw.eighths([1, 4, *draw.integers(4, 5, rank)])
    x[0, 1].flat[draw.integer(0, x[0, 1].size - 1)] = np.nan
    w = draw.eighths([4, 3, *draw.integers(1, 5, rank)])
    options = {"strides": draw.integers(2, 4, rank), "dilations": draw.integers(1, 3, rank)}
    check(net, net.ConvTranspose(net.input(x), w, group=draw.integer(1, 2), **options))


@pytest.mark.parametrize("seed", range(8))
def test_other_windows(check, seed):
    draw, net = Draw(seed), Net()
    x = net.input(draw.array([2, 6, 8, 10]))
    window = {
        "kernel_shape": draw.integers(2, 3, 2),
        "strides": draw.integers(1, 2, 2),
        "pads": draw.integers(0, 1, 4),
    }
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    check(
        net,
        *net.MaxPool(x, storage_order=int(draw.flag()), outputs=2, **window),
        net.MaxUnpool(*net.MaxPool(x, outputs=2, **halving), **halving),
        net.LpPool(x, p=draw.integer(1, 3), **window),
        net.GlobalLpPool(x, p=draw.integer(1, 3)),
        net.LRN(x, size=draw.choice(3, 5), alpha=0.3),
    )


@pytest.mark.parametrize("seed", range(6))
def test_unpooling_puts_maxima_back(check, seed):
    draw, net, rank = Draw(seed), Net(), seed % 3 + 1
    x = draw.array([2, 3, *draw.integers(5, 8, rank)])
    x[0, 1] = -np.inf  # Padding must not win even here.
    size, pad = draw.integer(2, 3), draw.integer(0, 1)
    functions = torch.nn.functional
    pooled, places = getattr(functions, f"max_pool{rank}d")(
        torch.tensor(x), size, padding=pad, return_indices=True
    )
    wanted = torch.zeros(x.shape).flatten(2).scatter(2, places.flatten(2), pooled.flatten(2))
    window = {"kernel_shape": [size] * rank, "strides": [size] * rank, "pads": [pad] * 2 * rank}
    image = net.input(x, ["n", 3, *"abc"[:rank]] if seed < 3 else None)
    y = net.MaxUnpool(*net.MaxPool(image, outputs=2, **window), net.Shape(image), **window)
    check(net, y, expected=[wanted.reshape(x.shape).numpy()])
