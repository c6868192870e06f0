"""The kernels of a sycl module that was built for one of AMD's GPUs."""

import re
from pathlib import Path

from listing import TOOLS, Listing, Syntax, demangle, run

SYNTAX = Syntax(
    label=r"^<(L\d+)>:",
    jump=r"\bs_c?branch\w*\s+(L\d+)",
    store=r"\b(global|flat)_(store|atomic)",
    multiply=r"\bv_(pk_|dual_)?(fma|fmac|mac)_",
    matrix=r"\bv_mfma_",
    spill=r"\b(scratch|buffer)_(load|store)",
)


def read(image: Path, architecture: str) -> list[Listing]:
    code = image.with_name(f"{image.name}.o")
    target = f"--targets=hipv4-amdgcn-amd-amdhsa--{architecture}"
    bundler = TOOLS / "compiler/clang-offload-bundler"
    run(bundler, "--unbundle", "--type=o", target, f"--input={image}", f"--output={code}")
    if missing := run(TOOLS / "llvm-nm-22", "--undefined-only", code):
        raise RuntimeError(f"{image.name} lacks functions: {missing}")
    text = run(TOOLS / "llvm-objdump-22", "-d", "--symbolize-operands", "--no-leading-addr", code)
    _, *parts = re.split(r"^<([^L].*)>:$", text, flags=re.MULTILINE)
    functions = dict(zip(parts[::2], parts[1::2], strict=True))
    kernels = [name for name in functions if re.match("_ZTSN7syclone.*E$", name)]
    called = "".join(body for name, body in functions.items() if not name.startswith("_ZTS"))
    return [
        Listing(demangle(name), (functions[name] + called).splitlines(), SYNTAX) for name in kernels
    ]
