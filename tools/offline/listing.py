"""A kernel's machine code, and what must be true of it."""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TOOLS = Path(sys.prefix, "bin")

_ON_MATRIX_UNIT = re.compile(r"matrix::\w+<gpu::matrix::(Wmma|Mfma|Xmx)")
_HOT = re.compile(r"gpu::(matrix::|Gemv<)")


def run(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        raise RuntimeError(f"{Path(command[0]).name} failed: {(done.stdout + done.stderr)[-600:]}")
    return done.stdout


def demangle(symbol: str) -> str:
    name = run(TOOLS / "llvm-cxxfilt-22", symbol).strip()
    return name.removeprefix("typeinfo name for ").replace("syclone::", "")


def extract_images(module: Path, folder: Path) -> list[Path]:
    """Gives the files of a SYCL module's device code, of which each kernel has one."""
    folder.mkdir()
    run(TOOLS / "compiler/clang-offload-extract", f"--stem={folder}/image", module)
    return sorted(folder.iterdir())


def is_on_matrix_unit(name: str) -> bool:
    return _ON_MATRIX_UNIT.search(name) is not None


@dataclass(frozen=True)
class Syntax:
    """Patterns for the lines of an instruction set. The first two give a label as group 1."""

    label: str
    jump: str
    store: str
    multiply: str
    matrix: str
    spill: str


@dataclass(frozen=True)
class Listing:
    name: str
    lines: list[str]
    syntax: Syntax

    def count(self, pattern: str, span: slice = slice(None)) -> int:
        return sum(re.search(pattern, line) is not None for line in self.lines[span])

    def loops(self) -> Iterator[slice]:
        """Each is the lines from a label to a jump back to it."""
        labels: dict[str, int] = {}
        for number, line in enumerate(self.lines):
            if label := re.search(self.syntax.label, line):
                labels[label[1]] = number
            elif (jump := re.search(self.syntax.jump, line)) and jump[1] in labels:
                yield slice(labels[jump[1]], number + 1)

    def main_loop(self) -> slice | None:
        """The shortest of those with the most multiplications, on a matrix unit if it has any."""
        work = self.syntax.matrix if is_on_matrix_unit(self.name) else self.syntax.multiply
        ranked = [(self.count(work, loop), loop.start - loop.stop, loop) for loop in self.loops()]
        count, _, loop = max(ranked, key=lambda entry: entry[:2], default=(0, 0, None))
        return loop if count else None

    def faults(self) -> Iterator[str]:
        if not self.count(self.syntax.store):
            yield "it is empty: it stores nothing"
        if not _HOT.search(self.name):
            return
        if (loop := self.main_loop()) is None:
            yield f"no loop has {'matrix instructions' if is_on_matrix_unit(self.name) else 'FMAs'}"
        elif spills := self.count(self.syntax.spill, loop):
            yield f"its main loop spills, in {spills} instructions"
