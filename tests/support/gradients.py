"""The parts of a gradient check: finite differences, PyTorch's gradients, and vmap."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import syclone
from networks import Net, assert_close

DEVICES = [str(device) for device in syclone.devices()]


def widened(model):
    """The same model in float64."""
    wide = onnx.ModelProto.FromString(model.SerializeToString())

    def widen_tensor(tensor):
        if tensor.data_type == TensorProto.FLOAT:
            array = numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))

    def widen(graph):
        narrow = {
            name for node in graph.node if node.op_type == "Resize" for name in node.input[2:]
        }
        for tensor in graph.initializer:
            if tensor.name not in narrow:
                widen_tensor(tensor)
        del graph.value_info[:]
        for port in (*graph.input, *graph.output):
            if port.type.tensor_type.elem_type == TensorProto.FLOAT:
                port.type.tensor_type.elem_type = TensorProto.DOUBLE
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("t") and node.output[0] not in narrow:
                    widen_tensor(attribute.t)
                if attribute.HasField("g"):
                    widen(attribute.g)
                if (
                    node.op_type == "Cast"
                    and attribute.name == "to"
                    and attribute.i == TensorProto.FLOAT
                ):
                    attribute.i = TensorProto.DOUBLE

    widen(wide.graph)
    return wide


def with_inputs(model, feeds, names):
    """Gives a model with just these inputs, and its feeds. Its other inputs become weights."""
    weights = {weight.name: numpy_helper.to_array(weight) for weight in model.graph.initializer}
    arrays, declared = weights | feeds, {port.name: port for port in model.graph.input}
    net = Net()
    for name, array in arrays.items():
        if name not in names:
            net.weight(array, name)
    for name in names:
        net.input(arrays[name], name=name)
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    del changed.graph.input[:], changed.graph.initializer[:]
    changed.graph.input.extend(declared.get(port.name, port) for port in net.inputs)
    changed.graph.initializer.extend(net.initializers)
    return changed, net.feeds


def as_wide(feeds):
    return {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in feeds.items()}


def differentiate(graph, feeds, of, wrt, seed=1):
    """Gives the gradient's graph, and its feeds with random gradients of the outputs."""
    rng = np.random.default_rng(seed)
    outputs = syclone.Session(graph, "cpu").run(of, feeds)
    seeds = {
        f"{name}_grad": np.asarray(rng.standard_normal(y.shape), np.float32).astype(y.dtype)
        for name, y in zip(of, outputs, strict=True)
    }
    return syclone.grad(graph, of, wrt), feeds | seeds


def run_gradients(graph, feeds, wrt, device="cpu", precision="fp32"):
    names = [f"{name}_grad" for name in wrt]
    session = syclone.Session(graph, device, threads=3, precision=precision)
    results = session.run(names, feeds)
    for first, replayed in zip(results, session.run(names, feeds), strict=True):
        np.testing.assert_array_equal(first, replayed)
    return results


def check_finite_differences(
    graph, feeds, of, wrt, weights=None, tolerance=1e-6, step=1e-6, seed=1, probed=None
):
    """Compares a float64 model's slope along a random direction of each of `wrt`, or `probed`."""
    gradient, seeded = differentiate(graph, feeds, of, wrt, seed)
    found = run_gradients(gradient, seeded, wrt)
    session, rng = syclone.Session(graph, "cpu"), np.random.default_rng(2)

    def objective(name, value):
        if name not in feeds:
            session.set_weight(name, value)
        outputs = session.run(of, feeds | ({name: value} if name in feeds else {}))
        return sum(np.vdot(y, seeded[f"{key}_grad"]) for key, y in zip(of, outputs, strict=True))

    slopes = dict(zip(wrt, found, strict=True))
    for name in probed or wrt:
        slope = slopes[name]
        start = feeds[name] if name in feeds else weights[name]
        assert slope.shape == start.shape
        direction = rng.standard_normal(start.shape)
        rise = objective(name, start + step * direction) - objective(name, start - step * direction)
        if name not in feeds:
            session.set_weight(name, start)
        scale = max(np.linalg.norm(slope), 1)
        assert abs(rise / (2 * step) - np.vdot(slope, direction)) <= tolerance * scale, name
    return gradient, seeded, found


def pytorch_gradients(function, arrays, seeds):
    """`function` takes tensors, and gives one or several. Only those of floats get a gradient."""
    import torch  # Loading it takes seconds, and most tests can do without.

    tensors = [torch.tensor(x, requires_grad=x.dtype.kind in "fc") for x in arrays]
    outputs = function(*tensors)
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    leaves = [x for x in tensors if x.requires_grad]
    found = torch.autograd.grad(
        outputs, leaves, list(map(torch.tensor, seeds)), materialize_grads=True
    )
    return [x.numpy(force=True) for x in found]


def assert_all_close(found, wanted, tolerance):
    for index, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
        assert ours.shape == theirs.shape, index
        if np.linalg.norm(theirs) < 1e-12:
            assert np.linalg.norm(ours) <= tolerance, index
        else:
            # Terms as large as the largest element cancel in the others, as under a softmax.
            assert_close(ours.astype("d"), theirs.astype("d"), tolerance, abs(theirs).max())


def check_vmap(graph, feeds, over):
    """Compares two samples at once with each alone. The second has its elements reversed."""
    other = feeds | {name: np.flip(feeds[name]).copy() for name in over}
    session = syclone.Session(graph, "cpu")
    wanted = map(np.stack, zip(session.run(None, feeds), session.run(None, other), strict=True))
    both = feeds | {name: np.stack([feeds[name], other[name]]) for name in over}
    found = syclone.Session(syclone.vmap(graph, over), "cpu").run(None, both)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-9, 1e-9, strict=True)
