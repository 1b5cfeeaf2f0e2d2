"""`scan`: a loop whose body is traced and compiled once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusile._base.errors import error
from fusile._graph.detours import bypass
from fusile._graph.movement import expand
from fusile._graph.node import EXPONENTIAL, Node, mode
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.keepsakes import joined
from fusile._graph.stabilise.traits import BY_MATMUL, BY_PRODUCT, traits_of
from fusile._tensor.checks import check
from fusile._tensor.examples import Examples
from fusile._tensor.operands import as_int, as_node, fitted, number_kind
from fusile._tensor.storage import hold, wrap
from fusile._tensor.tracing import follow
from fusile._transforms import trees
from fusile._transforms.host_random import without_host_draws
from fusile._transforms.loop import close_loop, stand_ins


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Repeat `carry, y = function(carry, x)` along the first axis of `xs`.

    Returns the last carry and the stacked `y`. Each may be a nest of tensors, and `xs` or `y` may
    be None. The function is traced, as under `jit`, and the carry must keep its shapes and dtypes.
    """
    given, layout = trees.flatten(init)
    leaves, xs_layout = trees.flatten(xs)
    initial, arrays = ([as_node("scan", x) for x in items] for items in (given, leaves))
    scope = Examples("scan", _length(arrays, length))

    def step(carries: list[Node]) -> tuple[list[Node], list[Node], trees.Layout]:
        with scope.inside(), without_host_draws("scan", function):
            x = trees.unflatten(xs_layout, [hold(scope.pick(array)) for array in arrays])
            result = follow(function)(trees.unflatten(layout, map(hold, carries)), x)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise error(TypeError, "scan", "the function must return a pair, (carry, y)")
            new = trees.flatten_like("scan", "the new carry", result[0], layout)
            ys, y_layout = trees.flatten(result[1])
            return [as_node("scan", x) for x in new], [as_node("scan", y) for y in ys], y_layout

    # An exponential crosses from step to step as its two parts, which takes another trace. So does
    # a Python number that turns out to stand for another dtype or shape.
    models: list[Node | None] = [x if _is_worth_parting(x) else None for x in initial]
    adaptable = [number_kind(x) is not None for x in given]
    while True:
        start = _parted(initial, models)
        carries = stand_ins(start)
        new, ys, y_layout = step(_joined(carries, models))
        is_settled = True
        for k, (before, after) in enumerate(zip(initial, new)):
            if (before.shape, before.dtype) != (after.shape, after.dtype):
                if not adaptable[k]:
                    kinds = [f"{x.dtype}{list(x.shape)}" for x in (before, after)]
                    raise error(TypeError, "scan", "a carry of {} became {}".format(*kinds))
                initial[k] = fitted("scan", as_node("scan", given[k], after.dtype), *_type(after))
                adaptable[k] = is_settled = False
            elif models[k] is None and _is_worth_parting(after):
                models[k], is_settled = after, False
        if is_settled:
            break
    bypass([x for x, model in zip(initial, models) if model and traits_of(x)])
    models += [y if _is_worth_parting(y) else None for y in ys]
    steps = range(scope.size)[:: -1 if reverse else 1]
    parts = close_loop(start, carries, _parted(new + ys, models), scope, steps)
    if scope.checks:
        check(*parts)
    tensors = map(wrap, _joined(parts, models))
    return trees.unflatten(layout, tensors), trees.unflatten(y_layout, tensors)


def _type(node: Node) -> tuple[tuple[int, ...], Any]:
    return node.shape, node.dtype


def _length(arrays: Sequence[Node], length: Any) -> int:
    if not all(x.shape for x in arrays):
        raise error(ValueError, "scan", "xs needs an axis to walk along, got a tensor of rank 0")
    stated = [] if length is None else [as_int("scan", length, "length")]
    lengths = list(dict.fromkeys(stated + [x.shape[0] for x in arrays]))
    if len(lengths) != 1 or lengths[0] < 0:
        raise error(ValueError, "scan", f"xs and length must give one length, got {lengths}")
    return lengths[0]


def _is_worth_parting(node: Node) -> bool:
    traits = traits_of(node) if mode.recording & EXPONENTIAL else None
    if traits is None or traits.bounded:
        return traits is not None and traits.is_concentrated
    return traits.dilution <= BY_PRODUCT + BY_MATMUL  # one step of a chain that begins plain


def _parted(nodes: Sequence[Node], models: Sequence[Node | None]) -> list[Node]:
    """Each node that has a model becomes its s and its m."""
    return [
        expand(part, x.shape)
        for x, model in zip(nodes, models)
        for part in (form_of(x).both() if model else [x])
    ]


def _joined(parts: Sequence[Node], models: Sequence[Node | None]) -> list[Node]:
    each: Iterator[Node] = iter(parts)
    return [joined(next(each), next(each), model) if model else next(each) for model in models]
