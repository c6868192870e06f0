"""Installs environment files into a prefix: python3 tools/environment.py PREFIX FILE...

It runs before there is a toolchain, so it needs only Python 3.9 and its standard library.
"""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Sequence
from html.parser import HTMLParser
from pathlib import Path

CHANNEL = "conda-forge"
RATTLER_VERSION = "0.30.0"


def read_specs(files: Sequence[str]) -> tuple[list[str], list[str]]:
    """Gives the conda and the pip packages. A comment limits one to the machine that it names."""
    machine = platform.machine()
    conda: list[str] = []
    pip: list[str] = []
    for file in files:
        specs = conda
        for line in Path(file).read_text().partition("dependencies:\n")[2].splitlines():
            spec, _, only = (part.strip() for part in line.strip().removeprefix("-").partition("#"))
            if spec == "pip:":
                specs = pip
            elif spec and only in ("", machine):
                specs.append(spec if machine == "x86_64" else spec.replace("-64", f"-{machine}"))
    return conda, pip


class Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: "list[tuple[str, str | None]]") -> None:
        self.targets += [value for name, value in attrs if name == "href" and value]


def fetch_rattler(folder: str) -> None:
    """Uses pip, which knows the user's index. Where Python has no pip, it asks PyPI itself."""
    pip = [sys.executable, "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True).returncode == 0:
        subprocess.run(
            [*pip, "install", "-q", "--target", folder, f"py-rattler=={RATTLER_VERSION}"],
            check=True,
        )
        return
    index = "https://pypi.org/simple/py-rattler/"
    links = Links()
    with urllib.request.urlopen(index, timeout=60) as page:
        links.feed(page.read().decode())
    marks = (f"-{RATTLER_VERSION}-", "abi3", "manylinux", platform.machine())
    wheel = next(link for link in links.targets if all(mark in link for mark in marks))
    path, _ = urllib.request.urlretrieve(
        urllib.parse.urljoin(index, wheel), f"{folder}/rattler.whl"
    )
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)


async def install_with_rattler(prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    # Packages that are already there stay, so that one file does not undo another.
    wanted = [*specs, *(record.name.normalized for record in installed)]
    records = await rattler.solve(
        [CHANNEL],
        wanted,
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, execute_link_scripts=True, show_progress=False)


def install_conda(prefix: Path, specs: Sequence[str]) -> None:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if tool:
        action = "install" if (prefix / "conda-meta").is_dir() else "create"
        options = ["-y", "-q", "-p", str(prefix), "--override-channels", "-c", CHANNEL]
        subprocess.run([tool, action, *options, *specs], check=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        fetch_rattler(folder)
        sys.path.insert(0, folder)
        asyncio.run(install_with_rattler(prefix, specs))


def prefer_own_libstdcxx(prefix: str) -> None:
    """Packages from PyPI load the system's libstdc++, which can be too old for conda's PyTorch."""
    (site,) = {path.resolve() for path in Path(prefix).glob("lib/python3*/site-packages")}
    (site / "libstdcxx.pth").write_text(
        'import ctypes, sys; ctypes.CDLL(f"{sys.base_prefix}/lib/libstdc++.so.6")\n'
    )


def main(prefix: str, *files: str) -> None:
    conda, pip = read_specs(files)
    if version := os.environ.get("SYCLONE_PYTHON"):
        conda = [f"python={version}" if spec.startswith("python=") else spec for spec in conda]
    print(f"Installing {', '.join(files)} into {prefix}", flush=True)
    install_conda(Path(prefix).absolute(), conda)
    if not any(spec.startswith("python=") for spec in conda):
        return
    prefer_own_libstdcxx(prefix)
    quiet = ["-q", "--root-user-action=ignore", "--no-warn-script-location"]
    subprocess.run([f"{prefix}/bin/python", "-m", "pip", "install", *quiet, *pip], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
