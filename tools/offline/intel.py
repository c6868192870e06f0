"""The sycl module's SPIR-V, and what Intel's compiler makes of it."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from listing import TOOLS, Listing, Syntax, demangle, is_on_matrix_unit, run

#: environment-offline.yml and the Makefile fill it.
PREFIX = TOOLS.parent / "offline"

#: For each GPU, what the kernels that it does not choose have in their names. Only the last has
#: float64, and the first has no matrix unit.
_NOT_FOR_GPUS = "Direct|Map<4, 1>|LargeFmaTile"
GPUS = {
    "tgllp": f"{_NOT_FOR_GPUS}|double|Xmx|Fma16",
    "dg2": f"{_NOT_FOR_GPUS}|double|Xmx16|Fma16|Fma, B?Float16",
    "pvc": f"{_NOT_FOR_GPUS}|Xmx8|Fma,",
}

SYNTAX = Syntax(
    label=r"^(\w+):",
    jump=r"\b(?:jmpi|while|goto\.b)\b.*\s(\w+)\s+(?:\{.*)?//",
    store=r"\b(store|atomic_\w+)\.ugm\b(?!.*spill)|a64 .*(write|atomic)",
    multiply=r"\bmad\b",
    matrix=r"\bdpas\b",
    spill=r"\b(load|store|send)\b.*//.*\b(spill|fill)\b",
)


@dataclass(frozen=True)
class Image:
    """One kernel's SPIR-V."""

    path: Path
    name: str
    text: str

    @classmethod
    def read(cls, path: Path) -> "Image | None":
        """Nothing for an image of library functions."""
        text = run(TOOLS / "compiler/llvm-spirv", "-to-text", path, "-o", "-")
        entry = re.search(r'EntryPoint \w+ \d+ "(_ZTSN7syclone\w+)"', text)
        return cls(path, demangle(entry[1]), text) if entry else None

    def faults(self) -> Iterator[str]:
        if "Capability Float64" in self.text and "double" not in self.name:
            yield "it holds a double"
        if is_on_matrix_unit(self.name) != ("CooperativeMatrixMulAddKHR" in self.text):
            yield "its name and its code disagree on whether it uses a matrix unit"

    def compile(self, gpu: str) -> Listing:
        """It is given bitcode, as its own reader of SPIR-V predates cooperative matrices."""
        folder = self.path.with_name(f"{self.path.name}-{gpu}")
        folder.mkdir()
        bitcode = folder / "kernel.bc"
        run(
            PREFIX / "bin/llvm-spirv-15",
            "-r",
            "--spirv-target-env=SPV-IR",
            self.path,
            "-o",
            bitcode,
        )
        libraries = [PREFIX / "igc/lib", PREFIX / "lib", PREFIX / "debian/usr/lib/x86_64-linux-gnu"]
        environment = os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
            "IGC_ShaderDumpEnable": "1",
            "IGC_ShaderDumpFilter": r"\.asm$",
            "IGC_DumpToCustomDir": str(folder),
        }
        # The SYCL runtime passes the same for the kernel's property grf_size.
        options = ["-options", "-ze-opt-large-register-file"] * is_on_matrix_unit(self.name)
        source = ["-llvm_input", "-file", str(bitcode), "-out_dir", str(folder)]
        ocloc = PREFIX / "debian/usr/bin/ocloc"
        run(ocloc, "compile", "-device", gpu, *source, *options, environment=environment)
        # It tries again, with other settings or narrower sub-groups, where a first attempt spills.
        files = sorted(folder.glob("*.asm"), key=lambda path: path.stat().st_mtime_ns)
        texts = [text for text in map(Path.read_text, files) if text.startswith("//.kernel _ZTSN7")]
        lines = texts[-1].splitlines()
        shutil.rmtree(folder)
        return Listing(self.name, lines, SYNTAX)
