"""Arithmetic, comparisons and new tensors."""

import math
from collections.abc import Callable
from typing import Any

import torch

from syclone.torch.lowerings.site import Site, lowers, require
from syclone.torch.sizes import floor_divide
from syclone.tracing.values import Value, call

_SAME_NAMES = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Mish Neg Reciprocal "
    "Relu Sigmoid Sin Sinh Sqrt Tan Tanh".split()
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
    dtype = torch.uint8 if dtype == torch.bool else dtype  # ONNX has no arithmetic on truths.
    return site.typed(a, dtype), site.typed(b, dtype)


def _unary(name: str) -> Callable[[Site, Value], Value]:
    return lambda site, x: call(name, site.typed(x))


def _rounding(name: str) -> Callable[[Site, Value], Value]:
    return lambda site, x: call(name, x) if site.result.is_floating_point() else x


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
for _name in ("Ceil", "Floor", "Round"):
    lowers(_name.lower())(_rounding(_name))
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
lowers("fmod.Tensor fmod.Scalar")(lambda *given: call("Mod", *_operands(*given), fmod=1))
lowers("isnan")(lambda _, x: call("IsNaN", x))
lowers("isinf")(lambda _, x: call("IsInf", x))
lowers("rsqrt")(lambda site, x: call("Reciprocal", call("Sqrt", site.typed(x))))
lowers("ne.Tensor ne.Scalar")(lambda *given: call("Not", _comparison("Equal")(*given)))


def _extreme(name: str) -> Callable[[Site, Any, Any], Value]:
    def choose(site: Site, a: Any, b: Any) -> Value:
        a, b = _operands(site, a, b)
        y = call(name, a, b)
        if not site.has_gradient:
            return y
        # A tie is split even with a constant, and both get the gradient of a NaN.
        return call("Where", a == b, a * 0.5 + b * 0.5, call("Where", call("IsNaN", y), a + b, y))

    return choose


lowers("maximum")(_extreme("Max"))
lowers("minimum")(_extreme("Min"))


@lowers("sign")
def sign(site: Site, x: Value) -> Value:
    if not site.result.is_floating_point():
        return call("Sign", x)
    return site.typed(x > 0) - site.typed(x < 0)  # That of a NaN is zero.


@lowers("sinc")
def sinc(site: Site, x: Value) -> Value:
    angle = call("Where", x == 0, 1.0, site.typed(x) * math.pi)
    return call("Where", x == 0, 1.0, call("Sin", angle) / angle)


@lowers("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other")
def xlogy(site: Site, x: Any, y: Any) -> Value:
    factor, y = site.typed(x), site.typed(y)
    is_zero = call("And", factor == 0, call("Or", y <= 0, y == math.inf))
    return factor * call("Log", call("Where", is_zero, 1.0, y))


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
    if not site.result.is_floating_point():
        return call("Pow", site.typed(a, torch.int64), site.typed(b, torch.int64))
    if isinstance(b, float) and abs(b) == 0.5:  # A root differs from a power at minus infinity.
        root = call("Sqrt", site.typed(a))
        return root if b > 0 else call("Reciprocal", root)
    return call("Pow", *_operands(site, a, b))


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
    # A product, as in PyTorch, so that a NaN is not dropped.
    return call("Where", is_kept, x * (1 / (1 - rate) if rate < 1 else 0.0), x * 0.0)


lowers("dropout")(lambda site, x, rate, is_training: drop(site, x, rate) if is_training else x)


@lowers("bernoulli.float")
def bernoulli(site: Site, _: Value, chance: Any, generator: Any) -> Value:
    require(generator is None, "it has a generator of its own")
    return site.draw(site.shape()) < float(chance)
