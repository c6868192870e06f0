"""A caller's function, or one of SciPy's `LinearOperator`s, as a matrix that solvers call."""

import sys
from typing import Any

import numpy as np

from syclone import _core
from syclone._core import InputError
from syclone.pattern import Structured
from syclone.tensor import Tensor, share
from syclone.tracing.values import Value


def is_operator(x: Any) -> bool:
    return not isinstance(x, Structured | Value) and (callable(x) or hasattr(x, "matvec"))


def is_from_scipy(x: Any) -> bool:
    return isinstance(x, getattr(sys.modules.get("scipy.sparse.linalg"), "LinearOperator", ()))


class Callback:
    """Gives `operator` NumPy's arrays: columns if it has `matmat`, and else a vector at a time."""

    def __init__(self, operator: Any, *, is_preconditioner: bool, is_adjoint: bool = False) -> None:
        self.operator = operator
        self._is_preconditioner, self._is_adjoint = is_preconditioner, is_adjoint

    def __call__(self, x: _core.Tensor, adjoint: bool) -> _core.Tensor:
        columns = self._take(x)
        result = columns * 0
        # Zeros fill a batch up, and stand for the sides that have converged.
        live = [place for place, has in enumerate((columns != 0).any(0).tolist()) if has]
        if live:
            result[:, live] = self._multiply(columns[:, live], adjoint != self._is_adjoint)
        return self._give(result)

    def _multiply(self, columns: Any, adjoint: bool) -> Any:
        if not adjoint:
            for_one = getattr(self.operator, "matvec", self.operator)
            return self._apply(for_one, getattr(self.operator, "matmat", None), columns)
        try:
            if hasattr(self.operator, "rmatvec"):
                return self._apply(self.operator.rmatvec, None, columns)
        except NotImplementedError:  # SciPy's way to say that it has none.
            pass
        # Any preconditioner leaves the solution right.
        return self._multiply(columns, False) if self._is_preconditioner else self._derive(columns)

    def _apply(self, for_one: Any, for_many: Any, columns: Any) -> Any:
        if for_many and columns.shape[1] > 1:
            return self._checked(for_many(columns), columns)
        for place in range(columns.shape[1]):
            vector = columns[:, place] * 1  # A contiguous copy.
            columns[:, place] = self._checked(for_one(vector), vector)
        return columns

    def _checked(self, result: Any, given: Any) -> Any:
        name = "preconditioner" if self._is_preconditioner else "matrix"
        found = self._convert(result, given)
        if found is None:
            what = getattr(result, "dtype", type(result).__name__)
            raise InputError(f"the {name}'s function gives {what} for {given.dtype}")
        if tuple(found.shape) not in (tuple(given.shape), (*given.shape, 1)):
            raise InputError(
                f"the {name}'s function gives the shape {list(found.shape)} for {list(given.shape)}"
            )
        return found.reshape(given.shape)

    def _derive(self, columns: Any) -> Any:
        """The product with the adjoint of an operator that has no `rmatvec`."""
        raise InputError("the gradient needs the operator's adjoint: give it an rmatvec")

    def _convert(self, result: Any, like: Any) -> Any:
        """None if that would lose more than precision."""
        array = np.asarray(result)
        return array if np.can_cast(array.dtype, like.dtype, "same_kind") else None

    def _take(self, x: _core.Tensor) -> Any:
        parts = Tensor(x).numpy()
        return (parts.view(np.result_type(parts, 1j)) if parts.shape[2] == 2 else parts)[..., 0]

    def _give(self, columns: Any) -> _core.Tensor:
        return share(columns[..., None].view(columns.real.dtype))
