"""Complex values, against NumPy's, and their gradients against PyTorch's."""

import numpy as np
import onnx
import pytest
import scipy.linalg
import torch

import syclone
from gradients import check_vmap, pytorch_gradients
from matrices import assert_near, numbers, scattered
from networks import oracle
from syclone import ops

DTYPES = ("complex64", "complex128")
UNARY = "abs angle conj cos cosh exp imag log neg real reciprocal sigmoid".split()
UNARY += "sin sinh sqrt tan tanh".split()


def hermitian(m, a):
    turned = m.transpose(a, (0, 2, 1)) if m is ops else a.mT
    return a @ turned.conj() + (np.eye(5, dtype="f") if m is ops else torch.eye(5))


def triangular(lower, unit):
    return lambda m, a, b: (
        m.solve_triangular(a / 4 + 2, b, lower, unit)
        if m is ops
        else torch.linalg.solve_triangular(a / 4 + 2, b, upper=not lower, unitriangular=unit)
    )


def fourier(name, *arguments):
    def function(m, a, b):
        x = a.real if name == "rfft" else a
        return getattr(m if m is ops else torch.fft, name)(x, *arguments)

    return function


#: Of `ops` or PyTorch, and two batches of square matrices.
FUNCTIONS = {name: lambda m, a, b, name=name: getattr(m, name)(a) for name in UNARY} | {
    "arithmetic": lambda m, a, b: (a * b - 2j) / (b[0] + 7) + a[:, :1] * 0.5,
    "mixed": lambda m, a, b: a.real * b / (b.imag - 5) - 1j * a.imag + (2 + 1j) / (a.real + 9),
    "powers": lambda m, a, b: a**3 + (b + 5) ** -2 + a**0.5 + (a + 5) ** (b / 4) + 2**b,
    "parts": lambda m, a, b: m.complex(a.imag, b[0, 0].real),
    "product": lambda m, a, b: a @ b[0],
    "einsum": lambda m, a, b: m.einsum("bij,bjk,k->bi", a, b, b[0, 0]),
    "sums": lambda m, a, b: m.sum(a, 1) * m.mean(b),
    "running sum": lambda m, a, b: m.cumsum(a, 1),
    "all products": lambda m, a, b: m.reduce_prod(a, [1], keepdims=0) if m is ops else a.prod(1),
    "log of sums": lambda m, a, b: (
        m.reduce_log_sum_exp(a + 80, [2], keepdims=0) if m is ops else a.exp().sum(2).log() + 80
    ),
    "norm": lambda m, a, b: m.reduce_l2(a, keepdims=0) if m is ops else torch.linalg.vector_norm(a),
    "moving": lambda m, a, b: m.concat(
        [a[:, [3, 0, 3], 1:], m.where(a.real > 0, a, b)[:, :2, :4]], 1
    ),
    "solve": lambda m, a, b: (m if m is ops else m.linalg).solve(hermitian(m, a) + 1j, b),
    "cholesky": lambda m, a, b: (m if m is ops else m.linalg).cholesky(hermitian(m, a)),
    "lower": triangular(True, False),
    "unit upper": triangular(False, True),
    "fft": fourier("fft"),
    "padded ifft": fourier("ifft", 12, 1),
    "rfft": fourier("rfft"),
    "irfft": fourier("irfft"),
    "odd irfft": fourier("irfft", 7, -2),
}


def run(function, device="cpu", **feeds):
    return syclone.Session(syclone.trace(function, **feeds), device).run(None, feeds)[0]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_pytorchs(device, name, dtype):
    rng, function = np.random.default_rng(0), FUNCTIONS[name]
    feeds = {key: numbers(rng, (2, 5, 5), dtype) for key in "ab"}
    wide = [x.astype("D") for x in feeds.values()]
    wanted = function(torch, *map(torch.tensor, wide)).numpy(force=True)
    seed = numbers(
        rng, wanted.shape, dtype if wanted.dtype.kind == "c" else feeds["a"].real.dtype.name
    )
    graph = syclone.trace(
        lambda a, b: function(ops, a, b), a=(dtype, ["n", 5, 5]), b=(dtype, ["n", 5, 5])
    )
    found = syclone.Session(syclone.grad(graph, "y", ["a", "b"]), device).run(
        None, feeds | {"y_grad": seed}
    )
    gradients = pytorch_gradients(lambda *x: function(torch, *x), wide, [seed.astype(wanted.dtype)])
    for ours, theirs, kind in zip(
        found, [wanted, *gradients], [seed.dtype, dtype, dtype], strict=True
    ):
        # Solves and poles magnify rounding some tens of times.
        assert_near(ours, theirs.astype(kind), 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_many_samples_at_once(name):
    rng = np.random.default_rng(0)
    feeds = {key: numbers(rng, (2, 5, 5), "complex128") for key in "ab"}
    check_vmap(syclone.trace(lambda a, b: FUNCTIONS[name](ops, a, b), **feeds), feeds, ["a"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["abs", "angle", "log", "reciprocal", "sqrt", "tanh"])
def test_axes_cuts_and_extreme_sizes(device, name, dtype):
    limits = np.finfo(dtype)
    parts = np.array([0, 1, 3, limits.tiny * 1e3, limits.max / 1e3][: 3 if name == "tanh" else 5])
    parts = np.concatenate([parts, -parts]).astype(limits.dtype)
    z = np.zeros([len(parts)] * 2, dtype)
    z.real, z.imag = parts[:, None] * (1e3 if name == "tanh" else 1), parts
    z = z[z != 0] if name in ("log", "reciprocal") else z
    wanted = getattr(np, name)(z.astype(np.clongdouble))
    error = abs(run(lambda z: getattr(ops, name)(z), device, z=z) - wanted)
    assert (error <= 8 * limits.eps * np.maximum(abs(wanted), name == "log") + limits.tiny).all()


def test_gradients_at_zero_are_finite():
    graph = syclone.trace(lambda z: ops.sum(abs(z) + ops.angle(z)), z=("complex128", [2]))
    feeds = {"z": np.array([0, 2j]), "y_grad": np.ones(())}
    (found,) = syclone.Session(syclone.grad(graph, "y", "z")).run(["z_grad"], feeds)
    assert found.tolist() == [0, -0.5 + 1j]


def test_types_follow_numpy():
    z, x = np.complex64([1 + 2j, 0]), np.array([3.0, 4.0])
    for function in (
        lambda z, x: z * x,
        lambda z, x: z.real * 1j,
        lambda z, x: z + 1,
        lambda z, x: x @ z,
        lambda z, x: (z == 0) | (z != x),
        lambda z, x: z * np.arange(2),
    ):
        np.testing.assert_array_equal(run(function, z=z, x=x), function(z, x), strict=True)
    assert run(lambda z: ops.cast(z, "float64"), z=z).tolist() == [1, 0]


def test_real_matrices_beside_complex_vectors(device):
    rng = np.random.default_rng(0)
    a, z = scattered(rng, 6, 6), numbers(rng, 6, "complex128")
    dense = a.toarray() + 5 * np.eye(6)
    assert_near(run(lambda z: ops.constant(a) @ z, device, z=z), a @ z)
    assert_near(run(lambda z: ops.solve(dense, z), device, z=z), scipy.linalg.solve(dense, z))


def test_feeds_in_any_layout(device):
    z = numbers(np.random.default_rng(0), (4, 6), "complex128")
    session = syclone.Session(
        syclone.trace(lambda z: (z, z * 2), z=("complex128", ["m", "n"])), device
    )
    shifted = z.view("d").ravel()[1:-1].view("D")[None]
    for given in (
        z.T,
        z[::-1, 1::2],
        z[:0],
        shifted,
        torch.tensor(z).conj(),
        syclone.to_device(z.T, device),
    ):
        wanted = given.numpy(force=True) if isinstance(given, torch.Tensor) else np.asarray(given)
        for found, factor in zip(session.run(None, {"z": given}), (1, 2), strict=True):
            np.testing.assert_array_equal(found, wanted * factor)


def test_saving():
    x = np.float32([1, 2, 3, 4])
    real = syclone.trace(lambda x: abs(ops.fft(x * 1j + 1)), x=x)
    onnx.checker.check_model(bytes(real), full_check=True)
    assert_near(
        oracle(onnx.load_from_string(bytes(real)), {"x": x})[0], abs(np.fft.fft(x * 1j + 1))
    )
    with pytest.raises(syclone.Error, match="ONNX cannot compute with complex"):
        bytes(syclone.trace(lambda x: x * 1j, x=x))


@pytest.mark.parametrize(
    "function",
    [ops.relu, ops.softmax, ops.max, ops.det, lambda z: z < 1, lambda z: z // 2],
)
def test_what_has_no_meaning_is_refused(function):
    with pytest.raises(syclone.Error, match="complex"):
        syclone.trace(lambda z: function(z), z=("complex64", [2, 2]))
