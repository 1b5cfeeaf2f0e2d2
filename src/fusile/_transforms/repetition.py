"""The primitive behind `while_loop`: a body that runs again for as long as it says so.

Its carries are the user's, then the number of turns so far, then a flag that is 1 to go on.
"""

from collections.abc import Sequence
from typing import Any

from fusile._base.dtypes import INEXACT, bool_, int64
from fusile._base.errors import TraceError, error
from fusile._graph.batching import batch_all, example
from fusile._graph.elementwise import cast, where
from fusile._graph.movement import batch_size, expand, reshape
from fusile._graph.node import SYMBOLIC, Kind, Node, Primitive, mode
from fusile._graph.reductions import MAX
from fusile._graph.sources import bundle, literal, placeholder, results, several
from fusile._graph.template import Template
from fusile._lazy.evaluation import to_number
from fusile._transforms.linearisation import Linearisation
from fusile._transforms.loop import (
    Body,
    Steps,
    body_for,
    looped,
    on_arrays,
    origin_of,
    stand_ins,
    varying_nodes,
)


def close_while(
    initial: Sequence[Node],
    first: Node,
    old: Sequence[Node],
    count: Node,
    new: Sequence[Node],
    later: Node,
    batched: tuple[Body, Sequence[Node], Sequence[bool]] | None = None,
) -> list[Node]:
    """The last carries of a loop whose body leads from `old` and `count` to `new` and `later`.

    `first` says whether it takes a first turn, and `later` whether it takes another.
    `batched` has the body, inputs and marks of the loop that `vmap` makes it from, if any.
    """
    carries, outputs = [*old, count, placeholder((), int64)], [*new, count + 1, cast(later, int64)]
    varying, is_inside = varying_nodes(carries, outputs, None)
    origin = origin_of(*batched, varying) if batched else None
    fixed = origin.body.split(batched[1])[2] if batched and origin else []
    graph = Template(carries + fixed, outputs, is_inside)
    fixed += graph.captured
    steps = Steps(0, may_stop=True)
    body = body_for(graph, carries + fixed, (len(carries), 0), steps, None, varying, origin)
    inputs = [*initial, literal(0, int64), cast(first, int64), *fixed]
    return results(several(WHILE, inputs, [(x.shape, x.dtype) for x in carries], body))[:-2]


def _pullback(g: dict[int, Node], node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    """Once it is known how many turns the loop took, it is a scan of that length."""
    body, turns = node.attrs[1], results(node)[node.attrs[1].carries - 2]
    places, seeded = [k for k, x in enumerate(inputs) if wanted[k] and x.dtype in INEXACT], list(g)

    def gradients(count: int, operands: Sequence[Node]) -> list[Node]:
        given, seeds = operands[: -len(seeded)], dict(zip(seeded, operands[-len(seeded) :]))

        def forward(variables: list[Node]) -> list[Node]:
            replaced = dict(zip(places, variables))
            initial, _, constants = body.split([replaced.get(k, x) for k, x in enumerate(given)])
            return looped(lambda state, _: body.graph([*state, *constants]), initial, Steps(count))

        linear = Linearisation(forward, [given[k] for k in places])
        return linear.pull([seeds.get(k) for k in range(body.carries)])

    if not turns.flags & SYMBOLIC:
        parts = gradients(to_number(turns), [*inputs, *g.values()])
    elif hasattr(mode.trace, "deferred"):  # a bridge's trace, which can wait for the number
        types = [(inputs[k].shape, inputs[k].dtype) for k in places]
        parts = mode.trace.deferred(turns, gradients, [*inputs, *g.values()], types)
    else:
        message = (
            "its gradient needs the number of turns, which is not known inside vmap, scan or cond; "
            "take the gradient outside them"
        )
        raise error(TraceError, "while_loop", message)
    found = dict(zip(places, parts))
    return [found.get(k) for k in range(len(inputs))]


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    """It goes on while any example does. The others keep their values."""
    body, size, owner = node.attrs[1], batch_size(inputs, batched), object()
    initial, _, constants = body.split(list(zip(inputs, batched)))
    start = [x if marked else expand(x, (size, *x.shape)) for x, marked in initial]
    carries = stand_ins(start)
    old = [example(x, owner) for x in carries]
    is_active = cast(old[-1], bool_)
    # One that has ended repeats its first turn, since a turn too many might fail or overflow.
    given = [where(is_active, x, example(first, owner)) for x, first in zip(old, start)]
    given += [example(x, owner) if marked else x for x, marked in constants]
    kept = [where(is_active, *pair) for pair in zip(body.graph(given), old)]
    new, count = batch_all(kept, owner, size), placeholder((), int64)
    first, later = _any(start[-1]), _any(new[-1])
    return bundle(close_while(start, first, carries, count, new, later, (body, inputs, batched)))


def _any(flags: Node) -> Node:
    return reshape(MAX(flags, [0]), ()) if flags.size else literal(0, int64)


WHILE = Primitive("while_loop", Kind.HOST, on_arrays, _pullback, _batch)
WHILE.close = close_while  # type: ignore[attr-defined]  # for `_graph/variates.py`
WHILE.in_place = lambda node, *places: node.attrs[1].run_while(*places)
