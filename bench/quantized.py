"""Quantised files. ONNX Runtime's quantiser makes those in int8, as it advises for each model."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from bench.models import Model

SUFFIXES = ("-int8", "-fp8")
_CALIBRATION_BATCHES = 4
_FLOAT8 = ml_dtypes.float8_e4m3fn
_FLOAT8_MAX = 448.0
_FLOAT8_OPSET = 19


def is_quantized(name: str) -> bool:
    return name.endswith(SUFFIXES)


def base_name(name: str) -> str:
    return name.rpartition("-")[0] if is_quantized(name) else name


class _Samples:
    def __init__(self, model: Model, batch: int) -> None:
        self.feeds: Iterator[dict[str, np.ndarray]] = (
            {name: x.numpy() for name, x in model.draw(batch).items()}
            for _ in range(_CALIBRATION_BATCHES)
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _find_peaks(model: onnx.ModelProto, names: list[str], samples: _Samples) -> dict[str, float]:
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(probed.SerializeToString())
    peaks = [[abs(x).max() for x in session.run(names, feeds)] for feeds in samples.feeds]
    return dict(zip(names, np.max(peaks, 0), strict=True))


def _quantize_to_float8(source: Path, target: Path, samples: _Samples) -> None:
    """Rounds both factors of each product with a weight, with one scale for each tensor."""
    model = onnx.load(source)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    products = [
        node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights
    ]
    peaks = _find_peaks(model, sorted({node.input[0] for node in products}), samples)
    graph.initializer.append(numpy_helper.from_array(np.zeros((), _FLOAT8), "zero"))

    def dequantize(name: str, codes: str, scale: float) -> onnx.NodeProto:
        graph.initializer.append(numpy_helper.from_array(np.array(scale, "f"), f"{name}.scale"))
        return helper.make_node("DequantizeLinear", [codes, f"{name}.scale", "zero"], [f"{name}.y"])

    nodes = []
    for node in graph.node:
        if node in products:
            x, w = node.input
            if (peak := peaks.pop(x, None)) is not None:
                nodes.append(
                    helper.make_node("QuantizeLinear", [x, f"{x}.scale", "zero"], [f"{x}.q"])
                )
                nodes.append(dequantize(x, f"{x}.q", peak / _FLOAT8_MAX))
            values = numpy_helper.to_array(weights[w])
            scale = abs(values).max() / _FLOAT8_MAX
            weights[w].CopyFrom(numpy_helper.from_array((values / scale).astype(_FLOAT8), w))
            nodes.append(dequantize(w, w, scale))
            node.input[:] = f"{x}.y", f"{w}.y"
        nodes.append(node)
    rounded = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    opsets = [helper.make_opsetid("", _FLOAT8_OPSET)]
    onnx.save(helper.make_model(rounded, opset_imports=opsets, ir_version=10), target)


def quantize(name: str, model: Model, batch: int, source: Path, target: Path) -> None:
    """In int8, text models find their ranges at run time. All else is calibrated, as QDQ."""
    if name.endswith("-fp8"):
        _quantize_to_float8(source, target, _Samples(model, batch))
    elif "input_ids" in model.draw(1):
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QInt8)
    else:
        quantization.quantize_static(
            source,
            target,
            _Samples(model, batch),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
