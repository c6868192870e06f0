"""Making a graph from a Python function."""

import contextvars
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from syclone import _core
from syclone._core import ModelError
from syclone.graph import Graph
from syclone.pattern import Pattern, split_sparse, wrap_pattern
from syclone.tensor import numpy_dtype, share

_builder: contextvars.ContextVar[_core.Builder] = contextvars.ContextVar("builder")
_ONNX_BFLOAT16 = 16


def current_builder() -> _core.Builder:
    builder = _builder.get(None)
    if builder is None:
        raise ModelError(
            "syclone.ops, and calling a graph, work only within a function that syclone.trace calls"
        )
    return builder


def _operator(ufunc: str, *, reflected: bool = False) -> Callable[..., "Value"]:
    def method(*operands: Any) -> "Value":
        from syclone.tracing import arithmetic  # It is written in this module's terms.

        return arithmetic.apply(ufunc, *(operands[::-1] if reflected else operands))

    return method


def _both_ways(ufunc: str) -> tuple[Callable[..., "Value"], Callable[..., "Value"]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


class Value:
    """A tensor of the graph that is being traced. A size is a number, a formula, or None.

    Operators and indexing follow NumPy. `pattern` is None unless it is sparse.
    """

    __array_ufunc__ = None  # An array on the left leaves the operator to this class.

    def __init__(self, info: _core.TensorInfo) -> None:
        self._builder = current_builder()
        self._name = info.name
        self.dtype = info.dtype
        self.shape = tuple(None if size == "" else size for size in info.shape)
        pattern = self._builder.pattern_of(info.name)
        self.pattern = pattern and wrap_pattern(pattern)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def T(self) -> "Value":  # noqa: N802
        """The same with its axes reversed."""
        return call("Transpose", self)

    @property
    def real(self) -> "Value":
        """The real part of each element."""
        return call("syclone.Real", self)

    @property
    def imag(self) -> "Value":
        """The imaginary part of each element."""
        return call("syclone.Imag", self)

    def conj(self) -> "Value":
        """The complex conjugate of each element."""
        return call("syclone.Conj", self)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")

    def __eq__(self, other: object) -> "Value":  # type: ignore[override]
        return _operator("equal")(self, other)

    def __ne__(self, other: object) -> "Value":  # type: ignore[override]
        return _operator("not_equal")(self, other)

    def __divmod__(self, other: Any) -> tuple["Value", "Value"]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple["Value", "Value"]:
        return other // self, other % self

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise ModelError("a traced value is not known until the graph runs: use ops.where")

    def __iter__(self) -> Any:
        if not self.shape or not isinstance(self.shape[0], int):
            raise ModelError(f"cannot iterate over a traced value of the shape {list(self.shape)}")
        return (self[index] for index in range(self.shape[0]))

    def __getitem__(self, key: Any) -> "Value":
        from syclone.tracing import indexing  # It is written in this module's terms.

        return indexing.index(self, key)

    def __repr__(self) -> str:
        return f"syclone.ops.Value(shape={self.shape}, dtype={self.dtype})"


#: Their operands after the first are sizes or positions, whatever the first one's type is.
_TAKE_INTEGERS = frozenset(
    "CumSum Expand Gather GatherElements GatherND OneHot Reshape Slice Split Squeeze Tile TopK "
    "Trilu Unsqueeze".split()
)


def real_type(dtype: str) -> str:
    """The type of a complex number's parts. Any other stays as it is."""
    return {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)


def with_pattern(pattern: Pattern, values: Value) -> Value:
    return Value(current_builder().sparse(pattern._handle, values._name))


def as_value(operand: Any, dtype: str | None = None) -> Value:
    """Makes a constant of an array. A Python number takes `dtype`, unless that would round it."""
    dtype = dtype and real_type(dtype)
    if isinstance(operand, Value):
        if operand._builder is not current_builder():
            raise ModelError("a value of one trace cannot be used in another")
        return operand
    if parts := split_sparse(operand):
        return with_pattern(parts[0], as_value(parts[1]))
    if isinstance(operand, int | float | complex | list | tuple) and not isinstance(
        operand, np.generic
    ):
        array = np.asarray(operand)
        has_floats = array.dtype.kind == "f" and array.size > 0
        if array.dtype.kind not in "biufc":
            raise ModelError(f"{operand!r} is no array of numbers")
        if array.dtype.kind == "b":
            operand = array
        elif array.dtype.kind == "c":
            operand = array.astype("complex128" if dtype == "float64" else "complex64")
        elif dtype and "float" in dtype and (has_floats or array.ndim == 0):
            operand = array.astype(numpy_dtype(dtype))
        elif has_floats:
            operand = array.astype(np.float32)
        else:
            operand = array.astype(
                dtype if dtype and "int" in dtype and not array.ndim else "int64"
            )
            if operand.tolist() != array.tolist():
                raise ModelError(f"{array} is out of the range of {operand.dtype}")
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
    while inputs and not inputs[-1]:
        inputs.pop()
    given = {key: _as_attribute(x) for key, x in attributes.items() if x is not None}
    try:
        return [Value(info) for info in current_builder().call(name, inputs, given, outputs)]
    except TypeError:
        raise ModelError(f"{name}: {attributes} are not numbers, text, arrays or lists") from None


def call(name: str, *operands: Any, **attributes: Any) -> Value:
    return call_all(name, operands, 1, **attributes)[0]


def call_some(name: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
    """Gives one value, or for several `outputs` a list."""
    results = call_all(name, operands, outputs, **attributes)
    return results[0] if outputs == 1 else results


def call_graph(graph: Graph, values: Sequence[Any], named: Mapping[str, Any]) -> Any:
    builder, inputs = current_builder(), graph.inputs
    if graph._patterns:
        raise ModelError("a graph with sparse inputs or outputs cannot be called")
    names = [info.name for info in inputs]
    if len(values) > len(names) or sorted(named) != sorted(names[len(values) :]):
        raise ModelError(
            f"the model takes {names}, but was given {len(values)} by position and {list(named)}"
        )
    given = dict(zip(names, values, strict=False)) | dict(named)
    operands = [as_value(given[info.name], info.dtype)._name for info in inputs]
    results = [Value(info) for info in builder.call_model(graph._handle, operands)]
    if len(results) == 1:
        return results[0]
    return {info.name: value for info, value in zip(graph.outputs, results, strict=True)}


def convert(x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return as_value(x)
    if dtype == "bfloat16":  # NumPy would need a package for it.
        return call("Cast", x, to=_ONNX_BFLOAT16)
    return call("CastLike", x, np.zeros((), numpy_dtype(dtype)))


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
        raise ModelError(f"input '{name}' is {spec!r}: expected a type and a shape") from None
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
            raise ModelError(f"the function returns {results}: expected values of syclone.ops")
        outputs = [(str(name), as_value(result)._name) for name, result in results.items()]
        graph = Graph(builder.finish(outputs))
        ports = (*given.items(), *results.items())
        graph._patterns = {str(name): x.pattern for name, x in ports if x.pattern}
        return graph
    finally:
        _builder.reset(token)
