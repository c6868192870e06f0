"""Activations and limits, with the side of each kink that PyTorch takes."""

from typing import Any

from syclone.torch.lowerings.site import Site, lowers
from syclone.tracing.values import Value, call

lowers("silu")(lambda _, x: x * call("Sigmoid", x))
lowers("gelu")(lambda _, x, approximate: call("Gelu", x, approximate=approximate))
lowers("leaky_relu")(lambda site, x, slope: call("Where", x > 0, x, x * site.typed(slope)))


@lowers("elu")
def elu(site: Site, x: Value, alpha: Any, scale: Any = 1, input_scale: Any = 1) -> Value:
    if alpha == scale == input_scale == 1 and not site.has_gradient:
        return call("Elu", x)
    # The unused branch must stay finite, or its gradient would be NaN.
    power = call("Where", x <= 0, x, 0.0) * site.typed(input_scale)
    below = call("Elu", power) if input_scale > 0 else call("Exp", power) - 1
    return call("Where", x <= 0, below * site.typed(alpha * scale), x * site.typed(scale))


lowers("celu")(lambda site, x, alpha: elu(site, x, alpha, 1, 1 / alpha))


@lowers("hardtanh")
def hardtanh(site: Site, x: Value, low: Any, high: Any) -> Value:
    """Unlike `clamp`, it is flat at its limits."""
    low, high = site.typed(low), site.typed(high)
    return site.flat_where(call("Or", x <= low, x >= high), call("Clip", x, low, high), x)


@lowers("hardsigmoid")
def hardsigmoid(site: Site, x: Value) -> Value:
    return site.flat_where(call("IsNaN", x), (hardtanh(site, x, -3, 3) + 3) / 6)


@lowers("hardswish")
def hardswish(site: Site, x: Value) -> Value:
    if not site.has_gradient:
        return hardsigmoid(site, x) * x
    below = call("Where", x < 3, x, 0.0)
    return call("Where", x < 3, hardsigmoid(site, below) * below, x)


@lowers("clamp clamp.Tensor")
def clamp(site: Site, x: Value, low: Any, high: Any) -> Value:
    """At a limit, the whole gradient is `x`'s."""
    x = site.typed(x)
    low, high = (None if limit is None else site.typed(limit) for limit in (low, high))
    y = x if low is None else call("Max", x, low)
    y = y if high is None else call("Min", y, high)
    if not site.has_gradient:
        return y
    chosen = x if low is None else call("Where", x < low, low, x)
    chosen = chosen if high is None else call("Where", chosen > high, high, chosen)
    is_flat = call("IsNaN", y)
    if low is not None and high is not None:  # PyTorch gives equal limits nothing from below.
        is_flat = call("Or", is_flat, call("And", low == high, x < low))
    return site.flat_where(is_flat, y, chosen)


lowers("clamp_min clamp_min.Tensor")(lambda site, x, low: clamp(site, x, low, None))
lowers("clamp_max clamp_max.Tensor")(lambda site, x, high: clamp(site, x, None, high))


@lowers("softshrink")
def softshrink(site: Site, x: Value, limit: Any) -> Value:
    limit = site.typed(limit)
    return call("Where", abs(x) <= limit, 0.0, call("Where", x > 0, x - limit, x + limit))
