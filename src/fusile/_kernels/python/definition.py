"""The source of a Python function."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from fusile._base.errors import error
from fusile._kernels.errors import Position


class Definition:
    """The parsed source of a Python function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, getattr(function, "__name__", "kernel")
        try:
            lines, self._first_line = inspect.getsourcelines(function)
            self._text = textwrap.dedent("".join(lines))
            indent = "if 1:\n" if self._text[:1].isspace() else ""  # a string may resist dedenting
            tree: Any = ast.parse(indent + self._text).body[0]
            self.tree = ast.increment_lineno(tree.body[0], -1) if indent else tree
        except (OSError, TypeError, SyntaxError, IndexError):
            self.tree = None
        if not isinstance(self.tree, ast.FunctionDef):
            message = "a kernel must be a function made with def, whose source Python can find"
            raise error(TypeError, self.name, message)
        self.signature = inspect.signature(function)
        if self.tree.args.vararg or self.tree.args.kwarg:
            raise self.error(self.tree, "*args and **kwargs are not supported")
        self.assigned = {
            x.id
            for x in ast.walk(self.tree)
            if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
        }

    @classmethod
    def of(cls, function: Any) -> Definition | None:
        """The definition of a kernel or of a user's plain function, and None for anything else."""
        if inspect.isfunction(function):
            package = (function.__module__ or "").partition(".")[0]
            return None if package in ("fusile", "numpy") else cls(function)
        found = getattr(function, "_definition", None)
        return found if isinstance(found, cls) else None

    def error(self, tree: Any, message: str) -> Exception:
        lines = self._text.splitlines(keepends=True)
        column = len(lines[tree.lineno - 1].encode()[: tree.col_offset].decode())
        offset = sum(map(len, lines[: tree.lineno - 1])) + column
        return Position("file", self._text, offset, self._first_line).error(self.name, message)
