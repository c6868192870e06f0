"""Control flow, containers, optimizers and the operators of Syclone's own domain."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.nn import functional as nn

import syclone
from bench.operators.row import (
    Operand,
    Row,
    Scaled,
    graph_row,
    integers,
    normal,
    row,
    traced_row,
    truths,
    uniform,
    weight,
)
from syclone import ops
from syclone.tracing.values import call

TOKENS = normal(Scaled(256), 3072)


def _control() -> Iterator[Row]:
    yield graph_row(
        "Constant", [TOKENS], "c = Constant<value_float=2.0>() y = Mul(x0, c)", lambda x: x * 2
    )
    yield graph_row(
        "If",
        [truths(1), TOKENS],
        """y = If<then_branch=a () => (r) { r = Relu(x1) },
                  else_branch=b () => (s) { s = Neg(x1) }>(x0)""",
        lambda is_chosen, x: x.relu() if is_chosen else -x,
    )
    state, matrix = normal(16, 256), weight(256, 256, depth=1024)
    yield graph_row(
        "Loop",
        [100, True, state, matrix],
        """y = Loop<body=b (int64 i, bool c, float[16,256] h) => (bool d, float[16,256] k) {
               d = Identity(c) p = MatMul(h, x3) q = Add(p, x2) k = Tanh(q) }>(x0, x1, x2)""",
        lambda x, w: _recur(x, [x] * 100, w),
    )
    yield graph_row(
        "Scan",
        [state, normal(Scaled(100), 16, 256), matrix],
        """y = Scan<num_scan_inputs=1,
                    body=b (float[16,256] h, float[16,256] x) => (float[16,256] k) {
               p = MatMul(h, x2) q = Add(p, x) k = Tanh(q) }>(x0, x1)""",
        _recur,
    )
    yield graph_row(
        "Optional",
        [TOKENS],
        "o = Optional(x0) y0 = OptionalHasElement(o) y1 = OptionalGetElement(o)",
    )
    yield graph_row(
        "SequenceMap",
        [normal(16, Scaled(256), 256)],
        """s = SplitToSequence(x0)
           t = SequenceMap<body=b (float[1,n,256] e) => (float[1,n,256] r) { r = Relu(e) }>(s)
           y = ConcatFromSequence<axis=0>(t)""",
        lambda x: torch.cat([part.relu() for part in x.split(1)]),
    )
    yield graph_row(
        "SequenceInsert",
        [TOKENS, TOKENS, 0],
        """e = SequenceEmpty() f = SequenceInsert(e, x0) y0 = SequenceLength(f)
           s = SequenceConstruct(x0, x1) t = SequenceErase(s, x2) y1 = SequenceAt(t, x2)""",
    )


def _recur(h: torch.Tensor, steps: Any, w: torch.Tensor) -> torch.Tensor:
    for x in steps:
        h = torch.addmm(x, h, w).tanh()
    return h


def _adam(x: torch.Tensor, g: torch.Tensor, v: torch.Tensor, h: torch.Tensor) -> Any:
    v, h = v.lerp(g, 0.125), h.lerp(g * g, 0.25)
    return x.addcdiv(v, h.sqrt() + 1e-6, value=-0.5), v, h


def _optimizers() -> Iterator[Row]:
    x, squares, domain = TOKENS, uniform(1, 2, Scaled(256), 3072), "ai.onnx.preview.training"
    yield row(
        f"{domain}.Adam", [0.5, 0, x, x, x, squares], _adam, outputs=3, alpha=0.875, beta=0.75
    )
    yield row(
        f"{domain}.Adagrad",
        [0.5, 0, x, x, squares],
        lambda x, g, h: (x.addcdiv(g, (h := h.addcmul(g, g)).sqrt() + 1e-6, value=-0.5), h),
        outputs=2,
    )
    yield row(
        f"{domain}.Momentum",
        [0.5, 1, x, x, x],
        lambda x, g, v: (x.add(v := g.add(v, alpha=0.875), alpha=-0.5), v),
        outputs=2,
        alpha=0.875,
        beta=1.0,
        mode="standard",
        norm_coefficient=0.0,
    )


def _projected_lstm(x: torch.Tensor, w: torch.Tensor, r: torch.Tensor, p: torch.Tensor) -> Any:
    # PyTorch has the gates in another order.
    w, r = (torch.unflatten(m[0], 0, (4, -1))[[0, 2, 3, 1]].flatten(0, 1) for m in (w, r))
    state = [x.new_zeros(1, x.shape[1], size) for size in p.shape[1:]]
    return torch.lstm(x, state, [w, r, p[0]], False, 1, 0, False, False, False)[0]


def _through_complex(library: Any, name: str, real: Any, imag: Any) -> Any:
    """A row's operands and results are real, so each of these has a product around it."""
    z = library.complex(real, imag)
    if name in ("Real", "Imag", "Angle"):
        return getattr(library, name.lower())(z * z)
    return (z * (library.conj(z) + 1j if name == "Conj" else z)).imag


def _dense() -> Iterator[Row]:
    square = normal(512, 512, deviation=512**-0.5)
    definite = square.then(lambda a: a @ a.T + np.eye(512))
    lower = definite.then(np.linalg.cholesky)
    solving: dict[str, Any] = {"tolerance": 3e-5}
    yield traced_row("syclone.Cholesky", [definite], ops.cholesky, torch.linalg.cholesky, **solving)
    yield traced_row(
        "syclone.SolveTriangular",
        [lower, normal(512, Scaled(256))],
        ops.solve_triangular,
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
        **solving,
    )
    yield traced_row(
        "syclone.InvertTriangular",
        [lower],
        ops.invert_triangular,
        lambda a: torch.linalg.solve_triangular(a, torch.eye(512), upper=False),
        **solving,
    )
    yield traced_row(
        "syclone.LU",
        [definite],
        lambda a: ops.lu(a)[2],
        lambda a: torch.linalg.lu_factor(a)[0].triu(),
        **solving,
    )
    for name in ("Complex", "Real", "Imag", "Conj", "Angle"):
        yield traced_row(
            f"syclone.{name}",
            [normal(Scaled(512), 1024), normal(Scaled(512), 1024)],
            partial(_through_complex, ops, name),
            partial(_through_complex, torch, name),
        )
    yield traced_row(
        "syclone.MatVec",
        [normal(Scaled(2048), 1024), normal(1024)],
        ops.matvec,
        torch.mv,
        **solving,
    )
    yield traced_row(
        "syclone.StopGradient", [TOKENS], lambda x: call("syclone.StopGradient", x), torch.clone
    )
    yield traced_row(
        "syclone.SeededUniform",
        [integers(0, 9)],
        lambda seed: call("syclone.SeededUniform", [256, 3072], seed),
        lambda _: torch.rand(256, 3072),
        is_random=True,
    )
    heads = normal(Scaled(12), 256, 64)
    yield traced_row(
        "syclone.MaskedAttention",
        [heads, normal(Scaled(12), 64, 256), heads, truths(0.9, 256, 256)],
        lambda *x: call("syclone.MaskedAttention", *x, scale=0.125),
        lambda q, k, v, mask: nn.scaled_dot_product_attention(q, k.mT, v, mask),
        **solving,
    )
    yield traced_row(
        "syclone.ProjectedLSTM",
        [
            normal(Scaled(50), 4, 128),
            *[weight(1, 1024, 128, depth=256)] * 2,
            weight(1, 128, 256, depth=256),
        ],
        lambda x, w, r, p: ops.lstm(x, [ops.RecurrentLayer(w, r, projection=p)])[0],
        _projected_lstm,
        **solving,
    )


def _banded(_: np.random.Generator, size: list[int]) -> syclone.sparse.CSR:
    bands = scipy.sparse.diags_array(
        [-1.0, -1, 5, -1, -1], offsets=[-30, -1, 0, 1, 30], shape=size * 2
    )
    return syclone.sparse.CSR(bands.tocsr().astype("float32"))


def _sparse() -> Iterator[Row]:
    small, large = (Operand((size,), "sparse", _banded) for size in (1000, Scaled(100_000)))
    yield traced_row("syclone.ToDense", [small], ops.to_dense, torch.Tensor.to_dense)
    yield traced_row("syclone.Values", [large], ops.values, lambda a: a.values().clone())
    yield traced_row("syclone.Diagonal", [large], ops.diagonal, _diagonal)
    yield traced_row(
        "syclone.Sparse",
        [large, normal(Scaled(100_000))],
        lambda a, x: ops.sparse(a.pattern, ops.values(a)) @ x,
        torch.mv,
    )
    yield traced_row(
        "syclone.SampledMatMul",
        [normal(Scaled(100_000), 32), normal(32, Scaled(100_000)), large],
        lambda u, v, a: ops.values(ops.sampled_matmul(u, v, a)),
        lambda u, v, a: torch.sparse.sampled_addmm(a, u, v, beta=0).values(),
    )
    yield traced_row(
        "syclone.Solve",
        [small, normal(1000)],
        ops.solve,
        lambda a, b: torch.linalg.solve(a.to_dense(), b),
        tolerance=3e-5,
    )


def _diagonal(a: torch.Tensor) -> torch.Tensor:
    return a.values()[a.col_indices() == torch.repeat_interleave(a.crow_indices().diff())]


def rows() -> Iterator[Row]:
    for group in (_control, _optimizers, _dense, _sparse):
        yield from group()
