"""Dialects run programs that were written for other frameworks. Each is a package here.

_importing  makes an original's module names import as its dialect
_habits     restores what old programs expect of NumPy and Python
_syntax     lets `async` be a name again
_common     is what several dialects need
"""

import functools
import multiprocessing
import multiprocessing.spawn
import sys
from typing import Any

from fusile.compat import _habits, _importing, _syntax
from fusile.compat._common import versions

__all__ = ["install"]

_installed: dict[str, str | None] = {}


def install(name: str, version: str | None = None) -> None:
    """Make a framework's module names import as its dialect, in this process and its workers.

    `name` is "chainer", which brings `cupy`, or "cudarray", "mxnet", "nnabla" or "torch".
    `version` chooses an era: "0.1" for the PyTorch whose reductions kept their axis. A later call
    that names none keeps it.
    """
    name = "chainer" if name == "cupy" else name
    if name not in _importing.DIALECTS:
        raise ValueError(f"the dialects are {', '.join(_importing.DIALECTS)}; got {name!r}")
    version = _installed.get(name) if version is None else version
    era = versions.era(name, version)
    _importing.provide(name)
    versions.chosen[name] = era
    _habits.restore()
    _syntax.accept_in_imports()
    _reach_workers()
    _installed[name] = version


class _Installation:
    """Unpickling it installs a dialect."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> Any:
        return install, self._arguments


@functools.cache
def _reach_workers() -> None:
    """A spawned worker unpickles what its parent prepared before it imports the program."""
    prepare = multiprocessing.spawn.get_preparation_data

    @functools.wraps(prepare)
    def with_dialects(name: str) -> dict[str, Any]:
        return {"dialects": [_Installation(*x) for x in _installed.items()], **prepare(name)}

    multiprocessing.spawn.get_preparation_data = with_dialects
    if sys.platform != "win32":  # or the server imports the program itself, with no dialect
        multiprocessing.set_forkserver_preload([])
