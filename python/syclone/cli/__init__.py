"""The `syclone` command."""

import json
import sys
from collections.abc import Sequence

from syclone import Error
from syclone.cli.arguments import make_parser
from syclone.cli.text import say, silence


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    try:
        report = options.command(options)
        if report.lines:  # Only the first rank has any.
            text = json.dumps(report.data, indent=2) if options.json else "\n".join(report.lines)
            print(text, flush=True)
        return int(report.exit_code)
    except (Error, MemoryError) as error:
        say(f"syclone: error: {str(error) or 'out of memory'}", sys.stderr)
        return 1
    except BrokenPipeError:  # The reader left early.
        silence(sys.stdout)
    except KeyboardInterrupt:
        return 130
    return 0
