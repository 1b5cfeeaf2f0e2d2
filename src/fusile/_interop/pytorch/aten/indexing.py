"""Reads and writes at the positions that a tensor gives."""

from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile._base.dtypes import extremes
from fusile._graph.indexing import gathered_shape, scatter
from fusile._interop.pytorch.aten.elementwise import scaled
from fusile._interop.pytorch.aten.operands import Function, alike, as_tensor, positions
from fusile._interop.pytorch.aten.table import Like, Unsupported, row, rows
from fusile._tensor.functions.picking import scattered
from fusile._tensor.storage import read, wrap
from fusile.nn import functional as F


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    if any(x is not None and x.dtype is fs.uint8 for x in indices):
        raise Unsupported("it has a mask of bytes")
    return tuple([slice(None) if x is None else x for x in indices])


def _added_at(x: fs.Tensor, indices: Sequence[Any], value: fs.Tensor) -> fs.Tensor:
    """`x[indices] += value`, in which repeated indices all count."""
    axes = [a for a, index in enumerate(indices) if index is not None]
    picks = [read(positions(indices[a], x.shape[a], wraps=True)) for a in axes]
    shape, count = gathered_shape(x.shape, axes, picks), max(index.ndim for index in picks)
    if axes[-1] - axes[0] < len(axes):  # side by side, so `value` has their axes in their place
        value = value.reshape((1,) * (len(shape) - value.ndim) + value.shape)
        value = fs.moveaxis(value, tuple(range(axes[0], axes[0] + count)), tuple(range(count)))
    return wrap(scatter(read(x), read(fs.broadcast_to(value, shape)), axes, picks, "add"))


@row("index_put_ _index_put_impl_")
def _put_(x: fs.Tensor, indices: Sequence[Any], value: Any, accumulates: bool, *_: Any) -> Any:
    key, value = _key(indices), as_tensor(value, x.dtype)
    if not accumulates:
        x[key] = value
        return x
    if x.dtype is fs.bool:
        raise Unsupported("it adds booleans")
    return x.copy_(_added_at(x, indices, value))


def _on_vectors(function: Function) -> Function:
    """For the ops that take `(x, axis, index, ...)`, any of whose tensors may be 0-d."""

    def lifted(*args: Any, like: Like) -> fs.Tensor:
        given = [x.reshape(1) if isinstance(x, fs.Tensor) and not x.ndim else x for x in args]
        found = function(given[0], given[1] % given[0].ndim, *given[2:])
        return found if found.ndim == len(like.shape) else found.reshape(like.shape)

    return lifted


def _gather(x: fs.Tensor, axis: int, index: fs.Tensor, has_sparse_gradient: bool) -> fs.Tensor:
    if has_sparse_gradient:
        raise Unsupported("its gradient is sparse")
    return x.gather(axis, index)


def _index_copy(x: fs.Tensor, axis: int, index: fs.Tensor, value: Any, wraps: bool = False) -> Any:
    key = [*[None] * axis, positions(index, x.shape[axis], wraps)]
    return _put_(x.copy(), key, value, False)


def _index_add(x: fs.Tensor, axis: int, index: fs.Tensor, value: Any, alpha: Any) -> fs.Tensor:
    return fs.index_add(x, axis, positions(index, x.shape[axis]), scaled(value, alpha))


def _scatter(x: fs.Tensor, axis: int, index: fs.Tensor, value: Any, how: Any = None) -> fs.Tensor:
    if how == "multiply":
        raise Unsupported("it multiplies")
    value = as_tensor(value, x.dtype)
    return x.scatter_add(axis, index, value) if how == "add" else x.scatter(axis, index, value)


def _scatter_maximum(
    x: fs.Tensor, axis: int, index: fs.Tensor, value: fs.Tensor, includes_self: bool
) -> fs.Tensor:
    start = x if includes_self else x.scatter(axis, index, extremes(x.dtype)[0])
    return wrap(scattered("scatter_reduce", read(start), axis, index, value, "maximum"))


def _scatter_reduce(
    x: fs.Tensor, axis: int, index: fs.Tensor, value: fs.Tensor, how: str, includes_self: bool
) -> fs.Tensor:
    if how == "prod" or x.dtype is fs.bool:
        raise Unsupported(f"it reduces {x.dtype} by {how}")
    if how == "amax":
        return _scatter_maximum(x, axis, index, value, includes_self)
    if how == "amin":
        mirror = fs.bitwise_invert if x.dtype.kind in "iu" else fs.negative
        return mirror(_scatter_maximum(mirror(x), axis, index, mirror(value), includes_self))
    total = (x if includes_self else x.scatter(axis, index, 0)).scatter_add(axis, index, value)
    if how == "sum":
        return total
    count = fs.full_like(x, int(includes_self), fs.int64).scatter_add(axis, index, 1)
    return (fs.floor_divide if x.dtype.kind in "iu" else fs.divide)(total, fs.maximum(count, 1))


_ALONG_AN_AXIS: dict[str, Function] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": lambda *args: _scatter(*args, how="add"),  # type: ignore[misc]
    "scatter_reduce": _scatter_reduce,
    "index_select": lambda x, axis, index: fs.take(x, positions(index, x.shape[axis]), axis),
    "index_add": _index_add,
    "index_copy": _index_copy,
    "index_fill": lambda x, axis, index, value: _index_copy(x, axis, index, value, wraps=True),
}
rows({names: _on_vectors(function) for names, function in _ALONG_AN_AXIS.items()})


@row("embedding")
def _embedding(table: Any, index: Any, padding: int, by_frequency: bool, is_sparse: bool) -> Any:
    if is_sparse:
        raise Unsupported("its gradient is sparse")
    return F.embedding(index, table, None if padding < 0 else padding, None, 2.0, by_frequency)


@row("searchsorted")
def _searchsorted(ordered: Any, x: Any, _: bool, is_right: bool, side: Any, sorter: Any) -> Any:
    ordered, x = alike(ordered, x)
    if sorter is not None:
        sorter = positions(sorter, ordered.shape[-1])
    return fs.searchsorted(ordered, x, side or ("right" if is_right else "left"), sorter)


rows(
    {
        "index.Tensor _unsafe_index": lambda x, indices: x[_key(indices)],
        "index_put _unsafe_index_put": lambda x, *rest: _put_(x.copy(), *rest),
        "take": fs.take,
        "one_hot": F.one_hot,
        "bucketize": lambda x, edges, _, right: _searchsorted(edges, x, False, right, None, None),
        "isin": lambda x, pool, _, invert: fs.isin(*alike(x, pool), invert=invert),
    }
)
