"""The com.microsoft operators, and quantised products."""

import numpy as np
import pytest

import syclone
from networks import Draw, Net, assert_close, oracle

MS = {"domain": "com.microsoft"}


def test_fused_elementwise_and_products(check):
    draw, net = Draw(0), Net()
    x, other = (net.input(draw.array([2, 5, 16])) for _ in range(2))
    scale, shift, bias = (draw.array([16]) for _ in range(3))
    normalised, _, _, total = net.SkipLayerNormalization(
        x, other, scale, shift, bias, outputs=4, **MS
    )
    net.nodes[-1].output[1:3] = ["", ""]
    check(
        net,
        normalised,
        total,
        net.SkipSimplifiedLayerNormalization(x, other, scale, bias, epsilon=1e-5, **MS),
        net.SimplifiedLayerNormalization(x, scale),
        net.BiasGelu(x, bias, **MS),
        net.FastGelu(x, bias, **MS),
        net.Gelu(x, **MS),
        net.QuickGelu(x, **MS),
        net.FusedMatMul(x, other, transB=1, alpha=0.5, **MS),
        net.FusedConv(
            x,
            draw.array([4, 5, 3]),
            pads=[1, 1],
            activation="LeakyRelu",
            activation_params=[0.1],
            **MS,
        ),
        net.FusedGemm(net.Flatten(x), draw.array([80, 3]), bias[:3], activation="Relu", **MS),
        tolerance=1e-5,
    )


def test_embedding(check):
    draw, net = Draw(0), Net()
    tokens, kinds = (net.input(draw.rng.integers(0, count, [2, 5], np.int32)) for count in (9, 2))
    tables = [draw.array(shape) for shape in ([9, 8], [7, 8], [2, 8], [8], [8])]
    mask = net.input(np.int32([[1, 1, 1, 0, 0], [0, 2, 1, 0, 1]]))
    check(
        net,
        *net.EmbedLayerNormalization(tokens, kinds, *tables, mask, outputs=2, **MS),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("seed", range(8))
def test_attention(check, seed):
    draw, net = Draw(seed), Net()
    x = net.input(draw.array([2, 5, 16]))
    lengths = np.array([5, 3], np.int32)
    mask = draw.choice(
        lambda: "",
        lambda: net.input(lengths),
        lambda: net.input((np.arange(5) < lengths[:, None]).astype(np.int32)),
    )()
    options = {"num_heads": 4, "unidirectional": int(draw.flag()), **MS}
    keys, values = (net.input(draw.array([2, 5, 16])) for _ in range(2))
    check(
        net,
        net.Attention(x, draw.array([16, 48]) / 4, draw.array([48]), mask, **options),
        net.MultiHeadAttention(x, keys, values, draw.array([48]), mask, **options),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("seed", range(10))
def test_group_query_attention(check, seed):
    draw, net = Draw(seed), Net()
    tokens, past = draw.choice((1, 6), (5, 0), (3, 4))
    parts = [draw.array([1, tokens, 16 * heads]) for heads in (4, 2, 2)]
    operands = (
        [net.input(np.concatenate(parts, 2)), "", ""]
        if draw.flag()
        else list(map(net.input, parts))
    )
    operands += [net.input(draw.array([1, 2, past, 16])) for _ in range(2)]
    operands += [
        net.input(np.array([past + tokens - 1], np.int32)),
        net.input(np.int32(past + tokens)),
    ]
    angles = draw.array([12, 8])
    rotary = {"do_rotary": 1, "rotary_interleaved": int(draw.flag())} if draw.flag() else {}
    operands += [np.cos(angles), np.sin(angles)] * bool(rotary)
    options = draw.choice({}, {"local_window_size": 2}, {"softcap": 1.5})
    check(
        net,
        *net.GroupQueryAttention(
            *operands, num_heads=4, kv_num_heads=2, outputs=3, **rotary, **options, **MS
        ),
        tolerance=1e-5,
    )


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(check, interleaved):
    draw, net = Draw(0), Net()
    x, angles = net.input(draw.array([2, 3, 32])), draw.array([9, 4])
    positions = (net.input(draw.rng.integers(0, 9, [2, 3])), net.input(np.array([4])))
    check(
        net,
        *(
            net.RotaryEmbedding(
                x, at, np.cos(angles), np.sin(angles), interleaved=interleaved, **MS
            )
            for at in positions
        ),
    )


@pytest.mark.parametrize(("k", "has_zero"), [(64, False), (96, True), (40, True)])
def test_four_bit_weights(check, k, has_zero):
    draw, net = Draw(0), Net()
    blocks = -(-k // 32)
    packed, zero = (
        draw.rng.integers(0, 256, shape, np.uint8)
        for shape in ([6, blocks, 16], [6, -(-blocks // 2)])
    )
    y = net.MatMulNBits(
        net.input(draw.array([2, 3, k])),
        packed,
        draw.array([6, blocks]),
        *[zero] * has_zero,
        K=k,
        N=6,
        bits=4,
        block_size=32,
        **MS,
    )
    check(net, y, tolerance=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_integer_products_are_exact_in_every_precision(check, precision):
    draw, net = Draw(0), Net()
    a, b = (draw.rng.integers(200, 256, shape, np.uint8) for shape in ([5, 1500], [1500, 7]))
    product = (a.astype(np.int32) - 1) @ (b.astype(np.int32) - 2)
    by_rows = net.MatMulInteger(net.input(a), b, np.uint8(1), np.uint8(2))
    by_window = net.ConvInteger(net.input(a[:, :200, None]), b.T[:, :200, None])
    check(
        net,
        by_rows,
        by_window,
        precision=precision,
        expected=[product, (a[:, :200].astype(np.int32) @ b[:200])[..., None]],
    )


def test_dynamic_quantisation(check):
    draw, net = Draw(0), Net()
    b = draw.rng.integers(0, 256, [300, 7], np.uint8)
    check(
        net,
        net.DynamicQuantizeMatMul(
            net.input(draw.array([4, 300])), b, draw.array([7]), b[0], draw.array([7]), **MS
        ),
        tolerance=1e-5,
    )


def masks_for(draw, queries, total):
    """Each documented form, for two sequences. Every query sees a key."""
    ends = [total, total - 1]
    by_query = draw.array([2, queries, total], "bool") | (np.arange(total) == 0)
    offsets = [0, queries, 2 * queries, 0, total, 2 * total]
    forms = [ends, ends + offsets, np.arange(total) < np.c_[ends], by_query, [*ends, 0, 1]]
    return [np.int32(form) for form in forms]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("past", [0, 3])
def test_mask_forms(check, past, is_open):
    draw, net = Draw(past), Net()

    def given(array):
        open_axes = 0 if not is_open else max(array.ndim - 1, 1)
        return net.input(array, [None] * open_axes + list(array.shape[open_axes:]))

    x, keys, values = (given(draw.array([2, 4, 16])) for _ in range(3))
    weights, bias = draw.array([16, 48]) / 4, draw.array([48])
    pasts, outputs = draw.array([2, 2, 2, past, 8]), []
    for index, mask in enumerate(map(given, masks_for(draw, 4, 4 + past))):
        added = draw.choice("", given(draw.array([*draw.integers(1, 2, 2), 4, 4 + past])))
        options = {"num_heads": 2, "unidirectional": int(index < 4 and draw.flag()), **MS}
        options |= draw.choice({}, {"scale": 0.5}, {"mask_filter_value": -2.0})
        cache = net.input(pasts) if past else ""
        outputs += net.Attention(x, weights, bias, mask, cache, added, outputs=2, **options)
        if index < 4:
            caches = map(net.input, pasts) if past else []
            outputs += net.MultiHeadAttention(
                x, keys, values, bias, mask, added, *caches, outputs=3, **options
            )
    check(net, *outputs, tolerance=1e-5)


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (3, 5), (4, 2)])
def test_unidirectional_cross_attention(check, queries, keys):
    draw, net = Draw(0), Net()
    parts = [net.input(draw.array([2, rows, 16])) for rows in (queries, keys, keys)]
    check(net, net.MultiHeadAttention(*parts, num_heads=2, unidirectional=1, **MS), tolerance=1e-5)


def test_forms_that_onnx_runtime_has_on_gpus_alone(check):
    """They are held against the same attention in a form that its CPU has."""
    draw, net, twin = Draw(0), Net(), Net()
    packed, weights, bias = draw.array([2, 4, 2, 3, 8]), draw.array([16, 48]) / 4, draw.array([48])
    parts = [packed[:, :, :, index].reshape(2, 4, 16) for index in range(3)]
    square = np.int32(draw.array([2, 1, 9, 9], "bool") | (np.arange(9) == 0))
    past, options = draw.array([2, 2, 2, 3, 8]), {"num_heads": 2, **MS}

    def masked(net, mask):
        operands = (net.input(parts[0]), weights, bias, net.input(mask), net.input(past))
        return net.Attention(*operands, outputs=2, **options)[0]

    plain = twin.MultiHeadAttention(*map(twin.input, parts), **options)
    plain, by_query = oracle(twin.model(plain, masked(twin, square[:, 0, 3:7, :7])), twin.feeds)
    check(
        net,
        net.MultiHeadAttention(net.input(packed), **options),
        net.MultiHeadAttention(net.input(parts[0]), net.input(packed[:, :, :, 1:]), **options),
        masked(net, square),
        expected=[plain, plain, by_query],
        tolerance=1e-5,
    )


@pytest.mark.parametrize("seed", range(9))
def test_group_query_attention_in_a_cache_with_room(check, seed):
    """A first prompt with padding, a later one, and one token each of ragged sequences."""
    draw, net = Draw(seed), Net()
    tokens, lengths = ((4, [4, 2]), (3, [7]), (1, [3, 6]))[seed % 3]
    batch = len(lengths)
    operands = [net.input(draw.array([batch, tokens, 32 * heads])) for heads in (4, 2, 2)]
    unfilled = np.arange(9) >= np.c_[lengths] - tokens
    for _ in range(2):
        past = draw.array([batch, 2, 9, 32])
        operands.append(net.input(np.where(unfilled[:, None, :, None], np.nan, past)))
    angles = draw.array([24, draw.choice(8, 16)])
    operands += [net.input(np.int32(lengths) - 1), net.input(np.int32(max(lengths)))]
    operands += [np.cos(angles), np.sin(angles)]
    operands.append(net.input(draw.rng.integers(0, 20, [batch, tokens])) if seed < 6 else "")
    operands += [net.input(draw.array([batch, 4, tokens, max(lengths)]))] * (seed % 2)
    options = draw.choice({}, {"local_window_size": 2}, {"softcap": 1.5}, {"causal": 0})
    outputs = net.GroupQueryAttention(
        *operands, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3, **options, **MS
    )
    check(net, *outputs, tolerance=1e-5)


@pytest.mark.parametrize("tokens", [1, 2])
def test_group_query_attention_over_the_cache_of_another_layer(check, tokens):
    draw, net = Draw(0), Net()
    shapes = ([1, tokens, 32], [1, 0, 16], [1, 0, 16], [1, 1, 4, 16], [1, 1, 4, 16])
    operands = [*(net.input(draw.array(shape)) for shape in shapes), np.int32([3]), np.int32(4)]
    operands += [draw.array([6, 8]), draw.array([6, 8])]
    options = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, **MS}
    check(net, *net.GroupQueryAttention(*operands, outputs=3, **options), tolerance=1e-5)


def test_the_provider_takes_attention_with_default_attributes():
    draw, net = Draw(0), Net()
    x = net.input(draw.array([1, 3, 16]))
    lengths = (net.input(np.int32([2])), net.input(np.int32(3)))
    y, _, _ = net.GroupQueryAttention(
        x, x, x, "", "", *lengths, num_heads=2, kv_num_heads=2, outputs=3, **MS
    )
    model = net.model(net.MultiHeadAttention(y, x, x, num_heads=2, **MS))
    session = syclone.ort.session(model.SerializeToString(), device="cpu", strict=True)
    assert_close(session.run(None, net.feeds)[0], oracle(model, net.feeds)[0], 1e-5)


X = np.zeros([2, 3, 16], "f")
ATTENTION = [X, np.zeros([16, 48], "f"), np.zeros(48, "f")]
GROUPED = [X, X, X, None, None, np.int32([2, 2]), np.int32(3)]
HEADS = {"num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "message"),
    [
        ("Attention", [*ATTENTION, np.int32([3, 3, 3])], {"num_heads": 2}, r"3 \* batch \+ 2"),
        ("Attention", [*ATTENTION, np.ones([2, 1, 2, 2], "i")], {"num_heads": 2}, "each key"),
        ("Attention", ATTENTION, {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("Attention", ATTENTION, {"num_heads": 2, "qkv_hidden_sizes": [8] * 3}, "48 columns"),
        ("MultiHeadAttention", [X] * 3 + [None] * 5 + [X], {"num_heads": 2}, "past_sequence"),
        ("GroupQueryAttention", GROUPED + [None] * 4 + [X], HEADS, "head_sink"),
        ("GroupQueryAttention", GROUPED + [None] * 9 + [X], HEADS, "query_seqlens"),
        ("GroupQueryAttention", GROUPED, HEADS | {"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ("FusedConv", [X, X], {"activation": "Clip"}, "activation_params"),
        ("Gelu", [X, X], {}, "input 'x1' is not supported"),
    ],
)
def test_refusals_name_their_cause(operator, operands, attributes, message, is_open):
    net = Net()
    names = [
        "" if x is None else net.input(x, [None] * x.ndim if is_open and x.dtype == "i" else None)
        for x in operands
    ]
    y = getattr(net, operator)(*names, **attributes, **MS)
    with pytest.raises(syclone.Error, match=message):
        syclone.Session(net.model(y), "cpu").run(None, net.feeds)
