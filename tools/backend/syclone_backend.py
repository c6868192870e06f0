"""The build back end: scikit-build-core, in a toolchain that it makes where there is none."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_editable, build_sdist

__all__ = ["build_editable", "build_sdist", "build_wheel"]

ROOT = Path(__file__).resolve().parents[2]


def _has_toolchain() -> bool:
    """A `CMAKE_PREFIX_PATH` that holds the libraries also counts."""
    prefixes = [
        sys.prefix,
        *filter(None, os.environ.get("CMAKE_PREFIX_PATH", "").split(os.pathsep)),
    ]
    return any(
        all(
            Path(prefix, "include", name).is_dir()
            for name in ("onnx", "hwy", "dlpack", "onnxruntime")
        )
        for prefix in prefixes
    )


def _build_in_new_toolchain(folder: Path) -> str:
    """The wheel carries its libraries, and kernels for the GPUs present."""
    if shutil.which("make") is None:
        sys.exit("building Syclone from source needs make")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "SYCLONE_PYTHON": "{}.{}".format(*sys.version_info),
    }
    environment.pop("PYTHONPATH", None)  # With it, pip hides itself from the build.
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "syclone")
        shutil.copytree(
            ROOT,
            source,
            ignore=lambda at, _: (".conda", ".git", "build", "dist") if Path(at) == ROOT else (),
        )
        subprocess.run(
            ["make", "wheel", "WHEEL_GPUS=$(PRESENT_GPUS)"], cwd=source, env=environment, check=True
        )
        (wheel,) = source.glob("dist/*.whl")
        shutil.move(wheel, folder / wheel.name)
    return wheel.name


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    if _has_toolchain():
        return build.build_wheel(wheel_directory, config_settings, metadata_directory)
    return _build_in_new_toolchain(Path(wheel_directory))
