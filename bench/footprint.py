"""Peak memory, and the time from opening a model to its first result, against ONNX Runtime.

Each figure is the median over fresh processes that import NumPy and one runtime.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench import exports, models, quantized

_MODELS = (
    *(*models.IMAGE_MODELS, "bert", "alexnet", "googlenet", "densenet121", "unet", "style"),
    *("vit", "minilm", "whisper", "gpt2", "resnet50-int8", "bert-int8"),
)
_OPENERS = {
    "syclone": "open_model = lambda: syclone.Session(path, sys.argv[4], threads, sys.argv[5])",
    "onnxruntime": """
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
open_model = lambda: onnxruntime.InferenceSession(path, options)
""",
}

_PROBE = """
import pathlib, re, sys, time, numpy, {side}
path, feeds, threads = sys.argv[1], dict(numpy.load(sys.argv[2])), int(sys.argv[3])
{opener}
start = time.perf_counter()
session = open_model()
session.run(None, feeds)
seconds = time.perf_counter() - start
session.run(None, feeds)
status = pathlib.Path("/proc/self/status").read_text()
print(int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]) / 1024, seconds * 1e3)
"""


def probe(side: str, model: Path, feeds: Path, options: argparse.Namespace) -> list[float]:
    """Gives the peak of resident MiB, and the milliseconds to the first result."""
    code = _PROBE.format(side=side, opener=_OPENERS[side])
    setup = [str(options.threads), options.device, options.precision]
    command = [sys.executable, "-c", code, str(model), str(feeds), *setup]
    return [float(word) for word in subprocess.check_output(command, text=True).split()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.footprint", description=__doc__)
    parser.add_argument("models", nargs="*", default=_MODELS)
    parser.add_argument("--device", default="cpu", help="Syclone's; the peer stays on the CPU")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(f"{'model':14}{'MiB':>8}{'peer':>6}{'ratio':>7}{'first ms':>11}{'peer':>6}{'ratio':>7}")
    for name in options.models:
        model = models.build(quantized.base_name(name))
        with tempfile.TemporaryDirectory() as folder:
            path = exports.provide(name, model, Path(folder), 1, fixed=True)
            feeds, inputs = model.draw(1), Path(folder, "feeds.npz")
            np.savez(inputs, allow_pickle=False, **{key: x.numpy() for key, x in feeds.items()})
            if quantized.is_quantized(name):
                path = exports.quantized_beside(path)
            rounds = [
                [probe(side, path, inputs, options) for side in _OPENERS]
                for _ in range(options.rounds)
            ]
        line = f"{name:14}"
        for figure, width in ((0, 8), (1, 11)):
            ours, theirs = (
                statistics.median(run[side][figure] for run in rounds) for side in (0, 1)
            )
            line += f"{ours:{width}.0f}{theirs:6.0f}{ours / theirs:7.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
