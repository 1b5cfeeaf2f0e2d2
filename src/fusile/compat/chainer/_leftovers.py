"""Values that outlive a training step, and that the optimizer computes along with the parameters.

Left pending, a report or a recurrent state would keep the old weights alive, and reading it would
repeat the forward pass.
"""

import threading
import weakref

from fusile import Tensor


class _Noted(threading.local):
    def __init__(self) -> None:
        self.tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


_noted = _Noted()


def note(tensor: Tensor) -> None:
    _noted.tensors[id(tensor)] = tensor


def take() -> list[Tensor]:
    """Those that the program still holds."""
    held = list(_noted.tensors.values())
    _noted.tensors.clear()
    return held
