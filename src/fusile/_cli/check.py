"""`fusile check`: the frameworks' names that a project uses and the dialects lack."""

from __future__ import annotations

import argparse
import functools
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from fusile._cli import sources, uses
from fusile._io.paths import expanded
from fusile.compat import _importing

_ABSENT = object()


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "check",
        help="list the names that a program uses and the dialects lack",
        description="It reads the source without running it. The status is 1 if a name is missing.",
    )
    parser.add_argument(
        "paths",
        nargs="+",
        type=lambda x: Path(expanded(x)),
        metavar="PATH",
        help="a Python file, a notebook or a folder",
    )
    parser.set_defaults(run=check, parser=parser)


def check(options: argparse.Namespace) -> int:
    paths: dict[Path, Path] = {}
    for given in options.paths:
        if not given.exists():
            options.parser.error(f"there is no {str(given)!r}")
        for path in sources.files_under(given):
            paths.setdefault(path.resolve(), path)
    if not paths:
        options.parser.error("found no Python file or notebook")
    project, missing = uses.Project(), set()
    files = {path: project.checked(path) for path in paths.values()}
    for path, file in files.items():
        lines = {(cell, line, f"cannot be checked: {why}") for cell, line, why in file.problems}
        for cell, line, name, is_module in file.uses:
            if (lacking := _lacking(name, is_module)) and lacking not in project.added:
                lines.add((cell, line, f"{lacking} is not provided"))
                missing.add(lacking)
        for cell, line, text in sorted(lines):
            place = [str(path), cell and f"cell {cell}", line and str(line)]
            _say(f"{':'.join(map(str, filter(None, place)))}: {text}")
    unread = sum(bool(file.problems) for file in files.values())
    summary = f"{_count(len(missing), 'name')} missing in {_count(len(files), 'file')}"
    _say(summary + (f"; {_count(unread, 'file')} could not be checked in full" if unread else ""))
    return 1 if missing else 0


@functools.cache
def _lacking(name: str, is_module: bool) -> str | None:
    """The first part of a dotted name that its dialect does not have."""
    parts = name.split(".")
    found: Any = _importing.resolve(parts[0])
    for k, part in enumerate(parts[1:], 2):
        if not isinstance(found, ModuleType | type):
            break  # what an object has depends on the program
        so_far, found = ".".join(parts[:k]), _ABSENT if is_module else _attribute(found, part)
        if found is _ABSENT and (found := _importing.resolve(so_far)) is None:
            return so_far
    return None


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name, _ABSENT)
    except ImportError:  # it is there, once an extra is installed
        return None


def _count(number: int, noun: str) -> str:
    return f"{number or 'No'} {noun}{'s' * (number != 1)}"


def _say(text: str) -> None:
    """A file's name may be in any encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
