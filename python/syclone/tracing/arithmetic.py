"""NumPy's operators for traced values, written in ONNX's, which promote no types.

Each function has the name of its ufunc, and takes operands that have the types of NumPy's loop.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from syclone._core import ModelError
from syclone.pattern import Structured
from syclone.tensor import numpy_dtype
from syclone.tracing.values import Value, as_value, call, convert, real_type

Function = Callable[..., Value]


def _onnx(name: str, for_bools: str | None = None) -> Function:
    return lambda *operands: call(
        for_bools if for_bools and operands[0].dtype == "bool" else name, *operands
    )


def _computed_in(dtype: str, function: Function, *operands: Value) -> Value:
    return convert(function(*(convert(x, dtype) for x in operands)), operands[0].dtype)


def _ordering(name: str) -> Function:
    return lambda *operands: call(
        name, *(convert(x, "int32") if x.dtype == "bool" else x for x in operands)
    )


def _is_narrow(x: Value) -> bool:
    """Whether it is of a type that ONNX lacks products and powers for."""
    return x.dtype in ("bool", "int8", "int16", "uint8", "uint16")


def _negative(x: Value) -> Value:
    return call("Sub", 0, x) if x.dtype.startswith("uint") else call("Neg", x)


def _truncated_remainder(a: Value, b: Value) -> tuple[Value, Value]:
    """C's `fmod`, and a mask of where its sign differs from the divisor's."""
    rest = call("Mod", a, b, fmod=1)
    return rest, ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _floor_divide(a: Value, b: Value) -> Value:
    if a.dtype in ("float16", "bfloat16"):
        return _computed_in("float32", _floor_divide, a, b)
    if "float" in a.dtype:
        # `floor(a / b)` is one too many where the quotient rounds up, as in `1 // 0.1`.
        rest, overshoots = _truncated_remainder(a, b)
        nearly = call("Where", b == 0, a, a - rest) / b - convert(overshoots, a.dtype)
        floor = call("Floor", nearly)
        return call("Where", nearly - floor > 0.5, floor + 1, floor)
    quotient = call("Div", a, b)  # It rounds towards zero.
    is_floor = call("Mod", a, b) == a - quotient * b
    return call("Where", is_floor, quotient, call("Where", b == 0, quotient, quotient - 1))


def _remainder(a: Value, b: Value) -> Value:
    if "float" not in a.dtype:
        return call("Mod", a, b)
    rest, overshoots = _truncated_remainder(a, b)
    return call("Where", overshoots, rest + b, rest)


def _power(a: Value, b: Value) -> Value:
    if a.dtype == "uint64":  # Modulo 2^64, high powers repeat after 2^62.
        b = call("Where", b < 2**63, b, b % 2**62 + 2**62)
    if _is_narrow(a) or a.dtype.startswith("uint"):
        return _computed_in("int64", _power, a, b)
    return call("Pow", a, b)


def _matmul(a: Value, b: Value) -> Value:
    return _computed_in("int32", _matmul, a, b) if _is_narrow(a) else call("MatMul", a, b)


def _shift(direction: str, a: Value, b: Value) -> Value:
    """ONNX shifts only unsigned numbers. A negative one is inverted around a shift to the right."""
    shift = functools.partial(call, "BitShift", direction=direction)
    if a.dtype.startswith("uint"):
        return shift(a, b)
    if direction == "LEFT":
        return _computed_in("uint64", shift, a, b)
    sign = -convert(a < 0, a.dtype)
    return _computed_in("uint64", shift, a ^ sign, b) ^ sign


_COMPARISONS: dict[str, tuple[Function, Callable[[Any, Any], Any]]] = {
    "equal": (_onnx("Equal"), operator.eq),
    "not_equal": (lambda a, b: call("Not", call("Equal", a, b)), operator.ne),
    "less": (_ordering("Less"), operator.lt),
    "less_equal": (_ordering("LessOrEqual"), operator.le),
    "greater": (_ordering("Greater"), operator.gt),
    "greater_equal": (_ordering("GreaterOrEqual"), operator.ge),
}

_FUNCTIONS: dict[str, Function] = {
    "absolute": lambda x: x if x.dtype == "bool" else call("Abs", x),
    "add": _onnx("Add", "Or"),
    "bitwise_and": _onnx("BitwiseAnd", "And"),
    "bitwise_or": _onnx("BitwiseOr", "Or"),
    "bitwise_xor": _onnx("BitwiseXor", "Xor"),
    "divide": _onnx("Div"),
    "floor_divide": _floor_divide,
    "invert": _onnx("BitwiseNot", "Not"),
    "left_shift": functools.partial(_shift, "LEFT"),
    "matmul": _matmul,
    "multiply": _onnx("Mul", "And"),
    "negative": _negative,
    "positive": lambda x: x,
    "power": _power,
    "remainder": _remainder,
    "right_shift": functools.partial(_shift, "RIGHT"),
    "subtract": _onnx("Sub"),
}


def _is_weak(x: Any) -> bool:
    """Python's own numbers take the other operand's precision."""
    return isinstance(x, int | float | complex) and not isinstance(x, bool | np.generic)


def _operand(x: Any) -> Any:
    """A traced value, a Python number or an array."""
    if isinstance(x, Value) or _is_weak(x):
        return x
    is_foreign = hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray)
    if is_foreign or isinstance(x, Structured) or hasattr(x, "tocoo"):
        return as_value(x)
    try:
        array = np.asarray(x)
    except ValueError:
        raise ModelError(f"{x!r} is no array of numbers") from None
    if array.dtype.kind not in "biufcV":
        raise ModelError(f"{x!r} is no array of numbers")
    return array


def _type_of(x: Any) -> str:
    return x.dtype if isinstance(x, Value) else str(x.dtype.name)


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) if _is_weak(x) else "complex" in _type_of(x)


def _loop_types(name: str, operands: list[Any]) -> list[str]:
    names = [_type_of(x) for x in operands if not _is_weak(x)]
    if any(isinstance(x, Value) and x.pattern for x in operands):
        # Widening a sparse matrix would copy it in each run, so the types must agree.
        if any(isinstance(x, complex) for x in operands):
            raise ModelError("a traced sparse tensor cannot be complex: keep its parts apart")
        return [names[0] if _is_weak(x) else _type_of(x) for x in operands]
    # Perhaps one that NumPy lacks.
    is_one_float = (
        len(set(names)) == 1 and "float" in names[0] and not any(map(_is_complex, operands))
    )
    types = iter(numpy_dtype("float32" if is_one_float else each) for each in names)
    given = [next(types) if not _is_weak(x) else type(x + 0) for x in operands]
    try:
        loop = getattr(np, name).resolve_dtypes((*given, None))
    except TypeError:
        raise ModelError(f"NumPy has no {name} for {' and '.join(names)}") from None
    # A real operand stays real, which spares a product half its work.
    return [
        names[0] if is_one_float else dtype.name if _is_complex(x) else real_type(dtype.name)
        for x, dtype in zip(operands, loop, strict=False)
    ]


def _as_type(x: Any, dtype: str) -> Value:
    if isinstance(x, Value):
        return convert(x, dtype)
    if dtype == "bfloat16" and _is_weak(x):
        return convert(as_value(x, "float32"), dtype)
    if _is_weak(x) and "int" in dtype and not np.iinfo(dtype).min <= x <= np.iinfo(dtype).max:
        raise ModelError(f"{x} is out of the range of {dtype}")
    with np.errstate(over="ignore"):
        return as_value(np.asarray(x, numpy_dtype(dtype)))


def _compare(name: str, operands: list[Any], types: list[str]) -> Value:
    """NumPy compares integers exactly, also where no type holds both."""
    function, of_numbers = _COMPARISONS[name]
    a, b = operands  # Python puts the traced value first.
    if isinstance(b, int) and "int" in types[0]:
        limits = np.iinfo(types[0])
        if not limits.min <= b <= limits.max:
            return call("Expand", bool(of_numbers(0, b)), call("Shape", a))
    a, b = map(_as_type, operands, types)
    if a.dtype == b.dtype or "float" in a.dtype or "float" in b.dtype:
        return function(a, b)
    is_negative = (a if a.dtype == "int64" else b) < 0
    outcome = of_numbers(-1, 0) if a.dtype == "int64" else of_numbers(0, -1)
    unsigned = function(convert(a, "uint64"), convert(b, "uint64"))
    return unsigned | is_negative if outcome else unsigned & ~is_negative


def _check_exponent(exponent: Any) -> Any:
    """Integers have no negative powers."""
    if not isinstance(exponent, Value):
        if np.any(np.less(exponent, 0)):
            raise ModelError("an integer cannot be raised to a negative power: cast it to floats")
        return exponent
    if not exponent.dtype.startswith("int"):
        return exponent
    # Only an index out of range can fail a run in standard ONNX.
    zero = np.zeros(1, exponent.dtype)
    return exponent + call("Gather", zero, convert(exponent < 0, "int64"))


def apply(name: str, *given: Any) -> Value:
    """Applies NumPy's ufunc `name` to operands of which at least one is traced."""
    operands = [_operand(x) for x in given]
    types = _loop_types(name, operands)
    if name in _COMPARISONS:
        return _compare(name, operands, types)
    if name == "power" and "int" in types[0]:
        operands[1] = _check_exponent(operands[1])
    return _FUNCTIONS[name](*map(_as_type, operands, types))
