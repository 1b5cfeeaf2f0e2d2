"""Lets `jit` follow plain Python that only changes some dictionaries, as a scheduler's step does.

At each call the Python is rehearsed: it runs on the real dictionaries, its changes are noted, and
they are undone. `jit` then makes them with its other effects, once the call has succeeded. So the
Python may branch and use `math` as it likes, and that needs no new trace.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from fusile._graph.node import changed_mode
from fusile._tensor.live import derive, plain
from fusile._tensor.storage import load, store
from fusile._transforms import trees


def follow(action: Callable[..., Any], cells: Sequence[dict[str, Any]], arguments: Any) -> None:
    """Have the open trace do `action(arguments)` at each call. It may rebind entries of `cells`."""
    # The trace may have changed a number already, so numbers are operands. The rest is just there.
    places = [(k, key) for k, c in enumerate(cells) for key, x in c.items() if _is_numeric(x)]
    operands, layout = trees.flatten((arguments, [load(cells[k], key) for k, key in places]))

    def rehearse(*leaves: Any) -> tuple[Any, ...]:
        given, numbers = trees.unflatten(layout, leaves)
        before = [dict(c) for c in cells]
        try:
            for (k, key), number in zip(places, numbers):
                cells[k][key] = number
            with changed_mode(trace=None):
                action(given)
            changes = {
                (k, key): x
                for k, c in enumerate(cells)
                for key, x in c.items()
                if _is_numeric(x) or key not in before[k] or x is not before[k][key]
            }
        finally:
            for c, contents in zip(cells, before):
                c.clear()
                c.update(contents)
        values, shape = trees.flatten(changes)
        return shape, *values

    outcome = derive(rehearse, *operands)
    shape = plain(derive(operator.getitem, outcome, 0))
    values = [derive(operator.getitem, outcome, k + 1) for k in range(trees.count(shape))]
    for (k, key), value in trees.unflatten(shape, values).items():
        store(cells[k], key, value)


def _is_numeric(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_numeric, value))
    return isinstance(value, int | float) and type(value) is not bool
