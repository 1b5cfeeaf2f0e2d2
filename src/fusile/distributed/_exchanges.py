"""Collectives as ordered host steps of the graph: see `_graph/ordering.py`.

A gradient is that of the sum of every rank's loss, so the gradient of a collective is one too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._backends.memory import Buffer, Host
from fusile._base.dtypes import bool_, computed_in
from fusile._base.errors import TraceError, error, user_site
from fusile._graph.elementwise import EQUAL, cast, is_nan, on_device, where
from fusile._graph.indexing import concat, narrow
from fusile._graph.movement import full, reshape, zeros_like
from fusile._graph.node import EXPONENTIAL, SYMBOLIC, Kind, Node, Primitive, Shape, mode
from fusile._graph.ordering import take_turn
from fusile._graph.sources import detach
from fusile._lazy.evaluation import evaluate
from fusile._tensor.examples import Examples
from fusile.distributed._job import connection, rank, shares, size
from fusile.distributed._transfers import EXTREMES, Transfer


class _Call(NamedTuple):
    op: str
    option: Any  # how to reduce, or the source of a broadcast
    purpose: str  # anything else that the ranks must agree on
    rows: tuple[int, ...] = ()  # each rank's, where they are gathered or scattered
    is_agreed: bool = False


def barrier() -> None:
    _exchange(_Call("barrier", None, ""), full((), False, bool_), ())


def all_reduce(x: Node, how: str = "sum", purpose: str = "") -> Node:
    wide = cast(x, computed_in(x.dtype))
    return cast(_exchange(_Call("all_reduce", how, purpose), wide, x.shape), x.dtype)


def broadcast(x: Node, source: int, purpose: str = "") -> Node:
    return _exchange(_Call("broadcast", source, purpose), x, x.shape)


def all_gather(x: Node, purpose: str = "") -> Node:
    """Under `jit` the result's shape is needed before the other ranks are heard."""
    call = _Call("all_gather", None, purpose, x.shape[:1] * size())
    if mode.trace is None:
        call = call._replace(rows=_agreed(call, x), is_agreed=True)
    return _exchange(call, x, (sum(call.rows), *x.shape[1:]))


def reduce_scatter(x: Node, rows: Sequence[int] = (), purpose: str = "") -> Node:
    rows = tuple(rows or map(len, shares(x.shape[0])))
    call, wide = _Call("reduce_scatter", "sum", purpose, rows), cast(x, computed_in(x.dtype))
    return cast(_exchange(call, wide, (rows[rank()], *x.shape[1:])), x.dtype)


def _exchange(call: _Call, x: Node, shape: Shape) -> Node:
    trace, count = mode.trace, math.prod(shape)
    if isinstance(trace, Examples) or (trace is None and x.flags & SYMBOLIC):
        message = "a collective cannot be used inside vmap, scan, jacobian or hessian"
        raise error(TraceError, call.op, message)
    earlier = [] if trace is None else [on_device(detach(y), x.device) for y in trace.ordered[-1:]]
    # The compiler would drop a node that has no elements.
    node = Node(_EXCHANGE, (x, *earlier), (max(count, 1),), x.dtype, call)
    node.flags, node.site = node.flags & ~EXPONENTIAL, user_site()
    take_turn(node)
    if trace is None:
        evaluate([node])
    else:
        node.flags |= SYMBOLIC
        trace.ordered.append(node)
    return reshape(narrow(node, 0, 0, count), shape)


# Gradients


def _pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> list[Node | None]:
    return [_vjp(g, node, inputs[0]), *[None] * (len(inputs) - 1)]


def _vjp(g: Node, node: Node, x: Node) -> Node:
    call, purpose = node.attrs, f"the gradient of {node.attrs.op}"

    def shaped(flat: Node, shape: Shape = x.shape) -> Node:
        return reshape(narrow(flat, 0, 0, math.prod(shape)), shape)

    if call.op == "all_gather":
        return reduce_scatter(shaped(g, (sum(call.rows), *x.shape[1:])), call.rows, purpose)
    if call.op == "reduce_scatter":
        part = shaped(g, (call.rows[rank()], *x.shape[1:]))
        return _exchange(_Call("all_gather", None, purpose, call.rows), part, x.shape)
    if call.option in EXTREMES:  # ties share the gradient evenly
        is_extreme = EQUAL(x, shaped(node)) | is_nan(x)
        both = [reshape(y, (1, *x.shape)) for y in (shaped(g), cast(is_extreme, x.dtype))]
        totals = all_reduce(concat(both, 0), "sum", purpose)
        total, ties = (reshape(narrow(totals, 0, k, 1), x.shape) for k in (0, 1))
        return where(is_extreme, total / ties, 0)
    total = all_reduce(shaped(g), "sum", purpose)
    if call.op == "broadcast" and call.option != rank():  # a gradient of this must still pass here
        return where(full((), False, bool_), total, zeros_like(x))
    return total


# Running


def _agreed(call: _Call, x: Node) -> tuple[int, ...]:
    is_gather = call.op == "all_gather"
    lengths = ", ".join(map(str, ("any", *x.shape[1:]) if is_gather else x.shape))
    option = "" if call.option is None else f", {call.option!r}"
    details = "()" if call.op == "barrier" else f"({x.dtype}[{lengths}]{option})"
    details += call.purpose and f" for {call.purpose}"
    return tuple(connection(call.op).agree(call.op, details, x.shape[0] if is_gather else 0))


def _in_place(node: Node, memory: Any, inputs: Sequence[int], outputs: Sequence[int]) -> None:
    call, x = node.attrs, node.inputs[0]
    rows = call.rows if call.is_agreed else _agreed(call, x)
    if call.op == "all_gather":
        _check_rows(rows, call.rows)
    if memory is Host:
        _transfer(node, inputs[0], outputs[0])
    elif connection(call.op).takes_gpu_memory and call.option not in EXTREMES:
        memory.wait()
        _transfer(node, inputs[0], outputs[0])
    else:
        given, result = Buffer(x.nbytes), Buffer(node.nbytes)
        memory.download(given.address, inputs[0], x.nbytes)
        _transfer(node, given.address, result.address)
        memory.upload(outputs[0], result.address, node.nbytes)


def _check_rows(found: tuple[int, ...], assumed: tuple[int, ...]) -> None:
    if found != assumed:
        message = (
            f"under jit every rank must bring as many rows, got {list(found)}; pad them, or give "
            "a sharded softmax its max_batch"
        )
        raise error(ValueError, "all_gather", message)


def _on_arrays(node: Node, x: Any, *earlier: Any) -> Any:
    given, result = np.ascontiguousarray(x), np.zeros(node.shape, node.dtype)
    _in_place(node, Host, [given.ctypes.data], [result.ctypes.data])
    return result


def _transfer(node: Node, source: int, target: int) -> None:
    call, x = node.attrs, node.inputs[0]
    transfer = Transfer(connection(call.op), source, target, x.dtype, call.option == "sum")
    counts = [n * math.prod(x.shape[1:]) for n in call.rows]
    if call.op == "all_reduce":
        transfer.all_reduce(x.size, call.option)
    elif call.op == "all_gather":
        transfer.all_gather(counts)
    elif call.op == "reduce_scatter":
        transfer.reduce_scatter(counts)
    elif call.op == "broadcast":
        transfer.broadcast(x.size, call.option)


_EXCHANGE = Primitive(
    "collective", Kind.HOST, _on_arrays, _pullback, in_place=_in_place, is_ordered=True
)
