"""Operators that rearrange, pick or resample elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional as nn
from torchvision import ops as vision

from bench.operators.row import (
    Operand,
    Row,
    Scaled,
    integers,
    normal,
    row,
    shuffled,
    truths,
    uniform,
)

IMAGE = normal(Scaled(1), 64, 128, 128)
PHOTO = normal(Scaled(1), 3, 720, 1280)
TOKENS = normal(Scaled(8), 128, 768)


def _views() -> Iterator[Row]:
    for regime, x, order in (
        ("of a matrix", normal(Scaled(1024), 1024), [1, 0]),
        ("of heads", normal(Scaled(8), 128, 12, 64), [0, 2, 1, 3]),
        ("to channels last", IMAGE, [0, 2, 3, 1]),
        ("of a photo", normal(Scaled(1), 720, 1280, 3), [0, 3, 1, 2]),
        (
            "of a photo's bytes",
            integers(0, 256, Scaled(1), 720, 1280, 3, dtype="uint8"),
            [0, 3, 1, 2],
        ),
        ("float16", normal(Scaled(1024), 1024, dtype="float16"), [1, 0]),
        ("int64", integers(0, 9, Scaled(1024), 512), [1, 0]),
    ):
        yield row(
            f"Transpose {regime}", [x], lambda x, p=order: x.permute(p).contiguous(), perm=order
        )
    yield row("Reshape", [TOKENS, [-1, 64]], lambda x: x.view(-1, 64).clone())
    yield row("Flatten", [IMAGE], lambda x: x.flatten(1).clone())
    yield row("Squeeze", [normal(Scaled(1024), 1, 768), [1]], lambda x: x[:, 0].clone())
    yield row("Unsqueeze", [TOKENS, [1]], lambda x: x[:, None].clone())
    yield row("Shape", [TOKENS], lambda x: torch.tensor(x.shape))
    yield row("Size", [TOKENS], lambda x: torch.tensor(x.numel()))
    yield row("Slice", [TOKENS, [64], [704], [2]], lambda x: x[..., 64:704].clone())
    yield row(
        "Slice in steps",
        [PHOTO, [0, 1], [720, 1280], [2, 3], [2, 2]],
        lambda x: x[..., ::2, 1::2].clone(),
    )
    yield row("Slice backwards", [TOKENS, [-1], [-769], [2], [-1]], lambda x: x.flip(2))
    yield row(
        "Slice of boxes", [normal(Scaled(20_000), 85), [0], [4], [1]], lambda x: x[:, :4].clone()
    )
    yield row(
        "Split",
        [TOKENS],
        lambda x: [y.clone() for y in x.chunk(3, 2)],
        outputs=3,
        num_outputs=3,
        axis=2,
    )
    yield row("Concat", [IMAGE, IMAGE], lambda *x: torch.cat(x, 1), axis=1)
    yield row(
        "Concat of columns", [normal(Scaled(200_000), 1)] * 4, lambda *x: torch.cat(x, 1), axis=1
    )
    keys = normal(Scaled(8), 1, 256, 128)
    yield row("Expand", [keys, [1, 4, 1, 1]], lambda x: x.repeat(1, 4, 1, 1))
    yield row("Expand of a column", [normal(Scaled(4096), 1), [1, 256]], lambda x: x.repeat(1, 256))
    yield row("Tile", [normal(Scaled(256), 64), [4, 12]], lambda x: x.repeat(4, 12))
    yield row("DepthToSpace", [IMAGE], lambda x: nn.pixel_shuffle(x, 2), blocksize=2, mode="CRD")
    yield row("SpaceToDepth", [IMAGE], _space_to_depth, blocksize=2)
    yield row(
        "CenterCropPad", [PHOTO, [640, 640]], lambda x: x[..., 40:680, 320:960].clone(), axes=[2, 3]
    )
    for mode, theirs in (
        ("constant",) * 2,
        ("reflect",) * 2,
        ("edge", "replicate"),
        ("wrap", "circular"),
    ):
        yield row(
            f"Pad {mode}",
            [IMAGE, [0, 0, 1, 1] * 2],
            lambda x, m=theirs: nn.pad(x, [1] * 4, m),
            mode=mode,
        )
    yield row("Trilu", [normal(Scaled(4), 512, 512)], torch.triu)
    classes = integers(0, 1000, Scaled(1024))
    yield row("OneHot", [classes, 1000, [0.0, 1.0]], lambda x: nn.one_hot(x, 1000).float())
    yield row("ReverseSequence", [normal(100, Scaled(32), 256), integers(1, 101, Scaled(32))])


def _space_to_depth(x: torch.Tensor) -> torch.Tensor:
    blocks = torch.unflatten(torch.unflatten(x, 3, (-1, 2)), 2, (-1, 2))
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def _gathers() -> Iterator[Row]:
    for regime, data, count, axis in (
        ("of embeddings", normal(30_522, 768), 1024, 0),
        ("of nodes", normal(50_000, 16), 200_000, 0),
        ("of boxes", normal(100_000, 4), 100_000, 0),
        ("of elements", normal(1_000_000), 500_000, 0),
        ("of columns", normal(512, 2048), 1024, 1),
    ):
        indices = integers(0, data.shape[axis], Scaled(count))
        yield row(
            f"Gather {regime}",
            [data, indices],
            lambda x, i, a=axis: x.index_select(a, i),
            axis=axis,
        )
    x = normal(Scaled(512), 1024)
    for axis in (0, 1):
        indices = integers(0, 512, Scaled(512), 1024)
        yield row(
            f"GatherElements along {axis}",
            [x, indices],
            lambda x, i, a=axis: x.gather(a, i),
            axis=axis,
        )
    pairs = integers(0, 128, Scaled(20_000), 2)
    for regime, data in (("rows", normal(128, 128, 64)), ("elements", normal(128, 128))):
        yield row(f"GatherND of {regime}", [data, pairs], lambda x, i: x[i[:, 0], i[:, 1]])
    rows_kept = [normal(Scaled(10_000), 64), truths(0.5, Scaled(10_000))]
    yield row("Compress of rows", rows_kept, lambda x, kept: x[kept], axis=0)
    yield row("Compress", [normal(Scaled(10**6)), truths(0.5, Scaled(10**6))], torch.masked_select)


def _scatters() -> Iterator[Row]:
    x = normal(Scaled(512), 1024)
    spread = [x, shuffled(Scaled(512), 1024), x]
    yield row("Scatter", spread, lambda x, i, u: x.scatter(1, i, u), axis=1, opset=10)
    yield row("ScatterElements", spread, lambda x, i, u: x.scatter(1, i, u), axis=1)
    # Whole numbers add up exactly in any order.
    messages = integers(-8, 9, Scaled(50_000), 64, dtype="float32")
    nodes = integers(0, 5000, Scaled(50_000), 1)
    each = [normal(5000, 64).then(np.round), nodes.then(lambda i: i.repeat(64, 1)), messages]
    for ours, theirs in (("add", "sum"), ("max", "amax")):
        yield row(
            f"ScatterElements {ours} of messages",
            each,
            lambda x, i, u, fold=theirs: x.scatter_reduce(0, i, u, fold),
            reduction=ours,
        )
    counts = [
        integers(0, 1, 256),
        integers(0, 256, Scaled(500_000)),
        integers(1, 2, Scaled(500_000)),
    ]
    yield row(
        "ScatterElements as a histogram",
        counts,
        lambda x, i, u: x.scatter_add(0, i, u),
        reduction="add",
    )
    places = shuffled(Scaled(10_000)).then(lambda i: i[:, None])
    table = normal(Scaled(10_000), 64)
    yield row(
        "ScatterND of rows", [table, places, table], lambda x, i, u: x.index_copy(0, i[:, 0], u)
    )
    yield row(
        "ScatterND add of rows",
        [table, places, table],
        lambda x, i, u: x.index_add(0, i[:, 0], u),
        reduction="add",
    )
    pairs = shuffled(Scaled(250_000)).then(lambda i: np.stack(np.divmod(i, 500), 1))
    yield row(
        "ScatterND of elements",
        [normal(Scaled(500), 500), pairs, normal(Scaled(250_000))],
        lambda x, i, u: x.index_put(tuple(i.T), u),
    )
    cache = [normal(1, Scaled(8), 1024, 64), normal(1, Scaled(8), 128, 64), [300]]
    yield row("TensorScatter", cache, lambda x, u: x.slice_scatter(u, 2, 300, 428), opset=24)


def boxes(*shape: int, side: float, largest: float) -> Operand:
    def draw(random: np.random.Generator, size: list[int]) -> Any:
        corners = random.uniform(0, side - largest, [*size, 2])
        return np.concatenate([corners, corners + random.uniform(4, largest, [*size, 2])], -1)

    return Operand(shape, "float32", draw)


def _resampling() -> Iterator[Row]:
    features = normal(Scaled(1), 256, 40, 40)
    for regime, x, mode, theirs, scale in (
        ("nearest", features, "nearest", "nearest-exact", 2.0),
        ("linear", features, "linear", "bilinear", 2.0),
        ("linear of a photo", PHOTO, "linear", "bilinear", 0.25),
        ("linear of logits", normal(Scaled(1), 21, 64, 64), "linear", "bilinear", 8.0),
        ("cubic", normal(Scaled(1), 3, 256, 256), "cubic", "bicubic", 2.0),
    ):
        yield row(
            f"Resize {regime}",
            [x, None, [1, 1, scale, scale]],
            lambda x, s=scale, m=theirs: nn.interpolate(x, scale_factor=s, mode=m),
            mode=mode,
        )
    yield row(
        "Resize with antialias",
        [PHOTO, None, [1, 1, 0.25, 0.25]],
        lambda x: nn.interpolate(x, scale_factor=0.25, mode="bilinear", antialias=True),
        mode="linear",
        antialias=1,
        exclude_outside=1,
    )
    sound = [normal(Scaled(1), 9, 400), None, [1.0, 1, 256]]
    yield row(
        "Resize of sound",
        sound,
        lambda x: nn.interpolate(x, scale_factor=256, mode="linear"),
        mode="linear",
    )
    yield row(
        "Upsample", [features, [1.0, 1, 2, 2]], lambda x: nn.interpolate(x, scale_factor=2), opset=9
    )
    # A coordinate's rounding error grows with the image, and moves a sample of noise by as much.
    loosely: dict[str, Any] = {"tolerance": 1e-4}
    for channels, side in ((32, 128), (3, 256)):
        warp = [normal(Scaled(1), channels, side, side), uniform(-1, 1, Scaled(1), side, side, 2)]
        yield row(
            f"GridSample of {channels} channels",
            warp,
            lambda x, g: nn.grid_sample(x, g, align_corners=False),
            **loosely,
        )
    size = [4, 3, 256, 256]
    yield row(
        "AffineGrid", [normal(4, 2, 3), size], lambda theta: nn.affine_grid(theta, size, False)
    )
    regions = boxes(Scaled(300), side=50, largest=25)
    level = normal(1, 256, 50, 50)
    for ratio in (2, 0):
        yield row(
            f"RoiAlign with ratio {ratio}",
            [level, regions, integers(0, 1, Scaled(300))],
            lambda x, r, _, ratio=ratio: vision.roi_align(x, [r], 7, 1, ratio, aligned=True),
            output_height=7,
            output_width=7,
            sampling_ratio=ratio,
            **loosely,
        )
    numbered = regions.then(lambda r: np.pad(r, [(0, 0), (1, 0)]))
    yield row(
        "MaxRoiPool", [level, numbered], lambda x, r: vision.roi_pool(x, r, 7), pooled_shape=[7, 7]
    )
    yield row(
        "Col2Im",
        [normal(Scaled(1), 144, 4096), [64, 64], [3, 3]],
        lambda x: nn.fold(x, 64, 3, padding=1),
        pads=[1] * 4,
    )


def rows() -> Iterator[Row]:
    for group in (_views, _gathers, _scatters, _resampling):
        yield from group()
