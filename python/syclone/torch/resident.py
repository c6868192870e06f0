"""A matrix's pattern whose indices stay on their GPU, as a graph network has in each batch.

Its checks, its transpose and its products are graphs that take the indices as inputs. So they are
compiled once for all patterns, and the host waits only to hear that the indices are valid.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from syclone import _core
from syclone.ops import Value
from syclone.pattern import Pattern, assemble
from syclone.tensor import Tensor
from syclone.torch.differentiation import is_transformed
from syclone.torch.exchange import share, stream_of
from syclone.torch.settings import Settings
from syclone.tracing.values import call, call_all, trace

DEVICE_TYPES = ("cuda",)

_MAX_SIZE = 2**31 - 2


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


def _read_rows(offsets: Value, columns: Value, height: Value, width: Value) -> tuple[Value, ...]:
    return tuple(call_all("syclone.UncheckedRead", [offsets, columns, height, width], 4, compressed=True))


def _read_list(rows: Value, columns: Value, height: Value, width: Value) -> tuple[Value, ...]:
    return tuple(call_all("syclone.UncheckedRead", [rows, columns, height, width], 4))


def _transpose(rows: Value, columns: Value, height: Value, width: Value) -> tuple[Value, ...]:
    """The sort is stable, so ordered rows stay so within each column. Also gives the order."""
    order = call("syclone.UncheckedOrder", columns, width)
    return *_read_list(columns[order], rows[order], width, height), order


def _sort(rows: Value, columns: Value, height: Value, width: Value) -> tuple[Value, ...]:
    by_column = call("syclone.UncheckedOrder", columns, width)
    order = by_column[call("syclone.UncheckedOrder", rows[by_column], height)]
    return *_read_list(rows[order], columns[order], height, width), order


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
        *arrays, faults, order = _integers(self.rows, width + 1, self.nnz, self.nnz, 2, self.nnz)
        _run(_transpose, [self.rows, self.columns, *_extents(self.rows, height, width)], *arrays, faults, order)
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
    count, extents = len(values), _extents(values, *shape)
    *arrays, faults = _integers(values, shape[0] + 1, count, count, 2)
    _run(_read_rows if compressed else _read_list, [rows, columns, *extents], *arrays, faults)
    is_invalid, is_unordered = faults.tolist()
    if is_unordered and not is_invalid:
        listed, (*arrays, order) = arrays[1:], _integers(values, shape[0] + 1, count, count, count)
        _run(_sort, [*listed, *extents], *arrays, faults, order)
        values, is_unordered = values.index_select(0, order), faults.tolist()[1]
    if is_invalid or is_unordered:
        return None
    return ResidentPattern((shape[0], shape[1]), *arrays), values


def is_eager() -> bool:
    return not (torch.compiler.is_dynamo_compiling() or is_transformed())
