"""The functions of `syclone.ops` that are generated from ONNX's schemas."""

import numpy as np
import onnx
import pytest

import syclone
from syclone import ops
from tools import generate_ops

X = np.array([[-2, 5, 1], [4, -1, 3]], np.float32)


def run(function):
    return syclone.Session(syclone.trace(function, x=X), "cpu").run(None, {"x": X})


def is_traceable(schema):
    """A trace has tensors of numbers alone: no subgraphs, sequences, optionals or text."""
    if schema.name.startswith(("String", "Regex", "TfIdf", "ImageDecoder")):
        return False
    has_subgraph = any(each.type.name == "GRAPH" for each in schema.attributes.values())
    return not (has_subgraph or "Optional" in schema.name or "Sequence" in schema.name) or (
        schema.name == "ReverseSequence"
    )


def test_the_generated_files_are_current():
    pytest.importorskip("ruff")
    stored = {path: path.read_text() for path in generate_ops.FOLDER.glob("*.py")}
    assert stored == generate_ops.generate(), "run tools/generate_ops.py"


def test_every_operator_has_a_function():
    names = {
        name
        for name in syclone.supported_operators()
        if onnx.defs.has(name, generate_ops.OPSET)
        and is_traceable(onnx.defs.get_schema(name, generate_ops.OPSET))
    }
    assert names == {f.__name__ for f in vars(ops.standard).values() if callable(f)}
    lower_case = {name.replace("_", "") for name in vars(ops) if name.islower()}
    assert {name for name in names if name.lower() not in lower_case} == set()


def test_operands_attributes_and_outputs():
    (clipped,) = run(lambda x: ops.clip(x, max=2))
    np.testing.assert_array_equal(clipped, np.minimum(X, 2))
    (product,) = run(lambda x: ops.Gemm(x, x, transB=True, alpha=2))
    np.testing.assert_array_equal(product, 2 * X @ X.T)
    values, indices = run(lambda x: ops.top_k(x, [1]))
    assert (values.tolist(), indices.tolist()) == ([[5], [4]], [[1], [0]])
    rows = run(lambda x: ops.split(x, num_outputs=2, outputs=2))
    np.testing.assert_array_equal(np.concatenate(rows), X)


def test_names_that_are_looked_up():
    assert ops.leakyrelu is ops.leaky_relu is ops.LeakyRelu
    with pytest.raises(AttributeError, match="no operator 'rectify'"):
        ops.rectify  # noqa: B018
    with pytest.raises(TypeError, match="slope"):
        ops.relu(X, slope=2)
    # ONNX has no schema of this one, and so there is no generated function.
    (y,) = run(lambda x: ops.SimplifiedLayerNormalization(x, np.ones(3, "f"), epsilon=0.0))
    np.testing.assert_allclose(y, X / np.sqrt(np.mean(X**2, 1, keepdims=True)), 1e-6)
