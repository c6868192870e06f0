"""A matrix's pattern whose indices stay on their GPU, as a graph network has in each batch.

Its checks, its transpose and its products are graphs that take the indices as inputs. So they are
compiled once for all patterns, and the host waits only to hear that the indices are valid.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from syclone import _core, ops
from syclone.ops import Value
from syclone.pattern import Pattern, assemble
from syclone.tensor import Tensor
from syclone.torch.differentiation import is_transformed
from syclone.torch.exchange import share, stream_of
from syclone.torch.settings import Settings
from syclone.tracing.values import call, trace

DEVICE_TYPES = ("cuda",)

_MAX_SIZE = 2**31 - 2
_INVALID, _UNORDERED = 2, 1


@functools.cache
def _compile(function: Callable[..., Any], device: torch.device, *kinds: tuple[Any, int]) -> Any:
    inputs = {
        f"x{place}": (str(dtype).removeprefix("torch."), [f"x{place}_{axis}" for axis in range(rank)])
        for place, (dtype, rank) in enumerate(kinds)
    }
    graph = trace(lambda **given: function(*given.values()), **inputs)
    session = _core.Session(graph._handle, Settings(None).options_for(device))
    return session, list(inputs), [info.name for info in graph.outputs]


def _run(function: Callable[..., Any], inputs: list[torch.Tensor], *results: torch.Tensor) -> None:
    device = results[0].device
    session, names, outputs = _compile(function, device, *((x.dtype, x.ndim) for x in inputs))
    feeds, out = (dict(zip(keys, map(share, x), strict=True)) for keys, x in ((names, inputs), (outputs, results)))
    session.run(outputs, feeds, out, stream_of(device), None)


def _integers(like: torch.Tensor, *sizes: int) -> list[torch.Tensor]:
    return [torch.empty(size, dtype=torch.int32, device=like.device) for size in sizes]


def _extents(like: torch.Tensor, *sizes: int) -> list[torch.Tensor]:
    """Tensors without elements, whose rows tell a graph these sizes."""
    return [torch.empty((size, 0), dtype=torch.int32, device=like.device) for size in sizes]


def _narrow(x: Any) -> Value:
    return ops.cast(x, "int32")


def _offsets_of(rows: Value, height: Value) -> Value:
    return ops.pad(call("syclone.UncheckedCountUpTo", rows, height), [1, 0])


def _judge(rows: Value, columns: Value, is_outside: Value) -> Value:
    # Each entry is compared with the one before it, and the first with one before all.
    last_row, last_column = (ops.pad(x[:-1] + 1, [1, 0]) - 1 for x in (rows, columns))
    is_unordered = (rows < last_row) | ((rows == last_row) & (columns <= last_column))
    return ops.max(ops.where(is_outside, _INVALID, _narrow(is_unordered) * _UNORDERED), keepdims=True)


def _is_outside(indices: Value, like: Value) -> Any:
    return (indices < 0) | (indices >= ops.cast(ops.shape(like)[0], indices.dtype))


def _read_rows(offsets: Value, columns: Value, width: Value) -> tuple[Value, ...]:
    rows, entries = call("syclone.UncheckedCountUpTo", _narrow(offsets[1:]), columns), ops.shape(columns)
    falls = ops.max(_narrow(offsets[1:] < offsets[:-1]), keepdims=True) > 0
    is_wrong = falls | (offsets[:1] != 0) | (offsets[-1:] != entries)
    return _narrow(offsets), rows, _narrow(columns), _judge(rows, columns, is_wrong | _is_outside(columns, width))


def _read_list(rows: Value, columns: Value, height: Value, width: Value) -> tuple[Value, ...]:
    verdict = _judge(rows, columns, _is_outside(rows, height) | _is_outside(columns, width))
    return _offsets_of(_narrow(rows), height), _narrow(rows), _narrow(columns), verdict


def _order_of(keys: Value) -> Value:
    """Equal keys keep their order."""
    return ops.top_k(keys, ops.shape(keys), largest=0, outputs=2)[1]


def _sort(rows: Value, columns: Value, width: Value) -> tuple[Value, ...]:
    order = _order_of(ops.cast(rows, "int64") * ops.shape(width)[0] + columns)
    return rows[order], columns[order], _narrow(order)


def _transpose(rows: Value, columns: Value, width: Value) -> tuple[Value, ...]:
    order = _order_of(columns)
    return _offsets_of(columns[order], width), columns[order], rows[order], _narrow(order)


def _multiply(offsets: Value, columns: Value, values: Value, x: Value) -> Value:
    if x.ndim == 1:
        return _multiply(offsets, columns, values, x[:, None])[:, 0]
    return call("syclone.UncheckedProduct", offsets, columns, values, x)


def _sample(rows: Value, columns: Value, u: Value, v: Value) -> Value:
    u, v = (x[:, None] if x.ndim == 1 else x for x in (u, v))
    return call("syclone.UncheckedSample", rows, columns, u, v)


class ResidentPattern:
    """Valid indices in row-major order, each entry once, in tensors that nothing else holds."""

    is_compressed = True

    def __init__(self, shape: tuple[int, int], offsets: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> None:
        self.shape, self.nnz, self.device = shape, len(columns), columns.device
        self.offsets, self.rows, self.columns = offsets, rows, columns
        self._shared = [Tensor(share(x)) for x in (offsets, columns)]  # torch.func hides tensors.

    @functools.cached_property
    def on_host(self) -> Pattern:
        """For all other operations."""
        return assemble(self.shape, *(x.numpy() for x in self._shared), compressed=True)[0]

    @functools.cached_property
    def transposed(self) -> tuple["ResidentPattern", torch.Tensor]:
        """Also gives the entry that each of its own is."""
        height, width = self.shape
        *arrays, order = _integers(self.rows, width + 1, self.nnz, self.nnz, self.nnz)
        _run(_transpose, [self.rows, self.columns, *_extents(self.rows, width)], *arrays, order)
        return ResidentPattern((width, height), *arrays), order

    def takes(self, values: torch.Tensor, *dense: tuple[torch.Tensor, int]) -> bool:
        """Whether each dense operand fits these values, and the size of the axis that it names."""
        return values.device == self.device and not values.is_complex() and all(
            type(x) in (torch.Tensor, torch.nn.Parameter)
            and (x.dtype, x.device, x.layout) == (values.dtype, self.device, torch.strided)
            and x.ndim in (1, 2) and x.shape[0] == self.shape[axis] and x.numel() > 0
            for x, axis in dense
        )

    def multiply(self, values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() and (values.requires_grad or x.requires_grad):
            return _Product.apply(self, values, x)  # type: ignore[no-untyped-call, no-any-return]
        result = x.new_empty((self.shape[0], *x.shape[1:]))
        _run(_multiply, [self.offsets, self.columns, values, x], result)
        return result

    def multiply_transposed(self, values: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        other, order = self.transposed
        return other.multiply(values.index_select(0, order), x)

    def sample(self, u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        """Its entries of `u @ v.T`."""
        if torch.is_grad_enabled() and (u.requires_grad or v.requires_grad):
            return _Sample.apply(self, u, v)  # type: ignore[no-untyped-call, no-any-return]
        result = u.new_empty(self.nnz)
        _run(_sample, [self.rows, self.columns, u, v], result)
        return result


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: ResidentPattern, values: torch.Tensor, x: torch.Tensor) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(values if ctx.needs_input_grad[2] else None, x if ctx.needs_input_grad[1] else None)
        return pattern.multiply(values, x)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        values, x = ctx.saved_tensors
        return (
            None,
            None if x is None else ctx.pattern.sample(seed, x),
            None if values is None else ctx.pattern.multiply_transposed(values, seed),
        )


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pattern: ResidentPattern, u: torch.Tensor, v: torch.Tensor) -> Any:
        ctx.pattern = pattern
        ctx.save_for_backward(u if ctx.needs_input_grad[2] else None, v if ctx.needs_input_grad[1] else None)
        return pattern.sample(u, v)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        u, v = ctx.saved_tensors
        return (
            None,
            None if v is None else ctx.pattern.multiply(seed, v),
            None if u is None else ctx.pattern.multiply_transposed(seed, u),
        )


def _is_index_vector(x: Any, size: int, device: torch.device) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in (torch.int32, torch.int64) and (x.shape, x.device) == ((size,), device)


def read(shape: Any, rows: Any, columns: Any, values: Any, *, compressed: bool) -> tuple[ResidentPattern, torch.Tensor] | None:
    """Also puts the values in order. None leaves it to the host, which sums duplicates and names faults."""
    if not (
        isinstance(values, torch.Tensor)
        and values.device.type in DEVICE_TYPES
        and values.ndim == 1
        and isinstance(shape, tuple | list)
        and len(shape) == 2
        and all(isinstance(size, int) and 0 < size < _MAX_SIZE for size in (*shape, len(values)))
        and _is_index_vector(rows, shape[0] + 1 if compressed else len(values), values.device)
        and _is_index_vector(columns, len(values), values.device)
        and is_eager()
    ):
        return None
    count = len(values)
    *arrays, verdict = _integers(values, shape[0] + 1, count, count, 1)
    height, width = _extents(values, *shape)
    sizes = [width] if compressed else [height, width]
    _run(_read_rows if compressed else _read_list, [rows, columns, *sizes], *arrays, verdict)
    if (found := verdict.item()) == _UNORDERED:
        *ordered, order = _integers(values, count, count, count)
        _run(_sort, [*arrays[1:], width], *ordered, order)
        _run(_read_list, [*ordered, height, width], *arrays, verdict)
        values, found = values.index_select(0, order), verdict.item()
    return None if found else (ResidentPattern((shape[0], shape[1]), *arrays), values)


def is_eager() -> bool:
    return not (torch.compiler.is_dynamo_compiling() or is_transformed())
