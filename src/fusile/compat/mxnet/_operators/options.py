"""An option's annotation says how to read it. It may be given as a value or as a string."""

import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Bounds: TypeAlias = tuple[int | None, ...]
DType: TypeAlias = np.dtype[Any]

# In the order of their numbers in files.
DTYPES = [np.dtype(x) for x in ["f4", "f8", "f2", "u1", "i4", "i1", "i8", "bool"]]
FLOAT32 = DTYPES[0]
_DTYPES = {key: x for x in DTYPES for key in (x, x.name, x.type)}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}

# They tune the original's kernels, or repeat what the inputs say.
IGNORED = {"cudnn_off", "cudnn_tune", "workspace", "num_args", "forward_stype", "sparse_grad"}
_HINTS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")


def is_hint(key: str) -> bool:
    """Whether this attribute of a symbol is no concern of its operator."""
    return key.startswith("__") or key.endswith(_HINTS)


def is_known(shape: Shape | None) -> bool:
    """A length of 0 is one that has yet to be inferred."""
    return min(shape or [0]) > 0


def as_dtype(value: Any) -> DType:
    found = _DTYPES.get(value)
    if found is None and (found := _DTYPES.get(np.dtype(value))) is None:
        raise ValueError(f"the dtypes are {', '.join(map(str, DTYPES))}; got {value!r}")
    return found


def as_int(value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, str):
        return int(value.strip().rstrip("L"))
    if int(value) != value:
        raise ValueError(f"expected an integer, got {value!r}")
    return int(value)


def as_it_is(value: Any) -> Any:
    return value


def _as_bool(value: Any) -> bool:
    return _TRUTHS[value.lower()] if isinstance(value, str) else bool(value)


def _as_bound(value: Any) -> int | None:
    return None if value is None or value == "None" else as_int(value)


def _several(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read_all(value: Any) -> Any:
        if isinstance(value, str):
            value = [x for part in value.strip("()[] ").split(",") if (x := part.strip())]
        return tuple(map(read, value)) if hasattr(value, "__iter__") else (read(value),)

    return read_all


_as_ints = _several(as_int)


def as_ints(value: Any) -> Ints:
    if type(value) is int:
        return (value,)
    is_plain = type(value) is tuple and set(map(type, value)) <= {int}
    return value if is_plain else _as_ints(value)


_READERS: dict[Any, Callable[[Any], Any]] = {
    int: as_int,
    float: float,
    bool: _as_bool,
    str: str,
    Ints: as_ints,
    Floats: _several(float),
    Bounds: _several(_as_bound),
    DType: as_dtype,
    Any: as_it_is,
}


def reader(annotation: Any) -> Callable[[Any], Any]:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):  # with None, which always means the default
        return reader(parts[0])
    if origin is not Literal:
        return _READERS[annotation]

    def choose(value: Any) -> Any:
        if value not in parts:
            raise ValueError(f"the choices are {', '.join(parts)}")
        return value

    return choose


def as_text(value: Any) -> str:
    """How a graph holds an option."""
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, np.ndarray | range):
        value = tuple(value)
    if isinstance(value, tuple | list):
        plain = [x.item() if isinstance(x, np.generic) else x for x in value]
        return str(plain if isinstance(value, list) else tuple(plain))
    return str(value)
