"""The ONNX files of the benchmark's models."""

from pathlib import Path

from bench import models, quantized


def quantized_beside(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-codes")


def provide(name: str, model: models.Model, folder: Path, batch: int, *, fixed: bool) -> Path:
    """Exports a model, and quantises it if its name says so, unless the folder has it."""
    fixed = fixed or model.has_fixed_batch
    path = folder / (f"{name}-{batch}.onnx" if fixed else f"{name}.onnx")
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        feeds = model.draw(batch if fixed else 2)
        models.export(model.module, feeds, path, dynamic=not fixed, dynamo=model.dynamo)
    if quantized.is_quantized(name) and not quantized_beside(path).exists():
        quantized.quantize(name, model, batch if fixed else 2, path, quantized_beside(path))
    return path
