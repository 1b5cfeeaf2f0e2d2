"""Values that outlive a training step, and that the optimizer computes along with the parameters.

Left pending, a report or a recurrent state would keep the old weights alive, and reading it would
repeat the forward pass.
"""

import threading
import weakref

from fusile import Tensor

_MOST = 4096


class _Noted(threading.local):
    def __init__(self) -> None:
        self.tensors: list[weakref.ref[Tensor]] = []


_noted = _Noted()


def note(tensor: Tensor) -> None:
    if len(_noted.tensors) >= _MOST:  # no optimizer is taking them
        _noted.tensors = []
    _noted.tensors.append(weakref.ref(tensor))


def take() -> list[Tensor]:
    """Those that the program still holds."""
    held = [x for reference in _noted.tensors if (x := reference()) is not None]
    _noted.tensors.clear()
    return held
