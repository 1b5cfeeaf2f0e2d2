"""The base of what a trainer runs between iterations."""

from collections.abc import Callable
from typing import Any

PRIORITY_WRITER, PRIORITY_EDITOR, PRIORITY_READER = 300, 200, 100


class Extension:
    trigger: Any = 1, "iteration"
    priority = PRIORITY_READER
    name: str | None = None

    @property
    def default_name(self) -> str:
        return type(self).__name__

    def __call__(self, trainer: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __call__")

    def initialize(self, trainer: Any) -> None:
        pass

    def on_error(self, trainer: Any, exc: Exception, tb: Any) -> None:
        pass

    def finalize(self) -> None:
        pass

    def serialize(self, serializer: Any) -> None:
        pass


def make_extension(
    trigger: Any = None,
    default_name: str | None = None,
    priority: int | None = None,
    finalizer: Any = None,
    initializer: Any = None,
    on_error: Any = None,
) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        vars(function).update(
            trigger=Extension.trigger if trigger is None else trigger,
            default_name=default_name or function.__name__,
            priority=Extension.priority if priority is None else priority,
            finalize=finalizer,
            initialize=initializer,
            on_error=on_error,
        )
        return function

    return decorate
