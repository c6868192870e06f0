"""A module that computes with Syclone, and otherwise is the one that it was made of."""

import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch._decomp import decompositions
from torch._dynamo import config, exc

from syclone._core import Error, ModelError
from syclone.session import Folder
from syclone.torch.compiler import compile_graph
from syclone.torch.differentiation import is_transformed
from syclone.torch.guards import count_global_hooks
from syclone.torch.settings import Settings

M = TypeVar("M", bound=nn.Module)

#: Each mode, grad mode and kind of shape is a graph. Dynamo's own limit is 8.
_MAX_GRAPHS = 64

_numbers = itertools.count()


def _mend_lstm_shapes() -> None:
    """PyTorch 2.11 gives Dynamo an LSTM's last states with an axis too many, except on the CPU."""
    layer: Callable[..., Any] = decompositions.one_layer_lstm

    def mended(*args: Any, **kwargs: Any) -> Any:
        y, states = layer(*args, **kwargs)
        return y, tuple(state.flatten(0, -2) for state in states)

    decompositions.one_layer_lstm = mended


if torch.__version__ < "2.13":
    _mend_lstm_shapes()


class _Forward:
    """Captures a module's `forward` as one graph, or failing that in pieces."""

    def __init__(self, module: nn.Module, settings: Settings) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            return type(module).forward(module, *args, **kwargs)

        # Dynamo keeps graphs with the code, and what sizes have varied with its name.
        code = call.__code__.replace(co_name=f"converted_{next(_numbers)}")
        self._call = types.FunctionType(code, globals(), closure=call.__closure__)
        self._name = f"part of {type(module).__name__}.forward"
        self._settings = settings
        self._is_whole = True
        self._compiled: dict[tuple[int, ...], Callable[..., Any]] = {}

    def _compile(self) -> Callable[..., Any]:
        backend = functools.partial(compile_graph, settings=self._settings)
        patch = config.patch(
            allow_rnn=True, recompile_limit=_MAX_GRAPHS, skip_nnmodule_hook_guards=False
        )
        compiled = torch.compile(self._call, backend=backend, fullgraph=self._is_whole)
        return cast(Callable[..., Any], patch(compiled))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_transformed():
            self._settings.report_transform()
            return self._call(*args, **kwargs)
        # The back end guards hooks, but is not asked about a frame that computes nothing.
        hooks = count_global_hooks()
        if hooks not in self._compiled:
            self._compiled[hooks] = self._compile()
        try:
            return self._compiled[hooks](*args, **kwargs)
        except exc.BackendCompilerFailed as failure:
            if isinstance(failure.inner_exception, Error):
                raise failure.inner_exception from None
            raise
        except exc.TorchRuntimeError:
            pass  # The inputs do not fit, which PyTorch itself says best.
        except (exc.Unsupported, exc.UserError, exc.FailOnRecompileLimitHit) as failure:
            if not self._is_whole:
                raise
            self._settings.report(self._name, str(failure).partition("\n")[0])
            self._compiled, self._is_whole = {}, False
            return self(*args, **kwargs)
        result = self._call(*args, **kwargs)
        self._settings.report(self._name, "Dynamo cannot trace it")
        return result


def _wrap(module: M, settings: Settings) -> M:
    kind, run = type(module), _Forward(module, settings)

    @functools.wraps(kind.forward)
    def forward(_: M, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # It is part of a larger graph.
            return module.forward(*args, **kwargs)
        return run(*args, **kwargs)

    members = {
        "forward": forward,
        "__module__": kind.__module__,
        "__reduce_ex__": lambda *_: (_wrap, (module, settings)),
    }
    converted: M = object.__new__(type(kind.__name__, (kind,), members))
    object.__setattr__(converted, "__dict__", module.__dict__)
    return converted


def convert(
    module: M,
    *,
    device: str | None = None,
    threads: int | None = None,
    precision: str = "fp32",
    strict: bool = False,
    tuning_cache: Folder | None = None,
    freeze: bool = False,
) -> M:
    """Gives a module that shares all state with `module`, and runs and trains on Syclone.

    It computes where its tensors lie, or for those on the host on `device`. What cannot be
    converted stays in PyTorch with a `FallbackWarning`, or if `strict` raises `ModelError`.

    Each call reads the weights where they lie. With `freeze`, calls without gradients use a packed
    snapshot, which is faster and which `weights_changed` renews.
    """
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise ModelError(
            f"the module is of type {type(module).__name__}: expected an eager torch.nn.Module"
        )
    if "forward" in vars(module):
        raise ModelError(
            "the module's `forward` is set on the instance: convert a module that holds it"
        )
    return _wrap(module, Settings(device, threads, precision, strict, tuning_cache, freeze))
