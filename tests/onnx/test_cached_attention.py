"""GroupQueryAttention over a cache that a state keeps, against NumPy over the whole text."""

from dataclasses import dataclass, field

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close
from quantized import MS

#: Halves round the inputs, the rotated queries and keys, the probabilities and the result.
TOLERANCES = {"fp32": 1e-5, "fp16": 4e-3, "bf16": 3e-2}


@dataclass
class Layer:
    draw: Draw
    heads: int
    shared: int
    depth: int
    turning: int = 0
    has_sinks: bool = False
    has_norms: bool = False
    attributes: dict = field(default_factory=dict)

    def __post_init__(self):
        self.angles = self.draw.array([5000, self.turning // 2])
        self.sinks = self.draw.eighths([self.heads]) + 2
        self.scales = 1 + self.draw.eighths([2, self.depth]) / 8
        self.width = (self.heads + 2 * self.shared) * self.depth

    def model(self):
        net = Net()
        x = net.input(np.float32(0), ["batch", "tokens", self.width], "x")
        shape = ["batch", self.shared, "past", self.depth]
        pasts = [net.input(np.float32(0), shape, name) for name in "kv"]
        lengths = net.input(np.int32(0), ["batch"], "last"), net.input(np.int32(0), [], "total")
        tables = [np.cos(self.angles), np.sin(self.angles)] if self.turning else ["", ""]
        extras = [self.sinks if self.has_sinks else "", "", "", *self.scales[: 2 * self.has_norms]]
        options = {
            "num_heads": self.heads,
            "kv_num_heads": self.shared,
            "do_rotary": int(self.turning > 0),
        }
        y, *presents = net.GroupQueryAttention(
            x,
            "",
            "",
            *pasts,
            *lengths,
            *tables,
            "",
            "",
            *extras,
            outputs=3,
            **options,
            **self.attributes,
            **MS,
        )
        return net.model(y, *presents), dict(zip(presents, pasts, strict=True))

    def _rotated(self, x, scale):
        if self.has_norms:
            x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale
        half, x = self.turning // 2, x.copy()
        a, b = np.arange(half), half + np.arange(half)
        if self.attributes.get("rotary_interleaved"):
            a, b = 2 * a, 2 * a + 1
        turned = (x[..., a] + 1j * x[..., b]) * np.exp(1j * self.angles[: x.shape[2]])
        x[..., a], x[..., b] = turned.real, turned.imag
        return x

    def expected(self, text, count):
        """The results of the last `count` tokens."""
        batch, length, _ = text.shape
        parts = np.float64(text).reshape(batch, length, -1, self.depth).swapaxes(1, 2)
        q, k, v = np.split(parts, [self.heads, self.heads + self.shared], 1)
        q, k = self._rotated(q, self.scales[0])[:, :, -count:], self._rotated(k, self.scales[1])
        k, v = (part.repeat(self.heads // self.shared, 1) for part in (k, v))
        scores = q @ k.swapaxes(2, 3) / np.sqrt(self.depth)
        if cap := self.attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        age = np.arange(length - count, length)[:, None] - np.arange(length)
        weights = np.exp(scores) * (
            (age >= 0) & (age < self.attributes.get("local_window_size", length))
        )
        total = weights.sum(3, keepdims=True) + self.has_sinks * np.exp(self.sinks)[:, None, None]
        return np.float32((weights / total @ v).swapaxes(1, 2).reshape(batch, count, -1))


def run_turns(layer, device, precision, batch, turns):
    """A negative turn rewinds."""
    model, links = layer.model()
    session = syclone.Session(model, device, 3, precision)
    state, text = session.state(links), np.zeros([batch, 0, layer.width], "f")
    feeds = dict.fromkeys("kv", np.zeros([batch, layer.shared, 0, layer.depth], "f"))
    for count in turns:
        if count < 0:
            state.rewind(-count)
            text = text[:, :count]
            continue
        text = np.concatenate([text, layer.draw.eighths([batch, count, layer.width])], 1)
        length = np.int32(text.shape[1])
        feeds |= {
            "x": text[:, -count:],
            "last": np.full(batch, length - 1),
            "total": np.array(length),
        }
        (result,) = session.run([model.graph.output[0].name], feeds, state=state)
        assert_close(result, layer.expected(text, count), TOLERANCES[precision])
        feeds = {}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("seed", range(15))
def test_turns_of_a_conversation(device, seed, precision):
    draw = Draw(seed)
    depth, shared = (64, 128, 256, 16, 80)[seed % 5], draw.integer(1, 2)
    attributes = {"rotary_interleaved": int(draw.flag())} | draw.choice({}, {}, {"softcap": 2.5})
    attributes |= draw.choice({}, {}, {"local_window_size": 7}, {"local_window_size": 150})
    heads, turning = shared * draw.choice(1, 3, 4, 8), draw.choice(0, depth // 2, depth, depth)
    layer = Layer(draw, heads, shared, depth, turning, draw.flag(), draw.flag(), attributes)
    batch = draw.choice(1, 1, 3)
    later = [draw.choice(2, 5, 140), 1, -4, 1] if batch == 1 else [-2, 1]
    run_turns(layer, device, precision, batch, [draw.choice(3, 40, 270), 1, 1, *later])


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("depth", "attributes"), [(64, {}), (128, {"local_window_size": 900}), (256, {})]
)
def test_long_contexts(device, depth, attributes, precision):
    layer = Layer(Draw(0), 2, 1, depth, depth, has_sinks=depth == 64, attributes=attributes)
    run_turns(layer, device, precision, 1, [1023, 1, 1, 1100, 1, 1])


def test_the_portable_kernels(device, monkeypatch):
    monkeypatch.setenv("SYCLONE_KERNELS", "portable")
    layer = Layer(Draw(0), 4, 2, 16, 8, True, True, {"local_window_size": 4, "softcap": 3.0})
    run_turns(layer, device, "fp32", 1, [6, 1, 3, -2, 1])


def test_sinks_are_onnx_runtimes(check):
    draw, net = Draw(0), Net()
    x, lengths = net.input(draw.array([1, 5, 128])), (np.int32([4]), np.int32(5))
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **MS}
    with_sinks = net.GroupQueryAttention(
        x, *[""] * 4, *lengths, *[""] * 4, draw.array([4]), **options
    )
    smooth = net.GroupQueryAttention(x, *[""] * 4, *lengths, smooth_softmax=1, **options)
    check(net, *with_sinks, *smooth, tolerance=1e-5)
