"""Arithmetic, comparisons, activations and new tensors."""

from collections.abc import Callable
from typing import Any

import torch

from syclone.torch.lowerings.site import Site, lowers, require
from syclone.torch.sizes import floor_divide
from syclone.tracing import Value, call

_SAME_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Mish Neg Reciprocal "
    "Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh HardSwish".split()
)


def _promoted(site: Site) -> torch.dtype:
    """The type that a binary operator computes in. In place, it may be wider than the result."""
    operands = [
        1 if isinstance(x, torch.SymInt) else 1.0 if isinstance(x, torch.SymFloat) else x
        for x in (site.fake(0), site.fake(1))
    ]
    return torch.result_type(*operands)


def _operands(site: Site, a: Any, b: Any) -> tuple[Value, Value]:
    """A Python number keeps its digits beside 16-bit floats, as it does in PyTorch."""
    dtype = torch.promote_types(_promoted(site), site.result.dtype)
    if dtype.is_floating_point and not (isinstance(a, Value) and isinstance(b, Value)):
        dtype = torch.promote_types(dtype, torch.float32)
    return site.typed(a, dtype), site.typed(b, dtype)


def _unary(name: str) -> Callable[[Site, Value], Value]:
    return lambda site, x: call(name, site.typed(x))


def _binary(name: str) -> Callable[[Site, Any, Any], Value]:
    return lambda site, a, b: call(name, *_operands(site, a, b))


def _comparison(name: str) -> Callable[[Site, Any, Any], Value]:
    return lambda site, a, b: call(name, *(site.typed(x, _promoted(site)) for x in (a, b)))


def _logical(name: str) -> Callable[..., Value]:
    return lambda site, *operands: call(name, *(site.typed(x, torch.bool) for x in operands))


def _bitwise(name: str) -> Callable[..., Value]:
    return lambda site, *operands: call(
        name if site.result.dtype == torch.bool else f"Bitwise{name}", *map(site.typed, operands)
    )


for _name in _SAME_NAMES:
    lowers(_name.lower())(_unary(_name))
for _name, _operator in {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}.items():
    lowers(f"{_name}.Tensor {_name}.Scalar")(_comparison(_operator))
for _name in ("And", "Or", "Xor", "Not"):
    _base = f"bitwise_{_name.lower()}"
    lowers(f"logical_{_name.lower()}")(_logical(_name))
    lowers(f"{_base} {_base}.Tensor {_base}.Scalar")(_bitwise(_name))
lowers("mul.Tensor mul.Scalar")(_binary("Mul"))
lowers("div.Tensor div.Scalar")(_binary("Div"))
lowers("maximum")(_binary("Max"))
lowers("minimum")(_binary("Min"))
lowers("fmod.Tensor fmod.Scalar")(lambda *given: call("Mod", *_operands(*given), fmod=1))
lowers("isnan")(lambda _, x: call("IsNaN", x))
lowers("isinf")(lambda _, x: call("IsInf", x))
lowers("rsqrt")(lambda site, x: call("Reciprocal", call("Sqrt", site.typed(x))))
lowers("silu")(lambda _, x: x * call("Sigmoid", x))
lowers("gelu")(lambda _, x, approximate: call("Gelu", x, approximate=approximate))
lowers("leaky_relu")(lambda _, x, slope: call("LeakyRelu", x, alpha=float(slope)))
lowers("hardsigmoid")(lambda _, x: call("HardSigmoid", x, alpha=1 / 6, beta=0.5))
lowers("ne.Tensor ne.Scalar")(lambda *given: call("Not", _comparison("Equal")(*given)))


@lowers("elu")
def elu(_: Site, x: Value, alpha: Any, scale: Any, input_scale: Any) -> Value:
    require(input_scale > 0, "its input's scale is not positive")
    if scale == input_scale == 1:
        return call("Elu", x, alpha=float(alpha))
    stretch = float(input_scale)
    return call("Selu", x * stretch, alpha=float(alpha) * stretch, gamma=float(scale) / stretch)


@lowers("add.Tensor add.Scalar")
def add(site: Site, a: Any, b: Any, alpha: Any) -> Value:
    a, b = _operands(site, a, b)
    return call("Add", a, b if alpha == 1 else b * site.typed(alpha, getattr(torch, b.dtype)))


@lowers("sub.Tensor sub.Scalar")
def subtract(site: Site, a: Any, b: Any, alpha: Any) -> Value:
    a, b = _operands(site, a, b)
    return call("Sub", a, b if alpha == 1 else b * site.typed(alpha, getattr(torch, b.dtype)))


@lowers("div.Tensor_mode div.Scalar_mode floor_divide floor_divide.Scalar")
def divide(site: Site, a: Any, b: Any, rounding: str | None = "floor") -> Value:
    require(
        rounding is None or not site.result.is_floating_point(), "it rounds a quotient of floats"
    )
    a, b = _operands(site, a, b)
    return floor_divide(a, b) if rounding == "floor" else call("Div", a, b)


@lowers("remainder.Tensor remainder.Scalar")
def remainder(site: Site, a: Any, b: Any) -> Value:
    require(not site.result.is_floating_point(), "it takes a remainder of floats")
    return call("Mod", *_operands(site, a, b))


@lowers("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar pow.Tensor")
def power(site: Site, a: Any, b: Any) -> Value:
    return call("Pow", site.typed(a), site.typed(b))


@lowers("clamp clamp.Tensor hardtanh")
def clamp(site: Site, x: Value, low: Any, high: Any) -> Value:
    x = site.typed(x)
    low, high = (None if limit is None else site.typed(limit) for limit in (low, high))
    if all(limit is None or limit.ndim == 0 for limit in (low, high)):
        return call("Clip", x, low, high)
    x = x if low is None else call("Max", x, low)
    return x if high is None else call("Min", x, high)


lowers("clamp_min")(lambda site, x, low: clamp(site, x, low, None))
lowers("clamp_max")(lambda site, x, high: clamp(site, x, None, high))


@lowers("where.self where.Scalar where.ScalarSelf where.ScalarOther")
def where(site: Site, condition: Value, a: Any, b: Any) -> Value:
    return call("Where", site.typed(condition, torch.bool), site.typed(a), site.typed(b))


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(site: Site, x: Value, mask: Value, filler: Any) -> Value:
    return where(site, mask, filler, x)


@lowers("full full_like fill.Scalar fill.Tensor new_full copy")
def full(site: Site, *arguments: Any) -> Value:
    return call("Expand", site.typed(arguments[-1]), site.shape())


lowers("zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty")(
    lambda site, *_: full(site, 0)
)
lowers("ones ones_like new_ones")(lambda site, *_: full(site, 1))
lowers("scalar_tensor")(full)


@lowers("arange arange.start arange.start_step")
def arange(site: Site, *bounds: Any) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    counts = call("Range", 0, site.sizes.number(site.result.shape[0]), 1)
    is_whole = all(isinstance(x, int | torch.SymInt) for x in (start, step))
    dtype = torch.int64 if is_whole else torch.float64
    return call(
        "Add", site.typed(counts, dtype) * site.typed(step, dtype), site.typed(start, dtype)
    )


def drop(site: Site, x: Value, rate: Any) -> Value:
    rate = float(rate)
    if rate == 0:
        return x
    is_kept = site.draw(call("Shape", x)) >= rate
    return call("Where", is_kept, x * (1 / (1 - rate) if rate < 1 else 0.0), 0.0)


lowers("dropout")(lambda site, x, rate, is_training: drop(site, x, rate) if is_training else x)


@lowers("bernoulli.float")
def bernoulli(site: Site, _: Value, chance: Any, generator: Any) -> Value:
    require(generator is None, "it has a generator of its own")
    return site.draw(site.shape()) < float(chance)
