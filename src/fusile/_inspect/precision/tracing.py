"""The graph of one call and of its gradients, with a line of the user's for each node."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._base.dtypes import INEXACT
from fusile._base.errors import Site, TraceError, error
from fusile._graph.autodiff import backpropagate, record
from fusile._graph.elementwise import ADD, SHIELD
from fusile._graph.node import SPENT, SYMBOLIC, TRACKED, Kind, Node, changed_mode, topological
from fusile._graph.sources import PLACEHOLDER, identity, is_leaf
from fusile._inspect.precision.widening import OP
from fusile._lazy.evaluation import from_array, to_array
from fusile._tensor.functions.creation import asarray
from fusile._tensor.storage import read, repoint
from fusile._tensor.tensor import Tensor
from fusile._transforms import trees
from fusile._transforms.jit.inputs import Untraceable, with_saved_forms
from fusile._transforms.jit.trace import Trace

# Computes nodes, given an array for each placeholder behind them.
Evaluate = Callable[[dict[Node, Any], Sequence[Node]], Sequence[Any]]


class Call(NamedTuple):
    """`results` and `gradients` are by the names that the report gives them."""

    inputs: dict[Node, Any]  # the array for each placeholder
    results: dict[str, Node]
    gradients: dict[str, Node]
    checks: list[Node]  # what may fail on its data


def traced(function: Any, args: Any, kwargs: Any, evaluate: Evaluate) -> Call:
    """Trace a call, as `jit` does, and differentiate it. Nothing outside changes."""
    args, kwargs = trees.map_leaves(_as_input, (args, kwargs))
    given = {f"argument {k}": x for k, x in enumerate(args)} | kwargs
    tensors = [pair for name, tree in given.items() for pair in _named(name, tree)]
    try:
        with changed_mode(needs_lines=True), (trace := _Trace(function, args, kwargs, evaluate)):
            for _, x in tensors:  # so that the function may write to it, though it is a leaf
                repoint(x, identity(read(x)))
            results = {name: read(x) for name, x in _named("the result", trace.run())}
            results = {name: x for name, x in results.items() if x.dtype in INEXACT}
            if not results:
                raise error(TypeError, OP, "the function must return a tensor of floats")
            found, names = _gradients([*results.values()]), {id(x): name for name, x in tensors}
            gradients = {
                f"the gradient for {names.get(id(x.real)) or _own_name(x.label)}": found[x.first]
                for x in trace.sources
                if x.first in found
            }
            return Call(trace.inputs(), results, gradients, trace.checks)
    except TraceError as problem:
        problem.add_note("check_precision traces the function, as jit does")
        raise
    except Untraceable as reason:
        raise error(TraceError, OP, f"the function cannot be traced: {reason}") from None


def _as_input(leaf: Any) -> Any:
    """An array or a tensor as a tensor of its own, which has a gradient if it can."""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "OSUMm":
        leaf = asarray(leaf)
    if not isinstance(leaf, Tensor):
        return leaf
    if leaf.is_leaf and leaf.requires_grad:  # the function may also reach it by another name
        return leaf
    return leaf.detach().clone().requires_grad_(leaf.dtype in INEXACT)


def _own_name(label: str) -> str:
    """A parameter of a module that is itself the function has the name that the module gives it."""
    return label.removeprefix("the function.")


def _named(name: str, tree: Any) -> list[tuple[str, Tensor]]:
    """The tensors in a tree, each with a name such as `the result[0]`."""

    def paths(layout: trees.Layout) -> Iterator[str]:
        if layout is None:
            yield ""
            return
        for key, child in zip(layout[1] or range(len(layout[2])), layout[2]):
            yield from (f"[{key!r}]{rest}" for rest in paths(child))

    leaves, layout = trees.flatten(tree)
    return [(name + path, x) for path, x in zip(paths(layout), leaves) if isinstance(x, Tensor)]


class _Trace(Trace):
    def __init__(self, function: Any, args: Any, kwargs: Any, evaluate: Evaluate) -> None:
        super().__init__(function, args, kwargs)
        self._evaluate = evaluate

    def inputs(self) -> dict[Node, Any]:
        """The array that each placeholder stands for."""
        pairs: list[tuple[Node, Node]] = []
        with changed_mode(trace=None):
            for x in self.sources:
                first = x.first.inputs[0] if is_leaf(x.first) else x.first
                pairs += zip(with_saved_forms([first]), with_saved_forms([read(x.real)]))
            return {stand_in: to_array(node) for stand_in, node in pairs}

    def deferred(
        self, turns: Node, gradients: Callable[..., list[Node]], operands: list[Node], types: Any
    ) -> list[Node]:
        """The gradient of a `while_loop` asks for this, as it needs the number of turns."""
        inputs = self.inputs()
        if any(x.op is PLACEHOLDER and x not in inputs for x in in_order([turns])):
            message = "the number of turns is not known inside scan or cond, so it has no gradient"
            raise error(TraceError, "while_loop", message, turns.inputs[0].site)
        return gradients(int(self._evaluate(inputs, [turns])[0]), operands)


def _gradients(results: list[Node]) -> dict[Node, Node]:
    """The cotangent of each leaf, for fixed weights on the results that have no pattern."""
    for node, site in sites_of(in_order(results), None).items():
        if node.flags & SYMBOLIC:  # a gradient takes its line from its forward node
            node.site = site
    forward, random = set(topological(results, lambda x: x.inputs)), np.random.default_rng(0)
    with changed_mode(recording=SYMBOLIC):
        seeds = [
            from_array(random.uniform(1, 2, x.shape).astype(x.dtype), x.dtype) for x in results
        ]
        found = backpropagate(record(results, TRACKED | SPENT), results, seeds, is_leaf)
    for node in in_order([*found.values()], forward):
        if node not in forward and node.site and node.flags & SYMBOLIC:  # of a user's own rule
            node.site = *node.site[:2], True
    return found


def sources_of(node: Node) -> Sequence[Node]:
    """The nodes from which its value is computed."""
    if node.buffer is not None:
        return ()
    return node.inputs[:1] if node.op.kind is Kind.ALIAS else node.inputs


def in_order(outputs: Sequence[Node], given: Container[Node] = ()) -> list[Node]:
    return topological(outputs, lambda x: () if x in given else sources_of(x))


def sites_of(order: Sequence[Node], default: Site | None) -> dict[Node, Site | None]:
    """The user's line for each node. One inside an op takes that of its first reader.

    A sum of cotangents is nobody's line. It takes that of the last use of the value, such as the
    division in `sin(x) / x`.
    """
    sites = {node: node.site for node in order}
    for node in order:
        if node.op is ADD or node.op is SHIELD:
            terms = [sites.get(x) for x in node.inputs[node.op is SHIELD :]]
            if terms and all(site and site[2:] for site in terms):
                sites[node] = terms[0]
    inherited: dict[Node, Site | None] = {}
    for node in reversed(order):
        if site := sites[node] or inherited.get(node):
            sites[node] = site
            inherited |= dict.fromkeys(sources_of(node), site)
    for node in order:
        behind = filter(None, map(sites.get, sources_of(node)))
        sites[node] = sites[node] or next(behind, default)
    return sites
