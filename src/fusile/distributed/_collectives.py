"""Collectives on tensors. Every rank must call the same ones in the same order."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import COMPLEXES, INEXACT, bool_, computed_in, float32, int64
from fusile._base.errors import error
from fusile._graph.elementwise import cast
from fusile._graph.movement import reshape
from fusile._graph.node import Node
from fusile._graph.sources import identity
from fusile._tensor.operands import as_int, as_node, as_tensor
from fusile._tensor.storage import wrap
from fusile.distributed import _exchanges
from fusile.distributed._job import size


def barrier() -> None:
    """Wait until every rank has come here."""
    if size() > 1:
        _exchanges.barrier()


def all_reduce(tensor: Any, op: str = "sum") -> Tensor:
    """The "sum", "mean", "max" or "min" of the ranks' tensors, element by element."""
    x, dtype = _reducible("all_reduce", tensor, op, ("sum", "mean", "max", "min"))
    total = _exchanges.all_reduce(x, "sum" if op == "mean" else op) if size() > 1 else x
    return _result(total / size() if op == "mean" else total, dtype)


def reduce_scatter(tensor: Any, op: str = "sum") -> Tensor:
    """This rank's rows of the "sum" or the "mean". They are divided as by `array_split`."""
    x, dtype = _reducible("reduce_scatter", tensor, op, ("sum", "mean"))
    if not x.shape:
        raise error(ValueError, "reduce_scatter", "a single number has no rows to divide")
    total = _exchanges.reduce_scatter(x) if size() > 1 else x
    return _result(total / size() if op == "mean" else total, dtype)


def all_gather(tensor: Any) -> Tensor:
    """The ranks' tensors, joined along the first axis. A single number counts as one row.

    Outside `jit`, ranks may bring different numbers of rows.
    """
    x = as_node("all_gather", tensor)
    rows = reshape(x, x.shape or (1,))
    return _result(_exchanges.all_gather(rows) if size() > 1 else rows, x.dtype)


def broadcast(tensor: Any, src: int = 0) -> Tensor:
    """The tensor of rank `src`. The other ranks give one of the same shape and dtype."""
    x, source = as_node("broadcast", tensor), as_int("broadcast", src, "src")
    if not 0 <= source < size():
        raise error(ValueError, "broadcast", f"src must be from 0 to {size() - 1}, got {source}")
    return _result(_exchanges.broadcast(x, source) if size() > 1 else x, x.dtype)


def global_mean(tensor: Any) -> Tensor:
    """The mean of all elements on all ranks, which may have different numbers of them, or none."""
    x = as_tensor("global_mean", tensor)
    total = fs.sum(x, dtype=computed_in(x.dtype) if x.dtype in INEXACT else None)
    total = total.to(fs.complex128 if x.dtype in COMPLEXES else fs.float64)
    total, count = all_reduce(fs.stack([total, fs.full_like(total, x.size)]))
    return (total / count).to(x.dtype if x.dtype in INEXACT else float32)


def _reducible(name: str, tensor: Any, op: str, choices: tuple[str, ...]) -> tuple[Node, Any]:
    """The operand in the dtype to reduce in, and the dtype of the result."""
    if not isinstance(op, str) or op not in choices:
        raise error(ValueError, name, f"op must be one of {', '.join(choices)}; got {op!r}")
    x = as_node(name, tensor)
    dtype = x.dtype
    if op in ("max", "min") and dtype in COMPLEXES:
        raise error(TypeError, name, f"complex numbers have no {op}, got {dtype}")
    if op == "mean" and dtype not in INEXACT:
        dtype = float32
    elif op == "sum" and dtype is bool_:
        dtype = int64
    return cast(x, computed_in(dtype)), dtype


def _result(node: Node, dtype: Any) -> Tensor:
    return wrap(identity(cast(node, dtype)))
