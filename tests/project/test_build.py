"""The CMake project."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from paths import ROOT

TOOLS = Path(sys.prefix, "bin")


@pytest.mark.skipif(not (TOOLS / "cmake").exists(), reason="needs the toolchain")
def test_configuring_again_changes_no_command(tmp_path):
    """A package that is found late can leave a flag in the cache, and so rebuild everything."""

    def configure(tests):
        options = [f"-DSYCLONE_TESTS={tests}", "-DSYCLONE_PYTHON=ON", "-DSYCLONE_ORT=ON"]
        command = [TOOLS / "cmake", "-GNinja", "-S", ROOT, "-B", tmp_path]
        subprocess.run([*command, *options], env=environment, check=True)
        entries = json.loads((tmp_path / "compile_commands.json").read_text())
        return {entry["command"] for entry in entries}

    environment = os.environ | {
        "PATH": f"{TOOLS}:{os.environ['PATH']}",
        "CMAKE_PREFIX_PATH": sys.prefix,
        "CXX": f"{os.uname().machine}-conda-linux-gnu-g++",
    }
    without_tests, with_tests, again = map(configure, ("OFF", "ON", "ON"))
    assert without_tests < with_tests
    assert with_tests == again
