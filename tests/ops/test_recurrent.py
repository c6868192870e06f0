"""RNN, GRU and LSTM over all their attributes."""

import numpy as np
import pytest

from networks import Draw, Net

SIZES = {"RNN": (1, 1, 1), "GRU": (3, 1, 2), "LSTM": (4, 2, 3)}  # Gates, states, activations.


@pytest.mark.parametrize("operator", SIZES)
@pytest.mark.parametrize("seed", range(12))
def test_layer(check, operator, seed):
    draw, net = Draw(seed), Net()
    gates, states, functions = SIZES[operator]
    steps, batch, width, units = draw.integers(1, 9, 4)
    direction = draw.choice("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")

    def maybe(array):
        return net.input(array) if draw.flag() else ""

    operands = [
        net.input(draw.array([steps, batch, width]), ["steps", "batch", width]),
        draw.array([ways, gates * units, width]) / 2,
        draw.array([ways, gates * units, units]) / 2,
        maybe(draw.array([ways, 2 * gates * units])),
        maybe(np.array(draw.integers(1, steps, batch), np.int32)),
        *(maybe(draw.array([ways, batch, units])) for _ in range(states)),
    ]
    attributes = {"hidden_size": units, "direction": direction}
    if operator == "LSTM":
        operands.append(maybe(draw.array([ways, 3 * units])))
        attributes["input_forget"] = int(draw.flag())
    if operator == "GRU":
        attributes["linear_before_reset"] = int(draw.flag())
    if draw.flag():
        attributes["clip"] = 1.5
    if draw.flag():
        attributes["activations"] = [
            draw.choice("Sigmoid", "Tanh", "Softsign", "Relu") for _ in range(ways * functions)
        ]
    check(net, *getattr(net, operator)(*operands, outputs=1 + states, **attributes), tolerance=2e-5)
