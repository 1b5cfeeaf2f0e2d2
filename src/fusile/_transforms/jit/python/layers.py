"""Tells fusile's own code from the user's, by the file that it is in."""

import enum
import functools
import os
import sys
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

from fusile._base import errors

_PACKAGE = PurePath(errors.__file__).parents[1]
_PREFIX = f"{_PACKAGE}{os.sep}"
_JIT = str(_PACKAGE / "_transforms" / "jit")
_PYTHON = str(_PACKAGE / "_transforms" / "jit" / "python")
_TRANSFORMS = tuple(
    [str(_PACKAGE / x) for x in ("_transforms", "_interop", "_tensor/gradients.py")]
)


class Layer(enum.Enum):
    ENGINE = enum.auto()  # runs directly, and tells the trace of any state that it uses
    LIBRARY = enum.auto()  # formulas, which depend on nothing but their arguments
    TOOLS = enum.auto()  # reads or writes files, or reports on what runs
    USER = enum.auto()  # anything else, the dialects included


@functools.cache
def _of_file(file: str) -> Layer:
    if not (path := PurePath(file)).is_relative_to(_PACKAGE):
        return Layer.USER
    package = path.relative_to(_PACKAGE).parts[0]
    if package in ("_io", "_inspect", "_cli", "data") or path.name == "_checkpoints.py":
        return Layer.TOOLS
    if package in ("nn", "optim", "recipes", "distributed", "distributions"):
        return Layer.LIBRARY
    return Layer.USER if package == "compat" else Layer.ENGINE


def is_fusiles(code: CodeType) -> bool:
    return code.co_filename.startswith(_PREFIX)


def is_interpreter(code: CodeType) -> bool:
    return code.co_filename.startswith(_JIT)


def is_engines(code: CodeType) -> bool:
    """Whether it is code that works on graphs, and not on the user's own objects."""
    is_python = code.co_filename.startswith(_PYTHON)
    return not is_python and _of_file(code.co_filename) in (Layer.ENGINE, Layer.TOOLS)


def is_transform(code: CodeType) -> bool:
    """Whether it is code that wraps functions, as `vmap` and `no_grad` do."""
    return code.co_filename.startswith(_TRANSFORMS)


def runs_directly(x: Any) -> bool:
    """Whether it is a dialect's graph, whose methods depend on nothing else that can change.

    Such an object says so with an attribute. It is known by identity, and not stepped through.
    """
    is_ours = str(type(x).__module__).startswith("fusile.compat.") and type(x).__dictoffset__
    return bool(is_ours and object.__getattribute__(x, "__dict__").get("_runs_directly"))


def layer_of(x: Any) -> Layer:
    """The layer that defines a Python function or a class."""
    if type(x) is FunctionType:
        return _of_file(x.__code__.co_filename)
    return _of_file(getattr(sys.modules.get(x.__module__), "__file__", None) or "")
