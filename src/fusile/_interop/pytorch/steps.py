"""The ATen ops of a graph, and the tensors and sizes that they work on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


class Formula:
    """A number that depends on Dynamo's symbols, as a size does when shapes are dynamic."""

    def __init__(self, number: Any) -> None:
        self._expression, self.example = number.node.expr, number.node.hint
        self.is_integer = isinstance(number, torch.SymInt)
        self.symbols = sorted(map(str, self._expression.free_symbols))
        # The symbols that it is itself. Dynamo may since have replaced the first with another.
        self.names = [str(x) for x in (number.node._expr, self._expression) if x.is_Symbol]

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """Gives its value from those of its `symbols`."""
        source = f"lambda {', '.join(self.symbols)}: {PythonPrinter().doprint(self._expression)}"
        return eval(source, {"math": math, "torch": torch})


@dataclass(eq=False)
class Value:
    """One tensor. Its sizes are integers or formulas."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    dtype: Any
    device: Any
    view: Step | None = None  # the op that made it from its first argument, whose memory it shares
    constant: Any = None  # the tensor itself, if the graph made it from Python data

    @property
    def base(self) -> Value:
        return self if self.view is None else self.view.args[0].base


@dataclass(eq=False)
class Step:
    """One op, with all of its arguments in the schema's order."""

    op: Any
    args: tuple[Any, ...]
    results: list[Value]
    records: bool  # whether gradients were enabled
    translation: Callable[..., Any] | None = None  # None if it draws random numbers
    written: tuple[Value, ...] = ()
    is_explicit: bool = False  # whether it is the user's own call, and not a part of one

    def in_pytorch(self, *args: Any) -> list[Any]:
        """Run the op as it is, on PyTorch's tensors."""
        schema = self.op._schema.arguments
        named = {x.name: value for x, value in zip(schema, args) if x.kwarg_only}
        with torch.set_grad_enabled(self.records), torch._C._DisableAutocast():
            return tensors_in(self.op(*args[: len(args) - len(named)], **named))


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """A nest of lists, tuples, slices and dictionaries, with `function` applied to its leaves."""
    if isinstance(nest, list):
        return [mapped(function, x) for x in nest]
    if isinstance(nest, tuple):
        items = [mapped(function, x) for x in nest]
        if hasattr(nest, "_fields"):
            return type(nest)(*items)
        return type(nest)(items) if hasattr(nest, "n_fields") else tuple(items)
    if isinstance(nest, slice):
        return slice(*mapped(function, (nest.start, nest.stop, nest.step)))
    if isinstance(nest, Mapping):
        return {key: mapped(function, x) for key, x in nest.items()}
    return function(nest)


def leaves(nest: Any, kind: Any = object) -> list[Any]:
    """Those of a nest that are of one kind."""
    return [x for x in _leaves(nest) if isinstance(x, kind)]


def _leaves(nest: Any) -> Iterator[Any]:
    if isinstance(nest, slice):
        nest = nest.start, nest.stop, nest.step
    if isinstance(nest, list | tuple | Mapping):
        for x in nest.values() if isinstance(nest, Mapping) else nest:
            yield from _leaves(x)
    else:
        yield nest


def tensors_in(nest: Any) -> list[Any]:
    return leaves(nest, torch.Tensor)


def example(x: Any) -> Any:
    """A nest, with each formula's value for the inputs that Dynamo saw."""
    return mapped(lambda leaf: leaf.example if isinstance(leaf, Formula) else leaf, x)
