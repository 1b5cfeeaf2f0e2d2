"""`scan` and `associative_scan`: a function applied along an axis, each step on the one before."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from fusile._base.errors import error
from fusile._graph.indexing import concat, flip, narrow
from fusile._graph.movement import reshape
from fusile._graph.node import Node
from fusile._tensor.checks import check
from fusile._tensor.examples import Examples
from fusile._tensor.live import distinct
from fusile._tensor.operands import as_axis, as_node, as_size
from fusile._tensor.storage import hold, read, wrap
from fusile._tensor.tracing import follow
from fusile._transforms import trees
from fusile._transforms.carries import Carries, Crossing
from fusile._transforms.host_random import without_host_draws
from fusile._transforms.loop import Steps, close_loop


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Repeat `carry, y = function(carry, x)` along the first axis of `xs`.

    Returns the last carry and the stacked `y`. Each may be a nest of tensors, and `xs` or `y` may
    be None. The function is traced, as under `vmap`, and the carry must keep its shapes and dtypes.
    """
    return scan_as("scan", function, init, xs, length, reverse)


def scan_as(
    op: str, function: Any, init: Any, xs: Any, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`scan`, with errors that name `op`."""
    leaves, xs_layout = trees.flatten(xs)
    carries, arrays = Carries(op, init), [as_node(op, x) for x in leaves]
    scope = Examples(op, _length(arrays, length))

    def step(carry: Any) -> tuple[Any, tuple[list[Node], trees.Layout]]:
        x = trees.unflatten(xs_layout, [hold(scope.pick(array)) for array in arrays])
        with without_host_draws(op, function):
            result = follow(function)(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise error(TypeError, op, "the function must return a pair, (carry, y)")
        ys, layout = trees.flatten(result[1])
        return result[0], ([as_node(op, y) for y in ys], layout)

    ys, y_layout = carries.trace(scope, step)
    stacked, steps = Crossing(ys), Steps(scope.size, bool(reverse))
    loop, entries = functools.partial(close_loop, owner=scope, steps=steps), stacked.parted(ys)
    found = loop(carries.start, carries.old, carries.new + entries)
    if scope.checks:
        check(*found)
    last = carries.nest(parts := iter(carries.twins(entries, found, loop)))
    return last, trees.unflatten(y_layout, map(wrap, stacked.joined(parts)))


def _length(arrays: Sequence[Node], length: Any) -> int:
    if not all(x.shape for x in arrays):
        raise error(ValueError, "scan", "xs needs an axis to walk along, got a tensor of rank 0")
    stated = [] if length is None else [as_size("scan", length, "length")]
    lengths = distinct(stated + [x.shape[0] for x in arrays])
    if len(lengths) != 1 or lengths[0] < 0:
        raise error(ValueError, "scan", f"xs and length must give one length, got {lengths}")
    return lengths[0]


def associative_scan(
    function: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """Each entry along `axis` combined with all before it, by `function(earlier, later)`.

    The function must be associative, and is given many entries at once along that axis. `elems`
    may be a nest of tensors. It takes about `2 * log2(length)` calls, and twice the work of `scan`.
    """
    op, (leaves, layout) = "associative_scan", trees.flatten(elems)
    arrays = [as_node(op, x) for x in leaves]
    axes = [as_axis(op, axis, x.ndim) for x in arrays]
    if len(lengths := distinct(x.shape[a] for x, a in zip(arrays, axes))) != 1:
        raise error(ValueError, op, f"the tensors must have one length, got {sorted(lengths)}")

    def part(nodes: list[Node], start: int, count: int, step: int = 2) -> list[Node]:
        return [narrow(x, a, start, count, step) for x, a in zip(nodes, axes)]

    def combined(earlier: list[Node], later: list[Node]) -> list[Node]:
        pair = [trees.unflatten(layout, map(wrap, nodes)) for nodes in (earlier, later)]
        found = trees.flatten_like(op, "the result", follow(function)(*pair), layout)
        nodes = [as_node(op, x) for x in found]
        for x, like in zip(nodes, later):
            if (x.shape, x.dtype) != (like.shape, like.dtype):
                kinds = [f"{y.dtype}{list(y.shape)}" for y in (like, x)]
                raise error(TypeError, op, "entries of {} became {}".format(*kinds))
        return nodes

    def running(nodes: list[Node], length: int) -> list[Node]:
        """Pairs are scanned first, which gives the odd places. Each even one is a step further."""
        if length < 2:
            return nodes
        pairs, later = length // 2, (length - 1) // 2
        odd = running(combined(part(nodes, 0, pairs), part(nodes, 1, pairs)), pairs)
        even = part(nodes, 0, 1)
        if later:
            rest = combined(part(odd, 0, later, 1), part(nodes, 2, later))
            even = [concat(both, a) for *both, a in zip(even, rest, axes)]
        return [read(wrap(_interleaved(*both))) for both in zip(even, odd, axes)]

    def oriented(nodes: list[Node]) -> list[Node]:
        return list(map(flip, nodes, axes)) if reverse else nodes

    return trees.unflatten(layout, map(wrap, oriented(running(oriented(arrays), lengths.pop()))))


def _interleaved(even: Node, odd: Node, axis: int) -> Node:
    """`even` has as many entries along the axis as `odd`, or one more."""
    before, (pairs, *after) = odd.shape[:axis], odd.shape[axis:]
    both = [reshape(narrow(x, axis, 0, pairs), (*before, pairs, 1, *after)) for x in (even, odd)]
    paired = reshape(concat(both, axis + 1), (*before, 2 * pairs, *after))
    if even.shape[axis] == pairs:
        return paired
    return concat([paired, narrow(even, axis, pairs, 1)], axis)
