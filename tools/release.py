"""Makes a self-contained wheel and an archive of its library: tools/release.py WHEEL FOLDER"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from backports import add_backports, add_search_path, list_imports

ROOT = Path(__file__).resolve().parents[1]
MAX_BYTES = 40_000_000
GLIBC_MINOR = 28
PLATFORM = f"manylinux_2_{GLIBC_MINOR}_{platform.machine()}"

# The sycl module uses the runtime that comes with the user's SYCL driver.
NOT_CARRIED = ("libsycl.so*", "libsyclone.so")


def run_module(*arguments: str | Path) -> None:
    environment = {**os.environ, "AUDITWHEEL_LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
    subprocess.run([sys.executable, "-m", *arguments], env=environment, check=True)


def gather_libraries(wheel: Path, folder: Path) -> Path:
    """Gives a wheel that carries what it loads. Its tag is only one that admits any toolchain."""
    excluded = [f"--exclude={name}" for name in NOT_CARRIED]
    tag = f"manylinux_2_41_{platform.machine()}"
    run_module("auditwheel", "repair", *excluded, "--plat", tag, "--only-plat", "-w", folder, wheel)
    (made,) = folder.glob("*.whl")
    return made


def check_glibc(library: Path) -> None:
    """auditwheel cannot do this, as it takes the backports' versions for the system's."""
    for name, minor in re.findall(r"(\S+)@GLIBC_2\.(\d+)", list_imports(library)):
        if int(minor) > GLIBC_MINOR:
            sys.exit(f"{library.name} needs glibc 2.{minor} for {name}")


def libraries_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if re.search(r"\.so(\.|$)", path.name))


def write_archive(tree: Path, folder: Path) -> Path:
    """The package without Python, as a prefix that works wherever it is unpacked."""
    prefix = tree.with_name(f"{tree.name}-linux-{platform.machine()}")
    for part in ("include", "lib"):
        shutil.copytree(tree / "syclone" / part, prefix / part)
    own = libraries_in(prefix)
    shutil.copytree(tree / "syclone.libs", prefix / "lib/syclone")
    for library in own:
        add_search_path(library, prefix / "lib/syclone")
    shutil.copytree(ROOT / "examples/c", prefix / "share/syclone/examples")
    shutil.copy(ROOT / "LICENSE", prefix / "share/syclone")
    return Path(shutil.make_archive(str(folder / prefix.name), "gztar", prefix.parent, prefix.name))


def main(wheel: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        carrying = gather_libraries(wheel, scratch / "carrying")
        run_module("wheel", "unpack", carrying, "-d", scratch / "trees")
        (tree,) = (scratch / "trees").iterdir()
        add_backports(libraries_in(tree), tree / "syclone.libs")
        for library in libraries_in(tree):
            check_glibc(library)
        folder.mkdir(exist_ok=True)
        run_module("wheel", "pack", tree, "-d", scratch)
        run_module("wheel", "tags", "--remove", "--platform-tag", PLATFORM, *scratch.glob("*.whl"))
        (tagged,) = scratch.glob("*.whl")
        for made in (Path(shutil.copy(tagged, folder)), write_archive(tree, folder)):
            print(f"{made}: {made.stat().st_size / 1e6:.1f} MB")
            if made.stat().st_size > MAX_BYTES:
                sys.exit(f"it is past its limit of {MAX_BYTES:,} bytes")


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
