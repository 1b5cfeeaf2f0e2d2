"""Straight-line Python that fetches a recording's inputs and checks what it assumed.

A training step reads hundreds of attributes and options, too many to interpret at each call.
"""

from collections.abc import Callable, Sequence
from typing import Any


class Script:
    """Values are known by the names of their variables. The arguments are `leaves`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._known: dict[Any, str] = {}  # by expression, or by constant
        self._globals: dict[str, Any] = {}
        self.values: dict[str, Any] = {}  # as they were while tracing

    def constant(self, value: Any) -> str:
        key = (type(value), repr(value)) if type(value) in (int, float, str) else id(value)
        if key not in self._known:
            self._known[key] = name = f"k{len(self._known)}"
            self._globals[name] = self.values[name] = value
        return self._known[key]

    def reserve(self) -> str:
        """The name of a constant that `define` gives its value later."""
        name = f"k{len(self._known)}"
        self._known[name] = name
        return name

    def define(self, name: str, value: Any) -> None:
        self._globals[name] = self.values[name] = value

    def let(self, expression: str, value: Any) -> str:
        if expression not in self._known:
            self._known[expression] = name = f"v{len(self._known)}"
            self._lines.append(f"{name} = {expression}")
            self.values[name] = value
        return self._known[expression]

    def call(self, function: Callable[..., Any], names: Sequence[str], value: Any) -> str:
        return self.let(f"{self.constant(function)}({', '.join(names)})", value)

    def require(self, condition: str, reason: str) -> None:
        if condition not in self._known:
            self._known[condition] = ""
            self._lines.append(f"if not ({condition}): return {reason!r}")

    def finish(self, *groups: Sequence[str]) -> Callable[[Sequence[Any]], Any]:
        """A function that gives a list for each group of names, or the reason why it cannot."""
        lists = "".join(f"[{', '.join(names)}], " for names in groups)
        source = "\n    ".join(["def script(leaves):", *self._lines, f"return ({lists})"])
        exec(compile(source, "<fusile.jit>", "exec"), self._globals)
        return self._globals.pop("script")
