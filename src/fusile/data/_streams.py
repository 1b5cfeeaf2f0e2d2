"""Random streams that can be replayed, whichever thread draws from them and whenever."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from fusile._base.errors import error
from fusile._graph.node import changed_mode
from fusile._tensor.functions.sampling import Generator, default_generator

_T = TypeVar("_T")
_END: Any = object()


def generator_or_default(op: str, generator: Generator | None) -> Generator:
    if generator is not None and not isinstance(generator, Generator):
        kind = f"{type(generator).__module__}.{type(generator).__name__}"
        raise error(TypeError, op, f"generator must be an fs.random.Generator, got {kind}")
    return default_generator() if generator is None else generator


class Stream:
    """Serves the draws from `fs.random` and from `source`, which are left as they are."""

    def __init__(self, seed: int, source: Generator) -> None:
        self._diverted = dict.fromkeys([default_generator(), source], Generator(seed))

    def in_use(self) -> AbstractContextManager[None]:
        """Only the current thread is affected."""
        return changed_mode(streams=self._diverted)

    def iterate(self, items: Iterable[_T]) -> Iterator[_T]:
        """The stream is in use while each item is made, and not in between."""
        with self.in_use():
            iterator = iter(items)
        while True:
            with self.in_use():
                item = next(iterator, _END)
            if item is _END:
                return
            yield item
