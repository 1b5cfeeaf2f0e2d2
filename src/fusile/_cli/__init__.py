"""The `fusile` command. Each subcommand is a module whose `add_to` sets a `run` function."""

import argparse
import sys
from collections.abc import Sequence

from fusile import __version__
from fusile._cli import cache, info


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fusile", description="A tensor library with autodiff and a fusing compiler."
    )
    parser.add_argument("--version", action="version", version=f"fusile {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (info, cache):
        command.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        return options.run(options)
    except OSError as failure:
        print(f"fusile: {failure}", file=sys.stderr)
        return 1
