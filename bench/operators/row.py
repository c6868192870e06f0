"""What a row of the benchmark is: one operator in one regime, and the same in PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import syclone

Draw = Callable[[np.random.Generator, list[int]], Any]
_DOMAINS = ("com.microsoft", "ai.onnx.preview", "ai.onnx.preview.training")


class Scaled(int):
    """A size that `--scale` multiplies."""


@dataclass(frozen=True)
class Operand:
    """An array that is drawn only when its row runs."""

    shape: tuple[int, ...]
    dtype: str
    draw: Draw
    is_weight: bool = False

    @property
    def weight(self) -> "Operand":
        return replace(self, is_weight=True)

    def then(self, change: Callable[[Any], Any]) -> "Operand":
        return replace(self, draw=lambda random, shape: change(self.draw(random, shape)))

    def make(self, random: np.random.Generator, scale: int) -> Any:
        shape = [size * scale if isinstance(size, Scaled) else size for size in self.shape]
        drawn = self.draw(random, shape)
        if self.dtype in ("sparse", "map"):
            return drawn
        return np.asarray(drawn).astype(self.dtype, order="C")


def normal(*shape: int, dtype: str = "float32", deviation: float = 1) -> Operand:
    return Operand(shape, dtype, lambda random, size: random.normal(0, deviation, size))


def uniform(low: float, high: float, *shape: int, dtype: str = "float32") -> Operand:
    return Operand(shape, dtype, lambda random, size: random.uniform(low, high, size))


def integers(low: int, high: int, *shape: int, dtype: str = "int64") -> Operand:
    return Operand(shape, dtype, lambda random, size: random.integers(low, high, size))


def truths(share: float, *shape: int) -> Operand:
    return Operand(shape, "bool", lambda random, size: random.random(size) < share)


def shuffled(*shape: int) -> Operand:
    """Indices that do not repeat along the last axis."""
    return Operand(shape, "int64", lambda random, size: random.random(size).argsort())


def weight(*shape: int, depth: int = 1) -> Operand:
    """Its sums of `depth` products have a deviation near one."""
    return normal(*shape, deviation=depth**-0.5).weight


@dataclass(frozen=True)
class Built:
    model: bytes | syclone.Graph
    feeds: dict[str, Any]
    arrays: list[Any]  #: All that were drawn, weights too, as `Row.pytorch` takes them.


@dataclass(frozen=True)
class Row:
    """Operands that are not drawn become constants. Floats are float32, and None is left out."""

    name: str
    operands: Sequence[Any]
    pytorch: Callable[..., Any] | None
    nodes: Sequence[onnx.NodeProto] = ()
    opset: int = 21
    traced: Callable[..., Any] | None = None  #: Takes the place of the nodes.
    scipy: Callable[..., Any] | None = None  #: Takes that of ONNX Runtime.
    tolerance: float | None = None
    is_random: bool = False
    own_operators: set[str] = field(default_factory=set)

    @property
    def operators(self) -> set[str]:
        return self.own_operators | set(_operators(self.nodes))

    def build(self, scale: int) -> Built:
        random = np.random.default_rng(0)
        feeds: dict[str, Any] = {}
        constants: dict[str, Any] = {}
        arrays = []
        for index, operand in enumerate(self.operands):
            if isinstance(operand, Operand):
                arrays.append(operand.make(random, scale))
                (constants if operand.is_weight else feeds)[f"x{index}"] = arrays[-1]
            elif operand is not None:
                array = np.asarray(operand)
                constants[f"x{index}"] = np.float32(array) if array.dtype == "float64" else array
        if self.traced is None:
            return Built(self._model(feeds, constants), feeds, arrays)
        traced = self.traced
        graph = syclone.trace(lambda **fed: traced(*fed.values(), *constants.values()), **feeds)
        if not self.own_operators <= set(graph.operators):
            raise ValueError(f"{self.name} has only the operators {graph.operators}")
        return Built(graph, feeds, arrays)

    def _model(self, feeds: dict[str, Any], constants: dict[str, Any]) -> bytes:
        inputs = [helper.make_value_info(name, _type_of(x)) for name, x in feeds.items()]
        results = [name for node in self.nodes for name in node.output if name.startswith("y")]
        graph = helper.make_graph(
            self.nodes,
            "row",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in results],
            [numpy_helper.from_array(x, name) for name, x in constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(domain, 1) for domain in _DOMAINS]
        has_new_trees = "ai.onnx.ml.TreeEnsemble" in self.operators  # It replaces the other two.
        opsets.append(helper.make_opsetid("ai.onnx.ml", 5 if has_new_trees else 3))
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())


def _type_of(x: Any) -> onnx.TypeProto:
    if isinstance(x, dict):
        return helper.make_map_type_proto(onnx.TensorProto.INT64, _type_of(np.float32(0)))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _operators(nodes: Sequence[onnx.NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield f"{node.domain}.{node.op_type}".removeprefix(".")
        for attribute in node.attribute:
            yield from _operators(attribute.g.node)


def row(
    name: str,
    operands: Sequence[Any],
    pytorch: Callable[..., Any] | None = None,
    *,
    outputs: int = 1,
    opset: int = 21,
    tolerance: float | None = None,
    is_random: bool = False,
    scipy: Callable[..., Any] | None = None,
    **attributes: Any,
) -> Row:
    """One node. The name is its operator, and after a space its regime."""
    domain, _, operator = name.split()[0].rpartition(".")
    inputs = ["" if x is None else f"x{index}" for index, x in enumerate(operands)]
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(operator, inputs, results, domain=domain, **attributes)
    return Row(
        name,
        operands,
        pytorch,
        [node],
        opset,
        scipy=scipy,
        tolerance=tolerance,
        is_random=is_random,
    )


def graph_row(
    name: str, operands: Sequence[Any], text: str, pytorch: Callable[..., Any] | None = None
) -> Row:
    """Nodes in ONNX's text, which read x0, x1 and so on. Results begin with y."""
    return Row(name, operands, pytorch, onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)


def traced_row(
    name: str,
    operands: Sequence[Any],
    traced: Callable[..., Any],
    pytorch: Callable[..., Any] | None,
    **options: Any,
) -> Row:
    """An operator of Syclone's own domain."""
    return Row(name, operands, pytorch, traced=traced, own_operators={name.split()[0]}, **options)
