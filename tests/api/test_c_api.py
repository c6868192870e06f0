"""The C interface, through Python's foreign-function interface and from a C program."""

import ctypes
import platform
import re
import sys
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import bigrams
import syclone
from networks import Draw, Net, oracle
from paths import EXAMPLES
from processes import output_of

PACKAGE = Path(syclone.__file__).parent
LIBRARY = ctypes.CDLL(str(PACKAGE / "lib/libsyclone.so"))
LIBRARY.syclone_last_error.restype = c_char_p
ERROR, MODEL_ERROR, INPUT_ERROR, DEVICE_ERROR = 1, 2, 3, 4


class Feed(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_void_p))


class Info(ctypes.Structure):
    _fields_ = (
        ("kind", c_int),
        ("dtype", c_int32),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("count", c_size_t),
        ("data", c_void_p),
    )


class Port(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
    )


class CallError(Exception):
    pass


def call(name, *arguments):
    """Plain integers are sizes."""
    converted = [c_size_t(x) if isinstance(x, int) else x for x in arguments]
    if status := getattr(LIBRARY, f"syclone_{name}")(*converted):
        raise CallError(status, LIBRARY.syclone_last_error().decode())


def make(name, *arguments):
    call(name, *arguments, byref(handle := c_void_p()))
    return handle


def destroy(kind, handle):
    getattr(LIBRARY, f"syclone_{kind}_destroy")(handle)


def texts(*items):
    return (c_char_p * (len(items) + 1))(*(item.encode() for item in items))


def value_of(array):
    shape = (c_int64 * array.ndim)(*array.shape)
    if array.dtype == object:
        return make("tensor_of_strings", texts(*array.ravel()), None, shape, array.ndim)
    dtype = c_int32(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    return make("tensor_borrow", array.ctypes.data_as(c_void_p), dtype, shape, array.ndim)


def feeds_of(arrays):
    values = (
        Feed(name.encode(), x if isinstance(x, c_void_p) else value_of(x))
        for name, x in arrays.items()
    )
    return (Feed * len(arrays))(*values), len(arrays)


def read(value):
    call("value_info", value, byref(info := Info()))
    if info.kind != 1:
        return [read(make("value_item", value, index)) for index in range(info.count)]
    if info.dtype == onnx.TensorProto.STRING:
        items = [c_char_p() for _ in range(info.count)]
        for index, item in enumerate(items):
            call("tensor_string", value, index, byref(item), None)
        return [item.value.decode() for item in items]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.dtype)
    return (
        np.frombuffer(ctypes.string_at(info.data, info.count * dtype.itemsize), dtype)
        .reshape(info.shape[: info.rank])
        .tolist()
    )


def parse(model):
    data = model.SerializeToString()
    return make("model_parse", data, len(data))


def run(session, arrays, count=1, names=None, state=None):
    call(
        "session_run",
        session,
        *feeds_of(arrays),
        state,
        names,
        count,
        results := (c_void_p * count)(),
    )
    return [c_void_p(result) for result in results]


def test_a_session_outlives_its_model(device):
    model = make("model_load", bytes(EXAMPLES / "shapes.onnx"))
    call("model_inputs", model, byref(ports := POINTER(Port)()), byref(count := c_size_t()))
    port = ports[0]
    assert (count.value, port.name, port.dtype, port.shape[: port.rank]) == (
        1,
        b"images",
        1,
        [-1, 1, 24, 24],
    )
    session = make("session_create", model, texts(f"device={device}", "threads=2"))
    destroy("model", model)
    feeds = {"images": Draw(0).array([3, 1, 24, 24])}
    (scores,) = run(session, feeds)
    destroy("session", session)
    np.testing.assert_allclose(
        read(scores), oracle(EXAMPLES / "shapes.onnx", feeds)[0], rtol=1e-4, atol=1e-4
    )


CONTAINERS = """<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3]>
g (string[2] words, map(string, float[]) entries, seq(float[1]) parts)
  => (string[2] twice, seq(map(int64, float[])) maps, seq(float[1]) fewer) {
    twice = StringConcat(words, words)
    row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a"]>(entries)
    maps = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8]>(row)
    fewer = SequenceErase(parts) }"""


def test_strings_maps_and_sequences():
    session = make(
        "session_create", parse(onnx.parser.parse_model(CONTAINERS)), texts("device=cpu")
    )
    words, numbers = np.array(["a", "b"], object), np.float32([1, 2])
    parts = (c_void_p * 2)(value_of(numbers[:1]), value_of(numbers[1:]))
    feeds = {
        "words": words,
        "entries": make("map_create", value_of(words), value_of(numbers)),
        "parts": make("sequence_create", parts, 2),
    }
    assert list(map(read, run(session, feeds, 3))) == [["aa", "bb"], [[7, 8], [[2, 1]]], [[1]]]


def test_dlpack_shares_memory_both_ways():
    api, name = ctypes.pythonapi, b"dltensor_versioned"
    unwrap = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", api))
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", api))
    rename = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_SetName", api))
    source = torch.arange(6.0).reshape(2, 3).T
    capsule = source.__dlpack__(max_version=(1, 0))
    value = make("tensor_from_dlpack", c_void_p(unwrap(capsule, name)))
    rename(capsule, None)
    assert read(make("tensor_copy", value, b"cpu")) == source.tolist()
    shared = torch.from_dlpack(wrap(make("tensor_to_dlpack", value), name, None))
    destroy("value", value)
    assert (shared.data_ptr(), shared.tolist()) == (source.data_ptr(), source.tolist())


def test_a_state(device):
    net = Net()
    x, past = net.input(np.float32([[1]]), [1, "new"]), net.input(np.ones([1, 0], "f"), [1, "past"])
    present = net.Concat(past, x, axis=1)
    total = net.ReduceSum(present, keepdims=0)
    session = make("session_create", parse(net.model(present, total)), texts(f"device={device}"))
    state = make("state_create", session, texts(present), texts(past), 1)

    def step(number):
        return read(run(session, {x: np.float32([[number]])}, 1, texts(total), state)[0])

    assert [step(1), step(2), step(4)] == [1, 3, 7]
    call("state_rewind", state, 1)
    assert step(8) == 11
    call("state_reset", state)
    assert step(16) == 16
    destroy("state", state)


def test_generation():
    model = parse(bigrams.decoder(bigrams.chains([10, 11, 12, 13, 14], [20, 21, 22])))
    generator = make("generator_create", model, texts("device=cpu", "max_length=32"))
    prompts, lengths = (c_int64 * 3)(5, 10, 20), (c_size_t * 2)(2, 1)
    generation = make(
        "generator_start",
        generator,
        prompts,
        lengths,
        2,
        None,
        0,
        texts("max_new_tokens=3", "stop=9,22"),
    )
    destroy("generator", generator)
    tokens, running, steps = (c_int64 * 2)(), c_size_t(1), []
    while running:
        call("generation_next", generation, tokens, byref(running))
        steps.append(list(tokens))
    assert steps == [[11, 21], [12, -1], [13, -1], [-1, -1]]
    destroy("generation", generation)


def test_training(tmp_path):
    draw, net = Draw(0), Net()
    weight, labels = draw.array([4, 2]), draw.array([8, 2])
    model = net.model(net.MatMul(net.input(draw.array([8, 4])), weight))
    options = texts("device=cpu", "loss=mse", "optimizer=sgd", "lr=0.1", "momentum=0.5")
    trainer, loss = make("trainer_create", parse(model), options), c_double()
    batch = (*feeds_of(net.feeds), value_of(labels), byref(loss))
    reference = torch.tensor(weight, requires_grad=True)
    optimizer = torch.optim.SGD([reference], lr=0.1, momentum=0.5)
    for _ in range(3):
        call("trainer_step", trainer, *batch)
        wanted = ((torch.tensor(net.feeds["x0"]) @ reference - torch.tensor(labels)) ** 2).mean()
        assert loss.value == pytest.approx(wanted.item(), rel=1e-5)
        optimizer.zero_grad()
        wanted.backward()
        optimizer.step()
    call("trainer_save_checkpoint", trainer, bytes(tmp_path / "checkpoint"))
    call("trainer_step", trainer, *batch)
    before = loss.value
    call("trainer_load_checkpoint", trainer, bytes(tmp_path / "checkpoint"))
    call("trainer_evaluate", trainer, *batch)
    assert loss.value == pytest.approx(before)
    call("trainer_save", trainer, bytes(tmp_path / "tuned.onnx"))
    (saved,) = onnx.load(tmp_path / "tuned.onnx").graph.initializer
    np.testing.assert_allclose(onnx.numpy_helper.to_array(saved), reference.detach(), rtol=1e-5)
    destroy("trainer", trainer)


def test_failures_have_a_status_and_a_message():
    model = make("model_load", bytes(EXAMPLES / "shapes.onnx"))
    session = make("session_create", model, texts("device=cpu"))
    for action, status, words in [
        (lambda: make("model_load", b"missing.onnx"), MODEL_ERROR, "missing.onnx"),
        (lambda: make("model_parse", b"junk", 4), MODEL_ERROR, "not an ONNX model"),
        (lambda: make("session_create", model, texts("device=cuda:99")), DEVICE_ERROR, "cuda"),
        (
            lambda: make("session_create", model, texts("thread=2")),
            ERROR,
            "unknown option 'thread'",
        ),
        (lambda: make("session_create", model, texts("threads=two")), ERROR, "cannot be 'two'"),
        (lambda: make("session_create", model, texts("fp16")), ERROR, "name=value"),
        (lambda: run(session, {"images": np.ones(3, "f")}), INPUT_ERROR, "has the shape [3]"),
        (lambda: run(session, {}, 2), INPUT_ERROR, "has 1 outputs"),
        (lambda: make("tensor_borrow", None, c_int32(1), (c_int64 * 1)(-1), 1), INPUT_ERROR, "-1"),
        (lambda: make("tensor_borrow", None, c_int32(99), None, 0), INPUT_ERROR, "99"),
    ]:
        with pytest.raises(CallError) as failure:
            action()
        assert failure.value.args[0] == status
        assert words in failure.value.args[1]


def test_no_function_crashes_on_null():
    declared = re.findall(
        r"^(\w+) syclone_(\w+)\(([^)]*)\)",
        (PACKAGE / "include/syclone/c_api.h").read_text(),
        re.MULTILINE,
    )
    assert len(declared) > 30
    for result, name, parameters in declared:
        status = getattr(LIBRARY, f"syclone_{name}")(*[None] * len(parameters.split(",")))
        assert result == "void" or status == ERROR, name


def test_the_example_builds_with_pkg_config(tmp_path):
    tools = Path(sys.prefix, "bin")
    flags = output_of(
        tools / "pkgconf", "--cflags", "--libs", PACKAGE / "lib/pkgconfig/syclone.pc"
    ).split()
    compiler, program = tools / f"{platform.machine()}-conda-linux-gnu-gcc", tmp_path / "classify"
    output_of(
        compiler,
        "-std=c99",
        "-Wall",
        "-pedantic",
        "-Werror",
        EXAMPLES / "c/classify.c",
        *flags,
        "-o",
        program,
    )
    printed = output_of(program, EXAMPLES / "shapes.onnx", "device=cpu")
    (wanted,) = oracle(EXAMPLES / "shapes.onnx", {"images": np.ones([1, 1, 24, 24], "f")})
    np.testing.assert_allclose(np.array(printed.split(), "f"), wanted[0], rtol=1e-4)
