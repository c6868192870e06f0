"""Running ReFrame as a site does."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent


def command(folder, system, checks, *options):
    """It is to run in `folder`."""
    words = [Path(sys.executable).with_name("reframe"), "-C", HERE / "site_config.py", "-c", checks]
    words += ["--system", system, "--report-file", folder / "report.json"]
    return [*words, "--nocolor", "--run", *options]


def start(folder, system, checks, *options, **environment):
    folder.mkdir(exist_ok=True)
    # A shell's background jobs ignore Ctrl-C, and their children inherit that.
    return subprocess.Popen(
        ["env", "--default-signal=INT", *command(folder, system, checks, *options)],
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
