"""Lets libraries from a new GCC load with the C++ runtime of RHEL 8.

They get one more library, which holds just the functions that such a runtime lacks, taken from the
toolchain's static one. The system's runtime comes first in the order of lookup, so a process never
has two of them, and on a new system the backports go unused.
"""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

NAME = "libsyclone_backports.so"
RUNTIMES = ("libgcc_s.so.1", "libstdc++.so.6")

#: What manylinux_2_28 promises.
_NEWEST = {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}

#: Highway calls it, and the static libgcc exports nothing.
_WIDEN_HALF = 'extern "C" double __extendhfdf2(_Float16 x) { volatile float y = x; return y; }'

Symbol = tuple[str, str]  #: A name and its version.


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def list_imports(library: Path) -> str:
    return output_of("nm", "--dynamic", "--undefined-only", "--with-symbol-versions", library)


def _imports(library: Path) -> set[Symbol]:
    listing = list_imports(library)
    return set(re.findall(rf"(\S+)@((?:{'|'.join(_NEWEST)})_[\d.]+)$", listing, re.MULTILINE))


def _internal_imports(library: Path) -> set[Symbol]:
    """Those without a version, which no shared runtime exports."""
    listing = list_imports(library)
    return {(name, "") for name in re.findall(r" U ([^@\s]+)$", listing, re.MULTILINE)}


def _too_new(symbols: Iterable[Symbol]) -> set[Symbol]:
    def is_new(family: str, number: str) -> bool:
        return tuple(map(int, number.split("."))) > _NEWEST[family]

    return {(name, version) for name, version in symbols if is_new(*version.split("_"))}


def _version_script(symbols: set[Symbol]) -> str:
    """The loader wants every version in the file that is named for it, even one without symbols."""
    names = defaultdict[str, str](str)
    for name, version in sorted(symbols):
        names[version] += f" {name};" if _too_new([(name, version)]) else ""
    nodes = [f"{version} {{{' global:' + own if own else ''} }};" for version, own in names.items()]
    return "\n".join(["SYCLONE { local: *; };", *nodes])


def _build(symbols: set[Symbol], result: Path) -> None:
    compiler = os.environ["CXX"]
    archive, libgcc = (
        output_of(compiler, f"-print-file-name={name}").strip()
        for name in ("libstdc++.a", "libgcc.a")
    )
    listing = output_of(
        "nm", "--print-file-name", "--defined-only", "--extern-only", "--quiet", archive
    )
    members = {name: member for member, name in re.findall(r":(\S+\.o):\S* \S (\S+)", listing)}
    with tempfile.TemporaryDirectory() as scratch:
        script, source = Path(scratch, "versions"), Path(scratch, "halves.cpp")
        script.write_text(_version_script(symbols))
        source.write_text(_WIDEN_HALF)
        output_of("ar", "x", f"--output={scratch}", archive)
        objects: set[Path] = set()
        wanted = _too_new(symbols)
        while (
            more := {Path(scratch, members[name]) for name, _ in wanted if name in members}
            - objects
        ):
            objects |= more
            flags = [
                "-shared",
                "-fPIC",
                "-O2",
                "-s",
                f"-Wl,-soname,{NAME},--version-script,{script}",
            ]
            output_of(compiler, *flags, source, *sorted(objects), libgcc, "-o", result)
            wanted = _too_new(_imports(result)) | _internal_imports(result)
    output_of("patchelf", "--remove-rpath", result)
    exported = output_of("nm", "--dynamic", "--defined-only", result)
    if missing := wanted | {(n, v) for n, v in _too_new(symbols) if f" {n}@@{v}" not in exported}:
        raise SystemExit(f"the toolchain cannot backport {sorted(missing)}")


def add_backports(libraries: Sequence[Path], folder: Path) -> None:
    """Puts the backports into `folder`, and has those of the libraries that need them load them."""
    imports = {library: _imports(library) for library in libraries}
    needy = [library for library in libraries if _too_new(imports[library])]
    _build(set().union(*(imports[library] for library in needy)), folder / NAME)
    for library in needy:
        for runtime in RUNTIMES:
            output_of("patchelf", "--replace-needed", runtime, NAME, library)
            output_of("patchelf", "--add-needed", runtime, library)
        add_search_path(library, folder)


def add_search_path(library: Path, folder: Path) -> None:
    """Keeps only paths within the package, as an RPATH, which LD_LIBRARY_PATH cannot override."""
    old = output_of("patchelf", "--print-rpath", library).strip().split(":")
    paths = [path for path in old if path in ("$ORIGIN", "$ORIGIN/lib")]
    paths.append(f"$ORIGIN/{os.path.relpath(folder, library.parent)}")
    output_of("patchelf", "--force-rpath", "--set-rpath", ":".join(paths), library)
