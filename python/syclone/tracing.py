"""Making a graph from a Python function."""

import contextvars
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from syclone import _core
from syclone._core import Error
from syclone.graph import Graph
from syclone.pattern import Pattern, split_sparse, wrap_pattern
from syclone.tensor import numpy_dtype, share

_builder: contextvars.ContextVar[_core.Builder] = contextvars.ContextVar("builder")
_END = 2**63 - 1


def current_builder() -> _core.Builder:
    builder = _builder.get(None)
    if builder is None:
        raise Error("syclone.ops works only within a function that syclone.trace calls")
    return builder


def _binary(name: str, *, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: call(name, *((other, self) if reflected else (self, other)))


class Value:
    """A tensor of the graph that is being traced. A size is a number, a formula, or None.

    `pattern` is None unless it is a sparse matrix.
    """

    __array_ufunc__ = None  # An array on the left leaves the operator to this class.

    def __init__(self, info: _core.TensorInfo) -> None:
        self._builder = current_builder()
        self._name = info.name
        self.dtype = info.dtype
        self.shape = tuple(None if size == "" else size for size in info.shape)
        pattern = self._builder.pattern_of(info.name) if self.ndim == 2 else None
        self.pattern = pattern and wrap_pattern(pattern)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Value":  # noqa: N802
        return call("Transpose", self)

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")

    def __neg__(self) -> "Value":
        return call("Neg", self)

    def __abs__(self) -> "Value":
        return call("Abs", self)

    def __eq__(self, other: object) -> "Value":  # type: ignore[override]
        return call("Equal", self, other)

    def __ne__(self, other: object) -> "Value":  # type: ignore[override]
        return call("Not", self == other)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise Error("a traced value is not known until the graph runs: use ops.where")

    def __iter__(self) -> Any:
        if not self.shape or not isinstance(self.shape[0], int):
            raise Error(f"cannot iterate over a traced value of the shape {list(self.shape)}")
        return (self[index] for index in range(self.shape[0]))

    def __getitem__(self, key: Any) -> "Value":
        """Takes integers, slices, None, an ellipsis, and at most one array or traced value."""
        keys = list(key) if isinstance(key, tuple) else [key]
        at = next((place for place, each in enumerate(keys) if each is ...), len(keys))
        named = sum(each is not None and each is not ... for each in keys)
        arrays = sum(isinstance(each, Value | np.ndarray | list) for each in keys)
        if named > self.ndim or arrays > 1:
            raise Error(f"cannot index the shape {list(self.shape)} with {key!r}")
        keys[at : at + 1] = [slice(None)] * (self.ndim - named)
        result, axis = self, self.ndim
        for each in reversed(keys):
            if each is None:
                result = call("Unsqueeze", result, [axis])
                continue
            axis -= 1
            if not isinstance(each, slice):
                result = call("Gather", result, each, axis=axis)
            elif each != slice(None):
                step = 1 if each.step is None else each.step
                start = each.start if each.start is not None else 0 if step > 0 else -1
                stop = each.stop if each.stop is not None else _END if step > 0 else -_END
                result = call("Slice", result, [start], [stop], [axis], [step])
        return result

    def __repr__(self) -> str:
        return f"syclone.ops.Value(shape={self.shape}, dtype={self.dtype})"


#: Their operands after the first are sizes or positions, whatever the first one's type is.
_TAKE_INTEGERS = frozenset(
    "CumSum Expand Gather GatherElements GatherND OneHot Reshape Slice Split Squeeze Tile TopK "
    "Trilu Unsqueeze".split()
)


def with_pattern(pattern: Pattern, values: Value) -> Value:
    return Value(current_builder().sparse(pattern._handle, values._name))


def as_value(operand: Any, dtype: str | None = None) -> Value:
    """Makes a constant of an array. A Python number takes `dtype`, unless that would round it."""
    if isinstance(operand, Value):
        if operand._builder is not current_builder():
            raise Error("a value of one trace cannot be used in another")
        return operand
    if parts := split_sparse(operand):
        return with_pattern(parts[0], as_value(parts[1]))
    if isinstance(operand, int | float | list | tuple) and not isinstance(operand, np.generic):
        array = np.asarray(operand)
        has_floats = array.dtype.kind == "f" and array.size > 0
        if array.dtype.kind not in "biuf":
            raise Error(f"{operand!r} is no array of numbers")
        if array.dtype.kind == "b":
            operand = array
        elif dtype and "float" in dtype and (has_floats or array.ndim == 0):
            operand = array.astype(numpy_dtype(dtype))
        elif has_floats:
            operand = array.astype(np.float32)
        else:
            operand = array.astype(
                dtype if dtype and "int" in dtype and not array.ndim else "int64"
            )
    return Value(current_builder().constant(share(operand)))


def _as_attribute(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return share(value)
    if isinstance(value, list | tuple):
        items = [_as_attribute(item) for item in value]
        return [float(x) for x in items] if any(isinstance(x, float) for x in items) else items
    if isinstance(value, np.generic):
        value = value.item()
    return int(value) if isinstance(value, bool) else value


def call_all(name: str, operands: Sequence[Any], outputs: int, **attributes: Any) -> list[Value]:
    """Adds a node of an ONNX operator. An operand or an attribute that is None is left out."""
    typed = [x.dtype for x in operands if isinstance(x, Value) and x.dtype != "bool"]
    dtype = typed[0] if typed and name not in _TAKE_INTEGERS else None
    inputs = ["" if x is None else as_value(x, dtype)._name for x in operands]
    given = {key: _as_attribute(x) for key, x in attributes.items() if x is not None}
    try:
        return [Value(info) for info in current_builder().call(name, inputs, given, outputs)]
    except TypeError:
        raise Error(f"{name}: {attributes} are not numbers, text, arrays or lists") from None


def call(name: str, *operands: Any, **attributes: Any) -> Value:
    return call_all(name, operands, 1, **attributes)[0]


def _add_input(name: str, spec: Any) -> Value:
    if parts := split_sparse(spec):
        spec = str(parts[1].dtype).removeprefix("torch."), parts[0]
    try:
        dtype, shape = (spec.dtype, spec.shape) if hasattr(spec, "shape") else spec
        if isinstance(shape, Pattern):
            return with_pattern(shape, _add_input(name, (dtype, [shape.nnz])))
        sizes = [
            size or "" if isinstance(size, str | None) else operator.index(size) for size in shape
        ]
        type_name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    except (TypeError, ValueError):
        raise Error(f"input '{name}' is {spec!r}: expected a type and a shape") from None
    return Value(current_builder().input(name, type_name, sizes))


def trace(function: Callable[..., Any], /, **inputs: Any) -> Graph:
    """Calls `function` with a `Value` for each input, and gives the graph of what it returns.

    An input is a type and a shape, such as ("float32", ["n", 784]), or an array that has them.
    A sparse one is a sparse matrix, or a type and a pattern.
    One result is named "y", a tuple's are "y0", "y1" and so on, and a dict's have its keys.
    """
    builder = _core.Builder()
    token = _builder.set(builder)
    try:
        given = {name: _add_input(name, spec) for name, spec in inputs.items()}
        results = function(**given)
        if isinstance(results, tuple | list):
            results = {f"y{index}": result for index, result in enumerate(results)}
        elif not isinstance(results, Mapping):
            results = {"y": results}
        if not all(isinstance(result, Value) for result in results.values()):
            raise Error(f"the function returns {results}: expected values of syclone.ops")
        outputs = [(str(name), as_value(result)._name) for name, result in results.items()]
        graph = Graph(builder.finish(outputs))
        ports = (*given.items(), *results.items())
        graph._patterns = {str(name): x.pattern for name, x in ports if x.pattern}
        return graph
    finally:
        _builder.reset(token)
