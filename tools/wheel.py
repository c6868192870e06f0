"""Makes a wheel self-contained: python tools/wheel.py WHEEL FOLDER"""

import os
import subprocess
import sys
from pathlib import Path

MAX_BYTES = 40_000_000

# The sycl module uses the runtime that comes with the user's SYCL driver.
NOT_CARRIED = ("libsycl.so*", "libsyclone.so")


def main(wheel: str, folder: str) -> None:
    excluded = [f"--exclude={name}" for name in NOT_CARRIED]
    subprocess.run(
        [sys.executable, "-m", "auditwheel", "repair", *excluded, "-w", folder, wheel],
        env={**os.environ, "AUDITWHEEL_LD_LIBRARY_PATH": f"{sys.prefix}/lib"},
        check=True,
    )
    for made in Path(folder).glob("*.whl"):
        print(f"{made}: {made.stat().st_size / 1e6:.1f} MB")
        if made.stat().st_size > MAX_BYTES:
            sys.exit(f"the wheel is past its limit of {MAX_BYTES:,} bytes")


if __name__ == "__main__":
    main(*sys.argv[1:])
