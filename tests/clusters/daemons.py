"""Starting servers, whose logs go to the current folder."""

import subprocess
import sys
import time
from pathlib import Path


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def flags(**given):
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]


def serve(program, *arguments):
    with Path(f"{program}.log").open("w") as log:
        subprocess.Popen([program, *map(str, arguments)], stdout=log, stderr=log)


def wait_for(what, is_ready):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            if is_ready():
                return
        except Exception:  # Servers refuse in many ways while they start.
            pass
        time.sleep(0.25)
    for log in (*Path().glob("*.log"), *Path().glob("node-*/*.log")):
        print(f"== {log}\n{log.read_text()[-1500:]}")
    sys.exit(f"{what} did not come up")
