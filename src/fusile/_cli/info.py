"""`fusile info`: the settings in force and what was found about the machine."""

from __future__ import annotations

import argparse
import platform
from importlib import metadata

from fusile import __version__
from fusile._backends.cpu.target import host
from fusile._base import settings
from fusile._cli import cache


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("info", help="show the version, the settings and the processor")
    parser.set_defaults(run=show)


def show(options: argparse.Namespace) -> int:
    target = host()
    libraries = ", ".join(f"{name} {metadata.version(name)}" for name in ("numpy", "llvmlite"))
    rows = {
        "version": __version__,
        "python": f"{platform.python_version()}, with {libraries}",
        "back end": settings.backend,
        "target": f"{target.cpu} ({target.triple}), {8 * target.vector_bytes}-bit vectors",
        "threads": settings.threads,
        "cache": f"{settings.cache_dir} ({cache.describe(cache.kernels())})",
    }
    for name, value in rows.items():
        print(f"{name:10}{value}")
    return 0
