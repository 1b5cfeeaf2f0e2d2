"""`fusile run`: a program for another framework, as `python` would run it."""

from __future__ import annotations

import argparse
import ast
import builtins
import functools
import os
import pkgutil
import runpy
import sys
from types import ModuleType, TracebackType
from typing import Any

from fusile import compat
from fusile._io.paths import expanded
from fusile.compat import _syntax

_ALWAYS = ["chainer", "cudarray", "mxnet", "nnabla"]


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "run",
        help="run a program that was written for another framework",
        usage="fusile run [--as DIALECT[=VERSION]] (PROGRAM | -m MODULE | -c CODE) [ARGUMENT ...]",
        description=f"It provides {', '.join(_ALWAYS)} and cupy, and torch with --as torch.",
    )
    parser.add_argument(
        "--as", dest="dialects", action="append", default=[], help="such as torch or torch=0.1"
    )
    parser.set_defaults(run=run, parser=parser)


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Ours and the program's, of which argparse would take some."""
    k = 1
    while k < len(arguments) and arguments[k].startswith(("--", "-h")):
        k += 2 if arguments[k] == "--as" else 1
    return arguments[:k], arguments[k:]


def run(options: argparse.Namespace) -> int:
    words = options.program
    if words and words[0][:2] in ("-m", "-c") and words[0][2:]:
        words = [words[0][:2], words[0][2:], *words[1:]]
    if not words or words in (["-m"], ["-c"]):
        options.parser.error("name the program to run")
    try:
        for name, _, version in (x.partition("=") for x in _ALWAYS + options.dialects):
            compat.install(name, version or None)
    except ValueError as failure:
        options.parser.error(str(failure))
    except ImportError as failure:
        options.parser.exit(1, f"fusile: {failure}\n")
    start = _starter(words, options.parser)
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    try:
        start(vars(main))
    except SystemExit:
        raise
    except BaseException as failure:
        failure.with_traceback(_from_the_program(failure.__traceback__))
        sys.excepthook(type(failure), failure, failure.__traceback__)
        if not isinstance(failure, KeyboardInterrupt):
            return 1
        sys.excepthook = lambda *reported: None
        raise  # so that Python dies by the signal, and a shell's loop stops too
    return 0


def _starter(words: list[str], parser: argparse.ArgumentParser) -> Any:
    """Set `sys.argv` and `sys.path`, and give the function that runs the program."""
    first = words[0]
    as_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls
    if first == "-m":
        _begin([first, *words[2:]], os.getcwd())
        return lambda _: as_module(words[1])
    if first == "-c":
        _begin([first, *words[2:]], "")
        return lambda names: exec(_syntax.compiled(words[1], "<string>"), names)
    if first == "-":
        _begin(words, "")
        return functools.partial(_run_file, sys.stdin.buffer.read(), "<stdin>")
    path = os.path.abspath(expanded(first))
    if os.path.exists(path) and pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _begin(words, path)
        return lambda _: as_module("__main__", False)
    try:
        with open(path, "rb") as file:
            contents = file.read()
    except OSError as failure:
        parser.exit(2, f"fusile: cannot open {first!r}: {failure.strerror}\n")
    _begin(words, os.path.dirname(os.path.realpath(path)))
    return functools.partial(_run_file, contents, path)


def _run_file(contents: bytes, path: str, names: dict[str, Any]) -> None:
    names.update(__file__=path, __cached__=None)
    exec(_syntax.compiled(contents, path), names)


def _begin(arguments: list[str], folder: str) -> None:
    sys.argv[:] = arguments
    sys.path[: 0 if sys.flags.safe_path else 1] = [folder]


def _from_the_program(traceback: TracebackType | None) -> TracebackType | None:
    ours = __file__, _syntax.__file__, ast.__file__
    while traceback is not None and traceback.tb_frame.f_code.co_filename in ours:
        traceback = traceback.tb_next
    return traceback
