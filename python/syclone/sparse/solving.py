"""Solving linear systems at once, whichever library holds the vectors."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from syclone._core import ConvergenceError, InputError
from syclone.ops.callbacks import Callback, is_operator
from syclone.ops.solvers import Preconditioner, solve_parts
from syclone.pattern import Structured
from syclone.sparse.engine import Engine, is_complex

FORMATS = ("float16", "float32 in 16", "float64 in 16", "float32", "float64 in 32", "float64")

_slots = itertools.count(1)


@dataclass(frozen=True)
class Solution:
    """A linear system's solution `x`, and what it took."""

    x: Any
    iterations: int  #: The most that a right side took. Zero for the direct method.
    formats: dict[str, int]  #: How many of block-Jacobi's blocks are stored in each.
    residuals: Any  #: For each right side, the norm of `b - a @ x` over that of `b`.


def _describe(engine: Engine, x: Any, *, is_preconditioner: bool) -> Any:
    if x is None or isinstance(x, Preconditioner | Callback):
        return x
    if is_operator(x):
        return engine._callback(x, is_preconditioner=is_preconditioner)
    operand = engine._operand(x)
    if not isinstance(operand, Structured):
        name = "preconditioner" if is_preconditioner else "matrix"
        raise InputError(f"the {name} is dense: expected a sparse one, or a function")
    return operand


def run_solve(
    engine: Engine,
    a: Any,
    b: Any,
    *,
    reports: bool,
    preconditioner: Any = None,
    x0: Any = None,
    programs: dict[Hashable, Any] | None = None,
    **options: Any,
) -> list[Any]:
    """Gives the solution and, if it `reports`, the rest of what `solve_parts` does."""
    b = engine._operand(b)
    given = [
        _describe(engine, a, is_preconditioner=False),
        b,
        _describe(engine, preconditioner, is_preconditioner=True),
        None if x0 is None else engine._operand(x0),
    ]
    places = [place for place, x in enumerate(given) if hasattr(x, "dtype")]
    fixed = tuple(None if place in places else x for place, x in enumerate(given))
    operands = [given[place] for place in places]
    parts = 2 if is_complex(*operands, *filter(lambda x: hasattr(x, "dtype"), [a])) else 1
    if parts == 2:
        operands = [x for part in zip(*map(engine._parts, operands), strict=True) for x in part]

    def function(*values: Any) -> dict[str, Any]:
        real, imaginary = list(fixed), [None] * 4 * (parts - 1)
        for index, value in enumerate(values):
            (real, imaginary)[index // len(places)][places[index % len(places)]] = value
        results = solve_parts(real, imaginary, **options)[: None if reports else parts]
        return {
            f"{'y' if place < parts else 'report'}{place}": y for place, y in enumerate(results)
        }

    if any(isinstance(x, Callback) for x in fixed):
        programs = {}  # One that was kept would keep the caller's function alive.
    try:
        results = engine._run(
            (fixed, *places, reports, *options.items()), function, operands, programs
        )
    except ConvergenceError as error:
        if error.x is not None and error.x.size == b.shape[0] * (b.shape[1:] or (1,))[0]:
            error.x = engine._from_numpy(error.x.reshape(b.shape))
            error.residuals = engine._from_numpy(error.residuals)
        raise
    return [engine._join(*results[:2]), *results[2:]] if parts == 2 else results


def report(engine: Engine, a: Any, b: Any, method: str, **options: Any) -> Solution:
    x, iterations, residuals, counts = run_solve(
        engine, a, b, reports=True, method=method, **options
    )
    formats = zip(FORMATS, counts.tolist() if method != "direct" else [], strict=False)
    return Solution(
        x, int(iterations), {name: count for name, count in formats if count}, residuals
    )


class Factor:
    """A matrix's factors, which `factorized` gives. Calling it solves, and so it can precondition.

    `kind` is "cholesky" or "lu", and `nnz` counts the factors' entries.
    """

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix.with_values(matrix.values * 1)  # Later changes do not reach a copy.
        self._options: dict[str, Any] = {"method": "direct", "slot": next(_slots), "programs": {}}
        self.shape, self.dtype = matrix.shape, matrix.dtype
        zeros = matrix._zeros(self.shape[0])
        counts = run_solve(matrix, self._matrix, zeros, reports=True, **self._options)[-1]
        self.kind, self.nnz = "cholesky" if counts[0] else "lu", int(counts[1])

    def solve(self, b: Any) -> Any:
        """Solves for a vector, or for columns."""
        return run_solve(self._matrix, self._matrix, b, reports=False, **self._options)[0]

    __call__ = matmat = solve

    def __repr__(self) -> str:
        return f"Factor(shape={self.shape}, kind={self.kind!r}, nnz={self.nnz})"
