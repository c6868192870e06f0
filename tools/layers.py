"""Checks that the C++ sources keep to the design's layers, as CMake lists them in layers.txt."""

import re
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)
MAX_FILES = 26

# A library, by the start of its headers' paths, and the only folders that may include it.
CONFINED = {
    "google/protobuf/": ("onnx",),
    "onnx/onnx": ("onnx",),
    "onnx/defs/": ("onnx",),
    "hwy/": ("backends/cpu",),
    "cuda.h": ("backends/nvidia",),
    "mpi.h": ("distributed",),
}

# What only a back end may speak of. SYCL is not among them, as portable kernels are written in it.
NEUTRAL = ("core", "ir", "ops", "passes")
DEVICE_WORDS = re.compile(
    r"(?<![a-z])(cpu|gpu|cuda|nvidia|nvptx|hopper|tma|wgmma|amd|intel|avx|neon)s?(?![a-z])",
    re.IGNORECASE,
)


def read_layers(listing: Path) -> dict[str, set[str]]:
    """Gives each folder of src/ all the folders that it may include, itself among them."""
    direct = {}
    for line in listing.read_text().splitlines():
        folder, *uses = line.split()
        if folder.startswith("src/"):
            direct[folder.removeprefix("src/")] = uses

    def reach(folder: str) -> set[str]:
        return {folder}.union(*map(reach, direct[folder]))

    return {folder: reach(folder) for folder in direct}


def faults(source: Path, layers: dict[str, set[str]]) -> Iterator[str]:
    """Says what is wrong under `source`, one line for each fault."""

    def layer_of(path: str) -> str | None:
        return next((folder for folder in layers if path.startswith(f"{folder}/")), None)

    for file in sorted(source.rglob("*.[ch]pp")):
        name, text = file.relative_to(source).as_posix(), file.read_text()
        layer = layer_of(name)
        if layer is None:
            yield f"src/{name} is in no layer"
            continue
        for header in INCLUDE.findall(text):
            if (source / header).is_file() and layer_of(header) not in layers[layer]:
                yield f"src/{name} includes {header}, which {layer} may not use"
            for library, owners in CONFINED.items():
                if header.startswith(library) and layer not in owners:
                    yield f"src/{name} includes {header}, which belongs in {' or '.join(owners)}"
        if layer in NEUTRAL and (word := DEVICE_WORDS.search(text)):
            yield f"src/{name} names '{word[0]}', which only a back end may"


def crowded(root: Path) -> Iterator[str]:
    """Names the folders that hold too many files to take in at a glance."""
    for folder in (root, *root.rglob("*/")):
        count = sum(path.is_file() for path in folder.iterdir())
        if count > MAX_FILES and folder.name != "__pycache__":
            yield f"{folder} holds {count} files: split it"
