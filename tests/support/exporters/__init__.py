"""Models from the real exporters. Each is made once, in its own process, and kept in build/."""

import fcntl
import hashlib
import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

from paths import ROOT
from processes import output_of

HERE = Path(__file__).parent
OPTIMUM = Path(sys.prefix, "optimum")


def _made_once(name, command, **environment):
    """`command` is a function of the folder to write."""
    recipe = [
        *sorted(HERE.glob("*.py")),
        ROOT / "environment-test.yml",
        ROOT / "requirements-optimum.txt",
    ]
    stamp = hashlib.sha256(b"".join(map(Path.read_bytes, recipe))).hexdigest()
    folder = ROOT / "build" / "exports" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another worker may be making it.
        if not (folder / stamp).exists():
            shutil.rmtree(folder, ignore_errors=True)
            output_of(sys.executable, *command(folder), **environment)
            (folder / stamp).touch()
    return folder


def genai(model=None, precision=None):
    """The folder of all tiny decoders, or the export of a model from the hub."""
    if not importlib.util.find_spec("onnxruntime_genai"):
        pytest.skip("needs onnxruntime-genai")
    if not model:
        return _made_once("genai", lambda folder: [HERE / "with_genai.py", folder])
    return _made_once(
        f"genai-{Path(model).name}-{precision}",
        lambda folder: [
            *("-m", "onnxruntime_genai.models.builder", "-m", model, "-p", precision, "-e", "cpu"),
            *("-o", folder, "-c", f"{folder}-cache", "--extra_options", "hf_token=false"),
        ],
    )


def optimum(model=None, task=None):
    """The folder of all tiny models, or the export of a model from the hub."""
    if not (OPTIMUM / "ready").exists():
        pytest.skip("needs Optimum: make .conda/optimum/ready")
    return _made_once(
        f"optimum-{Path(model).name}" if model else "optimum",
        lambda folder: [HERE / "with_optimum.py", folder, *([model, task] if model else [])],
        PYTHONPATH=str(OPTIMUM),
    )
