"""`async` was an ordinary name until Python 3.7, as in `x.cuda(async=True)`."""

import ast
import functools
import importlib.machinery
import re
from typing import Any

_AS_A_NAME = r"\basync\b(?!\s+(?:def|for|with)\b)"
_STAND_IN = "a5ynC"  # as long, so that columns stay right


def parse(source: str | bytes, path: str = "<unknown>") -> ast.Module:
    """`ast.parse`, with that name allowed. Only the parser objects to it."""
    try:
        return ast.parse(source, path)
    except SyntaxError:
        disguised = _replaced(_AS_A_NAME, _STAND_IN, source)
        if disguised == source:
            raise
    tree = ast.parse(disguised, path)
    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            if isinstance(value, str | bytes):
                setattr(node, field, _replaced(_STAND_IN, "async", value))
    return tree


def _replaced(pattern: str, new: str, text: Any) -> Any:
    if isinstance(text, bytes):
        return re.sub(pattern.encode(), new.encode(), text)
    return re.sub(pattern, new, text)


def compiled(source: str | bytes, path: str) -> Any:
    try:
        return compile(source, path, "exec", dont_inherit=True)
    except SyntaxError:
        pass  # so that a true mistake is reported only once
    return compile(parse(source, path), path, "exec", dont_inherit=True)


@functools.cache
def accept_in_imports() -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    to_code = loader.source_to_code

    @functools.wraps(to_code)
    def source_to_code(self: Any, data: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return to_code(self, data, path, *args, **kwargs)
        except SyntaxError:
            pass
        return to_code(self, parse(data, path), path, *args, **kwargs)

    loader.source_to_code = source_to_code
