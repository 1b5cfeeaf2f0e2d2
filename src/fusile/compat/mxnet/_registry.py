"""Classes that programs ask for by name: initializers, optimizers and metrics."""

import json
from collections.abc import Callable
from typing import Any


class Registry:
    """Names are not case-sensitive, and a later class takes the place of an earlier one."""

    def __init__(self, base: type, noun: str) -> None:
        self._base, self._noun = base, noun
        self.classes: dict[str, type] = {}

    def register(self, klass: Any, name: str | None = None) -> Any:
        if not (isinstance(klass, type) and issubclass(klass, self._base)):
            raise TypeError(f"expected a subclass of {self._base.__name__}, got {klass!r}")
        self.classes[(name or klass.__name__).lower()] = klass
        return klass

    def alias(self, *names: str) -> Callable[[Any], Any]:
        """A decorator that registers a class under these names as well as its own."""

        def decorate(klass: Any) -> Any:
            for name in (None, *names):
                self.register(klass, name)
            return klass

        return decorate

    def create(self, what: Any = None, /, *args: Any, **options: Any) -> Any:
        """`what` is an instance, a name, or a name with options as a dict or in JSON."""
        what = options.pop(self._noun, None) if what is None else what
        if isinstance(what, self._base):
            return what
        if isinstance(what, str) and what.startswith(("[", "{")):
            what = json.loads(what)
        if isinstance(what, dict):
            return self.create(**what)
        if isinstance(what, list):
            what, options = what
        if not isinstance(what, str) or what.lower() not in self.classes:
            raise ValueError(f"{what!r} is no {self._noun}; there are {sorted(self.classes)}")
        return self.classes[what.lower()](*args, **options)
