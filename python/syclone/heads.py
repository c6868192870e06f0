"""Giving a model a last layer for other classes."""

import itertools
import json
import math
from collections.abc import Sequence

import numpy as np

from syclone import _core, ops
from syclone._core import Error, ModelError
from syclone.graph import Graph, Model
from syclone.tracing.values import Value, call, convert, trace

#: Keys of the metadata: a JSON list of the classes' names, and what the head's weights begin with.
CLASSES, HEAD = "classes", "syclone.head"

_MAX_CLASSES = 2**24


def _output_of(graph: Graph, output: str | None) -> str:
    names = [info.name for info in graph.outputs]
    if output is not None and output not in names:
        raise ModelError(f"the model has no output '{output}', but {names}")
    return output or names[0]


def class_count(model: Model, output: str | None = None) -> int | None:
    """The size of a classifier's last layer. None for a model that ends otherwise."""
    graph = Graph(model)
    layer = _core.find_last_layer(graph._handle, _output_of(graph, output))
    return layer.classes if layer else None


def class_names(model: Model) -> list[str] | None:
    """The names in a model's metadata, in the order of its scores."""
    try:
        names = json.loads(Graph(model).metadata.get(CLASSES, "null"))
    except ValueError:  # Another tool's entry of that name.
        return None
    is_list = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_list else None


def _count(classes: int | Sequence[str]) -> int:
    if isinstance(classes, int | np.integer):
        count = int(classes)
    elif isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
        raise Error(f"classes is {classes!r}: expected a number, or a list of names")
    elif (count := len(classes)) != len(set(classes)):
        raise Error(f"the classes {list(classes)} do not all differ")
    if not 0 < count <= _MAX_CLASSES:
        raise Error(f"there are {count} classes: expected from 1 to {_MAX_CLASSES}")
    return count


def _pool_tokens(features: Value, mask: Value | None) -> Value:
    """The mean over the tokens that are no padding."""
    if mask is None or mask.ndim != 2:
        return _mean(features, [1])
    weights = convert(mask, "float32")[:, :, None]
    counts = call("Max", _sum(weights), 1.0)
    return _sum(features * weights) / counts


def _sum(x: Value) -> Value:
    return call("ReduceSum", x, np.array([1]), keepdims=0)


def _mean(x: Value, axes: Sequence[int]) -> Value:
    return call("ReduceMean", x, np.array(axes), keepdims=0)


def _score(features: Value, count: int, name: str, seed: int, *, axis: int) -> Value:
    """A linear layer along the last axis or the second. It starts as PyTorch's do."""
    width = features.shape[axis]
    if not isinstance(width, int):
        raise ModelError(f"the features have the shape {list(features.shape)}: expected a width")
    generator, bound = np.random.RandomState([*divmod(seed, 2**32)]), 1 / math.sqrt(width)
    shape = [count, width] + [1] * (features.ndim - 2) * (axis == 1)
    weight, bias = (
        ops.weight(f"{name}.{part}", generator.uniform(-bound, bound, size).astype(np.float32))
        for part, size in (("weight", shape), ("bias", [count]))
    )
    if features.ndim == 2:
        return call("Gemm", features, weight, bias, transB=1)
    return call("Conv", features, weight, bias) if axis == 1 else features @ weight.T + bias


def with_head(
    model: Model,
    classes: int | Sequence[str],
    *,
    output: str | None = None,
    pool: bool | None = None,
    seed: int = 0,
) -> Graph:
    """Gives a model whose one output, "logits", has a score for each class.

    It replaces the last layer before `output`, by default the first, or adds one if there is none.
    `classes` is a number, or the names that the metadata will hold. With `pool`, the mean over
    tokens or pixels gets the scores. That is the default, unless the replaced layer scored each.
    """
    count, graph = _count(classes), Graph(model)
    if not isinstance(seed, int) or not 0 <= seed < 2**64:
        raise Error(f"seed is {seed!r}: expected a number from 0 on")
    output = _output_of(graph, output)
    layer = _core.find_last_layer(graph._handle, output)
    body = graph.cut(layer.features if layer else output)
    if pool is None:
        pool = not layer or next(len(x.shape) for x in graph.outputs if x.name == output) <= 2
    taken = {info.name.rpartition(".")[0] for info in body.weights}
    name = next(x for n in itertools.count(1) if (x := f"head_{n}".removesuffix("_1")) not in taken)

    # The mask of a speech encoder is for samples, which are more than it has tokens.
    has_tokens = any("int" in x.dtype and x.name != "attention_mask" for x in body.inputs)

    def classify(**inputs: Value) -> dict[str, Value]:
        features = convert(body(*(inputs[info.name] for info in body.inputs)), "float32")
        if features.ndim < 2:
            raise ModelError(f"'{output}' has the shape {list(features.shape)}: expected features")
        is_image = layer.is_convolution if layer else features.ndim > 3
        if pool and features.ndim == 3 and not is_image:
            features = _pool_tokens(features, inputs.get("attention_mask") if has_tokens else None)
        elif pool and features.ndim > 2:
            features = _mean(features, range(1 + is_image, features.ndim - 1 + is_image))
        return {"logits": _score(features, count, name, seed, axis=1 if is_image else -1)}

    needed = {info.name for info in body.inputs} | ({"attention_mask"} if has_tokens else set())
    ports = {info.name: (info.dtype, info.shape) for info in graph.inputs if info.name in needed}
    headed = trace(classify, **ports)
    names = "" if isinstance(classes, int | np.integer) else json.dumps(list(classes))
    return headed.with_metadata({CLASSES: names, HEAD: name})
