"""Whether operators are being recorded, and which variables each recorded array comes from.

The engine keeps the history that gradients need. This is only its outline, since a variable that
a head reaches gets a gradient even when that is zero, and the engine has no path to it.
"""

import threading
import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

from fusile import Tensor


class _State(threading.local):
    is_recording = False
    is_training = False


state = _State()


class Variable:
    """An array that collects a gradient."""

    __slots__ = ("grad", "is_fresh", "request", "tensor")

    def __init__(self, tensor: Tensor, grad: Any, request: str) -> None:
        self.tensor, self.grad, self.request, self.is_fresh = tensor, grad, request, False


class Call(list):
    """The last item of an entry, for `get_symbol`. Being empty, it leads to no variable.

    `inputs` has each input's entry, or a weak reference to a constant, and its place among its
    operator's outputs. `how` is an operator with its options, or an arithmetic name with operands.
    """

    __slots__ = ("how", "inputs")

    def __init__(self, arrays: Iterable[Any], *how: Any) -> None:
        self.inputs, self.how = [(x._entry or weakref.ref(x), x._place) for x in arrays], how


# A result's entry lists those of its inputs. It is emptied when its graph is freed.
Entry: TypeAlias = Variable | list[Any]


def variables_behind(entries: Iterable[Entry], frees: bool) -> list[Variable]:
    found, pending, seen = [], list(entries), {}
    while pending:
        if id(entry := pending.pop()) in seen:
            continue
        seen[id(entry)] = entry
        if isinstance(entry, Variable):
            found.append(entry)
        else:
            pending += entry
            if frees:
                entry.clear()
    return found
