"""Running ReFrame as a site does."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def start(folder, system, checks, *options, **environment):
    command = [
        Path(sys.executable).with_name("reframe"),
        "-C",
        HERE / "site_config.py",
        "-c",
        checks,
    ]
    command += ["--system", system, "--prefix", folder, "--report-file", folder / "report.json"]
    folder.mkdir(exist_ok=True)
    # A shell's background jobs ignore Ctrl-C, and their children inherit that.
    return subprocess.Popen(
        ["env", "--default-signal=INT", *command, "--nocolor", "--run", *options],
        cwd=folder,
        env=os.environ
        | {"HOME": str(folder), "RFM_GENERATE_FILE_REPORTS": "1", "RFM_POLL_RATE_MIN": "2"}
        | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, folder):
    """Gives the test cases by their names, and what ReFrame printed."""
    printed = process.communicate(timeout=900)[0]
    assert (folder / "report.json").exists(), printed
    cases = json.loads((folder / "report.json").read_text())["runs"][0]["testcases"]
    return {case["display_name"]: case for case in cases}, printed
