"""Pooling and interpolation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from syclone import ops
from syclone.torch.lowerings.layers import per_axis
from syclone.torch.lowerings.site import Site, cast, lowers, require
from syclone.torch.sizes import expression_of
from syclone.tracing.values import Value, call


def _pool(
    name: str,
    rank: int,
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    **more: Any,
) -> Value:
    is_single = x.ndim == rank + 1
    y = call(
        name,
        x[None] if is_single else x,
        kernel_shape=per_axis(kernel, rank),
        strides=per_axis(strides or kernel, rank),
        pads=per_axis(pads, rank) * 2,
        **more,
    )
    return y[0] if is_single else y


def _max_pool(rank: int) -> Callable[..., Value]:
    def pool(
        _: Site, x: Value, kernel: Any, strides: Any, pads: Any, dilations: Any, rounds_up: bool
    ) -> Value:
        return _pool(
            "MaxPool",
            rank,
            x,
            kernel,
            strides,
            pads,
            dilations=per_axis(dilations, rank),
            ceil_mode=rounds_up,
        )

    return pool


def _average_pool(rank: int) -> Callable[..., Value]:
    def pool(
        _: Site,
        x: Value,
        kernel: Any,
        strides: Any,
        pads: Any,
        rounds_up: bool,
        counts_pads: bool,
        divisor: Any = None,
    ) -> Value:
        require(divisor is None, "it has a divisor of its own")
        return _pool(
            "AveragePool",
            rank,
            x,
            kernel,
            strides,
            pads,
            ceil_mode=rounds_up,
            count_include_pad=counts_pads,
        )

    return pool


def _average_windows(site: Site, x: Value, axis: int, size: int, windows: int) -> Value:
    """Each window reads its own elements alone, so that a NaN stays in it."""
    starts = np.arange(windows)[:, None] * size // windows
    lengths = -(-np.arange(1, windows + 1)[:, None] * size // windows) - starts
    steps = np.arange(lengths.max())
    later = (..., *[None] * (-1 - axis))
    parts = call("Gather", x, np.minimum(starts + steps, size - 1), axis=axis)
    total = ops.sum(call("Where", (steps < lengths)[later], parts, 0.0), axis)
    return total / site.typed(ops.constant(lengths[:, 0][later]), getattr(torch, x.dtype))


def _adaptive_pool(site: Site, x: Value, wanted: Sequence[Any]) -> Value:
    axes = list(range(-len(wanted), 0))
    windows = [int(size) for size in wanted]
    if set(windows) == {1}:
        return ops.mean(x, axes, True)
    sizes = [int(site.fake(0).shape[axis]) for axis in axes]
    if sizes == windows:
        return x
    if all(size % number == 0 for size, number in zip(sizes, windows, strict=True)):
        kernel = [size // number for size, number in zip(sizes, windows, strict=True)]
        return _pool("AveragePool", len(axes), x, kernel, kernel, [0])
    x = cast(x, torch.promote_types(site.result.dtype, torch.float32))
    for axis, size, number in zip(axes, sizes, windows, strict=True):
        x = _average_windows(site, x, axis, size, number)
    return x


def _resize(site: Site, x: Value, mode: str, coordinates: str) -> Value:
    return call(
        "Resize",
        x,
        None,
        None,
        site.shape(),
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode="floor",
    )


def _linear(site: Site, x: Value, _: Any, aligns: bool, factors: Sequence[Any] | None) -> Value:
    require(
        aligns or all(float(factor).is_integer() for factor in factors or ()),
        "its scale is not whole",
    )
    return _resize(site, x, "linear", "align_corners" if aligns else "half_pixel")


def _nearest(site: Site, x: Value, _: Any, factors: Sequence[Any] | None) -> Value:
    """PyTorch scales positions in float32, and its rounding decides between two pixels."""
    pairs = list(zip(site.fake(0).shape[2:], site.result.shape[2:], strict=True))
    ratios = factors or [expression_of(new) / expression_of(old) for old, new in pairs]
    if all(ratio in (1, 2, 4, 8) for ratio in ratios):
        return _resize(site, x, "nearest", "asymmetric")
    for axis, (old, new) in enumerate(pairs):
        if factors:
            scale = site.typed(1 / float(factors[axis]), torch.float32)
        elif isinstance(old, int) and isinstance(new, int):
            scale = site.typed(old / new, torch.float32)
        else:
            scale = site.typed(old, torch.float32) / site.typed(new, torch.float32)
        positions = cast(call("Range", 0, site.sizes.number(new), 1), torch.float32) * scale
        places = call("Min", cast(positions, torch.int64), site.sizes.number(old - 1))
        x = call("Gather", x, places, axis=axis + 2)
    return x


for _rank, _kind in ((1, "linear"), (2, "bilinear"), (3, "trilinear")):
    lowers(f"max_pool{_rank}d")(_max_pool(_rank))
    lowers(f"avg_pool{_rank}d")(_average_pool(_rank))
    lowers(f"adaptive_avg_pool{_rank}d")(_adaptive_pool)
    lowers(f"upsample_nearest{_rank}d.vec")(_nearest)
    lowers(f"upsample_{_kind}{_rank}d.vec")(_linear)
