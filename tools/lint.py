"""Runs clang-format, ruff, mypy and clang-tidy on a built tree. With --fix, it only formats."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PREFIX = Path(sys.prefix)
TOOLS = PREFIX / "bin"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "syclone", "clang-tidy")
INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)
TRIPLE = "x86_64-conda-linux-gnu"


def sources(*suffixes: str) -> list[Path]:
    folders = ("cmake", "examples", "include", "plugins", "python", "src", "tests")
    return sorted(
        path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in suffixes
    )


def with_includes(path: Path, found: set[Path]) -> set[Path]:
    """Adds a file, and the project's files that it includes, to `found`."""
    found.add(path)
    for name in INCLUDE.findall(path.read_text()):
        for header in (path.parent / name, ROOT / "src" / name, ROOT / "include" / name):
            if header.is_file() and header not in found:
                with_includes(header, found)
    return found


def compiler_flags() -> dict[Path, list[str]]:
    """Gives the build's definitions and include paths for each file that CMake compiles."""
    flags = {}
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags[Path(entry["file"])] = [
            word for word in words if word.startswith(("-D", "-I", "-isystem"))
        ]
    # The fuzzer is built elsewhere, and needs what the importer needs.
    flags[ROOT / "tests/sanitize/fuzz.cpp"] = flags[ROOT / "src/onnx/io/import.cpp"]
    plugin = flags[ROOT / "plugins/onnxruntime/factory.cpp"]
    flags[ROOT / "examples/cpp/in_onnxruntime.cpp"] = [*plugin, '-DSYCLONE_PLUGIN=""']
    return flags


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
        digest.update(file.read_bytes())
    stamp = CACHE / digest.hexdigest()
    if stamp.exists():
        return True
    done = subprocess.run(
        [TOOLS / "clang-tidy", "--quiet", path, "--", *flags], capture_output=True, text=True
    )
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
        return False
    stamp.touch()
    return True


def tidy_all() -> bool:
    CACHE.mkdir(parents=True, exist_ok=True)
    flags = compiler_flags()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda path: tidy(path, flags.get(path, [])), sources(".cpp"))))


def passes(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def main() -> bool:
    clang_format = (TOOLS / "clang-format", *sources(".cpp", ".hpp"))
    ruff = TOOLS / "ruff"
    if sys.argv[1:] == ["--fix"]:
        return all(
            [passes(*clang_format, "-i"), passes(ruff, "format"), passes(ruff, "check", "--fix")]
        )
    return all(
        [
            passes(*clang_format, "--dry-run", "--Werror"),
            passes(ruff, "format", "--check"),
            passes(ruff, "check"),
            passes(sys.executable, "-m", "mypy"),
            tidy_all(),
        ]
    )


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
