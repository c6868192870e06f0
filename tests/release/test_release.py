"""What `make wheel` leaves in dist/, installed outside the checkout and its toolchain."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

from networks import oracle
from paths import EXAMPLES, ROOT

sys.path.append(str(ROOT / "tools"))
from environment import install_conda

MODEL = EXAMPLES / "shapes.onnx"
(WANTED,) = oracle(MODEL, {"images": np.ones([1, 1, 24, 24], "f")})
PLAIN = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("LD_", "PYTHON", "CONDA"))
}
SYSTEM = PLAIN | {"PATH": os.defpath}

PROGRAM = """
import sys, numpy, syclone
session = syclone.Session(sys.argv[1], "cpu")
print(*session.run(None, {"images": numpy.ones([1, 1, 24, 24], "f")})[0][0])
image = numpy.frombuffer(b"P5 1 1 255 *", "uint8")
found = syclone.InferenceSession(sys.argv[2]).run(None, {"x": ["ab", "b"], "file": image})
assert [y.tolist() for y in found] == [[True, False], [[[42, 42, 42]]]]
try:
    syclone.Session("missing.onnx")
except syclone.ModelError:
    sys.exit(0)
sys.exit(1)
"""
ON_HOST = """<ir_version: 10, opset_import: ["": 20]>
g (string[2] x, uint8[n] file) => (bool[2] y, uint8[h, w, 3] image) {
  y = RegexFullMatch<pattern = "a.">(x)  image = ImageDecoder(file) }"""


def output_of(*command, environment=SYSTEM, cwd=None):
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def assert_prints_scores(*command, **options):
    np.testing.assert_allclose(
        np.array(output_of(*command, **options).split(), "f"), WANTED[0], rtol=1e-4
    )


@pytest.fixture(scope="module")
def on_old_system(tmp_path_factory):
    """Starts a program with glibc 2.28 and the C++ runtime of GCC 8, as RHEL 8 has them."""
    runtime = tmp_path_factory.mktemp("gcc8") / "prefix"
    install_conda(runtime, ["libstdcxx-ng=8.5", "libgcc-ng=8.5"])
    glibc = Path(sys.prefix, f"{platform.machine()}-conda-linux-gnu/sysroot/lib64")
    preloaded = ":".join(
        str(runtime / "lib" / name) for name in ("libgcc_s.so.1", "libstdc++.so.6")
    )
    return [
        "env",
        f"LD_PRELOAD={preloaded}",
        glibc / "ld-2.28.so",
        "--inhibit-cache",
        "--library-path",
        glibc,
    ]


@pytest.mark.parametrize("version", ["3.12", "3.14"])
def test_the_wheel(version, tmp_path, on_old_system):
    (wheel,) = ROOT.glob("dist/*-cp312-abi3-manylinux_2_28_*.whl")
    install_conda(tmp_path / "python", [f"python={version}", "pip"])
    python = tmp_path / "python/bin/python"
    output_of(
        python,
        "-m",
        "pip",
        "install",
        "-q",
        "--root-user-action=ignore",
        "--no-warn-script-location",
        wheel,
        environment=PLAIN,
    )
    onnx.save(onnx.parser.parse_model(ON_HOST), tmp_path / "host.onnx")
    for start in ([], on_old_system):
        assert_prints_scores(*start, python, "-c", PROGRAM, MODEL, "host.onnx", cwd=tmp_path)


def test_the_archive(tmp_path):
    (archive,) = ROOT.glob("dist/*.tar.gz")
    with tarfile.open(archive) as contents:
        contents.extractall(tmp_path, filter="data")
    (prefix,) = tmp_path.iterdir()
    assert not list(prefix.rglob("*.py*"))
    finder = shutil.which("pkg-config", path=os.defpath) or Path(sys.prefix, "bin/pkgconf")
    flags = output_of(finder, "--cflags", "--libs", prefix / "lib/pkgconfig/syclone.pc").split()
    source, program = prefix / "share/syclone/examples/classify.c", tmp_path / "classify"
    output_of(
        "cc",
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-g",
        "-fsanitize=address",
        source,
        *flags,
        "-o",
        program,
    )
    assert_prints_scores(program, MODEL, "device=cpu")
    assert_prints_scores(program, MODEL)
