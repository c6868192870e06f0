"""The Python session: what it takes, what it gives and what it refuses."""

import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch

import syclone
from networks import Draw, Net, assert_close

WEIGHT = Draw(1).array([8, 8])


@pytest.fixture
def model():
    net = Net()
    x = net.input(np.zeros([1, 8], "f"), ["rows", 8], name="x")
    return net.model(net.MatMul(x, WEIGHT), net.Neg(x))


@pytest.fixture
def session(model, device):
    return syclone.Session(model, device)


@pytest.fixture
def x():
    return Draw(2).array([6, 8])


def test_every_form_of_model(model, x, tmp_path):
    path = tmp_path / "mödel with spaces.onnx"
    path.write_bytes(model.SerializeToString())
    for form in (model, path, str(path), path.read_bytes(), syclone.Graph(path)):
        assert_close(syclone.Session(form).run(None, {"x": x})[0], x @ WEIGHT)


def test_inputs_and_outputs_are_described_as_by_onnxruntime(model):
    ours, theirs = syclone.Session(model), onnxruntime.InferenceSession(model.SerializeToString())
    for method in ("get_inputs", "get_outputs"):
        describe = [
            [(p.name, p.type, p.shape) for p in getattr(s, method)()] for s in (ours, theirs)
        ]
        assert describe[0] == describe[1]


def test_outputs_come_as_asked(session, x):
    negated, product, again = session.run(["y1", "y0", "y1"], {"x": x})
    assert_close(product, x @ WEIGHT)
    assert_close(negated, -x)
    assert_close(again, -x)


def test_results_outlive_later_runs_and_the_session(session, x):
    with session:
        first = session.run(None, {"x": x})[1]
        session.run(None, {"x": x + 1})
    assert_close(first, -x)
    assert first.flags.writeable
    with pytest.raises(syclone.Error, match="closed"):
        session.run(None, {"x": x})


def unaligned(x):
    return np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-2],
        lambda x: x[:, ::-1],
        lambda x: np.broadcast_to(x[0], (3, 8)),
        lambda x: x.astype(">f4"),
        unaligned,
        lambda x: x.ravel()[1:41].reshape(5, 8),
        np.ndarray.tolist,
        lambda x: x[:0],
    ],
)
def test_arrays_in_any_layout(session, x, form):
    assert_close(session.run(None, {"x": form(x)})[0], np.array(form(x), "f") @ WEIGHT)


def test_bfloat16_arrays(device):
    net = Net()
    x = Draw(0).eighths([2, 8]).astype(ml_dtypes.bfloat16)
    (y,) = syclone.Session(net.model(net.Neg(net.input(x))), device).run(None, net.feeds)
    assert y.dtype == x.dtype
    assert (y == -x).all()


def test_tensors_stay_on_the_device(session, x):
    y = session.run(None, {"x": syclone.to_device(x, session.device)})[1]
    assert (y.device, y.shape, y.dtype) == (str(session.device), (6, 8), "float32")
    assert_close(np.asarray(session.run(None, {"x": y})[1]), x)


@pytest.fixture
def torch_device(device):
    if device.startswith("sycl"):
        pytest.skip("PyTorch cannot share this device's memory")
    return device


def test_dlpack_in_and_out(session, torch_device, x):
    base = torch.from_numpy(x).to(torch_device)
    for view in (
        base,
        base.T.contiguous().T,
        base[1::2],
        base.flatten()[3:43].view(5, 8),
        base.clone().requires_grad_(),
    ) * 3:
        y = session.run(None, {"x": view})[0]
        shared = torch.from_dlpack(y)
        assert shared.device == base.device
        assert shared.data_ptr() == torch.from_dlpack(y).data_ptr()
        assert_close(shared.cpu().numpy(), view.detach().cpu().numpy() @ WEIGHT)


def test_out_receives_the_result_even_over_the_input(session, torch_device, x):
    for _ in range(3):
        tensor = torch.tensor(x, device=torch_device)
        host = np.empty_like(x)
        results = session.run(None, {"x": tensor}, out={"y0": tensor, "y1": host})
        assert results[0] is tensor
        assert results[1] is host
        assert_close(tensor.cpu().numpy(), x @ WEIGHT)
        assert_close(host, -x)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("pass_stream", [False, True])
def test_runs_are_in_order_with_the_callers_stream(model, pass_stream):
    session = syclone.Session(model, "cuda")
    x = torch.zeros(4096, 8, device="cuda")
    torch.cuda.synchronize()
    streams, sums = [torch.cuda.Stream(), torch.cuda.Stream()], []
    for step in range(8):
        stream = streams[step % 2]
        stream.wait_stream(streams[1 - step % 2])
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)
            x.fill_(step)
            y = session.run(["y1"], {"x": x}, stream=stream if pass_stream else None)[0]
            sums.append(torch.from_dlpack(y).mean())
    torch.cuda.synchronize()
    assert [float(value) for value in sums] == [-step for step in range(8)]


def test_threads_share_a_session(session):
    def work(seed):
        x = Draw(seed).array([1 + seed % 5 * 700, 8])
        assert_close(session.run(None, {"x": x})[0], x @ WEIGHT)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(120)))


def read_only(array):
    array.flags.writeable = False
    return array


X = np.zeros([2, 8], "f")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.run(None, {}), "input 'x' is missing"),
        (lambda s: s.run(None, {"x": X, "z": X}), r"no input 'z': expected one of \['x'\]"),
        (lambda s: s.run(["z"], {"x": X}), r"no output 'z': expected one of \['y0', 'y1'\]"),
        (lambda s: s.run("y0", {"x": X}), "expected a list of names"),
        (lambda s: s.run(None, [X]), "must be a dict"),
        (lambda s: s.run(None, {"x": X.astype("d")}), "input 'x' is float64: expected float32"),
        (lambda s: s.run(None, {"x": X.astype("U3")}), "input 'x' is string: expected float32"),
        (lambda s: s.run(None, {"x": X.astype(object)}), "input 'x': .*object"),
        (lambda s: s.run(None, {"x": None}), "input 'x': it is of type NoneType"),
        (lambda s: s.run(None, {"x": [[1], [1, 2]]}), "input 'x': it is no float32 array"),
        (
            lambda s: s.run(None, {"x": X[:, :7]}),
            r"input 'x' has the shape \[2, 7\]: expected \[rows, 8\]",
        ),
        (lambda s: s.run(None, {"x": X[0]}), r"input 'x' has the shape \[8\]"),
        (
            lambda s: s.run(None, {"x": X}, out={"y0": X[:1].copy()}),
            r"out 'y0' is float32\[1, 8\]: expected float32\[2, 8\]",
        ),
        (lambda s: s.run(None, {"x": X}, out={"y0": np.asfortranarray(X)}), "not contiguous"),
        (lambda s: s.run(None, {"x": X}, out={"y0": read_only(X.copy())}), "read-only"),
        (lambda s: s.run(None, {"x": X}, out={"y0": X, "y1": X}), "overlaps"),
        (lambda s: s.run(None, {"x": X}, stream=0), "only cuda devices have streams"),
        (lambda s: s.prepare(), "input 'x' has no fixed shape"),
        (lambda s: s.prepare({"x": (-1, 8)}), "input 'x'.*negative"),
        (lambda s: s.prepare({"x": (2**40, 8)}), "input 'x'.*limit"),
        (lambda s: s.prepare({"x": "big"}), "expected sequences of integers"),
    ],
)
def test_bad_calls_name_their_cause(model, call, message):
    with pytest.raises(syclone.Error, match=message):
        call(syclone.Session(model, "cpu"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "unknown device 'tpu': expected auto, cpu"),
        ({"device": "cuda:-1"}, "unknown device"),
        ({"device": "cuda:99"}, "device cuda:99 is not available: .+"),
        ({"device": "sycl:99"}, "device sycl:99 is not available: .+"),
        ({"precision": "int8"}, "unknown precision 'int8'"),
        ({"threads": 0}, "threads is 0"),
        ({"threads": "2"}, "threads is '2'"),
    ],
)
def test_bad_options_name_their_cause(model, options, message):
    with pytest.raises(syclone.Error, match=message):
        syclone.Session(model, **options)


def test_each_back_end_is_either_there_or_explained():
    present = {str(device).partition(":")[0] for device in syclone.devices()}
    assert present.isdisjoint(syclone.missing_backends())
    assert present | set(syclone.missing_backends()) == {"cpu", "sycl", "cuda"}


def test_the_default_threads_follow_the_affinity(model):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert syclone.Session(model, "cpu").threads == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("step", [1, -1])
def test_one_input_may_span_several_outs(step):
    net, memory = Net(), np.zeros(1024 + 64, "f")
    memory = memory[-memory.ctypes.data % 256 // 4 :][:1024]
    memory[:] = np.arange(1024)
    x = net.input(memory[::step])
    parts = [net.Neg(net.Slice(x, [start], [start + 256])) for start in (256, 512, 768, 0)]
    wanted = np.roll(-memory[::step], -256)
    out = dict(zip(parts, memory.reshape(4, 256), strict=True))
    syclone.Session(net.model(*parts), "cpu").run(None, net.feeds, out=out)
    np.testing.assert_array_equal(memory, wanted)
