"""Rearranging and joining."""

import functools
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common.numpy_like.operands import Function, alike, as_tensor, on_tensor


def _is_by_columns(x: Tensor, order: str | None) -> bool:
    if order not in (None, "C", "F", "A"):
        raise ValueError(f"the order must be 'C', 'F' or 'A', got {order!r}")
    if order == "A":
        return fs.transpose(x).is_contiguous() and not x.is_contiguous()
    return order == "F"


def reshape(a: Any, newshape: Any = None, order: str = "C", *, shape: Any = None) -> Tensor:
    x, shape = as_tensor(a), shape if newshape is None else newshape
    if _is_by_columns(x, order):
        return fs.transpose(fs.reshape(fs.transpose(x), np.atleast_1d(shape).tolist()[::-1]))
    return fs.reshape(x, shape)


def ravel(a: Any, order: str = "C") -> Tensor:
    x = as_tensor(a)
    return fs.ravel(fs.transpose(x) if _is_by_columns(x, order) else x)


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    """Each end of each axis may have a constant of its own. Later axes fill the corners."""
    x = as_tensor(array)
    if not np.ndim(constant_values):
        return fs.pad(x, pad_width, mode, constant_values=constant_values)
    widths, values = (np.broadcast_to(each, (x.ndim, 2)) for each in (pad_width, constant_values))
    for end in np.ndindex(x.ndim, 2):
        one = np.zeros_like(widths)
        one[end] = widths[end]
        x = fs.pad(x, one.tolist(), mode, constant_values=values[end].item())
    return x


def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    x = as_tensor(a)
    if not (-x.ndim <= axis < x.ndim and -x.ndim <= start <= x.ndim):
        raise fs.AxisError(f"cannot roll axis {axis} to {start} in {x.ndim} dimensions")
    axis, start = axis % x.ndim, start + x.ndim * (start < 0)
    return fs.moveaxis(x, axis, start - (axis < start))


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    return fs.moveaxis(as_tensor(a), source, destination)


def tile(A: Any, reps: Any) -> Tensor:
    return fs.tile(as_tensor(A), reps)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    return fs.repeat(as_tensor(a), repeats, axis)


def rot90(m: Any, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    x = as_tensor(m)[...]
    for _ in range(k % 4):
        x = fs.swapaxes(fs.flip(x, axes[1]), *axes)
    return x


def _at_least(ndim: int, a: Any) -> Tensor:
    x = as_tensor(a)
    if x.ndim >= ndim:
        return x
    rows, columns = (1, 1, *x.shape)[-2:]
    return fs.reshape(x, (rows, columns, 1)[:ndim])


def _all_at_least(ndim: int, *arys: Any) -> Any:
    found = [_at_least(ndim, x) for x in arys]
    return found[0] if len(found) == 1 else found


def concatenate(tup: Any, axis: int | None = 0, out: Any = None) -> Tensor:
    return fs.concat(alike(*map(as_tensor, tup)), axis, out=out)


def stack(tup: Any, axis: int = 0, out: Any = None) -> Tensor:
    return fs.stack(alike(*map(as_tensor, tup)), axis, out=out)


def hstack(tup: Any) -> Tensor:
    return fs.hstack(alike(*map(as_tensor, tup)))


def vstack(tup: Any) -> Tensor:
    return fs.vstack(alike(*map(as_tensor, tup)))


def dstack(tup: Any) -> Tensor:
    return concatenate([_at_least(3, x) for x in tup], 2)


def column_stack(tup: Any) -> Tensor:
    return concatenate(
        [x if x.ndim > 1 else fs.reshape(x, (-1, 1)) for x in map(as_tensor, tup)], 1
    )


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return list(fs.split(as_tensor(ary), indices_or_sections, axis))


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    return list(fs.array_split(as_tensor(ary), indices_or_sections, axis))


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


def meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> Any:
    grids = fs.meshgrid(*map(as_tensor, xi), indexing=indexing)
    if not sparse:
        return list(grids)
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    first = (slice(1),) * len(xi)
    return [x[(*first[:k], slice(None), *first[k + 1 :])] for x, k in zip(grids, axes)]


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    if not isinstance(dst, Tensor):
        return np.copyto(dst, np.asarray(src), casting, True if where is None else where)
    given = alike(dst, src)[0].dtype if np.isscalar(src) else as_tensor(src).dtype
    if not np.can_cast(given, dst.dtype, casting):
        raise TypeError(f"cannot copy {given} into {dst.dtype} under the rule {casting!r}")
    dst.copy_(src if where is None else fs.where(where, as_tensor(src, dst.dtype), dst))


_ON_TENSORS = ["transpose", "swapaxes", "expand_dims", "squeeze", "broadcast_to", "flip", "roll"]
_ARRANGING: list[Function] = [reshape, ravel, rollaxis, moveaxis, tile, repeat, rot90, pad]
_JOINING: list[Function] = [concatenate, stack, hstack, vstack, dstack, column_stack]
_PARTING: list[Function] = [split, array_split, hsplit]

FUNCTIONS: dict[str, Function] = {
    **{name: on_tensor(getattr(fs, name)) for name in _ON_TENSORS},
    **{f.__name__: f for f in _ARRANGING + _JOINING + _PARTING},
    **{f"atleast_{n}d": functools.partial(_all_at_least, n) for n in (1, 2, 3)},
    "copyto": copyto,
    "meshgrid": meshgrid,
    "broadcast_arrays": lambda *args: list(fs.broadcast_arrays(*map(as_tensor, args))),
    "flipud": lambda m: fs.flip(as_tensor(m), 0),
    "fliplr": lambda m: fs.flip(as_tensor(m), 1),
    "vsplit": lambda ary, indices_or_sections: split(ary, indices_or_sections, 0),
    "dsplit": lambda ary, indices_or_sections: split(ary, indices_or_sections, 2),
}
