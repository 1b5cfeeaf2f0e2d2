"""Links and functions that are applied in turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from fusile.compat.chainer.link import ChainList, Link


class Sequential(ChainList):
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        self._layers: list[Any] = []
        self.extend(layers)

    def forward(self, *x: Any) -> Any:
        if not self._layers:
            raise RuntimeError("the Sequential has no layers")
        for layer in self._layers:
            x = layer(*x) if isinstance(x, tuple) else layer(x)
        return x

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._layers)

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index]

    def __setitem__(self, index: Any, layer: Any) -> None:
        if self._layers[index] is not layer:
            index %= len(self)
            self.insert(index, layer)
            del self[index + 1]

    def __delitem__(self, index: Any) -> None:
        if isinstance(layer := self._layers.pop(index), Link):
            super().__delitem__(self._children.index(layer))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"only a Sequential can be added, got {type(other).__name__}")
        return Sequential(*self, *other)

    def insert(self, index: int, layer: Any) -> None:
        if not -len(self) <= index <= len(self):
            raise IndexError(f"cannot insert at {index} among {len(self)} layers")
        if not callable(layer):
            raise ValueError(f"a layer must be callable, got {layer!r}")
        before = self._layers[:index]
        self._layers.insert(index, layer)
        if isinstance(layer, Link):
            # Checkpoints depend on this numbering: a new link comes just after the first one.
            first = next((k for k, x in enumerate(before) if isinstance(x, Link)), 0)
            super().insert(first + 1 if before else 0, layer)

    def _of_type(self, type_name: str) -> list[Any]:
        return [x for x in self if getattr(x, "__name__", type(x).__name__) == type_name]

    def count_by_layer_type(self, type_name: str) -> int:
        return len(self._of_type(type_name))

    def remove_by_layer_type(self, type_name: str) -> None:
        for layer in self._of_type(type_name):
            self.remove(layer)

    def flatten(self) -> Sequential:
        parts = (x.flatten() if isinstance(x, Sequential) else [x] for x in self)
        return Sequential(*[layer for part in parts for layer in part])

    def _share_children(self) -> None:
        twins = {id(child): child.copy() for child in self._children}
        self._children = [twins[id(child)] for child in self._children]
        self._layers = [twins.get(id(layer), layer) for layer in self._layers]
        self._number_children()

    def _printed_parts(self) -> Iterable[tuple[Any, Any]]:
        return enumerate(self._layers)
