"""The record of which function made which variable. The engine differentiates without it."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any


class VariableNode:
    """A variable's place in the record, which does not keep its values alive."""

    __slots__ = ("__weakref__", "_variable", "creator_node", "dtype", "name", "rank", "shape")

    def __init__(self, variable: Any, name: str | None = None) -> None:
        self._variable, self.name = weakref.ref(variable), name
        self.creator_node = creator = variable._creator
        self.rank = 0 if creator is None else creator.rank + 1
        data = variable._data
        self.shape: Any = None if data is None else data.shape
        self.dtype: Any = None if data is None else data.dtype

    @property
    def creator(self) -> Any:
        return getattr(self.creator_node, "function", self.creator_node)

    @property
    def label(self) -> str:
        if not self.shape:
            return str(self.dtype)
        return f"({', '.join(map(str, self.shape))}), {self.dtype}"

    def get_variable_or_none(self) -> Any:
        return self._variable()

    get_variable = get_variable_or_none

    def revive(self, stand_in: Any) -> None:
        """If the variable is gone, another takes its place for as long as that one lasts."""
        if self._variable() is None:
            self._variable = weakref.ref(stand_in)

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "grad", "grad_var", "requires_grad"):
            raise AttributeError(f"a VariableNode has no attribute {name!r}")
        return getattr(self._variable(), name, None)

    def unchain(self) -> None:
        self.creator_node = None
        if (variable := self._variable()) is not None:
            variable.unchain()


class Application:
    """One call of a function."""

    inputs: Any = None
    rank = 0
    stack = None
    _results: Any = ()

    @property
    def label(self) -> str:
        return type(self).__name__

    @property
    def outputs(self) -> Any:
        return tuple(
            weakref.ref(y.node) if (y := ref()) is not None else ref for ref in self._results
        )

    def _record(self, inputs: Iterable[Any], outputs: list[Any]) -> None:
        self.inputs = nodes = tuple([x.node for x in inputs])
        self.rank = max([node.rank for node in nodes], default=0)
        self._results = list(map(weakref.ref, outputs))
        for y in outputs:
            y._creator = self

    def unchain(self) -> None:
        for reference in self._results:
            if (y := reference()) is not None:
                y.unchain()


def behind(variables: Iterable[Any]) -> Iterator[VariableNode]:
    """The nodes of these variables, and of all that they were made from."""
    pending = list(dict.fromkeys(x.node for x in variables))
    seen = set(pending)
    while pending:
        node = pending.pop()
        if node.creator_node is not None:
            fresh = [x for x in dict.fromkeys(node.creator_node.inputs) if x not in seen]
            seen.update(fresh)
            pending += fresh
        yield node
