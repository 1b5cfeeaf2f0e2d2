"""`fusile cache`: the compiled kernels on disk."""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path

from fusile._base import settings


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("cache", help="manage the compiled kernels on disk")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    actions.add_parser("clear", help="delete them; they are compiled again when needed")
    parser.set_defaults(run=clear)


def kernels() -> dict[Path, int]:
    """The files that fusile wrote, with their sizes. The user may keep others beside them."""
    sizes = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(settings.cache_dir) as entries:
        for entry in entries:
            if entry.name.endswith(".kernel") and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):  # another process removed it
                    sizes[Path(entry)] = entry.stat().st_size
    return sizes


def describe(files: dict[Path, int]) -> str:
    return f"{len(files)} kernel{'s' * (len(files) != 1)}, {sum(files.values()) / 1e6:.1f} MB"


def clear(options: argparse.Namespace) -> int:
    files = kernels()
    for path in files:
        path.unlink(missing_ok=True)
    print(f"Removed {describe(files)}, from {settings.cache_dir}")
    return 0
