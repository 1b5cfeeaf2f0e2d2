"""Joining two arrays, and parting one."""

from typing import Any

import fusile as fs
from fusile.compat.cudarray._array import given, plain


def concatenate(a: Any, b: Any, axis: int = 0, out: Any = None) -> Any:
    return given(fs.concat([a, b], axis), out)


def split(arr: Any, a_size: int, axis: int = 0, out_a: Any = None, out_b: Any = None) -> Any:
    """The parts are copies."""
    if not 0 <= a_size <= arr.shape[axis]:
        raise ValueError(f"cannot take {a_size} from axis {axis} of shape {arr.shape}")
    a, b = map(plain, fs.split(arr, [a_size], axis))
    return given(a, out_a), given(b, out_b)
