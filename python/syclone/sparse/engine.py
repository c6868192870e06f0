"""Computing at once with the sparse tensors and the arrays of one library.

Each operation is a function that is traced and compiled once for its operands' patterns and shapes.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from syclone import ops
from syclone.graph import Graph
from syclone.ops.callbacks import Callback
from syclone.pattern import Pattern, Structured
from syclone.tracing.values import trace

Function = Callable[..., Any]

#: Takes each operand's values or elements, and gives each result's.
Program = Callable[[Sequence[Any]], Sequence[Any]]

_MAX_PROGRAMS = 64

#: Those whose operands have no pattern to keep them.
_dense_programs: dict[Hashable, Any] = {}


def type_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_complex(*operands: Any) -> bool:
    return any("complex" in type_name(x) for x in operands)


def arrays_of(operands: Sequence[Any]) -> list[Any]:
    return [x.values if isinstance(x, Structured) else x for x in operands]


class Engine(ABC):
    """A sparse tensor is its own engine. Its `values` decide the precision and the place."""

    values: Any

    @abstractmethod
    def _dense(self, x: Any) -> Any:
        """An operand as this library's array."""

    @abstractmethod
    def _operand(self, x: Any) -> Any:
        """The same, unless it is one of this library's sparse tensors."""

    @abstractmethod
    def _sibling(self, pattern: Pattern, values: Any) -> Any:
        """A sparse tensor that computes where this does."""

    @abstractmethod
    def _split(self, x: Any) -> tuple[Any, Any]:
        """An array's real and imaginary part."""

    @abstractmethod
    def _join(self, real: Any, imaginary: Any) -> Any: ...

    @abstractmethod
    def _from_numpy(self, array: Any) -> Any: ...

    @abstractmethod
    def _callback(self, operator: Any, *, is_preconditioner: bool) -> Callback: ...

    @abstractmethod
    def _setting(self, arrays: Sequence[Any]) -> Hashable:
        """All that `_compile` depends on besides the graph."""

    @abstractmethod
    def _compile(self, graph: Graph, arrays: Sequence[Any]) -> Program:
        """Outputs whose names begin with "report" have no gradient."""

    def _prepare(
        self,
        name: Hashable,
        function: Function,
        operands: Sequence[Any],
        programs: dict[Hashable, Any] | None = None,
    ) -> tuple[Program, list[Pattern | None]]:
        """Also gives each result's pattern. `name` must be equal only for equal functions.

        `programs` keeps the work, in place of an operand's pattern.
        """
        patterns = [x.pattern if isinstance(x, Structured) else None for x in operands]
        arrays = arrays_of(operands)
        pairs = list(zip(patterns, arrays, strict=True))
        key = name, self._setting(arrays), *[(p._id if p else x.shape, x.dtype) for p, x in pairs]
        # The newest pattern is likely to go first, and then takes the program with it.
        owner = max(filter(None, patterns), key=lambda pattern: pattern._id, default=None)
        if programs is None:
            programs = owner._programs if owner else _dense_programs
        known = programs.get(key)
        if known is None:
            specs = {
                f"x{place}": (type_name(x), p or x.shape) for place, (p, x) in enumerate(pairs)
            }
            graph = trace(lambda **given: function(*given.values()), **specs)
            for old in list(programs)[:-_MAX_PROGRAMS]:
                programs.pop(old, None)
            # A pattern that held itself would wait for the garbage collector.
            results = [x.pattern and (x.pattern is owner or x.pattern) for x in graph.outputs]
            known = programs[key] = self._compile(graph, arrays), results
        return known[0], [owner if pattern is True else pattern for pattern in known[1]]

    def _run(
        self,
        name: Hashable,
        function: Function,
        operands: Sequence[Any],
        programs: dict[Hashable, Any] | None = None,
    ) -> list[Any]:
        program, patterns = self._prepare(name, function, operands, programs)
        results = program(arrays_of(operands))
        return [self._sibling(p, x) if p else x for p, x in zip(patterns, results, strict=True)]

    def _parts(self, x: Any) -> tuple[Any, ...]:
        if isinstance(x, Structured):
            return tuple(self._sibling(x.pattern, part) for part in self._split(x.values))
        return self._split(x)

    def _whole(self, real: Any, imaginary: Any) -> Any:
        if isinstance(real, Structured):
            return self._sibling(real.pattern, self._join(real.values, imaginary.values))
        return self._join(real, imaginary)

    def _linear(self, name: Hashable, function: Function, *given: Any) -> Any:
        operands = [self._operand(x) for x in given]
        if not is_complex(*operands):
            return self._run(name, function, operands)[0]
        parts = zip(*map(self._parts, operands), strict=True)
        return self._whole(*(self._run(name, function, part)[0] for part in parts))

    def _multilinear(self, name: Hashable, times: Function, *given: Any) -> Any:
        """For a function that is linear in each operand alone."""
        operands = [self._operand(x) for x in given]
        if not is_complex(*operands):
            return self._run(name, times, operands)[0]
        groups = [self._parts(x) if is_complex(x) else (x,) for x in operands]
        sizes = tuple(map(len, groups))

        def multiply(*values: Any) -> tuple[Any, ...]:
            remaining = iter(values)
            choices = [list(enumerate(itertools.islice(remaining, size))) for size in sizes]
            sums: dict[int, Any] = {}
            for choice in itertools.product(*choices):
                powers, factors = zip(*choice, strict=True)
                half_turns, part = divmod(sum(powers), 2)
                term = -times(*factors) if half_turns % 2 else times(*factors)
                sums[part] = sums[part] + term if part in sums else term
            return sums[0], sums[1]

        return self._whole(*self._run((name, sizes), multiply, list(itertools.chain(*groups))))

    def _einsum(self, equation: str, operands: Sequence[Any]) -> Any:
        return self._multilinear(
            ("einsum", equation), lambda *x: ops.einsum(equation, *x), *operands
        )
