"""A Llama-style decoder with random weights, for PyTorch and as onnxruntime-genai writes one."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor
from torch.nn import functional

BLOCK = 32
EPSILON = 1e-5
POSITIONS = 8192


@dataclass(frozen=True)
class Sizes:
    layers: int
    hidden: int
    heads: int
    shared_heads: int
    depth: int
    inner: int
    words: int


SIZES = {
    "llama": Sizes(16, 2048, 32, 8, 64, 8192, 128_256),
    "heads-128": Sizes(20, 2560, 32, 8, 128, 9728, 151_936),
    "heads-256": Sizes(18, 2304, 8, 4, 256, 9216, 65_536),
    "tiny": Sizes(2, 256, 4, 2, 64, 512, 1000),
}


def quantize(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Gives codes of four bits as [row, block, element], and their scales."""
    blocks = torch.unflatten(weights.float(), 1, (-1, BLOCK))
    scales = (blocks.gather(2, blocks.abs().argmax(2, keepdim=True)) / -8).half()
    return (blocks / scales + 8).round().clamp(0, 15).to(torch.uint8), scales


class Decoder:
    """Its matrices are [output, input] in float16. Four bits hold each of them exactly."""

    def __init__(self, sizes: Sizes, device: str) -> None:
        generator = torch.Generator(device).manual_seed(0)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator, device=device)

        def matrix(rows: int, columns: int) -> Tensor:
            codes, scales = quantize(normal(rows, columns) / columns**0.5)
            return ((codes.half() - 8) * scales).flatten(1)

        def scale() -> Tensor:
            return (1 + normal(sizes.hidden) / 10).half()

        self.sizes = s = sizes
        self.embedding, self.norm = matrix(s.words, s.hidden), scale()
        self.layers = [
            {
                "first": scale(),
                "qkv": matrix((s.heads + 2 * s.shared_heads) * s.depth, s.hidden),
                "out": matrix(s.hidden, s.heads * s.depth),
                "second": scale(),
                "gate_up": matrix(2 * s.inner, s.hidden),
                "down": matrix(s.hidden, s.inner),
            }
            for _ in range(s.layers)
        ]
        rates = 500_000 ** -(torch.arange(0, s.depth, 2, device=device) / s.depth)
        angles = torch.arange(POSITIONS, device=device)[:, None] * rates
        self.cosines, self.sines = angles.cos().half(), angles.sin().half()


def normalize(x: Tensor, scale: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], scale, EPSILON)


class _Writer:
    def __init__(self, data: BinaryIO, is_quantized: bool) -> None:
        self.data, self.is_quantized = data, is_quantized
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def weight(self, tensor: Tensor) -> str:
        array, name = tensor.contiguous().cpu().numpy(), f"weight {len(self.weights)}"
        proto = TensorProto(
            name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype)
        )
        proto.data_location = TensorProto.EXTERNAL
        place = {"location": "model.onnx.data", "offset": self.data.tell(), "length": array.nbytes}
        for key, value in place.items():
            proto.external_data.add(key=key, value=str(value))
        self.data.write(array.data)
        self.weights.append(proto)
        return name

    def integers(self, value: int | list[int]) -> str:
        return self.node("Constant", value=onnx.numpy_helper.from_array(np.array(value, np.int64)))

    def node(self, kind: str, *inputs: str, outputs: tuple[str, ...] = (), **more: object) -> str:
        domain, _, name = kind.rpartition(".")
        outputs = outputs or (f"value {len(self.nodes)}",)
        self.nodes.append(helper.make_node(name, inputs, outputs, None, None, domain, None, **more))
        return outputs[0]

    def matrix(self, weights: Tensor) -> list[str]:
        if not self.is_quantized:
            return [self.weight(weights.T)]
        codes, scales = quantize(weights)
        return [self.weight(codes[..., ::2] | codes[..., 1::2] << 4), self.weight(scales[..., 0])]

    def multiply(self, x: str, weights: Tensor, stored: list[str] | None = None) -> str:
        operands = [x, *(stored or self.matrix(weights))]
        if not self.is_quantized:
            return self.node("MatMul", *operands)
        rows, columns = weights.shape
        sizes = {"K": columns, "N": rows, "bits": 4, "block_size": BLOCK}
        return self.node("com.microsoft.MatMulNBits", *operands, outputs=(), **sizes)

    def embed(self, weights: Tensor, stored: list[str]) -> str:
        if not self.is_quantized:
            return self.node("Gather", self.node("Transpose", stored[0]), "input_ids")
        rows = self.node("Reshape", stored[0], self.integers([len(weights), -1]))
        gather = "com.microsoft.GatherBlockQuantized"
        return self.node(gather, rows, "input_ids", stored[1], bits=4, block_size=BLOCK)

    def add_and_normalize(self, x: str, y: str, scale: Tensor) -> tuple[str, str]:
        names = (f"normal {len(self.nodes)}", "", "", f"sum {len(self.nodes)}")
        kind = "com.microsoft.SkipSimplifiedLayerNormalization"
        self.node(kind, x, y, self.weight(scale), outputs=names, epsilon=EPSILON)
        return names[3], names[0]


def _add_layers(w: _Writer, decoder: Decoder) -> None:
    s = decoder.sizes
    one = w.integers([1])
    lengths = w.node("ReduceSum", "attention_mask", one, keepdims=0)
    last = w.node("Cast", w.node("Sub", lengths, one), to=TensorProto.INT32)
    width = w.node("Gather", w.node("Shape", "attention_mask"), w.integers(1))
    shared = [last, w.node("Cast", width, to=TensorProto.INT32)]
    shared += [w.weight(decoder.cosines), w.weight(decoder.sines)]
    embedding = w.matrix(decoder.embedding)
    x = w.embed(decoder.embedding, embedding)
    scales = [layer["first"] for layer in decoder.layers] + [decoder.norm]
    h = w.node("SimplifiedLayerNormalization", x, w.weight(scales[0]), epsilon=EPSILON)
    for index, layer in enumerate(decoder.layers):
        y = w.node(
            "com.microsoft.GroupQueryAttention",
            *(w.multiply(h, layer["qkv"]), "", ""),
            *(f"past_key_values.{index}.key", f"past_key_values.{index}.value", *shared),
            outputs=(f"attended {index}", f"present.{index}.key", f"present.{index}.value"),
            num_heads=s.heads,
            kv_num_heads=s.shared_heads,
            do_rotary=1,
        )
        x, h = w.add_and_normalize(x, w.multiply(y, layer["out"]), layer["second"])
        gate, up = (w.multiply(h, half) for half in layer["gate_up"].chunk(2))
        y = w.node("Mul", w.node("Mul", gate, w.node("Sigmoid", gate)), up)
        x, h = w.add_and_normalize(x, w.multiply(y, layer["down"]), scales[index + 1])
    w.node("Identity", w.multiply(h, decoder.embedding, embedding), outputs=("logits",))


def cache_links(sizes: Sizes) -> dict[str, str]:
    names = [f"{index}.{kind}" for index in range(sizes.layers) for kind in ("key", "value")]
    return {f"present.{name}": f"past_key_values.{name}" for name in names}


def write(decoder: Decoder, folder: Path, is_quantized: bool) -> Path:
    """Writes model.onnx and its data, with the embedding tied to the last layer."""
    with (folder / "model.onnx.data").open("wb") as data:
        writer = _Writer(data, is_quantized)
        _add_layers(writer, decoder)
    s, info, half = decoder.sizes, helper.make_tensor_value_info, TensorProto.FLOAT16
    inputs = [
        info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
    ]
    outputs = [info("logits", half, ["batch_size", "sequence_length", s.words])]
    for present, past in cache_links(s).items():
        for ports, name, length in ((inputs, past, "past"), (outputs, present, "total")):
            axes = ("batch_size", s.shared_heads, f"{length}_sequence_length", "kv_cache_dim")
            ports.append(info(name, half, axes))
    graph = helper.make_graph(writer.nodes, "decoder", inputs, outputs, writer.weights)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    return folder / "model.onnx"
