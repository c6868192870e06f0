"""PyTorch's recurrent layers on the fused cells."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from syclone import ops
from syclone.torch.lowerings.elementwise import drop
from syclone.torch.lowerings.site import Site, lowers
from syclone.tracing.values import Value


def _arrange(
    directions: Sequence[Sequence[Value]], gates: Sequence[int], has_biases: bool
) -> ops.RecurrentLayer:
    """Each direction has two weights, perhaps two biases, and perhaps a projection."""

    def reorder(x: Value) -> Value:
        units = int(x.shape[0] or 0) // len(gates)
        return ops.concat([x[gate * units : (gate + 1) * units] for gate in gates])

    def stack(make: Callable[[Sequence[Value]], Value]) -> Value:
        return ops.concat([make(weights)[None] for weights in directions])

    return ops.RecurrentLayer(
        stack(lambda weights: reorder(weights[0])),
        stack(lambda weights: reorder(weights[1])),
        stack(lambda weights: ops.concat([reorder(x) for x in weights[2:4]]))
        if has_biases
        else None,
        projection=stack(lambda weights: weights[-1]) if len(directions[0]) % 2 else None,
    )


def _stack_of(
    cell: Callable[..., Sequence[Value]], gates: Sequence[int]
) -> Callable[..., list[Value]]:
    """`gates` says where PyTorch has each of ONNX's."""

    def run(
        site: Site,
        x: Value,
        first: Value | Sequence[Value],
        weights: Sequence[Value],
        has_biases: bool,
        layers: int,
        rate: Any,
        is_training: bool,
        is_bidirectional: bool,
        is_batch_first: bool,
    ) -> list[Value]:
        ways = 2 if is_bidirectional else 1
        size = len(weights) // (layers * ways)
        groups = [weights[start : start + size] for start in range(0, len(weights), size)]
        x = ops.transpose(x, [1, 0, 2]) if is_batch_first else x
        finals = []
        for start in range(0, layers * ways, ways):
            if start > 0 and is_training:
                x = drop(site, x, rate)
            layer = _arrange(groups[start : start + ways], gates, has_biases)
            states = [
                each[start : start + ways]
                for each in ([first] if isinstance(first, Value) else first)
            ]
            x, *last = cell(
                x, [layer], *states, direction="bidirectional" if is_bidirectional else "forward"
            )
            finals.append(last)
        x = ops.transpose(x, [1, 0, 2]) if is_batch_first else x
        return [x, *map(ops.concat, zip(*finals, strict=True))]

    return run


lowers("rnn_tanh.input")(_stack_of(ops.rnn, [0]))
lowers("rnn_relu.input")(_stack_of(functools.partial(ops.rnn, activation="relu"), [0]))
lowers("gru.input")(_stack_of(ops.gru, [1, 0, 2]))
lowers("lstm.input")(_stack_of(ops.lstm, [0, 3, 1, 2]))
