"""Inspects the kernels' machine code for GPUs that need not be at hand: `make offline` runs it.

It fails on an empty kernel, on a double in a kernel for floats, and on a hot kernel that lacks its
matrix instructions or spills in its main loop.
"""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

import amd
import intel
import nvidia
from listing import extract_images, is_on_matrix_unit

BUILD = Path(__file__).resolve().parents[2] / "build"
AMD_GPUS = ("gfx90a", "gfx942", "gfx1100")
TARGETS = ("spirv", "ptx", "quick", *AMD_GPUS, *intel.GPUS)
QUICK = TARGETS[:3]
WITHOUT_UNITS = ("gfx942", "gfx1100", "tgllp")

T = TypeVar("T")
R = TypeVar("R")

#: For each kernel, its name and its faults.
Findings = list[tuple[str, list[str]]]


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


def inspect_amd(target: str, folder: Path) -> Findings:
    images = extract_images(BUILD / "offline" / f"{target}.so", folder / target)
    read = partial(amd.read, architecture="gfx90a" if target == "quick" else target)
    return [(each.name, [*each.faults()]) for part in in_parallel(read, images) for each in part]


def inspect_intel(gpu: str, images: Sequence[intel.Image]) -> Findings:
    def inspect(image: intel.Image) -> tuple[str, list[str]]:
        try:
            return image.name, [*image.compile(gpu).faults()]
        except RuntimeError as error:
            return image.name, [str(error)]

    return in_parallel(inspect, [x for x in images if not re.search(intel.GPUS[gpu], x.name)])


def inspect_ptx() -> Findings:
    files = BUILD.glob("src/backends/nvidia/matrix_bundles_*.compute_80.ptx")
    return [(each.name, [*nvidia.faults(each)]) for file in files for each in nvidia.read(file)]


def report(target: str, findings: Findings) -> bool:
    faults = [f"  {name}: {fault}" for name, found in findings for fault in found]
    joint = sum(is_on_matrix_unit(name) for name, _ in findings)
    if not findings or (joint == 0 and target not in WITHOUT_UNITS):
        faults.append("  kernels are missing")
    summary = f"{target}: {len(findings)} kernels, {joint} on matrix units, {len(faults)} faults"
    print(summary, *faults, sep="\n", flush=True)
    return not faults


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python tools/offline", description=__doc__)
    parser.add_argument("targets", nargs="*", choices=TARGETS, help=f"default: {', '.join(QUICK)}")
    parser.add_argument("--kernels", default="", help="compile only those that match, for Intel")
    options = parser.parse_args()
    passes = True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = extract_images(BUILD / "lib/libsyclone_backend_sycl.so", folder / "spirv")
        images = [image for image in in_parallel(intel.Image.read, paths) if image]
        for target in options.targets or QUICK:
            if target == "spirv":
                findings = [(image.name, [*image.faults()]) for image in images]
            elif target == "ptx":
                findings = inspect_ptx()
            elif target in intel.GPUS:
                chosen = [image for image in images if re.search(options.kernels, image.name)]
                findings = inspect_intel(target, chosen)
            else:
                findings = inspect_amd(target, folder)
            passes &= report(target, findings)
    return passes


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
