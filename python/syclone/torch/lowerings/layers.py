"""Products, convolutions, normalisations and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from syclone import ops
from syclone.torch.lowerings.elementwise import drop
from syclone.torch.lowerings.movement import swap_axes
from syclone.torch.lowerings.reductions import count
from syclone.torch.lowerings.site import Site, cast, lowers
from syclone.tracing.values import Value, call, call_all

lowers("matmul mm bmm mv dot")(lambda _, a, b: a @ b)


@lowers("linear")
def linear(_: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    return x @ weight.T if bias is None else x @ weight.T + bias


@lowers("addmm baddbmm")
def add_product(site: Site, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    product = a @ b if alpha == 1 else a @ b * site.typed(alpha)
    return product if beta == 0 else product + (bias if beta == 1 else bias * site.typed(beta))


def per_axis(sizes: Sequence[Any], rank: int) -> list[int]:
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
        strides=per_axis(strides, rank),
        pads=per_axis(pads, rank) * 2,
        dilations=per_axis(dilations, rank),
        output_padding=per_axis(extra, rank) if is_transposed else None,
        group=int(groups),
    )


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


def _hide(scores: Value, is_seen: Value) -> Value:
    return call("Where", is_seen, scores, -math.inf)


def _mask_scores(scores: Value, mask: Value) -> tuple[Value, Value]:
    """Also tells which queries may see no key. They stay unmasked, and so make no NaN."""
    top = ops.max(mask, -1, True)
    if mask.dtype == "bool":
        is_blind = call("Not", top)
        return _hide(scores, call("Or", mask, is_blind)), is_blind
    is_blind = top == -math.inf
    return scores + call("Where", is_blind, 0.0, mask), is_blind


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
    k = swap_axes(site, k, -1, -2)
    scale = int(site.fake(0).shape[-1]) ** -0.5 if scale is None else float(scale)
    mask = mask if mask is None or mask.dtype == "bool" else site.typed(mask)
    if is_causal:
        queries, keys = (
            call("Range", 0, site.sizes.number(site.fake(operand).shape[-2]), 1)
            for operand in (0, 1)
        )
        is_past = keys <= queries[:, None]
        if mask is None:
            return drop(site, call("Softmax", _hide(q @ k * scale, is_past)), rate) @ v
        mask = call("And", mask, is_past) if mask.dtype == "bool" else _hide(mask, is_past)
    if mask is None:
        return drop(site, call("Softmax", q @ k * scale), rate) @ v
    if float(rate) == 0 and q.dtype != "float64":
        return call("syclone.MaskedAttention", q, k, v, mask, scale=scale)
    scores, is_blind = _mask_scores(q @ k * scale, mask)
    return call("Where", is_blind, 0.0, drop(site, call("Softmax", scores), rate) @ v)
