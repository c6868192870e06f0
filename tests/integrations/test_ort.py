"""The execution provider, within the installed ONNX Runtime."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import syclone
from bench import models
from networks import Draw, Net, assert_close, empty_tuning_cache, oracle, relative_error
from paths import SUPPORT

REFUSED = [
    line
    for line in (SUPPORT / "expected_failures.txt").read_text().splitlines()
    if line and not line.startswith("#")
]


def parse(text, opsets='"" : 20'):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{text}")


def one_thread():
    """Starting a pool of threads takes longer than a small model's run."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return options


def providers_of(model, feeds, folder, device="cpu"):
    """Gives the results, and the provider of each node that ran."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = syclone.ort.session(model, device, sess_options=options)
    results = session.run(None, feeds)
    found = re.findall(
        r'"provider" ?: ?"(\w+)ExecutionProvider"', Path(session.end_profiling()).read_text()
    )
    return results, sorted(found)


MLP = """g (float[n, 2] x) => (float[n, 3] y) <float[2, 3] w = {1, -2, 3, 4, 5, -6}> {
    product = MatMul(x, w)
    y = Relu(product)
}"""


@pytest.fixture(scope="module", params=["resnet18", "minilm"])
def network(request, tmp_path_factory):
    """A file, and two batches with their results."""
    built, path = models.build(request.param), tmp_path_factory.mktemp("network") / "model.onnx"
    models.export(built.module, built.draw(2), path, dynamic=True)
    batches = [{key: x.numpy() for key, x in built.draw(size).items()} for size in (1, 2)]
    return path, [(feeds, oracle(path, feeds)[0]) for feeds in batches]


@pytest.mark.models
def test_a_network_runs_whole(network, device):
    path, batches = network
    session = syclone.ort.session(path, device, strict=True)
    for feeds, expected in batches:
        assert relative_error(session.run(None, feeds)[0], expected) < 3e-4


def test_threads_share_a_session_with_open_shapes(device):
    session = syclone.ort.session(parse(MLP), device, threads=2, strict=True)
    inputs = [np.float32(np.random.default_rng(n).normal(size=(n % 9, 2))) for n in range(60)]
    with ThreadPoolExecutor(6) as pool:
        for x, (y,) in zip(
            inputs, pool.map(lambda x: session.run(None, {"x": x}), inputs), strict=True
        ):
            np.testing.assert_allclose(y, np.maximum(x @ [[1, -2, 3], [4, 5, -6]], 0), atol=1e-5)


def test_a_refused_operator_splits_the_model(device, tmp_path, capfd):
    onnxruntime.set_default_logger_severity(2)  # Other tests silence the process's logger.
    model = parse(
        """g (float[n, 2] x) => (float[n, 2] y) {
            a = Tanh(x)
            b = Exp(a)
            c = com.microsoft.SampleOp(b)
            d = Sin(a)
            e = Mul(c, d)
            y = Add(e, b)
        }""",
        '"" : 20, "com.microsoft" : 1',
    )
    feeds = {"x": np.float32([[0.1, -2], [3, 0.5]])}
    (y,), providers = providers_of(model, feeds, tmp_path, device)
    assert_close(y, oracle(model, feeds)[0])
    assert providers == ["CPU", "Syclone", "Syclone"]
    assert "(SampleOp) to ONNX Runtime" in capfd.readouterr().err
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        syclone.ort.session(model, device, strict=True)


BRANCHES = """g (float[n] x, bool flag, int64 count) => (float[n] y) <float[1] w = {3}> {
    a = Exp(x)
    b = If(flag) <
        then_branch = t () => (float[n] r) { m = Mul(a, w)  s = %s(m)  r = Add(s, x) },
        else_branch = e () => (float[n] r) <float[1] own = {5}> { r = Sub(a, own) }
    >
    y = Loop(count, , b) <body = l (int64 i, bool go, float[n] v) => (bool on, float[n] next) {
        on = Identity(go)
        scaled = Mul(v, w)
        next = Add(scaled, a)
    }>
}"""


@pytest.mark.parametrize("inner", ["Sqrt", "com.microsoft.SampleOp"])
@pytest.mark.parametrize("flag", [False, True])
def test_graphs_within_nodes_read_outer_values(inner, flag, device, tmp_path):
    model = parse(BRANCHES % inner, '"" : 20, "com.microsoft" : 1')
    feeds = {"x": np.float32([0.5, -1, 2]), "flag": np.array(flag), "count": np.array(3)}
    (y,), providers = providers_of(model, feeds, tmp_path, device)
    assert_close(y, oracle(model, feeds)[0])
    if inner == "Sqrt" or tuple(map(int, onnxruntime.__version__.split(".")[:2])) >= (1, 30):
        assert providers.count("CPU") == (0 if inner == "Sqrt" else 1 + flag)


def test_an_initializer_that_is_an_input_can_be_fed():
    model = parse(MLP.replace("float[n, 2] x", "float[n, 2] x, float[2, 3] w"))
    session, x = syclone.ort.session(model, "cpu", strict=True), np.float32([[1, 1]])
    assert session.run(None, {"x": x})[0].tolist() == [[5, 3, 0]]
    assert session.run(None, {"x": x, "w": np.ones((2, 3), "f")})[0].tolist() == [[2, 2, 2]]


def test_a_failed_run_is_raised_and_not_tried_elsewhere():
    model = parse("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    session, x = syclone.ort.session(model, "cpu"), np.float32([1, 2, 3])
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"x": x, "i": np.array([7])})
    assert session.get_providers()[0] == syclone.ort.PROVIDER
    assert session.run(None, {"x": x, "i": np.array([1])})[0] == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "cuda"),
        ({"threads": "2x"}, "threads is '2x'"),
        ({"threads": "-1"}, "threads is -1"),
        ({"precision": "fp8"}, "unknown precision"),
        ({"devcie": "cpu"}, "unknown option 'devcie'"),
    ],
)
def test_bad_options_are_named(options, message):
    syclone.ort.session(parse(MLP), "cpu")
    (entry,) = (
        each for each in onnxruntime.get_ep_devices() if each.ep_name == syclone.ort.PROVIDER
    )
    settings = onnxruntime.SessionOptions()
    settings.add_provider_for_devices([entry], options)
    with pytest.raises(Exception, match=message):
        onnxruntime.InferenceSession(
            parse(MLP).SerializeToString(), settings, enable_fallback=False
        )


def test_the_tuning_cache_is_the_one_named(tmp_path):
    """Methods differ in their rounding."""
    draw, net = Draw(0), Net()
    model = net.model(net.Conv(net.input(draw.array([1, 32, 24, 24])), draw.array([32, 32, 3, 3])))
    cache = empty_tuning_cache("cpu", 1, tuning_cache=tmp_path)
    header = cache.read_text()
    kernel = next(
        k for k in syclone.Session(model, "cpu", 1).profile(net.feeds, 1).kernels if k.problem
    )
    found = set()
    for method in kernel.methods:
        cache.write_text(f"{header}{kernel.problem}\t{method}\n")
        hosted, native = (
            make(model, "cpu", 1, tuning_cache=tmp_path).run(None, net.feeds)[0]
            for make in (syclone.ort.session, syclone.Session)
        )
        np.testing.assert_array_equal(hosted, native)
        found.add(hosted.tobytes())
    assert len(found) > 1


def test_the_library_can_be_unregistered_and_registered_again(python):
    code = """
import gc, sys, numpy, onnxruntime, syclone
for _ in range(2):
    onnxruntime.register_execution_provider_library("mine", syclone.ort.library_path())
    session = syclone.ort.session(bytes.fromhex(sys.argv[1]), "cpu", strict=True)
    print(session.run(None, {"x": numpy.ones((1, 2), "f")})[0].sum())
    del session
    gc.collect()
    onnxruntime.unregister_execution_provider_library("mine")
"""
    assert python(code, parse(MLP).SerializeToString().hex()).split() == ["8.0", "8.0"]


def read_values(folder, kind, ports):
    def read(index, port):
        proto, convert = {
            "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
            "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        }.get(port.type.WhichOneof("value"), (onnx.TensorProto, numpy_helper.to_array))
        return convert(proto.FromString((folder / f"{kind}_{index}.pb").read_bytes()))

    return {port.name: read(index, port) for index, port in enumerate(ports)}


def check_case(session, model, case):
    folder = Path(case.model_dir, "test_data_set_0")
    results = session.run(None, read_values(folder, "input", model.graph.input))
    for found, wanted in zip(
        results, read_values(folder, "output", model.graph.output).values(), strict=True
    ):
        for ours, theirs in (
            zip(found, wanted, strict=True) if isinstance(wanted, list) else [(found, wanted)]
        ):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if theirs.dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("case", load_model_tests(kind="node"), ids=lambda case: case.name)
def test_node_tests_that_pass_alone(case):
    model = onnx.load(Path(case.model_dir, "model.onnx"))
    try:
        check_case(
            onnxruntime.InferenceSession(model.SerializeToString(), one_thread()), model, case
        )
    except Exception:
        pytest.skip("ONNX Runtime does not pass it alone")
    is_ours = not any(
        re.fullmatch(pattern.removeprefix("skip "), case.name.removeprefix("test_"))
        for pattern in REFUSED
    )
    gives_tensors = all(port.type.HasField("tensor_type") for port in model.graph.output)
    ports = [*model.graph.input, *model.graph.output]
    has_strings = any(x.type.tensor_type.elem_type == onnx.TensorProto.STRING for x in ports)
    strict = is_ours and gives_tensors and not has_strings
    check_case(
        syclone.ort.session(model, "cpu", strict=strict, sess_options=one_thread()), model, case
    )
