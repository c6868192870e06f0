"""The `syclone` command."""

import json
import os
import sys
from collections.abc import Sequence

from syclone import Error
from syclone.cli.arguments import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        report = options.command(options)
        if report.lines:  # Only the first rank has any.
            text = json.dumps(report.data, indent=2) if options.json else "\n".join(report.lines)
            print(text, flush=True)
        return int(report.exit_code)
    except (Error, MemoryError) as error:
        print(f"syclone: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader left early. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0
