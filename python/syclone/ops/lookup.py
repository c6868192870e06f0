"""Finding an operator under a name that `syclone.ops` does not define."""

import functools
from collections.abc import Callable
from typing import Any

from syclone import _core
from syclone.ops import standard
from syclone.tracing.values import call_some


@functools.cache
def _operators() -> dict[str, str]:
    return {name.lower(): name for name in _core.supported_operators() if "." not in name}


def find_operator(name: str) -> Callable[..., Any]:
    """Ignores case and underscores, so that `leakyrelu` is `LeakyRelu`.

    An operator that the library has, and for which no function was generated, is called by name.
    """
    operator = None if name.startswith("_") else _operators().get(name.replace("_", "").lower())
    if operator is None:
        raise AttributeError(f"module 'syclone.ops' has no operator '{name}'")
    return getattr(standard, operator, functools.partial(call_some, operator))
