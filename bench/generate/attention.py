"""Times attention alone in fp16 on an NVIDIA GPU, against PyTorch's kernels as CUDA graphs."""

import argparse
import itertools
import sys
from functools import partial

import numpy as np
import torch
from onnx import TensorProto, helper
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.dlpack import from_dlpack

import syclone
from bench import measure
from bench.generate.pytorch import Replayed
from bench.sides import Run, in_place

HIDDEN = 2048
PEERS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "Flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


def _model(shape: tuple[int, ...], is_causal: bool) -> bytes:
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in "qkvy"]
    node = helper.make_node("Attention", list("qkv"), ["y"], is_causal=int(is_causal))
    graph = helper.make_graph([node], "attention", ports[:3], ports[3:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    return bytes(model.SerializeToString())


def _attend(backend: SDPBackend, operands: list[torch.Tensor], is_causal: bool) -> torch.Tensor:
    with sdpa_kernel(backend):
        q, k, v = operands
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)


def _compare(shape: tuple[int, ...], is_causal: bool) -> bool:
    operands = [torch.randn(shape, device="cuda", dtype=torch.float16) for _ in "qkv"]
    session = syclone.Session(_model(shape, is_causal), "cuda", precision="fp16")
    feeds = {name: syclone.to_device(x, "cuda") for name, x in zip("qkv", operands, strict=True)}
    sides: dict[str, Run] = {"": in_place(session, feeds)}
    for name, backend in PEERS.items():
        try:
            _attend(backend, operands, is_causal)
        except RuntimeError:
            continue  # It has no kernel for such heads.
        sides[name] = Replayed(partial(_attend, backend, operands, is_causal))
    times = measure.take_turns(sides, measure.time_on_gpu, 5, 0.02)
    ours = times.pop("")
    best = min(times, key=lambda name: float(np.median(times[name])))

    reference = _attend(SDPBackend.MATH, [x[-1:, -2:].float() for x in operands], is_causal)
    result = from_dlpack(sides[""]())
    error, peer_error = (
        measure.relative_error(y[-1:, -2:], reference.cpu().double())
        for y in (result, _attend(PEERS[best], operands, is_causal))
    )
    is_right = error < measure.bound(peer_error)
    operations = (2 if is_causal else 4) * np.prod(shape) * shape[2]
    print(
        f"{shape!s:20}{'causal' if is_causal else 'full':7}{np.median(ours) * 1e3:6.3f} ms "
        f"{operations / np.median(ours) / 1e12:4.0f} TFLOP/s  {best} "
        f"{measure.speed(ours, times[best])}; error {error:.1e}{'' if is_right else '  WRONG'}",
        flush=True,
    )
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.generate.attention", description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4])
    options = parser.parse_args()
    cases = itertools.product(options.batches, (64, 128, 256), (False, True))
    verdicts = [
        _compare((batch, HIDDEN // depth, options.tokens, depth), is_causal)
        for batch, depth, is_causal in cases
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
