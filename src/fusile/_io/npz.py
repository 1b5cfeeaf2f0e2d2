"""NumPy's `.npz` archives. A member that is a pickle is never run."""

import io
import math
import tokenize
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._io.archives import Archive
from fusile._io.refusals import Unreadable

_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}
_LONGEST_HEADER = 1 << 14  # NumPy refuses those that come near it
_DAMAGE = (ValueError, LookupError, SyntaxError, TypeError, RuntimeError, tokenize.TokenError)


def read(
    archive: Archive,
    convert: Callable[[str, Any], Any] = lambda name, array: array,
    is_none: Callable[[bytes], bool] = lambda pickled: False,
) -> dict[str, Any]:
    """What `convert` makes of each array, by name. `is_none` may recognise a pickled None."""
    found = {}
    for member in archive.members:
        name = member.removesuffix(".npy")
        found[name] = convert(name, _array(member[:100], archive.read(member), is_none))
    return found


def _array(member: str, contents: Any, is_none: Callable[[bytes], bool]) -> Any:
    header = io.BytesIO(contents[:_LONGEST_HEADER])
    try:
        shape, is_fortran, dtype = _HEADERS[np.lib.format.read_magic(header)](header)
    except _DAMAGE:
        raise Unreadable(f"its member {member!r} is not a NumPy array") from None
    elements = contents[header.tell() :]
    if dtype.hasobject:
        if shape or not is_none(elements.tobytes()):
            raise Unreadable(f"its member {member!r} holds pickled objects, which could run code")
        return np.asarray(None)
    try:
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(elements):
            raise ValueError
        array = np.frombuffer(elements, dtype).reshape(shape, order="F" if is_fortran else "C")
    except (ValueError, OverflowError):
        claim = f"{dtype}{list(shape)}"[:100]
        message = (
            f"its member {member!r} is cut short or damaged: {claim} in {len(elements):,} bytes"
        )
        raise Unreadable(message) from None
    return array.astype(dtype.newbyteorder("="), order="C", copy=False)
