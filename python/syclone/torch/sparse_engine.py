"""What computing at once needs of PyTorch's tensors."""

from collections.abc import Hashable, Sequence
from numbers import Number
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from syclone import _core
from syclone._core import InputError
from syclone.graph import Graph
from syclone.ops.callbacks import Callback, is_from_scipy
from syclone.pattern import Pattern, Structured
from syclone.sparse.engine import Engine, Program
from syclone.torch.differentiation import Operation
from syclone.torch.exchange import share, stream_of
from syclone.torch.settings import Settings

_HALVES = (torch.float16, torch.bfloat16)


class TorchCallback(Callback):
    """Gives its operator tensors on the solver's device, or on the host if PyTorch lacks that."""

    def __call__(self, x: _core.Tensor, adjoint: bool) -> _core.Tensor:
        device = "cuda" if x.device.startswith("cuda") else "cpu"
        with torch.no_grad(), torch.autocast(device, enabled=False):
            return super().__call__(x, adjoint)

    def _derive(self, columns: Any) -> Any:
        """A linear function's gradient is its adjoint times the seed."""

        def adjoint(seed: torch.Tensor) -> torch.Tensor:
            with torch.enable_grad():
                x = torch.zeros_like(seed, requires_grad=True)
                y = getattr(self.operator, "matvec", self.operator)(x)
            return (
                torch.autograd.grad(y, x, seed)[0]
                if y.requires_grad
                else Callback._derive(self, seed)
            )

        return self._apply(adjoint, None, columns)

    def _convert(self, result: Any, like: Any) -> Any:
        fits = isinstance(result, torch.Tensor) and torch.can_cast(result.dtype, like.dtype)
        return result.to(like) if fits else None

    def _take(self, x: _core.Tensor) -> Any:
        parts = from_dlpack(
            (x.copy_to("cpu") if x.device.startswith("sycl") else x).to_dlpack(False)
        )
        return torch.view_as_complex(parts) if parts.shape[2] == 2 else parts[..., 0]

    def _give(self, columns: Any) -> _core.Tensor:
        return share(
            torch.view_as_real(columns) if columns.is_complex() else columns[..., None],
            settled=True,
        )


class TorchEngine(Engine):
    """`computes_on` names a device of Syclone's that PyTorch lacks."""

    def __init__(self, values: torch.Tensor, computes_on: str | None = None) -> None:
        self.values, self._computes_on = values, computes_on

    def _dense(self, x: Any) -> torch.Tensor:
        dtype = self.values.dtype
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.ndim > 0:
            is_lowered = x.dtype in _HALVES and torch.is_autocast_enabled(x.device.type)
            return x.to(dtype.to_real()) if is_lowered and dtype not in _HALVES else x
        if isinstance(x, Number) or (isinstance(x, torch.Tensor) and x.ndim == 0):
            is_complex = x.is_complex() if isinstance(x, torch.Tensor) else isinstance(x, complex)
            dtype = dtype.to_complex() if is_complex else dtype.to_real()
            return (
                x.to(dtype)
                if isinstance(x, torch.Tensor)
                else torch.tensor(x, dtype=dtype, device="cpu")
            )
        kind = "sparse tensor" if isinstance(x, torch.Tensor) else type(x).__name__
        raise InputError(f"an operand is a {kind}: expected a dense tensor or a syclone.torch.CSR")

    def _operand(self, x: Any) -> Any:
        return x if isinstance(x, TorchEngine) and isinstance(x, Structured) else self._dense(x)

    def _sibling(self, pattern: Pattern, values: Any) -> Any:
        from syclone.torch import sparse  # Its classes are engines.

        other = object.__new__(sparse.CSR if pattern.is_compressed else sparse.COO)
        other.__setstate__(
            {"pattern": pattern, "values": values, "_computes_on": self._computes_on}
        )
        return other

    def _split(self, x: Any) -> tuple[Any, Any]:
        return (x.real, x.imag) if x.is_complex() else (x, x.new_zeros(()).expand(x.shape))

    def _join(self, real: Any, imaginary: Any) -> Any:
        return torch.complex(real, imaginary)

    def _from_numpy(self, array: Any) -> Any:
        return torch.from_numpy(array).to(self.values.device)

    def _callback(
        self, operator: Any, *, is_preconditioner: bool, is_adjoint: bool = False
    ) -> Callback:
        kind = Callback if is_from_scipy(operator) else TorchCallback
        return kind(operator, is_preconditioner=is_preconditioner, is_adjoint=is_adjoint)

    def _setting(self, arrays: Sequence[Any]) -> Hashable:
        return self._computes_on, torch.get_num_threads(), *(x.device for x in arrays)

    def _compile(self, graph: Graph, arrays: Sequence[Any]) -> Program:
        device, devices = self.values.device, {x.device for x in arrays if x.ndim > 0}
        if len(devices) > 1 or device.type not in ("cpu", "cuda"):
            raise InputError(
                f"the operands are on {sorted(map(str, devices))}: expected the CPU or one GPU"
            )
        floats = {x.name for x in graph.inputs if "float" in x.dtype}
        tracked = [
            x.name for x in graph.outputs if "float" in x.dtype and not x.name.startswith("report")
        ]
        options = Settings(self._computes_on).options_for(device)
        operation = Operation(graph._handle, options, device, dict.fromkeys(tracked, floats))
        return lambda given: operation(given, stream_of(device))

    _run = torch.compiler.disable(Engine._run)  # type: ignore[no-untyped-call]
