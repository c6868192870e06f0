"""Compares a step of training with PyTorch's: the same graph, optimizer, precision and batch.

Batch norms use the batch's statistics, and dropout is off, so that the first update can be checked.
PyTorch has its fused optimizers and channels-last images. On the GPU it has autocast for bf16, and
its step is compiled and then replayed as a CUDA graph.
"""

import argparse
import multiprocessing
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from bench.train.compare import CPU_BATCHES, GPU_BATCHES, compare


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.train", description=__doc__)
    parser.add_argument("models", nargs="*", help="bert, minilm, vit, lora or a CNN of the zoo")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=("fp32", "bf16"), help="default: bf16 on cuda")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--memory", action="store_true", help="on the CPU, also each side's peak")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    options.precision = options.precision or ("bf16" if on_gpu else "fp32")
    names = options.models or list(GPU_BATCHES if on_gpu else CPU_BATCHES)

    if on_gpu:  # Compiling takes minutes, so the models do it side by side.
        context = multiprocessing.get_context("spawn")
        with context.Manager() as manager, ProcessPoolExecutor(len(names), context) as pool:
            ready, turn = manager.Barrier(len(names)), manager.Lock()
            speeds = list(
                pool.map(partial(compare, options=options, ready=ready, turn=turn), names)
            )
    else:
        speeds = [compare(name, options, threading.Barrier(1), threading.Lock()) for name in names]
    if None in speeds:
        return 1
    print(f"geometric mean: {statistics.geometric_mean(filter(None, speeds)):.2f}x")
    return 0


if __name__ == "__main__":
    sys.exit(main())
