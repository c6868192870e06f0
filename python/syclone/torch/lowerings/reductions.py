"""Operators along axes: sums, extremes, norms and losses."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from syclone.torch.lowerings.movement import swap_axes
from syclone.torch.lowerings.site import Site, cast, detach, lowers
from syclone.tracing.values import Value, call

Axes = int | Sequence[int] | None


def _reduce(name: str, x: Value, axes: Axes, keeps: bool) -> Value:
    """No axes mean all."""
    listed = [axes] if isinstance(axes, int) else list(axes or ())
    return call(name, x, listed or None, keepdims=keeps) if x.ndim else x


def _reduction(name: str) -> Callable[..., Value]:
    return lambda site, x, axes=None, keeps=False: _reduce(name, site.typed(x), axes, keeps)


def _truth(name: str) -> Callable[..., Value]:
    return lambda _, x, axes=None, keeps=False: _reduce(name, cast(x, torch.bool), axes, keeps)


def _position(name: str) -> Callable[..., Value]:
    def find(site: Site, x: Value, axis: int | None, keeps: bool) -> Value:
        if axis is not None:
            return call(name, x, axis=axis, keepdims=keeps)
        return site.reshape(call(name, call("Reshape", x, [-1])), site.result.shape)

    return find


def _extreme(name: str) -> Callable[..., list[Value]]:
    def find(_: Site, x: Value, axis: int, keeps: bool) -> list[Value]:
        places = call(name, x, axis=axis)
        results = [call("GatherElements", x, places, axis=axis), places]
        return results if keeps else [call("Squeeze", each, [axis]) for each in results]

    return find


def _shared_extreme(
    name: str, site: Site, x: Value, axes: Axes = None, keeps: bool = False
) -> Value:
    """Ties share the gradient. Unlike in `amax`, so do NaNs."""
    if not site.has_gradient:
        return _reduce(name, x, axes, keeps)
    is_nan = call("IsNaN", x)
    nans = _reduce("ReduceSum", cast(is_nan, getattr(torch, x.dtype)), axes, keeps)
    total = _reduce("ReduceSum", call("Where", is_nan, x, 0.0), axes, keeps)
    extreme = _reduce(name, call("Where", is_nan, 0.0, x), axes, keeps)
    return call("Where", nans > 0, total / call("Max", nans, 1.0), extreme)


lowers("sum sum.dim_IntList")(_reduction("ReduceSum"))
lowers("mean mean.dim")(_reduction("ReduceMean"))
lowers("prod prod.dim_int")(_reduction("ReduceProd"))
lowers("amax")(_reduction("ReduceMax"))
lowers("amin")(_reduction("ReduceMin"))
lowers("max")(functools.partial(_shared_extreme, "ReduceMax"))
lowers("min")(functools.partial(_shared_extreme, "ReduceMin"))
lowers("any any.dim any.dims")(_truth("ReduceMax"))
lowers("all all.dim all.dims")(_truth("ReduceMin"))
lowers("argmax")(_position("ArgMax"))
lowers("argmin")(_position("ArgMin"))
lowers("max.dim")(_extreme("ArgMax"))
lowers("min.dim")(_extreme("ArgMin"))
lowers("cumsum")(lambda site, x, axis: call("CumSum", site.typed(x), axis))
lowers("_softmax")(lambda site, x, axis, _: call("Softmax", site.typed(x), axis=axis))
lowers("_log_softmax")(lambda site, x, axis, _: call("LogSoftmax", site.typed(x), axis=axis))


def count(site: Site, axes: Axes) -> Any:
    """How many elements of the first argument lie along the axes."""
    shape = site.fake(0).shape
    return math.prod(
        shape[axis] for axis in ([axes] if isinstance(axes, int) else axes or range(len(shape)))
    )


@lowers("var.correction")
def variance(site: Site, x: Value, axes: Axes, correction: Any, keeps: bool) -> Value:
    wide = torch.promote_types(site.result.dtype, torch.float32)
    x = cast(x, wide)
    # The mean of equal numbers may round to another, but that of zeros does not.
    x = x - detach(_reduce("ReduceMax", x, axes, True))
    centred = x - _reduce("ReduceMean", x, axes, True)
    freedom = site.typed(count(site, axes), wide) - site.typed(
        1 if correction is None else correction, wide
    )
    return _reduce("ReduceSum", centred * centred, axes, keeps) / call("Relu", freedom)


def _root(site: Site, x: Value, order: float = 2) -> Value:
    """Flat at zero, where its slope would be infinite."""

    def root(x: Value) -> Value:
        return call("Sqrt", x) if order == 2 else x ** (1 / order)

    if not site.has_gradient:
        return root(x)
    return call("Where", x == 0, detach(root(x)), root(call("Where", x == 0, 1.0, x)))


lowers("std.correction")(lambda site, *given: _root(site, variance(site, *given)))


@lowers("linalg_vector_norm")
def norm(site: Site, x: Value, order: Any, axes: Axes, keeps: bool) -> Value:
    x, order = cast(x, torch.promote_types(site.result.dtype, torch.float32)), float(order)
    if math.isinf(order):
        return _shared_extreme("ReduceMax" if order > 0 else "ReduceMin", site, abs(x), axes, keeps)
    if order == 0:
        return _reduce("ReduceSum", cast(x != 0, getattr(torch, x.dtype)), axes, keeps)
    if order == 1:
        return _reduce("ReduceSum", abs(x), axes, keeps)
    if order == 2:
        return _root(site, _reduce("ReduceSum", x * x, axes, keeps))
    # A zero takes no gradient, whatever slope the power has there. `abs` would drop that of a NaN.
    sizes = call("Where", x == 0, 1.0, call("Where", x < 0, -x, x))
    powers = call("Where", x == 0, 0.0 if order > 0 else math.inf, sizes**order)
    return _root(site, _reduce("ReduceSum", powers, axes, keeps), order)


@lowers("_euclidean_dist")
def distances(site: Site, a: Value, b: Value) -> Value:
    a_squared, b_squared = (_reduce("ReduceSum", x * x, -1, True) for x in (a, b))
    squares = a_squared + swap_axes(site, b_squared, -1, -2) - 2 * a @ swap_axes(site, b, -1, -2)
    return _root(site, call("Relu", squares))


def _huber(scale: float, site: Site, x: Value, target: Value, reduction: int, limit: Any) -> Value:
    """PyTorch's decomposition squares every distance, and so has no gradient at infinity."""
    error, bound = site.typed(x) - site.typed(target), site.typed(limit)
    near = call("Where", error >= bound, bound, call("Where", error <= -bound, -bound, error))
    loss = near * (error - near * 0.5) * site.typed(scale) if limit else abs(error)
    return (
        _reduce(("ReduceMean", "ReduceSum")[reduction - 1], loss, None, False)
        if reduction
        else loss
    )


lowers("huber_loss")(functools.partial(_huber, 1))
lowers("smooth_l1_loss")(lambda *given: _huber(1 / (float(given[-1]) or 1), *given))
