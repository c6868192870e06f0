"""The GPUs' kernels under every method, and at the edges of their schedules."""

import numpy as np
import pytest

import syclone
from harness import Case
from networks import TUNED, Draw, Net, add_tail, assert_close, is_hopper, oracle, relative_error
from paths import SUPPORT
from ragged_attention import add_attention

GPUS = [str(device) for device in syclone.devices() if str(device) != "cpu"]
LOWEST = np.finfo(np.float32).min

#: For results that are rounded to the precision once or twice.
ROUNDED = {"fp32": 3e-6, "tf32": 1e-3, "fp16": 1e-3, "bf16": 8e-3}


@pytest.fixture(params=GPUS)
def device(request):
    return request.param


@pytest.fixture
def cuda(device):
    if not device.startswith("cuda"):
        pytest.skip("needs tensor cores")
    return device


def draw_precision(device, seed):
    """These sizes take long in emulation. test_matrix_units.py has smaller ones."""
    return ("fp16", "bf16", "tf32", "fp16", "fp32")[seed % 5] if "cuda" in device else "fp32"


@pytest.mark.parametrize("seed", range(20))
def test_matmul(device, seed):
    draw, net = Draw(seed), Net()
    m, n = draw.choice(1, 3, 70, 130, 390), draw.choice(7, 64, 201, 264)
    k = draw.choice(8, 64, 200, 1100, 2600)
    left, right = draw.choice(([], []), ([], []), ([3], [3]), ([], [2]), ([2, 1], [1, 2]))
    y = net.MatMul(net.input(draw.eighths([*left, m, k])), draw.eighths([*right, k, n]))
    if draw.flag():
        y = net.Mul(y, np.float32(1 / 64))
    if draw.flag():
        y = net.Add(y, draw.eighths([n]))
    case = Case.of(net, add_tail(net, draw, y), precision=draw_precision(device, seed))
    assert case.compare_methods(device)


@pytest.mark.parametrize("seed", range(25))
def test_conv(device, seed):
    draw, net = Draw(seed), Net()
    inputs, outputs = draw.choice(1, 3, 24, 64, 136), draw.choice(7, 64, 200)
    kernel, groups = [draw.choice(1, 2, 3, 5) for _ in range(2)], draw.choice(1, 1, 1, 2)
    y = net.Conv(
        net.input(draw.eighths([draw.choice(1, 3), groups * inputs, *draw.integers(9, 24, 2)])),
        draw.eighths([groups * outputs, inputs, *kernel]),
        *[draw.eighths([groups * outputs])] * draw.flag(),
        group=groups,
        strides=draw.integers(1, draw.choice(1, 3), 2),
        dilations=draw.integers(1, draw.choice(1, 2), 2),
        pads=[draw.integer(0, size) for size in kernel * 2],
    )
    case = Case.of(net, add_tail(net, draw, y), precision=draw_precision(device, seed))
    assert case.compare_methods(device)


@pytest.mark.parametrize("seed", range(10))
def test_many_tiles_for_each_work_group(cuda, seed):
    """The middle product's residual and result are stored in the session's precision."""
    draw, net = Draw(seed), Net()
    precision = draw_precision(cuda, seed)
    rows, width = draw.choice((70000, 72), (21000, 264), (4300, 1096))
    x = net.MatMul(net.input(draw.eighths([rows, 8])), draw.eighths([8, width]))
    y = net.Add(net.MatMul(x, draw.eighths([width, width]) / 16), draw.eighths([width]))
    y = (
        net.Relu(net.Add(y, x))
        if seed % 2
        else net.Gelu(y, approximate=draw.choice("none", "tanh"))
    )
    y = net.MatMul(y, draw.eighths([width, 9]))
    case = Case.of(net, y, precision=precision, tolerance=ROUNDED[precision])
    assert "large" in str(case.compare_methods(cuda))


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_gelu_after_tensor_cores(cuda, precision):
    net = Net()
    x = np.zeros([256, 8], np.float32)
    x[:, 0] = np.r_[np.arange(-126, 126) / 16, -1000, 1000, np.inf, np.nan]
    y = net.Gelu(net.MatMul(net.input(x), np.ones([8, 8], np.float32)))
    # The tails are within 1e-6 of the truth, and the norm is that of the row for 1,000.
    Case.of(net, y, precision=precision, tolerance=1e-8, magnitude=100).compare_methods(cuda)


@pytest.mark.skipif(TUNED != "tuned", reason="the generic kernels do not round")
def test_tf32_rounds_to_nearest(cuda):
    """Cutting the low bits off would give an error of about 7e-4."""
    draw, net = Draw(0), Net()
    y = net.MatMul(net.input(np.abs(draw.array([90, 256]))), np.abs(draw.array([256, 72])))
    Case.of(net, y, precision="tf32", tolerance=6e-5).compare_methods(cuda)
    model = net.model(y)
    (result,) = syclone.Session(model, cuda, precision="tf32").run(None, net.feeds)
    assert relative_error(result, oracle(model, net.feeds)[0]) > 5e-6


@pytest.mark.parametrize(("size", "stride"), [(16, 16), (7, 2), (11, 4), (2, 3)])
def test_first_convolutions(check, size, stride):
    draw, net = Draw(0), Net()
    x = net.input(draw.eighths([2, 3, 50, 37]))
    pads = [0 if size <= stride else size // 2] * 4
    y = net.Conv(x, draw.eighths([24, 3, size, size]), strides=[stride] * 2, pads=pads)
    check(net, y, precision="fp16")


@pytest.mark.parametrize("seed", range(12))
def test_square_max_pools(check, seed):
    draw, net = Draw(seed), Net()
    size, dtype = draw.choice(2, 3), draw.choice("float32", "float16")
    x = net.input(draw.array([2, draw.choice(8, 24), *draw.integers(3, 12, 2)], dtype))
    window = {"strides": draw.integers(1, 3, 2), "pads": draw.integers(0, size - 1, 4)}
    check(net, net.MaxPool(x, kernel_shape=[size] * 2, ceil_mode=seed % 2, **window))


def attention(net, draw, queries, keys, alter, depth=64):
    q = net.input(draw.eighths([2, 3, queries, depth]) / 4)
    k = net.Transpose(net.input(draw.eighths([2, 3, keys, depth]) / 4), perm=[0, 1, 3, 2])
    weights = net.Softmax(alter(net.MatMul(q, k)), axis=-1)
    return net.MatMul(weights, net.input(draw.eighths([2, 3, keys, depth])))


@pytest.mark.parametrize("seed", range(16))
def test_attention_skips_only_what_has_no_weight(cuda, seed):
    draw, net = Draw(seed), Net()
    queries, keys = draw.choice((200, 200), (130, 333), (70, 4200))
    row, column = np.ogrid[:queries, :keys]
    seen = draw.choice(
        column <= row + keys - queries,
        abs(column - 2 * row) < 40,
        column < np.reshape([keys, 66], [2, 1, 1, 1]),
        (column < 100) & (row != 69),
    )
    filler = draw.choice(LOWEST, LOWEST, np.float32(-2))
    given = draw.choice(net.input, net.weight)

    def alter(scores):
        if seed % 2:
            return net.Where(given(seen), scores, filler)
        return net.Add(scores, given(np.where(seen, np.float32(0), filler)))

    model = net.model(attention(net, draw, queries, keys, alter))
    (result,) = syclone.Session(model, cuda, precision="fp16").run(None, net.feeds)
    assert_close(result, oracle(model, net.feeds)[0], ROUNDED["fp16"])


@pytest.mark.parametrize("seed", range(24))
def test_attention_of_many_short_sequences(cuda, seed):
    draw, net = Draw(seed), Net(24)
    queries, keys = draw.choice((197, 197), (64, 64), (9, 130), (70, 200))
    y, wanted = add_attention(
        net, draw, seed, batch=23, heads=6, groups=draw.choice(1, 2, 6), queries=queries, keys=keys
    )
    session = syclone.Session(
        net.model(net.MatMul(y, np.eye(wanted.shape[-1], dtype="f"))), cuda, precision="fp16"
    )
    assert_close(session.run(None, net.feeds)[0], np.float32(wanted), ROUNDED["fp16"])
    assert any("BlockAttention" in name for name in session.prepare().kernels) == is_hopper(cuda)


@pytest.mark.parametrize("depth", [8, 40, 128])
@pytest.mark.parametrize("keys", [1, 100, 700])
def test_attention_of_one_query(check, kernels, keys, depth):
    draw, net = Draw(0), Net()
    bias = np.where(np.arange(keys) < keys // 2, -np.inf, draw.array([2, 1, 1, keys]))
    y = attention(net, draw, 1, keys, lambda scores: net.Add(scores, net.input(bias)), depth)
    assert ("gpu::AttendRows<1>" in check(net, y)) == (kernels == "tuned")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_thousand_runs_of_branches_give_the_same_bits(cuda, precision):
    draw, net = Draw(0), Net()
    x, branches = net.input(draw.array([4, 64, 30, 30])), []
    for size, outputs in ((1, 256), (3, 64), (5, 24), (3, 8)):
        y = net.Conv(x, draw.array([outputs, 64, size, size]) / 20, pads=[size // 2] * 4)
        branches.append(net.MaxPool(net.Relu(y), kernel_shape=[3, 3], strides=[2, 2]))
    y = net.Flatten(net.Concat(*branches, axis=1))
    y = net.MatMul(y, draw.array([352 * 14 * 14, 40]))
    model = net.model(y, attention(net, draw, 200, 200, net.Identity))
    session = syclone.Session(model, cuda, precision=precision)
    first = session.run(None, net.feeds)
    assert_close(first[0], oracle(model, net.feeds)[0], 10 * ROUNDED[precision])
    for _ in range(1000):
        assert all(map(np.array_equal, session.run(None, net.feeds), first))


@pytest.mark.skipif("sycl:0" not in GPUS, reason="needs the OpenCL CPU device")
@pytest.mark.parametrize(
    ("setting", "value", "is_tuned"),
    [
        ("VECTORIZER_MODE", "4", True),
        ("VECTORIZER_MODE", "16", True),
        ("FORCE_LOCAL_MEM_SIZE", "16KB", False),
    ],
)
def test_other_sub_groups_and_less_local_memory(python, monkeypatch, setting, value, is_tuned):
    monkeypatch.setenv(f"CL_CONFIG_CPU_{setting}", value)
    monkeypatch.setenv("SYCL_CACHE_PERSISTENT", "0")  # Its keys do not hold these settings.
    code = """
import sys; sys.path.insert(0, sys.argv[1])
import syclone
from networks import Draw, Net, oracle, relative_error
draw, net, outputs = Draw(0), Net(), []
for width in (68, 2100):
    x = net.input(draw.array([9, width]))
    outputs += [net.Softmax(x), net.ReduceSum(x, [1])]
    outputs += [net.LayerNormalization(x, draw.array([width]))]
model = net.model(*outputs)
session = syclone.Session(model, "sycl")
print(max(map(relative_error, session.run(None, net.feeds), oracle(model, net.feeds))))
print(any(name.startswith("gpu::") for name in session.prepare().kernels))
"""
    error, ran_tuned = python(code, SUPPORT).split()
    assert float(error) < 3e-6
    assert ran_tuned == str(is_tuned)


def test_more_work_items_than_an_int_counts(device):
    net, x = Net(), np.zeros([2**26, 2], np.float32)
    x[0], x[2**25 + 3], x[-1] = (1, 2), (3, 4), (5, 6)
    model = net.model(net.ReduceSum(net.input(x), [1], keepdims=0))
    (y,) = syclone.Session(model, device).run(None, net.feeds)
    assert {index: y[index] for index in y.nonzero()[0]} == {0: 3, 2**25 + 3: 7, 2**26 - 1: 11}


def test_a_long_element_wise_chain(check):
    draw, net = Draw(0), Net()
    y = net.Mul(net.input(draw.array([1301, 844])), draw.array([844]))
    check(net, net.Sub(net.Mul(y, net.Sigmoid(y)), net.input(draw.array([1301, 1]))))


@pytest.mark.parametrize("shape", [[2, 49, 100], [1, 16, 4], [3, 3000, 36]])
def test_reductions_down_columns(check, shape):
    net = Net()
    x = net.input(Draw(0).array(shape))
    check(net, net.ReduceMean(x, [1]), net.ReduceMax(x, [1]))


def test_long_columns_stay_accurate(check):
    net, x = Net(), np.full([4_000_000, 4], 0.1, np.float32)
    exact = x.sum(0, np.float64, keepdims=True).astype(np.float32)
    check(net, net.ReduceSum(net.input(x), [0]), expected=[exact], tolerance=1e-4)
