"""Stacks of recurrent layers, for traced graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from syclone._core import ModelError
from syclone.tracing.values import Value, as_value, call, call_all

__all__ = ["RecurrentLayer", "gru", "lstm", "rnn"]


@dataclass(frozen=True)
class RecurrentLayer:
    """One layer's weights, laid out as in ONNX: each has a first axis of one or two directions.

    Gates are in ONNX's order: update, reset and new for a GRU, and input, output, forget and cell
    for an LSTM. The state is as wide as the units, unless an LSTM projects it.
    """

    input_weights: Any  #: [direction, gate * unit, input]
    state_weights: Any  #: [direction, gate * unit, width]
    biases: Any = None  #: [direction, 2 * gate * unit]: the input's, and then the state's.
    peepholes: Any = None  #: [direction, 3 * unit], for an LSTM.
    projection: Any = None  #: [direction, width, unit], for an LSTM.


def _check_choice(name: str, value: str, options: Sequence[str]) -> None:
    if value not in options:
        raise ModelError(f"{name} is {value!r}: expected one of {list(options)}")


def _stack(
    operator: str,
    x: Value,
    layers: Sequence[RecurrentLayer],
    states: Sequence[Any],
    lengths: Any,
    direction: str,
    merge: str,
    **attributes: Any,
) -> tuple[Value, ...]:
    _check_choice("merge", merge, ("concat", "sum"))
    if not layers or not all(isinstance(layer, RecurrentLayer) for layer in layers):
        raise ModelError("layers must be a list of one RecurrentLayer or more")
    ways = 2 if direction == "bidirectional" else 1
    if lengths is not None:
        lengths = call("Cast", lengths, to=6)
    finals = []
    for index, layer in enumerate(layers):
        firsts = [
            None if s is None else as_value(s)[index * ways : (index + 1) * ways] for s in states
        ]
        operands = [x, layer.input_weights, layer.state_weights, layer.biases, lengths, *firsts]
        name = operator
        if operator == "LSTM":
            operands.append(layer.peepholes)
        elif layer.peepholes is not None or layer.projection is not None:
            raise ModelError("only an LSTM has peepholes and a projection")
        if layer.projection is not None:
            name, operands = "syclone.ProjectedLSTM", [*operands, layer.projection]
        units = np.shape(layer.state_weights)[-1]
        y, *last = call_all(
            name, operands, 1 + len(states), hidden_size=units, direction=direction, **attributes
        )
        finals.append(last)
        if merge == "sum" and ways == 2:
            x = call("ReduceSum", y, [1], keepdims=0)
        else:
            x = call(
                "Reshape",
                call("Transpose", y, perm=[0, 2, 1, 3]),
                [0, 0, ways * int(y.shape[3] or 0)],
            )
    return x, *(call("Concat", *state, axis=0) for state in zip(*finals, strict=True))


def rnn(
    x: Value,
    layers: Sequence[RecurrentLayer],
    h: Any = None,
    *,
    activation: str = "tanh",
    lengths: Any = None,
    direction: str = "forward",
    merge: str = "concat",
) -> tuple[Value, ...]:
    """Runs vanilla layers over `x`, [time, sequence, input]. Gives the outputs and the last states.

    States are [layer * direction, sequence, width]. `direction` is "forward", "reverse" or
    "bidirectional". After each layer, `merge` joins two directions by "concat" or "sum". Past its
    length, a sequence keeps its state and gives zeros.
    """
    _check_choice("activation", activation, ("tanh", "relu", "sigmoid"))
    activations = [activation.capitalize()] * (2 if direction == "bidirectional" else 1)
    return _stack("RNN", x, layers, [h], lengths, direction, merge, activations=activations)


def gru(
    x: Value,
    layers: Sequence[RecurrentLayer],
    h: Any = None,
    *,
    reset_first: bool = False,
    lengths: Any = None,
    direction: str = "forward",
    merge: str = "concat",
) -> tuple[Value, ...]:
    """Runs layers of gated recurrent units. Arguments and results are those of `rnn`.

    The reset gate scales the state's product, as in PyTorch, or with `reset_first` the state.
    """
    return _stack(
        "GRU", x, layers, [h], lengths, direction, merge, linear_before_reset=not reset_first
    )


def lstm(
    x: Value,
    layers: Sequence[RecurrentLayer],
    h: Any = None,
    c: Any = None,
    *,
    lengths: Any = None,
    direction: str = "forward",
    merge: str = "concat",
) -> tuple[Value, ...]:
    """Runs LSTM layers. Arguments and results are those of `rnn`.

    It also takes and gives the cells' memory `c`, [layer * direction, sequence, unit].
    """
    return _stack("LSTM", x, layers, [h, c], lengths, direction, merge)
