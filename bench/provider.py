"""Compares the ONNX Runtime provider with a native session, both given the same host arrays.

ONNX Runtime may run no node itself.
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

import onnxruntime
import torch

import syclone.ort
from bench import measure, models


def compare(name: str, folder: Path, options: argparse.Namespace) -> bool:
    model = models.build(name)
    inputs = model.draw(options.batch)
    path = models.export(model.module, inputs, folder / "model.onnx", dynamic=False)
    feeds = {key: x.numpy() for key, x in inputs.items()}
    with torch.no_grad():
        reference = model.module(*inputs.values()).double()
    all_right = True
    for device in options.devices:
        setup = (path, device, options.threads, options.precision)
        native, hosted = syclone.Session(*setup), syclone.ort.session(*setup, strict=True)
        runs = {
            side: functools.partial(each.run, None, feeds)
            for side, each in (("native", native), ("provider", hosted))
        }
        native_error, error = (measure.relative_error(run()[0], reference) for run in runs.values())
        is_right = error < (measure.FP32_BOUND if options.precision == "fp32" else 2 * native_error)
        times = measure.take_turns(runs, measure.time_on_host, options.rounds, options.seconds)
        print(
            f"{name:10}{device:6}{measure.Spread.of(times['provider']).median * 1e3:9.3f} ms  "
            f"{measure.speed(times['provider'], times['native'])}  "
            f"error {error:.1e}{'' if is_right else '  WRONG'}",
            flush=True,
        )
        all_right &= is_right
    return all_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.provider", description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "vgg16", "bert"])
    parser.add_argument("--devices", nargs="+", default=["cpu"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.1, help="of one side's turn")
    options = parser.parse_args()
    print(f"ONNX Runtime {onnxruntime.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        checks = [compare(name, Path(folder), options) for name in options.models]
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
