"""What hand-written Functions of the time imported from `_functions.utils`."""

import sys
from typing import Any

from fusile.compat._common import paths


def maybe_view(variable: Any, size: Any, check_same_size: bool = True) -> Any:
    return variable if variable.size() == tuple(size) else variable.contiguous().view(size)


def maybe_unexpand(variable: Any, old_size: Any, check_same_size: bool = True) -> Any:
    """Sums a gradient over the axes along which a tensor of `old_size` was expanded."""
    for axis, length in enumerate((1,) * (variable.dim() - len(old_size)) + tuple(old_size)):
        if length != variable.size(axis):
            variable = variable.sum(axis, keepdim=True)
    return maybe_view(variable, old_size)


paths.provide(sys.modules[__name__], sys.modules[__name__], "utils")
