"""Nested state as a JSON value and a flat dictionary of arrays. `docs/files.md` defines it."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fusile._base import dtypes
from fusile._base.errors import error
from fusile._base.hosts import role_in_host
from fusile._io.refusals import Unreadable
from fusile._io.safetensors import CODES, METADATA
from fusile._tensor.functions.creation import asarray
from fusile._tensor.tensor import Tensor

DEEPEST = 64


def take_apart(state: Any) -> tuple[Any, dict[str, Any]]:
    """The outline, and the tensors and arrays that it names."""
    found: dict[str, Any] = {}

    def named(value: Any, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="replace").decode() if path else "value"
        while name in found or name == METADATA:
            name += "'"
        found[name] = value
        return name

    def outline(value: Any, path: tuple[Any, ...]) -> Any:
        if len(path) > DEEPEST:
            message = f"the state holds itself, or is nested more than {DEEPEST} deep"
            raise error(ValueError, "save", message)
        match value:
            case Tensor() | np.ndarray() if value.dtype == dtypes.complex128:
                # safetensors lacks it, so its parts are stored along a last axis.
                parts = np.asarray(value)[..., None].copy().view(np.float64)
                stored = asarray(parts) if isinstance(value, Tensor) else parts
                return {"complex": outline(stored, path)}
            case Tensor():
                return {"tensor": named(value, path)}
            case np.ndarray() | np.number() | np.bool_() if not np.ma.is_masked(value):
                native = value.dtype.newbyteorder("=")
                if native in CODES:
                    tag = "array" if isinstance(value, np.ndarray) else "scalar"
                    return {tag: named(np.asarray(value, native), path)}
            case float() if not math.isfinite(value):
                return {"float": str(float(value))}
            case None | int() | float() | str():
                return value
            case bytes():
                return {"bytes": named(np.frombuffer(value, np.uint8), path)}
            case list() | tuple():
                items = [outline(x, (*path, k)) for k, x in enumerate(value)]
                return items if isinstance(value, list) else {"tuple": items}
            case Mapping():
                pairs = [(_key(key, path), x) for key, x in value.items()]
                return {"dict": [[key, outline(x, (*path, key))] for key, x in pairs]}
        kind = type(value).__name__ + (f" of {value.dtype}" if hasattr(value, "dtype") else "")
        advice = "; save its state_dict()" if hasattr(value, "state_dict") else ""
        if role_in_host(type(value)) not in (None, "layer"):
            advice = "; it is another library's, so convert it with fs.asarray"
        raise error(TypeError, "save", f"{_place(path)} is a {kind}, which cannot be saved{advice}")

    return outline(state, ()), found


def _place(path: tuple[Any, ...]) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path)


def _key(key: Any, path: tuple[Any, ...]) -> str | int:
    if not isinstance(key, str | int | np.integer):
        message = f"{_place(path)} has the key {reprlib.repr(key)}, which is not a str or an int"
        raise error(TypeError, "save", message)
    return int(key) if isinstance(key, np.integer) else key


def as_loaded(array: Any) -> Any:
    """A tensor. Floats of 8 bits are widened."""
    if array.dtype.kind == "b":  # kernels count on 0 and 1
        return asarray(np.asarray(array.view(np.uint8) != 0))
    return asarray(array if array.dtype in dtypes.ALL else array.astype(np.float32))


_LEAVES = {
    "tensor": as_loaded,
    "array": lambda x: x,
    "scalar": lambda x: x[()],
    "bytes": lambda x: x.tobytes(),
}


def put_together(outline: Any, arrays: dict[str, Any], depth: int = 0) -> Any:
    """It takes each array out of `arrays`, so that none is copied twice."""
    if depth > DEEPEST:
        raise Unreadable(f"its state is nested more than {DEEPEST} deep")
    if type(outline) is list:
        return [put_together(x, arrays, depth + 1) for x in outline]
    if type(outline) is not dict:
        return outline
    match list(outline.items()):
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("tuple", list(items))]:
            return tuple(put_together(items, arrays, depth))
        case [("dict", list(pairs))] if all(map(_is_pair, pairs)):
            return {key: put_together(x, arrays, depth + 1) for key, x in pairs}
        case [("complex", dict(inner))] if _holds_parts(
            x := put_together(inner, arrays, depth + 1)
        ):
            joined = np.array(x).view(np.complex128)[..., 0]
            return asarray(joined) if isinstance(x, Tensor) else joined
        case [(tag, str(name))] if tag in _LEAVES and name in arrays:
            return _LEAVES[tag](arrays.pop(name))
    raise Unreadable(f"its state has an entry that makes no sense: {reprlib.repr(outline)}")


def _is_pair(item: Any) -> bool:
    return type(item) is list and len(item) == 2 and isinstance(item[0], str | int)


def _holds_parts(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray) and x.dtype == np.float64 and x.shape[-1:] == (2,)
