"""Checks the layers, and runs clang-format, ruff, mypy and clang-tidy on a built tree.

With --fix, it only formats.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import INCLUDE, crowded, faults, read_layers

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PREFIX = Path(sys.prefix)
TOOLS = PREFIX / "bin"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "syclone", "clang-tidy")
TRIPLE = "x86_64-conda-linux-gnu"
FOLDERS = ("bench", "cmake", "examples", "include", "plugins", "python", "src", "tests")

# Clang finds fault with inline PTX on the host, unless it takes the file for SYCL device code. The
# headers must still see the host, and then know no numbered address spaces.
FOR_NVIDIA = [
    *("-Xclang=-fsycl-is-device", "-U__SYCL_DEVICE_ONLY__", "-USYCL_LANGUAGE_VERSION"),
    *("-Daddress_space(n)=", "-DSYCLONE_HOPPER"),
]

# On the host, only the emulation of joint_matrix has bodies to check.
FOR_MATRIX_UNITS = [
    "-DSYCLONE_MATRIX_UNITS=Xmx8",
    f'-DSYCLONE_JOINT_MATRIX="{ROOT / "tests/backends/posed/emulation.hpp"}"',
]


def sources(*suffixes: str) -> list[Path]:
    return sorted(
        path for name in FOLDERS for path in (ROOT / name).rglob("*") if path.suffix in suffixes
    )


def with_includes(path: Path, found: set[Path]) -> set[Path]:
    """Adds a file, and the project's files that it includes, to `found`."""
    found.add(path)
    for name in INCLUDE.findall(path.read_text()):
        for header in (base / name for base in (path.parent, ROOT, ROOT / "src", ROOT / "include")):
            if header.is_file() and header not in found:
                with_includes(header, found)
    return found


def translation_units() -> dict[Path, list[str]]:
    """Gives the definitions and include paths of each file to check.

    Like the build, it takes a folder's sources together, and so reads their headers once.
    """
    units = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        units[Path(entry["file"])] = [
            word for word in words if word.startswith(("-D", "-I", "-isystem"))
        ]
    for bundle in (BUILD / "gpu").glob("*.cpp"):
        is_for_nvidia = bundle.name.startswith(("nvidia", "sm90", "token"))
        units[bundle] = FOR_NVIDIA if is_for_nvidia else FOR_MATRIX_UNITS

    ours = set(sources(".cpp"))
    contents = {unit: with_includes(unit, set()) & ours for unit in units}
    # Programs that are built elsewhere, such as the examples, get the flags of what they link.
    plugin = next(
        unit for unit in units if ROOT / "plugins/onnxruntime/factory.cpp" in contents[unit]
    )
    others = {
        path: [*units[plugin], *FOR_MATRIX_UNITS, '-DSYCLONE_PLUGIN=""']
        for path in ours.difference(*contents.values())
    }
    return {
        unit: flags for unit, flags in units.items() if contents[unit] or "portable" in unit.name
    } | others


def tidy(path: Path, flags: list[str]) -> bool:
    """A pass is remembered by the contents of all that decides it."""
    flags = [
        "-std=c++20",
        f"--target={TRIPLE}",
        f"--gcc-toolchain={PREFIX}",
        f"--sysroot={PREFIX / TRIPLE / 'sysroot'}",
        f"-I{ROOT / 'src'}",
        f"-I{ROOT / 'include'}",
        f"-isystem{PREFIX / 'include'}",
        "-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING",
        "-Wno-deprecated-declarations",  # Within SYCL's own headers.
        *flags,
    ]
    digest = hashlib.sha256(" ".join(flags).replace(str(ROOT), "").encode())
    for file in (
        ROOT / ".clang-tidy",
        ROOT / "environment.yml",
        ROOT / "environment-test.yml",
        *sorted(with_includes(path, set())),
    ):
        digest.update(file.read_bytes().replace(bytes(ROOT), b""))
    stamp = CACHE / digest.hexdigest()
    if stamp.exists():
        return True
    # This check takes any two asm statements for the same.
    waived = ["--checks=-bugprone-branch-clone"] if FOR_NVIDIA[0] in flags else []
    done = subprocess.run(
        [
            TOOLS / "clang-tidy",
            "--quiet",
            *waived,
            f"--config-file={ROOT / '.clang-tidy'}",
            path,
            "--",
            *flags,
        ],
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
        return False
    stamp.touch()
    return True


def tidy_all() -> bool:
    CACHE.mkdir(parents=True, exist_ok=True)
    units = translation_units()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(tidy, units, units.values())))


def keeps_to_layers() -> bool:
    found = [
        *faults(ROOT / "src", read_layers(BUILD / "layers.txt")),
        *(line for name in FOLDERS for line in crowded(ROOT / name)),
    ]
    for line in found:
        print(line)
    return not found


def passes(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> bool:
    clang_format = (TOOLS / "clang-format", *sources(".cpp", ".hpp", ".c", ".h"))
    ruff = TOOLS / "ruff"
    if sys.argv[1:] == ["--fix"]:
        return all(
            [passes(*clang_format, "-i"), passes(ruff, "format"), passes(ruff, "check", "--fix")]
        )
    return all(
        [
            keeps_to_layers(),
            passes(*clang_format, "--dry-run", "--Werror"),
            passes(ruff, "format", "--check"),
            passes(ruff, "check"),
            passes(sys.executable, "-m", "mypy"),
            tidy_all(),
        ]
    )


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
