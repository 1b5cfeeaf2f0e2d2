"""The hooks of an optimizer or of a rule."""

from typing import Any


class Hooks:
    """In the order that they were added."""

    def __init__(self) -> None:
        self._named: dict[str, tuple[str, Any]] = {}

    def add(self, hook: Any, name: str | None, timing: str) -> None:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
        if timing == "auto":
            timing = "post" if getattr(hook, "timing", None) == "post" else "pre"
        if timing not in ("pre", "post"):
            raise ValueError(f"timing must be 'pre', 'post' or 'auto', got {timing!r}")
        name = name or getattr(hook, "name", None) or getattr(hook, "__name__", None)
        if name is None:
            raise ValueError("the hook has no name of its own, so it has to be given one")
        if name in self._named:
            raise KeyError(f"there is a hook named {name!r} already")
        self._named[name] = timing, hook

    def remove(self, name: str) -> None:
        del self._named[name]

    def at(self, timing: str) -> list[Any]:
        return [hook for when, hook in self._named.values() if when == timing]
