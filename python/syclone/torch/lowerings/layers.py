"""Products, convolutions, pooling, normalisations and attention."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from syclone import ops
from syclone.torch.lowerings.elementwise import drop
from syclone.torch.lowerings.movement import swap_axes
from syclone.torch.lowerings.reductions import count
from syclone.torch.lowerings.site import Site, cast, lowers, require
from syclone.tracing import Value, call, call_all

lowers("matmul mm bmm mv dot")(lambda _, a, b: a @ b)


@lowers("linear")
def linear(_: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    return x @ weight.T if bias is None else x @ weight.T + bias


@lowers("addmm baddbmm")
def add_product(site: Site, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    product = a @ b if alpha == 1 else a @ b * site.typed(alpha)
    return product if beta == 0 else product + (bias if beta == 1 else bias * site.typed(beta))


def _per_axis(sizes: Sequence[Any], rank: int) -> list[int]:
    return [int(size) for size in sizes] * (rank // len(sizes))


@lowers("convolution")
def convolution(
    site: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    extra: Sequence[int],
    groups: int,
) -> Value:
    rank = x.ndim - 2
    if not all(isinstance(size, int) for size in weight.shape):
        weight = site.reshape(weight, [int(size) for size in site.fake(1).shape])
    return call(
        "ConvTranspose" if is_transposed else "Conv",
        x,
        weight,
        bias,
        strides=_per_axis(strides, rank),
        pads=_per_axis(pads, rank) * 2,
        dilations=_per_axis(dilations, rank),
        output_padding=_per_axis(extra, rank) if is_transposed else None,
        group=int(groups),
    )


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
        kernel_shape=_per_axis(kernel, rank),
        strides=_per_axis(strides or kernel, rank),
        pads=_per_axis(pads, rank) * 2,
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
            dilations=_per_axis(dilations, rank),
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


def _averaging_matrix(size: int, windows: int) -> Any:
    matrix = np.zeros((size, windows))
    for window in range(windows):
        start, end = window * size // windows, math.ceil((window + 1) * size / windows)
        matrix[start:end, window] = 1 / (end - start)
    return matrix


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
    for axis, size, number in zip(axes, sizes, windows, strict=True):
        matrix = site.typed(ops.constant(_averaging_matrix(size, number)))
        x = swap_axes(site, swap_axes(site, x, axis, -1) @ matrix, axis, -1)
    return x


def _resize(mode: str) -> Callable[..., Value]:
    def resize(site: Site, x: Value, _: Any, *more: Any) -> Value:
        aligns, factors = (False, more[0]) if mode == "nearest" else more
        require(
            aligns or all(float(factor).is_integer() for factor in factors or ()),
            "its scale is not whole",
        )
        coordinates = (
            "asymmetric" if mode == "nearest" else "align_corners" if aligns else "half_pixel"
        )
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

    return resize


for _rank, _linear in ((1, "linear"), (2, "bilinear"), (3, "trilinear")):
    lowers(f"max_pool{_rank}d")(_max_pool(_rank))
    lowers(f"avg_pool{_rank}d")(_average_pool(_rank))
    lowers(f"adaptive_avg_pool{_rank}d")(_adaptive_pool)
    lowers(f"upsample_nearest{_rank}d.vec")(_resize("nearest"))
    lowers(f"upsample_{_linear}{_rank}d.vec")(_resize("linear"))


def _or_filled(site: Site, given: Value | None, number: float, shape: Sequence[Any]) -> Value:
    return call("Expand", site.typed(number), site.sizes.vector(shape)) if given is None else given


@lowers("batch_norm")
def batch_norm(
    site: Site,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    is_training: bool,
    momentum: Any,
    epsilon: Any,
    _: bool,
) -> Value:
    channels = site.fake(0).shape[1:2]
    scale, bias = _or_filled(site, scale, 1, channels), _or_filled(site, bias, 0, channels)
    if not is_training:
        return call("BatchNormalization", x, scale, bias, mean, variance, epsilon=float(epsilon))
    # ONNX would move the variance on by the biased estimate, so it is asked for the batch's alone.
    zeros = cast(
        _or_filled(site, None, 0, channels), torch.promote_types(site.result.dtype, torch.float32)
    )
    y, *moments = call_all(
        "BatchNormalization",
        [x, scale, bias, zeros, zeros],
        3,
        epsilon=float(epsilon),
        momentum=0.0,
        training_mode=1,
    )
    if mean is not None and variance is not None:
        size = site.typed(count(site, [0, *range(2, x.ndim)]), getattr(torch, zeros.dtype))
        moments[1] = moments[1] * (size / (size - 1))
        for name, old, new in zip(
            ("running_mean", "running_var"), (mean, variance), moments, strict=True
        ):
            fake = site.arguments[name]
            site.changes[fake] = old * (1 - float(momentum)) + cast(new, fake.dtype) * float(
                momentum
            )
    return y


@lowers("layer_norm")
def layer_norm(
    site: Site,
    x: Value,
    shape: Sequence[Any],
    scale: Value | None,
    bias: Value | None,
    epsilon: Any,
    _: bool,
) -> Value:
    scale, bias = (
        site.typed(_or_filled(site, scale, 1, shape)),
        None if bias is None else site.typed(bias),
    )
    return call(
        "LayerNormalization", site.typed(x), scale, bias, axis=-len(shape), epsilon=float(epsilon)
    )


@lowers("group_norm")
def group_norm(
    site: Site,
    x: Value,
    groups: Any,
    scale: Value | None,
    bias: Value | None,
    epsilon: Any,
    _: bool,
) -> Value:
    channels = site.fake(0).shape[1:2]
    scale, bias = (
        site.typed(_or_filled(site, given, number, channels))
        for given, number in ((scale, 1), (bias, 0))
    )
    return call(
        "GroupNormalization", x, scale, bias, num_groups=int(groups), epsilon=float(epsilon)
    )


def _repeat_heads(site: Site, x: Value, fake: torch.Tensor) -> Value:
    heads, shape = int(site.fake(0).shape[-3]), list(fake.shape)
    wide = call("Expand", x[..., None, :, :], [heads // int(shape[-3]), 1, 1])
    return site.reshape(wide, [*shape[:-3], heads, *shape[-2:]])


@lowers("scaled_dot_product_attention")
def attention(
    site: Site,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    rate: Any,
    is_causal: bool,
    scale: Any,
    shares_heads: bool,
) -> Value:
    if shares_heads:
        k, v = _repeat_heads(site, k, site.fake(1)), _repeat_heads(site, v, site.fake(2))
    scores = (
        q
        @ swap_axes(site, k, -1, -2)
        * (int(site.fake(0).shape[-1]) ** -0.5 if scale is None else float(scale))
    )
    if is_causal:
        queries, keys = (
            call("Range", 0, site.sizes.number(site.fake(operand).shape[-2]), 1)
            for operand in (0, 1)
        )
        scores = call("Where", keys <= queries[:, None], scores, -math.inf)
    if mask is not None:
        scores = (
            call("Where", mask, scores, -math.inf)
            if mask.dtype == "bool"
            else scores + site.typed(mask)
        )
    weights = call("Softmax", scores)
    if mask is not None:  # A query that may see no key gives zeros.
        weights = call("Where", call("IsNaN", weights), 0.0, weights)
    return drop(site, weights, rate) @ v
