"""Operators along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from syclone.torch.lowerings.site import Site, cast, lowers
from syclone.tracing import Value, call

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


lowers("sum sum.dim_IntList")(_reduction("ReduceSum"))
lowers("mean mean.dim")(_reduction("ReduceMean"))
lowers("prod prod.dim_int")(_reduction("ReduceProd"))
lowers("amax max")(_reduction("ReduceMax"))
lowers("amin min")(_reduction("ReduceMin"))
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
    centred = x - _reduce("ReduceMean", x, axes, True)
    freedom = site.typed(count(site, axes), wide) - site.typed(
        1 if correction is None else correction, wide
    )
    return _reduce("ReduceSum", centred * centred, axes, keeps) / call("Relu", freedom)


lowers("std.correction")(lambda *given: call("Sqrt", variance(*given)))
