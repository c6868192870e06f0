"""Times models whose work is not all products, against ONNX Runtime on the CPU.

The detectors have seeded weights and their own post-processing. The voices come from the hub.
On `cuda`, the detectors run against eager PyTorch in the same precision.
"""

import argparse
import copy
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torchvision.models import detection

import syclone
from bench import measure, models
from bench.sides import onnxruntime_session, set_up_pytorch
from syclone import hub


@dataclass(frozen=True)
class Pipeline:
    path: Path
    feeds: dict[str, Any]
    #: Gives how far Syclone's outputs are from the right ones.
    check: Callable[["Pipeline"], float]
    bound: float = measure.FP32_BOUND

    def run_both(self) -> tuple[list[Any], list[Any]]:
        ours, theirs = syclone.Session(self.path, "cpu"), onnxruntime_session(self.path, 2)
        return ours.run(None, self.feeds), theirs.run(None, self.feeds)


def _relative(ours: Any, theirs: Any) -> float:
    return measure.relative_error(ours, torch.from_numpy(theirs).double())


def _between_detections(ours: list[Any], theirs: list[Any]) -> float:
    """The error that nine in ten detections stay under.

    In the others, rounding may have decided between two scores, or the pixel that a mask begins at.
    """
    if ours[0].shape != theirs[0].shape:
        return np.inf
    found, wanted = (np.c_[boxes, 1000 * labels] for boxes, labels, *_ in (ours, theirs))
    errors = [
        max(_relative(own[[match]], peer[[index]]) for own, peer in zip(ours, theirs, strict=True))
        for index, match in enumerate(abs(found - wanted[:, None]).sum(-1).argmin(1))
    ]
    return float(np.quantile(errors, 0.9))


DETECTORS: dict[str, Callable[..., torch.nn.Module]] = {
    "faster-rcnn": detection.fasterrcnn_resnet50_fpn,
    "mask-rcnn": detection.maskrcnn_resnet50_fpn,
}


def _export_detector(name: str, folder: Path) -> tuple[Any, torch.Tensor, Path]:
    torch.manual_seed(0)
    module: Any = DETECTORS[name](weights=None, weights_backbone=None, min_size=600)
    models.calibrate(module.backbone.body)
    image = torch.rand(3, 600, 800)
    path = folder / f"{name}.onnx"
    if not path.exists():
        torch.onnx.export(module.eval(), ([image],), path, input_names=["image"], dynamo=False)
    return module.eval().requires_grad_(False), image, path


def _detect(module: Any, image: torch.Tensor) -> list[Any]:
    return [y.cpu().numpy() for y in module([image])[0].values()]


def _detector(name: str, folder: Path) -> Pipeline:
    module, image, path = _export_detector(name, folder)
    feeds = {"image": image.numpy()}
    exact = _detect(module.double(), image.double())
    peer_error = _between_detections(onnxruntime_session(path, 2).run(None, feeds), exact)
    return Pipeline(
        path,
        feeds,
        lambda _: _between_detections(syclone.Session(path, "cpu").run(None, feeds), exact),
        measure.bound(peer_error),
    )


def _piper(_: Path) -> Pipeline:
    name = "hf:rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    feeds = {
        "input": np.random.default_rng(0).integers(3, 60, [1, 100]),
        "input_lengths": np.array([100]),
        "scales": np.array([0, 1, 0], "float32"),  # Without noise.
    }
    return Pipeline(Path(hub.download(name)), feeds, lambda p: max(map(_relative, *p.run_both())))


def _kokoro(_: Path) -> Pipeline:
    feeds = {
        "input_ids": np.pad(np.random.default_rng(0).integers(43, 69, [1, 40]), [(0, 0), (1, 1)]),
        "style": np.zeros([1, 256], "float32"),
        "speed": np.ones(1, "float32"),
    }
    path = Path(hub.download("hf:onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"))
    return Pipeline(path, feeds, _between_halves)


def _between_halves(pipeline: Pipeline) -> float:
    """Checks the sound that follows from the peer's spectrum, and the pitch before that.

    Kokoro takes the phases of bins that hold only rounding noise, so no two runtimes agree on all.
    """
    model = onnx.load(pipeline.path)
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    pitch = next(n for n in model.graph.node if n.op_type == "CumSum" and "sin_gen" in n.name)
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in (pitch, stft))
    *theirs, bins = onnxruntime_session(model.SerializeToString(), 2).run(None, pipeline.feeds)
    model.graph.initializer.append(onnx.numpy_helper.from_array(bins, stft.output[0]))
    model.graph.node.remove(stft)
    del model.graph.output[-1]
    return max(map(_relative, syclone.Session(model, "cpu").run(None, pipeline.feeds), theirs))


PIPELINES: dict[str, Callable[[Path], Pipeline]] = {
    **{name: partial(_detector, name) for name in DETECTORS},
    "piper": _piper,
    "kokoro": _kokoro,
}


def _report(name: str, times: dict[str, list[float]], error: float, bound: float) -> bool:
    ours, theirs = times.values()
    print(
        f"{name:12}{statistics.median(ours) * 1e3:8.1f} ms  {measure.speed(ours, theirs)}"
        f"  error {error:.1e} of {bound:.1e}{'' if error < bound else ' WRONG'}",
        flush=True,
    )
    return error < bound


def _compare_on_cpu(name: str, folder: Path, options: argparse.Namespace) -> bool:
    pipeline = PIPELINES[name](folder)
    error = pipeline.check(pipeline)
    sessions: dict[str, Any] = {
        "Syclone": syclone.Session(pipeline.path, "cpu", options.threads),
        "ONNX Runtime": onnxruntime_session(pipeline.path, options.threads),
    }
    runs = {side: partial(each.run, None, pipeline.feeds) for side, each in sessions.items()}
    times = measure.take_turns(runs, measure.time_on_host, options.rounds, 0)
    return _report(name, times, error, pipeline.bound)


def _compare_on_gpu(name: str, folder: Path, options: argparse.Namespace) -> bool:
    module, image, path = _export_detector(name, folder)
    module, image = module.to(options.device), image.to(options.device)
    exact = _detect(copy.deepcopy(module).double(), image.double())
    set_up_pytorch(options.precision)
    session = syclone.Session(path, options.device, precision=options.precision)
    feeds = {"image": syclone.to_device(image, options.device)}
    runs = {"Syclone": lambda: session.run(None, feeds), "PyTorch": lambda: module([image])}
    error = _between_detections([y.numpy() for y in session.run(None, feeds)], exact)
    bound = measure.bound(_between_detections(_detect(module, image), exact))
    times = measure.take_turns(runs, measure.time_on_gpu, options.rounds, 0.2)
    return _report(name, times, error, bound)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.pipelines", description=__doc__)
    parser.add_argument("names", nargs="*", choices=PIPELINES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=["fp32", "tf32"], default="fp32", help="on a GPU")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--exports", type=Path, help="a folder that keeps the exported models")
    options = parser.parse_args()
    if options.device != "cpu" and not set(options.names) <= set(DETECTORS):
        parser.error("only the detectors have a peer on a GPU")
    onnxruntime.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.exports or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.device == "cpu":
            verdicts = [_compare_on_cpu(n, folder, options) for n in options.names or PIPELINES]
        else:
            verdicts = [_compare_on_gpu(n, folder, options) for n in options.names or DETECTORS]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
