"""Scripts for ONNX Runtime, with `import syclone as ort`. Each must give the same in both."""

import dataclasses
import threading

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import syclone
from networks import assert_same

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 20], producer_name: "maker", domain: "org.example",
 model_version: 3, doc_string: "Doubles.", metadata_props: ["kind": "toy"]>
twice (float[n, 2] x, float[2] w = {2, 2}) => (float[n, 2] y, int64[2] shape) {
  y = Mul(x, w)  shape = Shape(x) }""").SerializeToString()
X = np.float32([[1, 2], [3, 4]])


def describes(ort):
    session = ort.InferenceSession(MODEL, providers=[CPU])
    ports = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    return [
        repr([[(port.name, port.type, port.shape) for port in own] for own in ports]),
        repr([getattr(meta, field.name) for field in dataclasses.fields(syclone.ModelMetadata)]),
        repr([session.get_providers(), session.get_provider_options()]),
        CPU in ort.get_available_providers(),
    ]


def runs_with_options(ort):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(MODEL, sess_options=options, providers=[(CPU, {})])
    session.set_providers([CPU], [{}])
    return [
        session.run(["shape", "y"], {"x": X}, ort.RunOptions()),
        session.run(output_names=[], input_feed={"x": X.T, "w": X[0]}, run_options=None),
        session.run(None, {"x": X.tolist()}),
        session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)}),
        session.get_session_options().intra_op_num_threads,
    ]


def binds(ort):
    session = ort.InferenceSession(MODEL, providers=[CPU])
    binding, value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(X)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y")
    binding.bind_output("shape", "cpu")
    session.run_with_iobinding(binding)
    found = [binding.copy_outputs_to_cpu(), binding.get_outputs()[0].numpy().copy()]

    y = np.zeros_like(X)
    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_input("x", value.device_name(), 0, np.float32, value.shape(), value.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    return [
        *found,
        y,
        value.data_type(),
        session.run_with_ort_values(["y"], {"x": value})[0].numpy().copy(),
    ]


@pytest.mark.parametrize("script", [describes, runs_with_options, binds])
def test_script(script):
    assert_same(script(syclone), script(onnxruntime))


def test_providers_pick_the_device(device):
    given = {"device": device, "threads": 1, "precision": "fp16"}
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider is not available"):
        session = syclone.InferenceSession(
            MODEL, providers=["TensorrtExecutionProvider", ("SycloneExecutionProvider", given)]
        )
    assert (str(session.device), session.threads, session.precision) == (device, 1, "fp16")
    assert session.get_providers() == ["SycloneExecutionProvider", CPU]

    kind, _, index = device.partition(":")
    if kind == "cuda":
        session.set_providers(
            [(CUDA, {"device_id": index, "cudnn_conv_algo_search": "DEFAULT"}), CPU]
        )
        assert (str(session.device), session.get_providers()) == (device, [CUDA, CPU])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", syclone.OrtValue.ortvalue_from_numpy(X, kind))
    binding.bind_ortvalue_output(
        "y", y := syclone.OrtValue.ortvalue_from_shape_and_type([2, 2], "f", kind)
    )
    binding.bind_output("shape", "cpu")
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == [kind, "cpu"]
    assert y.numpy().tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"sess_options": syclone.SessionOptions(enable_profiling=True)}, "enable_profiling"),
        (
            {"sess_options": syclone.SessionOptions(optimized_model_filepath="a")},
            "optimized_model_filepath",
        ),
        ({"sess_options": onnxruntime.SessionOptions()}, "expected syclone.SessionOptions"),
        ({"providers": ["CoreMLExecutionProvider"]}, "none of .*CoreML"),
        ({"providers": ["cpu", CPU]}, "'cpu' is no provider"),
        ({"providers": CPU}, "must be a list"),
        ({"providers": [(CPU, {"speed": 1})]}, "option 'speed'"),
        ({"disabled_optimizers": ["a"]}, "disabled_optimizers"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(arguments, words):
    with pytest.raises(syclone.Error, match=words):
        syclone.InferenceSession(MODEL, **arguments)


def test_so_are_unknown_entries_and_attributes():
    with pytest.raises(syclone.Error, match=r"ep\.context_enable"):
        syclone.SessionOptions().add_session_config_entry("ep.context_enable", "1")
    with pytest.raises(AttributeError):
        syclone.SessionOptions().intra_op_threads = 1


def test_another_thread_ends_a_run():
    endless = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 20]>
    g (float x) => (float y) { y = Loop("", "", x)
      <body = b (int64 i, bool go, float v) => (bool go, float w) { w = Neg(v) }> }""")
    options = syclone.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(syclone.Error, match="terminate"):
        syclone.InferenceSession(endless, providers=[CPU]).run(None, {"x": np.float32(1)}, options)
