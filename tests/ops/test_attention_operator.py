"""The standard's Attention operator, as corrected by onnx/onnx#8068."""

import numpy as np
import pytest
import torch
from onnx import TensorProto

import syclone
from gradients import differentiate, pytorch_gradients, run_gradients
from networks import Draw, Net, assert_close, oracle

SLOTS = ("q", "k", "v", "mask", "past_k", "past_v", "lengths")


def reference(q, k, v, mask=None, past_k=None, past_v=None, lengths=None, **attributes):
    """All four outputs, from tensors of float64."""
    is_flat = q.ndim == 3
    if is_flat:
        q = q.unflatten(2, (attributes["q_num_heads"], -1)).transpose(1, 2)
        k, v = (x.unflatten(2, (attributes["kv_num_heads"], -1)).transpose(1, 2) for x in (k, v))
    offset = 0
    if past_k is not None:
        k, v, offset = torch.cat([past_k, k], 2), torch.cat([past_v, v], 2), past_k.shape[2]
    presents, queries, keys = (k, v), q.shape[2], torch.arange(k.shape[2])
    seen = torch.ones(queries, len(keys), dtype=bool)
    if lengths is not None:
        lengths = lengths[:, None, None, None]
        seen, offset = seen & (keys < lengths), lengths - queries
        k, v = (torch.where(keys[:, None] < lengths, x, 0) for x in (k, v))
    if attributes.get("is_causal"):
        seen = seen & (keys <= torch.arange(queries)[:, None] + offset)
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scaled = q @ k.mT * attributes.get("scale", q.shape[3] ** -0.5)
    cap = attributes.get("softcap")
    masked = capped = (scaled / cap).tanh() * cap if cap else scaled
    if mask is not None:
        bias = torch.where(mask, 0, -np.inf) if mask.dtype == torch.bool else mask
        bias = torch.nn.functional.pad(bias, (0, len(keys) - mask.shape[-1]), value=-np.inf)
        masked, seen = capped + bias, seen & (bias != -np.inf)
    masked, sees = torch.where(seen, masked, -np.inf), seen.any(-1, keepdim=True)
    weights = torch.where(sees, torch.where(sees, masked, 0).softmax(-1), 0)
    y = (weights @ v).transpose(1, 2).flatten(2) if is_flat else weights @ v
    stages = (scaled, capped, masked, weights)
    return y, *presents, stages[attributes.get("qk_matmul_output_mode", 0)]


class Node:
    """One node with seeded operands and attributes. Masks hide whole rows, and caches hold NaN."""

    def __init__(self, seed, dtype="float32", keys=(1, 5, 9), queries=(1, 2, 7), fusible=False):
        draw = Draw(seed)
        batch, shared, group = draw.integers(1, 3, 3)
        queries, keys, heads = draw.choice(*queries), draw.choice(*keys), shared * group
        depth, value_depth = draw.choice(8, 16), draw.choice(8, 24)

        def array(*shape):
            return draw.eighths(shape).astype(dtype) / 2

        self.operands = operands = {
            "q": array(batch, heads, queries, depth),
            "k": array(batch, shared, keys, depth),
            "v": array(batch, shared, keys, value_depth),
        }
        self.attributes = attributes = {"is_causal": int(draw.flag())}
        attributes |= draw.choice({}, {"scale": 0.25})
        self.outputs, shortest = 1, 0
        if seed % 3 == 1:
            past = draw.choice(0, 3)
            operands["past_k"] = array(batch, shared, past, depth)
            operands["past_v"] = array(batch, shared, past, value_depth)
            keys, self.outputs = keys + past, 3
        elif seed % 3 == 2:
            operands["lengths"] = np.int64(draw.integers(0, keys, batch))
            shortest = max(operands["lengths"])
            for index, length in enumerate(operands["lengths"]):
                operands["k"][index, :, length:] = draw.choice(np.nan, np.inf)
                operands["v"][index, :, length:] = draw.choice(np.nan, np.inf)
        self.is_short = False
        if seed % 4:
            columns = draw.choice(keys, keys, draw.integer(shortest, keys))
            shape = [*draw.broadcastable([batch, heads]), queries, columns]
            seen, self.is_short = draw.array(shape, "bool"), columns < keys
            seen[..., draw.integer(0, queries - 1), :] &= queries == 1
            operands["mask"] = draw.choice(seen, np.where(seen, array(*shape), -np.inf))
        if draw.flag():
            attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
            for name in "qkv":
                x = operands[name].swapaxes(1, 2)
                operands[name] = x.reshape(*x.shape[:2], -1)
        if not fusible:
            attributes |= draw.choice({}, {}, {"softcap": 0.75})
            attributes |= draw.choice({}, {"softmax_precision": TensorProto.DOUBLE})
            if "lengths" not in operands and draw.flag():
                attributes["qk_matmul_output_mode"], self.outputs = draw.integer(0, 3), 4

        self.net = Net(24 if self.is_short or "lengths" in operands else draw.choice(23, 24))
        names = [self.declare(name, is_open=seed % 5 == 0) for name in SLOTS]
        while not names[-1]:
            names.pop()
        results = self.net.Attention(*names, outputs=self.outputs, **attributes)
        self.results = [results] if self.outputs == 1 else results

    def declare(self, name, is_open):
        if name not in self.operands:
            return ""
        x = self.operands[name]
        open_shape = [None] * (x.ndim - 1) + [None if name == "mask" else x.shape[-1]]
        return self.net.input(x, open_shape if is_open else None, name)

    def function(self, *tensors):
        named = dict(zip(self.net.feeds, tensors, strict=True))
        return reference(**named, **self.attributes)[: self.outputs]

    def wide_feeds(self):
        return [x.astype("d") if x.dtype.kind == "f" else x for x in self.net.feeds.values()]

    def expected(self):
        results = self.function(*map(torch.tensor, self.wide_feeds()))
        return [y.numpy().astype(self.operands["q"].dtype) for y in results]


@pytest.mark.parametrize("seed", range(24))
def test_all_inputs_and_attributes(check, seed):
    case = Node(seed, ("float32", "float32", "float32", "float32", "float64", "float16")[seed // 4])
    check(case.net, *case.results, expected=case.expected())


@pytest.mark.parametrize("seed", range(24))
def test_the_provider_and_onnx_runtime_agree(seed):
    case = Node(seed)
    model, feeds = case.net.model(*case.results), case.net.feeds
    session = syclone.ort.session(model.SerializeToString(), device="cpu", strict=True)
    found = session.run(None, feeds)
    for ours, wanted in zip(found, case.expected(), strict=True):
        assert_close(ours, wanted)
    if not case.is_short:  # Its CPU kernel refuses those, and lets a NaN out of the cache.
        clean = {name: np.nan_to_num(x, posinf=0, neginf=-np.inf) for name, x in feeds.items()}
        assert_close(found[0], oracle(model, clean)[0], 1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", None), ("fp16", 2e-3)])
@pytest.mark.parametrize("seed", range(6))
def test_it_runs_on_the_fused_kernels(check, device, kernels, precision, tolerance, seed):
    case = Node(seed, keys=(70, 300), queries=(1,) if seed % 2 else (70,), fusible=True)
    launched = check(
        case.net, *case.results, expected=case.expected(), precision=precision, tolerance=tolerance
    )
    is_alone = seed in (1, 3)  # One query, by the model's own shapes.
    has_kernel = device == "cpu" or is_alone or precision == "fp16"
    if has_kernel and kernels == "tuned":
        assert any("Atten" in name for name in launched)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3)])
@pytest.mark.parametrize("seed", range(12))
def test_gradients(device, precision, tolerance, seed):
    case = Node(seed, keys=(5, 70), fusible=seed < 8)
    case.outputs, feeds = 1, case.net.feeds
    floats = [name for name, x in feeds.items() if x.dtype.kind == "f"]
    wrt = [name for name in floats if name != "mask" or seed % 2]
    model = case.net.model(case.results[0]).SerializeToString()
    graph, seeded = differentiate(model, feeds, case.results[:1], wrt)
    seeds = [seeded[f"{case.results[0]}_grad"].astype("d")]
    wanted = dict(
        zip(floats, pytorch_gradients(case.function, case.wide_feeds(), seeds), strict=True)
    )
    runs = [run_gradients(graph, seeded, wrt, device, precision)]
    if (device, precision) == ("cpu", "fp32"):
        runs.append(oracle(bytes(graph), seeded)[-len(wrt) :])
        if seed < 8 and "mask" not in wrt:
            plan = syclone.Session(graph, device).prepare({n: x.shape for n, x in seeded.items()})
            assert "cpu::AttentionGradient" in plan.kernels
    for found in runs:
        for name, ours in zip(wrt, found, strict=True):
            # Terms of order one cancel, to nothing where a query sees one key.
            np.testing.assert_allclose(ours, wanted[name], tolerance, 4 * tolerance, err_msg=name)


@pytest.mark.parametrize("queries", [1, 5])
def test_a_nan_is_not_taken_for_a_masked_row(check, queries):
    draw, net = Draw(0), Net(23)
    q, k, v = (draw.array([3, 1, rows, 8]) for rows in (queries, 6, 6))
    q[:2, 0, 0, 0] = np.nan
    mask = np.ones([3, 1, queries, 6], bool)
    mask[0] = False
    expected = reference(*(torch.tensor(x).double() for x in (q, k, v)), torch.tensor(mask))[0]
    assert (expected[0] == 0).all()
    assert expected[1, 0, 0].isnan().all()
    y = net.Attention(*map(net.input, (q, k, v, mask)))
    check(net, y, expected=[expected.float().numpy()])


@pytest.mark.parametrize(("opset", "mean"), [(23, 1), (24, 0)])
def test_a_mask_of_one_key_is_broadcast_or_padded(check, opset, mean):
    net, v = Net(opset), np.arange(3, dtype="f").repeat(8).reshape(1, 1, 3, 8)
    y = net.Attention(*map(net.input, (0 * v, v, v, np.ones([3, 1], bool))))
    check(net, y, expected=[np.full_like(v, mean)])


X = np.zeros([1, 2, 3, 8], "f")


@pytest.mark.parametrize(
    ("operands", "attributes", "message"),
    [
        ([X, X, X, None, X], {}, "together"),
        ([X, X, X, None, X, X, [3]], {}, "nonpad_kv_seqlen cannot"),
        ([X, X, X, None, None, None, [4]], {}, "range"),
        ([X, X, X, None, None, None, [-1]], {}, "range"),
        ([X, X, X, np.zeros([2, 2, 3, 3], "f")], {}, "does not fit the scores"),
        ([X, X, X, np.zeros([3, 4], "f")], {}, "does not fit the scores"),
        ([X[:, :1], X, X], {}, "do not fit each other"),
        ([X[0]] * 3, {}, "kv_num_heads"),
        ([X[0]] * 3, {"q_num_heads": 3, "kv_num_heads": 3}, "8 elements into 3 heads"),
        ([X] * 3, {"qk_matmul_output_mode": 4}, "expected 0 to 3"),
    ],
)
def test_what_does_not_fit_is_refused(operands, attributes, message):
    net = Net(24)
    y = net.Attention(*("" if x is None else net.input(x) for x in operands), **attributes)
    with pytest.raises(syclone.Error, match=message):
        syclone.Session(net.model(y), "cpu").run(None, net.feeds)
