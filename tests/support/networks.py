"""Building small ONNX models, and comparing Syclone with ONNX Runtime on them."""

import os

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import syclone
from syclone import hub

#: The kernels that tests call tuned. With "generic", no vendor's own are among them.
TUNED = os.environ.get("SYCLONE_KERNELS", "tuned")


class Net:
    """Builds a model: `net.Relu(net.input(array))` adds an input and a node."""

    def __init__(self, opset=20, ml_opset=3):
        self.opset, self.ml_opset = opset, ml_opset
        self.nodes, self.inputs, self.initializers, self.feeds = [], [], [], {}

    def input(self, array, shape=None, name=None):
        name = name or f"x{len(self.inputs)}"
        self.feeds[name] = array = np.asarray(array)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(
            helper.make_tensor_value_info(name, dtype, array.shape if shape is None else shape)
        )
        return name

    def weight(self, array, name=None):
        name = name or f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def __getattr__(self, operator):
        """Operands that are not names become initializers."""

        def add_node(*operands, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self.weight(x) for x in operands]
            results = [f"y{len(self.nodes)}" + "'" * index for index in range(outputs)]
            self.nodes.append(helper.make_node(operator, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add_node

    def model(self, *outputs):
        declared = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, declared, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        if any(node.domain == "ai.onnx.ml" for node in self.nodes):
            opsets.append(helper.make_opsetid("ai.onnx.ml", self.ml_opset))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Draw:
    """Seeded choices and arrays."""

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.choice(False, True)

    def integer(self, lowest, highest):
        return int(self.rng.integers(lowest, highest, endpoint=True))

    def integers(self, lowest, highest, count):
        return [self.integer(lowest, highest) for _ in range(count)]

    def shape(self, lowest_rank=0, highest_rank=4):
        """Small extents, and often a last one that fills vectors."""
        shape = self.integers(1, 5, self.integer(lowest_rank, highest_rank))
        return [*shape[:-1], self.choice(shape[-1], 8, 36, 67)] if shape else []

    def broadcastable(self, shape):
        return [self.choice(1, size, size) for size in shape[self.integer(0, len(shape)) :]]

    def array(self, shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.standard_normal(shape), dtype)
        if dtype == "bool":
            return np.asarray(self.rng.random(shape) < 0.5)
        return np.asarray(
            self.rng.integers(-9 if np.dtype(dtype).kind == "i" else 0, 10, shape), dtype
        )

    def eighths(self, shape):
        """Floats that fp16 and bf16 hold exactly."""
        return np.asarray(self.rng.integers(-16, 17, shape) / 8, np.float32)


def oracle(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # A pool for each small model costs more than it saves.
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(actual, expected, tolerance=1e-5):
    """For any kind of result. Only floats may differ."""
    if isinstance(expected, list | dict):
        assert type(actual) is type(expected)
        if isinstance(expected, dict):
            assert set(actual) == set(expected)
            actual, expected = [actual[key] for key in expected], list(expected.values())
        for found, wanted in zip(actual, expected, strict=True):
            assert_same(found, wanted, tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def add_tail(net, draw, y):
    """Appends some of a residual and an activation."""
    if draw.flag():
        y = net.Add(y, net.input(draw.eighths(oracle(net.model(y), net.feeds)[0].shape)))
    return draw.choice(
        lambda: y,
        lambda: net.Relu(y),
        lambda: net.Clip(y, np.float32(-1), np.float32(6)),
        lambda: net.Gelu(y),
        lambda: net.Mul(y, net.Sigmoid(y)),
    )()


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-300)


def default_tolerance(dtype):
    """Halves are summed in float32 and rounded once. Wider types round in every step of a sum."""
    return float(ml_dtypes.finfo(dtype).eps) * (2 if dtype.itemsize <= 2 else 25)


def assert_within(actual, expected, bound):
    """Holds each element to its own bound. A NaN or an infinity must meet the same."""
    assert actual.shape == expected.shape
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    with np.errstate(invalid="ignore"):
        wrong = finite & ~(abs(actual - expected) <= bound)
    if wrong.any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        limit = np.broadcast_to(bound, wrong.shape)[first]
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements are wrong. At {first}, {actual[first]} is not"
            f" within {limit:.3g} of {expected[first]}"
        )


def assert_close(actual, expected, tolerance=None, magnitude=None):
    """Compares element by element: integers exactly, and floats by default to near rounding.

    An element may be off by `tolerance` times its own size plus `magnitude`, the size of the terms
    that may have cancelled in it. That is 0 for an element-wise function, and by default a typical
    element's, which a few huge ones do not raise. The relative L2 error must be within `tolerance`
    too, which catches a small bias in all elements.
    """
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = tolerance or default_tolerance(expected.dtype)
    smallest = float(ml_dtypes.finfo(expected.dtype).smallest_subnormal)
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(expected)
    if magnitude is None:
        sizes = abs(expected[finite & (expected != 0)])
        magnitude = 2 * np.quantile(sizes, 0.9) if sizes.size else 0
    assert_within(actual, expected, tolerance * (abs(expected) + magnitude) + smallest)
    assert relative_error(actual[finite], expected[finite]) <= tolerance


def run_guarded(session, feeds, like):
    """Runs into poisoned memory on the device, and checks that nothing around it was written."""
    guard, poison = 256, 0xA5
    names = [info.name for info in session.get_outputs()]
    blocks, out = {}, {}
    for name, array in zip(names, like, strict=True):
        if names.count(name) == 1:
            filled = np.full(array.nbytes + 2 * guard, poison, "uint8")
            blocks[name] = syclone.to_device(filled, session.device)
            part = blocks[name]._handle.view(guard, array.dtype.name, array.shape)
            out[name] = syclone.Tensor(part)
    results = session.run(None, feeds, out=out)
    for name, block in blocks.items():
        memory = block.numpy()
        assert (memory[:guard] == poison).all(), f"a kernel wrote before {name}"
        assert (memory[-guard:] == poison).all(), f"a kernel wrote past {name}"
    return list(map(np.asarray, results))


def empty_tuning_cache(*setup, **options):
    """Tunes a model that leaves nothing to choose, and gives the cache's file."""
    net = Net()
    return syclone.tune(net.model(net.Neg(net.input([1.0]))), net.feeds, *setup, **options).file


def is_hopper(device):
    """Whether it runs Hopper's own kernels."""
    return TUNED == "tuned" and any(
        info.name == device and "capability 9.0" in info.description for info in syclone.devices()
    )


def download(name):
    try:
        return hub.download(name)
    except syclone.Error as error:
        pytest.skip(str(error))
