"""Each lowering of an ATen operator, against eager PyTorch: results, gradients and open sizes."""

import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn

import syclone
from modules import PLACES, Function, compare

IDS = torch.tensor([[0, 2, 1], [3, 0, 3]])

#: A function, and the shapes of its inputs. The size "n" varies from call to call.
CASES = {
    "arithmetic": (
        lambda a, b: (torch.add(a, b, alpha=2) - 3 * b) / (2 - a.abs().neg()) + a**2 + 2**b,
        "n 4",
        "4",
    ),
    "functions": (
        lambda a: [
            f(a)
            for f in (
                torch.exp,
                torch.erf,
                torch.sin,
                torch.cos,
                torch.tanh,
                torch.atan,
                torch.sinh,
                torch.floor,
                torch.sign,
                torch.round,
            )
        ],
        "n 5",
    ),
    "roots": (
        lambda a: [f(a * a + 1) for f in (torch.sqrt, torch.rsqrt, torch.log, torch.reciprocal)],
        "n 5",
    ),
    "activations": (
        lambda a: (
            [
                f(a * 4)
                for f in (
                    F.relu,
                    F.relu6,
                    F.gelu,
                    F.silu,
                    F.mish,
                    F.elu,
                    F.hardswish,
                    F.hardsigmoid,
                    F.leaky_relu,
                    F.sigmoid,
                )
            ]
            + [F.gelu(a, approximate="tanh")]
        ),
        "n 7",
    ),
    "limits": (
        lambda a, b: (
            a.clamp(-0.5, 0.3),
            a.clamp(min=b),
            a.clamp_max(0.1),
            torch.maximum(a, b),
            torch.minimum(a, b),
        ),
        "n 4",
        "4",
    ),
    "logic": (
        lambda a, b: (
            torch.where((a > b) & ~(a <= 0) | (b != b), a, 2.0),
            a.masked_fill(b < 0, -3),
            (a > 0).any(1),
            (a > -2).all(),
            torch.logical_xor(a > 0, b),
        ),
        "n 4",
        "4",
    ),
    "integers": (
        lambda a: [
            f((a * 9).long())
            for f in (
                lambda i: i // 4,
                lambda i: i % -3,
                lambda i: i / 2,
                lambda i: torch.div(i, 4, rounding_mode="trunc"),
                lambda i: i * 0.5,
                lambda i: i.int() + 1,
                lambda i: i > 0.5,
                lambda i: (i > 0).sum(),
                lambda i: i & 5,
                lambda i: i.fmod(3),
            )
        ],
        "n 6",
    ),
    "new tensors": (
        lambda a: (
            a + torch.arange(a.shape[0], device=a.device)[:, None],
            torch.arange(1, 2, 0.25, device=a.device) * a,
            torch.ones_like(a).tril(1) + a.new_full((4,), a.shape[0]),
            torch.zeros(a.shape[0] // 2 + 1, device=a.device),
        ),
        "n 4",
    ),
    "views": (
        lambda a: (
            a.permute(2, 0, 1).reshape(-1, 3) + 1,
            a[1:, None, -1, ::2].squeeze(1) * 2,
            a.transpose(0, 2).sin(),
            a[:, :1].expand(-1, 2, -1).flatten(1).cos(),
            a[..., 0].t().exp(),
        ),
        "n 3 4",
    ),
    "parts": (
        lambda a: (
            torch.cat(a.split(2, 1)[::-1], 1),
            torch.stack(a.unbind(1), 2),
            a.chunk(2, 2)[1] + 1,
            a.flip(0, 2),
            a.repeat(2, 1, 1, 2),
            a.roll((1, -1), (1, 0)),
            a.roll(5),
        ),
        "n 3 4",
    ),
    "indexing": (
        lambda a, i: (
            a[:, i],
            a[:, i, i],
            a[i[0] % 2, :, i],
            a.index_select(2, i[0]),
            a[:2, 0].gather(1, i),
            a[i % 2, i],
        ),
        "n 4 4",
        IDS,
    ),
    "embedding": (lambda a, i: (F.embedding(i, a), F.embedding(i, a, padding_idx=3)), "4 n", IDS),
    "padding": (
        lambda a: (
            [F.pad(a, (1, 2, 0, -1), value=3)]
            + [F.pad(a, (2, 1), mode) for mode in ("reflect", "replicate", "circular")]
        ),
        "n 3 5",
    ),
    "reductions": (
        lambda a: (
            a.sum(),
            a.mean((0, 2), True),
            a.amax(1),
            a.min(),
            a.max(2),
            a.argmax(),
            a.argmin(1, True),
            a.var(0),
            a.std((1, 2), correction=0),
            a.cumsum(1),
            a.prod(-1),
        ),
        "n 3 4",
    ),
    "softmax": (lambda a: (a.softmax(1), a.log_softmax(-1), a.softmax(0, torch.float64)), "n 3 4"),
    "products": (
        lambda a, b, c: (
            a @ b.T,
            F.linear(a, b, c),
            torch.addmm(c, a[0], b.T, beta=2, alpha=3),
            torch.einsum("bij,bkj->bik", a, a),
            a @ b[0],
        ),
        "n 3 4",
        "5 4",
        "5",
    ),
    "convolutions": (
        lambda x, w, b: (
            F.conv2d(x, w, b, 2, 1, groups=2),
            F.conv2d(x[:, :2], w, padding="same", dilation=2),
            F.conv_transpose2d(x, w, None, 2, 1, 1),
            F.conv1d(x[:, :2, 0], w[:, :, 0], b),
            F.conv2d(x[0, :2], w),
        ),
        "n 4 7 8",
        "4 2 3 3",
        "4",
    ),
    "pooling": (
        lambda x: (
            F.max_pool2d(x, 3, 2, 1),
            F.max_pool2d(x, 3, 2, ceil_mode=True),
            F.max_pool1d(x[0], 2),
            F.avg_pool2d(x[0], 2),
            F.avg_pool2d(x, 3, 2, 1, True),
            F.avg_pool2d(x, 3, 2, 1, True, False),
            *(F.adaptive_avg_pool2d(x, size) for size in (1, (4, 3), (3, 7))),
        ),
        "n 2 8 9",
    ),
    "resizing": (
        lambda x: (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (7, 3)),
            F.interpolate(x, (7, 3), mode="bilinear"),
            F.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=True),
        ),
        "n 2 4 5",
    ),
    "norms": (
        lambda x, w: (
            F.layer_norm(x, [4], w, w * 2),
            F.layer_norm(x, [3, 4]),
            F.group_norm(x, 2, w),
            F.instance_norm(x, weight=w),
            F.batch_norm(x, None, None, w, training=True),
            F.rms_norm(x, [4], w, 1e-5),
        ),
        "n 4 3 4",
        "4",
    ),
    "attention": (
        lambda q, k, bias: [
            F.scaled_dot_product_attention(q, k, k * 2, enable_gqa=True, **more)
            for more in (
                {},
                {"is_causal": True},
                {"attn_mask": bias, "scale": 0.3},
                {"attn_mask": (bias > 0) & (bias[:, :1] > 0)},
            )
        ],
        "n 4 5 8",
        "n 2 6 8",
        "5 6",
    ),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", CASES)
def test_operators(name, place):
    function, *shapes = CASES[name]
    module = Function(function)
    converted = syclone.torch.convert(module, strict=True)
    torch.manual_seed(0)
    for n in (2, 3, 5):
        inputs = [
            torch.randn([n if size == "n" else int(size) for size in shape.split()])
            if isinstance(shape, str)
            else shape
            for shape in shapes
        ]
        compare(module, converted, [x.to(place) for x in inputs])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.RNN, {"nonlinearity": "relu", "bias": False}),
        (nn.RNN, {"bidirectional": True}),
        (nn.GRU, {"num_layers": 2, "batch_first": True}),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True}),
        (nn.LSTM, {"proj_size": 3}),
    ],
)
def test_recurrent_layers(kind, options, place):
    torch.manual_seed(0)
    module = kind(5, 8, **options).to(place)
    converted = syclone.torch.convert(module, strict=True)
    for batch in (2, 3):
        x = torch.randn(4, batch, 5, device=place)
        compare(module, converted, [x])
    with torch.no_grad():
        state = module(x)[1]
    compare(module, converted, [x, state])
