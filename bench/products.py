"""Compares matrix products on an NVIDIA GPU with cuBLAS, as PyTorch calls it.

The shapes are 4096 cubed, and each that a linear layer or a convolution of the models amounts to.
Each side replays a graph of one product, queued ahead so that the host plays no part.
"""

import argparse
import math
import statistics
import sys

import torch
import transformers
from onnx import TensorProto, helper
from torch.utils.dlpack import from_dlpack

import syclone
from bench import measure, models, sides

_MODELS = (*models.IMAGE_MODELS, "bert", "vit", "unet", "gpt2-prompt")

Shape = tuple[int, int, int]  #: m, n and k

CUBE = (4096, 4096, 4096)


def shapes_of(name: str) -> set[Shape]:
    model, found = models.build(name), set[Shape]()

    def note(layer: torch.nn.Module, _: object, result: torch.Tensor) -> None:
        n = result.shape[1 if isinstance(layer, torch.nn.Conv2d) else -1]
        k = layer.get_parameter("weight").numel() // n
        found.update((batch * result.numel() // n, n, k) for batch in (1, model.large_batch))

    for layer in model.module.modules():
        is_dense = isinstance(layer, torch.nn.Conv2d) and layer.groups == 1
        if is_dense or isinstance(layer, torch.nn.Linear | transformers.Conv1D):
            layer.register_forward_hook(note)
    with torch.no_grad():
        model.module(*model.draw(1).values())
    return found


def compare(shape: Shape, precision: str, rounds: int, seconds: float) -> tuple[float, float]:
    """Gives Syclone's speed over that of cuBLAS, and its rate. Exits if its result is wrong."""
    m, n, k = shape
    dtype = sides.TORCH_TYPES[precision]
    a, b = (torch.randn(rows, k, device="cuda", dtype=dtype) for rows in (m, n))
    kind = TensorProto.FLOAT16 if precision == "fp16" else TensorProto.FLOAT
    sizes = {"a": (m, k), "b": (n, k), "c": (m, n)}
    ports = [helper.make_tensor_value_info(name, kind, size) for name, size in sizes.items()]
    product = helper.make_node("Gemm", ["a", "b"], ["c"], transB=1)
    graph = helper.make_graph([product], "product", ports[:2], ports[2:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])

    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    with syclone.Session(model, "cuda", precision=precision) as session:
        feeds = {"a": syclone.to_device(a, "cuda"), "b": syclone.to_device(b, "cuda")}
        runs = {"syclone": sides.in_place(session, feeds), "cublas": sides.capture(lambda: a @ b.T)}
        times = measure.take_turns(runs, measure.time_queued, rounds, seconds)
        rows = slice(None, None, math.ceil(m / 500))
        exact = (a[rows].double() @ b.double().T).cpu()
        ours, theirs = (
            measure.relative_error(from_dlpack(run())[rows], exact) for run in runs.values()
        )
    if not ours < max(2 * theirs, 1e-5):
        sys.exit(f"WRONG: {shape} in {precision} has an error of {ours:.1e}, not {theirs:.1e}")
    speed = measure.ratios(times["syclone"], times["cublas"]).median
    return speed, 2 * m * n * k / statistics.median(times["syclone"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.products", description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this needs an NVIDIA GPU, and a PyTorch that has CUDA")

    def report(shape: Shape, precision: str, rounds: int, seconds: float) -> float:
        speed, rate = compare(shape, precision, rounds, seconds)
        print(f"{'x'.join(map(str, shape)):24}{precision}{rate / 1e12:8.1f} TFLOP/s{speed:7.2f}x")
        return speed

    print(torch.cuda.get_device_name())
    for precision in ("fp16", "tf32", "fp32"):
        report(CUBE, precision, 9, 0.03)
    shapes = sorted({shape for name in options.models for shape in shapes_of(name)})
    speeds = [report(shape, "fp16", 3, 0.0005) for shape in shapes]
    print(
        f"{len(speeds)} shapes: geometric mean {statistics.geometric_mean(speeds):.2f}x, "
        f"lowest {min(speeds):.2f}x"
    )


if __name__ == "__main__":
    main()
