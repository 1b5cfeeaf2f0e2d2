"""The `fusile` command. Each subcommand is a module whose `add_to` sets a `run` function.

`check` reads files with `sources`, and follows their names with `uses`.
"""

import argparse
import sys
from collections.abc import Sequence

from fusile import __version__
from fusile._cli import cache, check, convert, info, run


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fusile", description="A tensor library with autodiff and a fusing compiler."
    )
    parser.add_argument("--version", action="version", version=f"fusile {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (run, check, convert, info, cache):
        command.add_to(commands)
    words = list(sys.argv[1:] if arguments is None else arguments)
    words, program = run.split(words) if words[:1] == ["run"] else (words, [])
    options = parser.parse_args(words, argparse.Namespace(program=program))
    try:
        return options.run(options)
    except OSError as failure:
        print(f"fusile: {failure}", file=sys.stderr)
        return 1
