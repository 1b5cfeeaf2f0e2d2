"""`fusile cache`: the compiled kernels and plans on disk."""

from __future__ import annotations

import argparse
from pathlib import Path

from fusile._backends import disk_cache
from fusile._base import settings


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("cache", help="manage the compiled kernels on disk")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    actions.add_parser("clear", help="delete them; they are compiled again when needed")
    parser.set_defaults(run=clear)


def kernels() -> dict[Path, int]:
    """Each file with its size."""
    return {path: status.st_size for path, status in disk_cache.files().items()}


def describe(files: dict[Path, int]) -> str:
    return f"{len(files)} file{'s' * (len(files) != 1)}, {sum(files.values()) / 1e6:.1f} MB"


def clear(options: argparse.Namespace) -> int:
    files = kernels()
    for path in files:
        path.unlink(missing_ok=True)
    print(f"Removed {describe(files)}, from {settings.cache_dir}")
    return 0
