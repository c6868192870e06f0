"""The table of lowerings, and what one is told of its call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch._ops import OpOverload

from syclone import ops
from syclone._core import ModelError
from syclone.torch.sizes import Sizes, expression_of
from syclone.tracing.values import Value, call

Lowering = TypeVar("Lowering", bound=Callable[..., Any])

#: A lowering takes a `Site` and the schema's arguments in order, with `Value`s for tensors.
LOWERINGS: dict[str, Callable[..., Any]] = {}

_ONNX_TYPES = {
    **{torch.float32: 1, torch.uint8: 2, torch.int8: 3, torch.int16: 5, torch.int32: 6},
    **{torch.int64: 7, torch.bool: 9, torch.float16: 10, torch.float64: 11, torch.bfloat16: 16},
}

#: The fake result tells what these decide.
_IMPLIED = frozenset("dtype layout device pin_memory memory_format non_blocking".split())


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register


def name_of(operator: OpOverload) -> str:
    """Such as "add.Tensor" or "relu". An operator in place has the name of its pure form."""
    name, overload = operator._schema.name.removeprefix("aten::"), operator._schema.overload_name
    if name.endswith("_") and not name.endswith("__"):
        name = name[:-1]
    return f"{name}.{overload}" if overload else name


def require(holds: Any, reason: str) -> None:
    if not holds:
        raise ModelError(reason)


def type_name(dtype: torch.dtype) -> str:
    require(dtype in _ONNX_TYPES, f"{dtype} is not supported")
    return str(dtype).removeprefix("torch.")


def cast(x: Value, dtype: torch.dtype) -> Value:
    return x if x.dtype == type_name(dtype) else call("Cast", x, to=_ONNX_TYPES[dtype])


def detach(x: Value) -> Value:
    return call("syclone.StopGradient", x)


@dataclass(frozen=True)
class Site:
    arguments: Mapping[str, Any]  #: With fake tensors, as is the result.
    result: Any
    sizes: Sizes
    draw: Callable[[Value], Value]  #: Gives uniform floats of a shape.
    has_gradient: bool

    #: The new values of arguments that it writes and does not return.
    changes: dict[torch.Tensor, Value] = field(default_factory=dict)

    def fake(self, position: int) -> Any:
        return list(self.arguments.values())[position]

    def shape(self) -> Value:
        return self.sizes.vector(self.result.shape)

    def typed(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        """A value or a number in a type, by default the result's."""
        dtype = dtype or self.result.dtype
        if isinstance(x, torch.SymInt):
            x = self.sizes.number(x)
        elif not isinstance(x, Value):
            require(not isinstance(x, complex), "complex numbers are not supported")
            number = (
                x if isinstance(x, int) else bool(x) if isinstance(x, torch.SymBool) else float(x)
            )
            with np.errstate(over="ignore"):
                x = ops.constant(
                    np.array(number).astype(
                        "float32" if dtype == torch.bfloat16 else type_name(dtype)
                    )
                )
        return cast(x, dtype)

    def flat_where(self, condition: Value, y: Value, otherwise: Value | None = None) -> Value:
        """`y`, flat where `condition` holds. Elsewhere, `otherwise` may stand for it."""
        if not self.has_gradient:
            return y
        return call("Where", condition, detach(y), y if otherwise is None else otherwise)

    def reshape(self, x: Value, sizes: Sequence[Any]) -> Value:
        return call("Reshape", x, self.sizes.vector(sizes), allowzero=1)


def lower(operator: OpOverload, site: Site, arguments: Mapping[str, Any]) -> list[Value]:
    """Gives a value for each tensor of the result, checked against it."""
    require(name_of(operator) in LOWERINGS, f"{operator} has no lowering")
    found = LOWERINGS[name_of(operator)](
        site, *(x for name, x in arguments.items() if name not in _IMPLIED)
    )
    values = [found] if isinstance(found, Value) else list(found)
    examples = [site.result] if isinstance(site.result, torch.Tensor) else list(site.result)
    for value, example in zip(values, examples, strict=True):
        sizes = [expression_of(size) for size in example.shape]
        fits = value.ndim == len(sizes) and all(
            ours == theirs
            for ours, theirs in zip(value.shape, sizes, strict=True)
            if isinstance(ours, int) and theirs.is_number
        )
        require(fits, f"{operator} would have the shape {list(value.shape)}, and not {sizes}")
    return [cast(value, example.dtype) for value, example in zip(values, examples, strict=True)]
