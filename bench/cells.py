"""Compares recurrent layers of 100 steps with PyTorch's and ONNX Runtime's, or with cuDNN's.

With the backward pass, both sides give the gradients of the input and of all weights, and Syclone
takes the weights as inputs, so that it packs them in every run as it would in training.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.dlpack import from_dlpack

import syclone
from bench import measure, sides
from syclone import ops

STEPS = 100
SIZES = ((256, 1), (512, 32))  #: Width and batch.

#: PyTorch's layer, Syclone's, and where PyTorch has each of ONNX's gates.
CELLS: dict[str, tuple[Callable[[int, int], nn.Module], Callable[..., Any], list[int]]] = {
    "RNN": (nn.RNN, ops.rnn, [0]),
    "LSTM": (nn.LSTM, ops.lstm, [0, 3, 1, 2]),
    "GRU": (nn.GRU, ops.gru, [1, 0, 2]),
}


def as_onnx(cell: str, tensors: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """PyTorch's four weights, or their gradients, as ONNX's three."""
    order = CELLS[cell][2]
    w, r, *biases = (
        torch.unflatten(x.detach(), 0, (len(order), -1))[order].flatten(0, 1) for x in tensors
    )
    return {"w": w[None], "r": r[None], "b": torch.cat(biases)[None]}


def trace_layer(
    cell: str, feeds: dict[str, torch.Tensor], weights: dict[str, torch.Tensor]
) -> syclone.Graph:
    def layer(x: ops.Value, **given: ops.Value) -> Any:
        given |= {name: ops.weight(name, value) for name, value in weights.items()}
        return CELLS[cell][1](x, [ops.RecurrentLayer(given["w"], given["r"], given["b"])])[0]

    return syclone.trace(layer, **{name: ("float32", x.shape) for name, x in feeds.items()})


def pytorch_side(
    module: nn.Module, x: torch.Tensor, seed: torch.Tensor | None, device: str, dtype: torch.dtype
) -> Callable[[], list[torch.Tensor]]:
    module = copy.deepcopy(module).to(device, dtype).train(seed is not None)
    x = x.to(device, dtype, copy=True).requires_grad_(seed is not None)
    seed = None if seed is None else seed.to(device, dtype)

    def run() -> list[torch.Tensor]:
        with torch.set_grad_enabled(seed is not None):
            y = module(x)[0]
        return (
            [y] if seed is None else [y, *torch.autograd.grad(y, [x, *module.parameters()], seed)]
        )

    return run


def syclone_side(
    graph: syclone.Graph, feeds: dict[str, torch.Tensor], options: argparse.Namespace
) -> sides.Run:
    session = syclone.Session(graph, options.device, options.threads, options.precision)
    placed = {name: syclone.to_device(x, options.device) for name, x in feeds.items()}
    out = dict(zip((info.name for info in graph.outputs), session.run(None, placed), strict=True))
    stream = torch.cuda.current_stream().cuda_stream if options.device == "cuda" else None
    return lambda: session.run(None, placed, out=out, stream=stream)


def compare(cell: str, width: int, batch: int, backward: bool, options: argparse.Namespace) -> bool:
    torch.manual_seed(0)
    module = CELLS[cell][0](width, width)
    x = torch.randn(STEPS, batch, width)
    seed = torch.randn_like(x) if backward else None
    weights = as_onnx(cell, list(module.parameters()))
    if seed is None:
        feeds = {"x": x}
        graph = trace_layer(cell, feeds, weights)
    else:
        graph = syclone.grad(trace_layer(cell, {"x": x, **weights}, {}), "y", ["x", *weights])
        feeds = {"x": x, **weights, "y_grad": seed}

    peer = pytorch_side(module, x, seed, options.device, sides.TORCH_TYPES[options.precision])
    runs = {"syclone": syclone_side(graph, feeds, options)}
    if options.device == "cuda":
        runs["cuDNN"] = sides.capture(peer)
    else:
        runs["PyTorch"] = peer
        if not backward:
            session = sides.onnxruntime_session(bytes(graph), options.threads)
            runs["ONNX Runtime"] = lambda: session.run(None, {"x": x.numpy()})

    def arrange(found: list[torch.Tensor]) -> list[torch.Tensor]:
        return [
            x.detach().cpu().double()
            for x in (found[:2] + (list(as_onnx(cell, found[2:]).values()) if backward else []))
        ]

    reference = arrange(pytorch_side(module, x, seed, options.device, torch.float64)())
    ours: Any = runs["syclone"]()
    error, peer_error = (
        max(map(measure.relative_error, found, reference))
        for found in (map(from_dlpack, ours), arrange(peer()))
    )
    is_right = error < measure.bound(peer_error)
    times = measure.take_turns(
        runs, measure.timer_for(options.device), options.rounds, options.seconds
    )
    own = times.pop("syclone")
    speeds = ", ".join(f"{side} {measure.speed(own, theirs)}" for side, theirs in times.items())
    print(
        f"{cell:5}{width:4}{batch:3} {'with backward' if backward else 'forward':14}"
        f"{measure.Spread.of(own).median * 1e3:8.3f} ms  {speeds}; "
        f"error {error:.1e}, and PyTorch's {peer_error:.1e}{'' if is_right else '  WRONG'}",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.cells", description=__doc__)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=sides.TORCH_TYPES, help="default: bf16 on cuda")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.05, help="of one side's turn")
    options = parser.parse_args()
    options.precision = options.precision or ("bf16" if options.device == "cuda" else "fp32")
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.allow_tf32 = options.precision == "tf32"
    # PyTorch would not lay bf16 weights out for cuDNN, and so copy them in every call.
    torch.backends.cudnn.CUDNN_TENSOR_DTYPES.add(torch.bfloat16)
    checks = [
        compare(cell, width, batch, backward, options)
        for cell in options.cells
        for width, batch in SIZES
        for backward in (False, True)
    ]
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
