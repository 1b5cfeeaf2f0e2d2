"""Finds a project's Python files and notebooks, and parses them."""

from __future__ import annotations

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fusile.compat import _syntax

_SUFFIXES = (".py", ".pyw", ".ipynb")
_SKIPPED = ("__pycache__", "node_modules", "site-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

# IPython's additions to the language, each with the Python that is left of it.
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!(time|timeit|capture|prun)\b)")
_MAGICS = [
    (r"^([ \t]*)%(?:time|timeit|prun)[ \t]+(?:-\w[ \t]*\d*[ \t]+)*(?=\S)", r"\1"),
    (r"^([ \t]*)(?:(?:%%?[a-zA-Z]|!(?!=)|\?).*|[\w.*]+\?\??[ \t]*)$", r"\1pass"),
    (r"^([ \t]*[\w, ]+=)[ \t]*[%!].*$", r"\1 None"),
]


class Problem(NamedTuple):
    """Why some code cannot be checked."""

    cell: int  # from 1 in a notebook, and otherwise 0
    line: int
    reason: str


class Source(NamedTuple):
    cells: dict[int, ast.Module]
    problems: list[Problem]


def files_under(path: Path) -> Iterator[Path]:
    """A file that is named counts whatever its suffix. Hidden folders and environments do not."""
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(name for name in inner if _is_source_folder(Path(folder, name)))
        found = (Path(folder, x) for x in sorted(names) if x[0] != ".")
        yield from (x for x in found if x.suffix.lower() in _SUFFIXES and x.is_file())


def _is_source_folder(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / name) for name in _ENVIRONMENT_MARKS)
    return not (is_environment or folder.name[0] == "." or folder.name in _SKIPPED)


def read(path: Path) -> Source:
    source, texts = Source({}, []), dict[int, str | bytes]()
    try:
        contents = path.read_bytes()  # the parser knows a file's encoding as `python` does
        texts.update(_code_cells(contents) if path.suffix.lower() == ".ipynb" else {0: contents})
    except OSError as failure:
        source.problems.append(Problem(0, 0, failure.strerror or str(failure)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as failure:
        source.problems.append(Problem(0, 0, f"it is not a notebook ({failure})"))
    for cell, text in texts.items():
        try:
            source.cells[cell] = _parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as failure:
            line, reason = getattr(failure, "lineno", 0), getattr(failure, "msg", str(failure))
            if text[:2] in (b"\xff\xfe", b"\xfe\xff"):
                reason = "Python cannot read UTF-16; save the file as UTF-8"
            source.problems.append(Problem(cell, line or 0, reason or "it is nested too deeply"))
    return source


def _code_cells(contents: bytes) -> dict[int, str]:
    """Before version 4, cells were in worksheets and their code was called input."""
    notebook = json.loads(contents)
    cells = [cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]]
    code = {
        number: "".join(cell.get("source", cell.get("input", "")))
        for number, cell in enumerate(cells, 1)
        if cell["cell_type"] == "code"
    }
    return {number: text for number, text in code.items() if not _OTHER_LANGUAGE.match(text)}


def _parse(text: str | bytes) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # old programs are full of escapes like "\d"
        try:
            return _syntax.parse(text)
        except SyntaxError:
            if isinstance(text, bytes):
                raise
        text = text.replace("\r\n", "\n")
        for pattern, python in _MAGICS:
            text = re.sub(pattern, python, text, flags=re.MULTILINE)
        return _syntax.parse(text)
