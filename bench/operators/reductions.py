"""Operators that fold, rank, select or transform whole rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.fft
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn import functional as nn
from torchvision import ops as vision

from bench.operators.movement import boxes
from bench.operators.row import (
    Operand,
    Row,
    Scaled,
    integers,
    normal,
    row,
    shuffled,
    truths,
    uniform,
)

#: Each with the axis that is worked along.
REGIMES: dict[str, tuple[tuple[int, ...], int]] = {
    "of a vocabulary": ((4, Scaled(128_256)), 1),
    "of rows": ((Scaled(1024), 768), 1),
    "of short rows": ((Scaled(100_000), 8), 1),
    "of columns": ((Scaled(2000), 512), 0),
    "of classes in an image": ((Scaled(1), 21, 192, 192), 1),
}
#: The peers add long rows in one chain, whose error grows with the root of their length.
LONG_SUM = 1e-4

_FOLDS: dict[str, Callable[..., Any]] = {
    "ReduceL1": lambda x, axis: x.norm(1, axis, True),
    "ReduceL2": lambda x, axis: x.norm(2, axis, True),
    "ReduceLogSum": lambda x, axis: x.sum(axis, True).log(),
    "ReduceLogSumExp": lambda x, axis: x.logsumexp(axis, True),
    "ReduceMax": lambda x, axis: x.amax(axis, True),
    "ReduceMean": lambda x, axis: x.mean(axis, True),
    "ReduceMin": lambda x, axis: x.amin(axis, True),
    "ReduceProd": lambda x, axis: x.prod(axis, True),
    "ReduceSum": lambda x, axis: x.sum(axis, True, dtype=x.dtype),
    "ReduceSumSquare": lambda x, axis: x.square().sum(axis, True),
}


def _folds() -> Iterator[Row]:
    for name, fold in _FOLDS.items():
        is_common = name in ("ReduceMax", "ReduceSum")
        for regime in REGIMES if is_common else ["of rows"]:
            shape, axis = REGIMES[regime]
            x = uniform(0.99, 1.01, *shape)
            yield row(
                f"{name} {regime}",
                [x, [axis]],
                lambda x, f=fold, a=axis: f(x, a),
                tolerance=LONG_SUM,
            )
        for dtype in ("float16", "float64", "int32", "int64") if is_common else ():
            x = integers(-2, 3, Scaled(1024), 768, dtype=dtype)
            yield row(f"{name} {dtype}", [x, [1]], lambda x, f=fold: f(x, 1))
    images = normal(Scaled(8), 64, 56, 56)
    yield row(
        "ReduceMean over a batch",
        [images, [0, 2, 3]],
        lambda x: x.mean([0, 2, 3], True),
        tolerance=LONG_SUM,
    )
    yield row(
        "ReduceSum of all",
        [uniform(0, 1, Scaled(999_983))],
        lambda x: x.sum(0, True),
        tolerance=LONG_SUM,
    )
    features = normal(Scaled(8), 2048, 7, 7)
    yield row("GlobalAveragePool", [features], lambda x: x.mean([2, 3], True))
    yield row("GlobalMaxPool", [features], lambda x: x.amax([2, 3], True))
    yield row("GlobalLpPool", [features], lambda x: x.norm(2, [2, 3], True), opset=20)


def _along_axes() -> Iterator[Row]:
    for regime, (shape, axis) in REGIMES.items():
        x = normal(*shape)
        yield row(
            f"Softmax {regime}", [x], lambda x, a=axis: x.softmax(a), axis=axis, tolerance=LONG_SUM
        )
        yield row(f"ArgMax {regime}", [x], lambda x, a=axis: x.argmax(a, True), axis=axis)
        yield row(f"CumSum {regime}", [x, axis], lambda x, a=axis: x.cumsum(a), tolerance=LONG_SUM)
    x, n = normal(Scaled(1024), 768), integers(0, 1000, Scaled(1024), 768)
    yield row("LogSoftmax", [x], lambda x: x.log_softmax(1))
    yield row(
        "Softmax float16", [normal(Scaled(1024), 768, dtype="float16")], lambda x: x.softmax(1)
    )
    yield row("ArgMin", [x], lambda x: x.argmin(1, True), axis=1)
    yield row("ArgMax int64", [n], lambda x: x.argmax(1, True), axis=1)
    yield row("Hardmax", [x], lambda x: nn.one_hot(x.argmax(1), 768).float())
    yield row("CumSum int64", [n, 1], lambda x: x.cumsum(1))
    yield row(
        "CumProd", [uniform(0.99, 1.01, Scaled(1024), 768), 1], lambda x: x.cumprod(1), opset=26
    )
    loss = [normal(Scaled(32), 32_000), integers(0, 32_000, Scaled(32))]
    yield row("SoftmaxCrossEntropyLoss", loss, nn.cross_entropy)
    yield row("NegativeLogLikelihoodLoss", loss, nn.nll_loss)


def _distinct(*shape: int) -> Operand:
    """No two tie, as peers order ties in their own ways."""
    order = shuffled(*shape)
    return Operand(shape, "float32", order.draw).then(
        lambda i: np.log((i + 1) / i.shape[-1]) * 9 + 5
    )


def _suppress(
    corners: torch.Tensor, scores: torch.Tensor, limit: int, least: float
) -> torch.Tensor:
    kinds, places = (scores[0] > least).nonzero().T
    kept = vision.batched_nms(corners[0, places], scores[0, kinds, places], kinds, 0.5)
    kept = kept[kinds[kept].argsort(stable=True)]
    kinds, places = kinds[kept], places[kept]
    ranks = torch.arange(len(kinds), device=kinds.device) - torch.searchsorted(kinds, kinds)
    return torch.stack([kinds * 0, kinds, places], 1)[ranks < limit]


def _selections() -> Iterator[Row]:
    for regime, shape, k in (
        ("of a vocabulary", (4, Scaled(128_256)), 50),
        ("of anchors", (1, Scaled(672_000)), 1000),
        ("of experts", (Scaled(5120), 64), 8),
        ("of neighbours", (Scaled(512), 1024), 20),
        ("as a sort", (4, 128_256), 128_256),
        ("as a sort of short rows", (Scaled(2000), 100), 100),
    ):
        yield row(f"TopK {regime}", [_distinct(*shape), [k]], lambda x, k=k: x.topk(k), outputs=2)
    yield row(
        "TopK int64", [shuffled(Scaled(200_000)), [200_000]], lambda x: x.topk(200_000), outputs=2
    )
    columns = _distinct(64, Scaled(4096)).then(np.transpose)
    yield row("TopK of columns", [columns, [5]], lambda x: x.topk(5, 0), outputs=2, axis=0)
    for regime, x in (
        ("", truths(0.5, Scaled(1000), 1000)),
        (" of few", truths(0.001, Scaled(10**6))),
        (" float32", normal(Scaled(16), 200, 200).then(lambda x: np.maximum(x, 0))),
    ):
        yield row(f"NonZero{regime}", [x], lambda x: x.nonzero().T)
    for regime, high in (("of labels", 1000), ("of ids", 10**9)):
        yield row(f"Unique {regime}", [integers(0, high, Scaled(100_000))], torch.unique)
    yield row("Unique with counts", [integers(0, 1000, Scaled(100_000))], outputs=4)
    for regime, count, classes, limit, least in (
        ("of 80 classes", 8400, 80, 100, 0.995),
        ("of proposals", 4000, 1, 10**6, 0.0),
    ):
        scores = Operand((1, classes, Scaled(count)), "float32", shuffled().draw)
        yield row(
            f"NonMaxSuppression {regime}",
            [
                boxes(1, Scaled(count), side=640, largest=200),
                scores.then(lambda i: (i + 1) / i.shape[-1]),
                limit,
                0.5,
                least,
            ],
            lambda b, s, limit=limit, least=least: _suppress(b, s, limit, least),
        )


def _in_pairs(y: Any) -> Any:
    return y[..., None].view("float32")


def _fourier() -> Iterator[Row]:
    """ONNX Runtime's transforms are too slow, and too far from exact, to be the peer."""
    for batch, length in ((256, 1024), (1, 65_536), (1, 48_000), (1000, 400), (16, 4099)):
        yield row(
            f"DFT of {batch} x {length}",
            [normal(Scaled(batch), length, 2)],
            lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))),
            scipy=lambda x: _in_pairs(scipy.fft.fft(x.view("complex64")[..., 0])),
        )
    for batch, length in ((256, 1024), (1, 48_000)):
        yield row(
            f"DFT of {batch} x {length} real numbers",
            [normal(Scaled(batch), length, 1)],
            lambda x: torch.view_as_real(torch.fft.rfft(x[..., 0])),
            scipy=lambda x: _in_pairs(scipy.fft.rfft(x[..., 0])),
            onesided=1,
        )
    for length, step in ((400, 160), (1024, 256), (20, 5)):
        yield row(
            f"STFT in frames of {length}",
            [normal(1, Scaled(48_000), 1), step, uniform(0, 1, length).weight],
            lambda x, w, n=length, step=step: torch.view_as_real(
                x[..., 0].stft(n, step, window=w, center=False, return_complex=True).mT
            ),
            scipy=lambda x, w, n=length, step=step: _in_pairs(
                scipy.fft.rfft(sliding_window_view(x[..., 0], n, 1)[:, ::step] * w)
            ),
        )


def rows() -> Iterator[Row]:
    for group in (_folds, _along_axes, _selections, _fourier):
        yield from group()
