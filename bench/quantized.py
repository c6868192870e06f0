"""int8 files, made by ONNX Runtime's quantiser as it advises for each kind of model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxruntime import quantization

from bench.models import Model

SUFFIX = "-int8"
_CALIBRATION_BATCHES = 4


class _Samples:
    def __init__(self, model: Model, batch: int) -> None:
        self._feeds: Iterator[dict[str, Any]] = (
            {name: x.numpy() for name, x in model.draw(batch).items()}
            for _ in range(_CALIBRATION_BATCHES)
        )

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantize(model: Model, batch: int, source: Path, target: Path) -> Path:
    """Text models get ranges found at run time; others get calibrated ones, in the QDQ format."""
    if "input_ids" in model.draw(1):
        quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QInt8)
    else:
        quantization.quantize_static(
            source,
            target,
            _Samples(model, batch),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
    return target
