"""Every cell, through time and back: against a loop in PyTorch, and PyTorch's own layers."""

from functools import partial

import numpy as np
import pytest
import torch

import syclone
from gradients import (
    as_wide,
    assert_all_close,
    check_finite_differences,
    differentiate,
    pytorch_gradients,
    run_gradients,
    widened,
)
from harness import Case
from networks import Draw, Net, oracle, relative_error
from syclone import ops

CELLS = {
    "tanh": (ops.rnn, 1, {}),
    "relu": (ops.rnn, 1, {"activation": "relu"}),
    "sigmoid": (ops.rnn, 1, {"activation": "sigmoid"}),
    "lstm": (ops.lstm, 4, {}),
    "peepholes": (ops.lstm, 4, {}),
    "projection": (ops.lstm, 4, {}),
    "gru": (ops.gru, 3, {}),
    "reset_first": (ops.gru, 3, {"reset_first": True}),
}


def step_in_pytorch(cell, x, h, c, w, r, b, peepholes=None, projection=None, is_on=None):
    ours, theirs = x @ w.T + b.chunk(2)[0], h @ r.T + b.chunk(2)[1]
    if is_on is not None:
        return (ours + theirs) * is_on, c
    if CELLS[cell][1] == 1:
        return getattr(torch, cell)(ours + theirs), c
    if CELLS[cell][1] == 3:
        keep, reset, _ = (ours + theirs).sigmoid().chunk(3, 1)
        past = (
            reset * theirs.chunk(3, 1)[2]
            if cell == "gru"
            else (reset * h) @ r.chunk(3)[2].T + b.chunk(6)[5]
        )
        return (1 - keep) * (ours.chunk(3, 1)[2] + past).tanh() + keep * h, c
    admit, reveal, keep, news = (ours + theirs).chunk(4, 1)
    peep = [0] * 3 if peepholes is None else peepholes.chunk(3)
    c = (keep + peep[2] * c).sigmoid() * c + (admit + peep[0] * c).sigmoid() * news.tanh()
    h = (reveal + peep[1] * c).sigmoid() * c.tanh()
    return h if projection is None else h @ projection.T, c


class Stack:
    """A seeded stack of layers, whose weights and first states are all inputs."""

    def __init__(
        self,
        cell,
        draw,
        steps,
        batch,
        units,
        layers=1,
        direction="forward",
        merge="concat",
        ragged=False,
    ):
        self.cell, self.layers = cell, layers
        self.ways = ways = 1 + (direction == "bidirectional")
        lengths = np.array(draw.integers(0, steps, batch)) if ragged else None
        self.options = {"direction": direction, "merge": merge, "lengths": lengths}
        gates, width, size = (
            CELLS[cell][1],
            max(units // 2, 1) if cell == "projection" else units,
            5,
        )
        self.feeds = {
            "x": draw.array([steps, batch, size]),
            "h": draw.array([layers * ways, batch, width]),
        }
        if gates == 4:
            self.feeds["c"] = draw.array([layers * ways, batch, units])
        for layer in range(layers):
            shapes = {
                "input_weights": [gates * units, size],
                "state_weights": [gates * units, width],
                "biases": [2 * gates * units],
            }
            shapes |= {"peepholes": {cell: [3 * units]}, "projection": {cell: [width, units]}}.get(
                cell, {}
            )
            self.feeds |= {
                f"{layer}{name}": draw.array([ways, *shape]) / np.float32(np.sqrt(shape[-1]))
                for name, shape in shapes.items()
            }
            size = width * (ways if merge == "concat" else 1)

    def weights(self, values, layer):
        return {name[1:]: x for name, x in values.items() if name[0] == str(layer)}

    def trace(self, dtype="float32"):
        def run(**values):
            layers = [
                ops.RecurrentLayer(**self.weights(values, layer)) for layer in range(self.layers)
            ]
            function, _, options = CELLS[self.cell]
            return function(
                values["x"],
                layers,
                *(values[s] for s in "hc" if s in values),
                **options,
                **self.options,
            )

        shapes = {name: x.shape for name, x in self.feeds.items()}
        shapes["x"] = ["steps", *shapes["x"][1:]]
        return syclone.trace(run, **{name: (dtype, shape) for name, shape in shapes.items()})

    def in_pytorch(self, *tensors, is_on=None):
        """`is_on` says where the ReLUs of a single layer pass their input."""
        values = dict(zip(self.feeds, tensors, strict=True))
        x, lengths, finals = values["x"], self.options["lengths"], []
        for layer in range(self.layers):
            outputs = []
            for way in range(self.ways):
                weights = self.weights(values, layer)
                own = [x[way] for x in weights.values()][:3]
                extras = {
                    name: weights[name][way]
                    for name in ("peepholes", "projection")
                    if name in weights
                }
                h, c = values["h"][len(finals)], values.get("c", values["h"])[len(finals)]
                ys = [None] * len(x)
                for time in range(len(x))[
                    :: -1 if way or self.options["direction"] == "reverse" else 1
                ]:
                    active = torch.tensor([True] if lengths is None else time < lengths)[:, None]
                    if is_on is not None:
                        extras["is_on"] = is_on[time].chunk(self.ways, 1)[way]
                    new_h, new_c = step_in_pytorch(self.cell, x[time], h, c, *own, **extras)
                    h, c, ys[time] = new_h.where(active, h), new_c.where(active, c), new_h * active
                outputs.append(torch.stack(ys))
                finals.append((h, c))
            x = torch.cat(outputs, 2) if self.options["merge"] == "concat" else sum(outputs)
        return x, *[torch.stack(state) for state in zip(*finals, strict=True)][
            : 1 + ("c" in values)
        ]


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("seed", range(4))
def test_cells(cell, seed):
    draw = Draw(seed)
    direction, merge = [
        ("forward", "concat"),
        ("reverse", "sum"),
        ("bidirectional", "concat"),
        ("bidirectional", "sum"),
    ][seed]
    stack = Stack(
        cell,
        draw,
        *draw.integers(1, 4, 2),
        draw.choice(3, 8, 21),
        1 + seed // 2,
        direction,
        merge,
        seed in (1, 2),
    )
    graph = stack.trace()
    expected = stack.in_pytorch(*map(torch.tensor, stack.feeds.values()))
    assert_all_close(
        syclone.Session(graph, "cpu").run(None, stack.feeds), [y.numpy() for y in expected], 1e-5
    )
    Case(graph, stack.feeds, stack.in_pytorch, wide=stack.trace("float64")).check_gradients()


def autocast_error(stack, seeds, wanted, dtype):
    def narrow(*tensors):
        return [y.double() for y in stack.in_pytorch(*(x.to(dtype) for x in tensors))]

    found = pytorch_gradients(narrow, stack.feeds.values(), seeds)
    return max(map(relative_error, found, wanted))


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(
    ("batch", "units", "direction"),
    [(1, 128, "forward"), (11, 70, "bidirectional"), (20, 512, "reverse")],
)
def test_wide_cells_in_each_precision(device, cell, precision, batch, units, direction):
    if not device.startswith("cuda") and precision != "fp32" and (units, precision) != (70, "bf16"):
        pytest.skip("only tensor cores have kernels of their own for this")
    stack = Stack(cell, Draw(0), 6, batch, units, direction=direction, ragged=batch == 11)
    graph, wrt = stack.trace(), list(stack.feeds)
    of = [info.name for info in graph.outputs]
    gradient, seeded = differentiate(graph, stack.feeds, of, wrt)
    seeds = [np.float64(seeded[f"{name}_grad"]) for name in of]
    wanted = pytorch_gradients(stack.in_pytorch, map(np.float64, stack.feeds.values()), seeds)
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(precision)
    bound = 2 * autocast_error(stack, seeds, wanted, dtype) if dtype else 2e-5
    if dtype and cell == "relu":
        # Rounding can move a ReLU across zero, which changes a whole path of the gradient.
        y = syclone.Session(gradient, device, 3, precision).run(of[:1], seeded)[0]
        is_on, tensors = torch.tensor(y > 0), map(torch.tensor, stack.feeds.values())
        assert (is_on != (stack.in_pytorch(*tensors)[0] > 0)).float().mean() < 0.01
        function = partial(stack.in_pytorch, is_on=is_on)
        wanted = pytorch_gradients(function, map(np.float64, stack.feeds.values()), seeds)
    assert_all_close(run_gradients(gradient, seeded, wrt, device, precision), wanted, bound)


@pytest.mark.parametrize(
    ("operator", "gates", "functions"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]
)
@pytest.mark.parametrize("seed", range(4))
def test_rare_functions_clipping_and_coupled_gates(device, operator, gates, functions, seed):
    draw, net = Draw(seed), Net()
    operands = [
        net.input(draw.array(shape)) for shape in ([4, 2, 3], [1, gates * 5, 3], [1, gates * 5, 5])
    ]
    rare = "Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus".split()
    names = [rare[(2 * seed + index + gates) % len(rare)] for index in range(functions)]
    attributes = {"input_forget": seed % 2} if operator == "LSTM" else {}
    y = getattr(net, operator)(*operands, hidden_size=5, activations=names, clip=1.5, **attributes)
    _, _, wanted = check_finite_differences(
        widened(net.model(y)), as_wide(net.feeds), [y], operands
    )
    gradient, seeded = differentiate(net.model(y), net.feeds, [y], operands)
    assert_all_close(run_gradients(gradient, seeded, operands, device), wanted, 1e-4)
    assert_all_close(oracle(bytes(gradient), seeded)[1:], wanted, 1e-4)


def test_no_steps_leave_the_states_and_their_gradients_alone(device):
    stack = Stack("lstm", Draw(0), 0, 2, 4)
    gradient, seeded = differentiate(
        stack.trace(), stack.feeds, ["y1", "y2"], ["h", "c", "0state_weights"]
    )
    of_h, of_c, of_weights = run_gradients(gradient, seeded, ["h", "c", "0state_weights"], device)
    np.testing.assert_array_equal([of_h, of_c], [seeded["y1_grad"], seeded["y2_grad"]])
    assert not of_weights.any()


def test_a_projection_saves_as_standard_onnx():
    stack = Stack("projection", Draw(0), 3, 2, 6, 2, "bidirectional")
    graph = stack.trace()
    assert_all_close(
        oracle(bytes(graph), stack.feeds),
        syclone.Session(graph, "cpu").run(None, stack.feeds),
        1e-5,
    )
