"""Times the test suite's operator cases against ONNX Runtime, and checks their outputs."""

import argparse
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import measure

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from cases import CASES


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.cases", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--scale", type=int, default=256, help="multiplies each case's batch")
    parser.add_argument("--device", default="cpu", help="a GPU's time includes its copies")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.01, help="of one side's turn")
    options = parser.parse_args(arguments)
    names = [name for name in CASES if re.search(options.pattern, name)]
    if not names:
        parser.error(f"no case matches '{options.pattern}'")

    speeds = []
    print(f"{'case':40}{'Syclone':>12}{'ONNX Runtime':>15}  speed")
    for name in names:
        case = CASES[name](options.scale)
        try:
            times = case.time(options.device, options.threads, options.rounds, options.seconds)
        except AssertionError as error:
            print(f"{name:40}WRONG: {error}")
            continue
        ours, theirs = (statistics.median(side) * 1e6 for side in times)
        speed = measure.ratios(*times)
        speeds.append(speed.median)
        print(f"{name:40}{ours:9.1f} us{theirs:12.1f} us  {speed.as_speed()}")
    if speeds:
        print(f"{len(speeds)} cases: geometric mean {statistics.geometric_mean(speeds):.2f}x")
    return int(len(speeds) < len(names))


if __name__ == "__main__":
    sys.exit(main())
