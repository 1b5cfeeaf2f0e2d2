"""Keeps out of the file what the model does not use: a slice of a data set is not the data set.

What is computed from stored tensors alone, and is smaller than they are, is stored in their place.
A slice that depends on a free size cannot be, so its tensor is cut down to what any size reads.
"""

import bisect
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile._graph.indexing import WINDOW
from fusile._graph.node import SYMBOLIC, Kind, Node, changed_mode, topological
from fusile._io.onnx.builder import Constant, flattened, is_number, needed_for, number_in, pruned
from fusile._io.onnx.lowering import Lowered
from fusile._lazy.evaluation import to_array


def trimmed(graph: Lowered) -> Lowered:
    folded = dict(_shrunken(graph))
    needed = needed_for(graph.steps, graph.outputs, folded)
    for name in _covering(graph, [x for name, x in folded.items() if name in needed]):
        del folded[name]
    needed = needed_for(graph.steps, graph.outputs, folded)
    constants = dict(graph.constants)
    for name in needed.intersection(folded):
        if not (value := _bound(folded[name], graph)).flags & SYMBOLIC:
            constants[name] = Constant(to_array(value), graph.sites[name])
    for name, ends in _reach(graph).items():
        if (x := constants.get(name)) and not x.label:
            constants[name] = x._replace(array=_cropped(x.array, ends))
    steps, needed = pruned(graph.steps, graph.outputs, constants)
    return graph._replace(
        steps=steps, constants={k: x for k, x in constants.items() if k in needed}
    )


def _reach(graph: Lowered) -> dict[str, Any]:
    """For each axis of each weight, the first position that is read and one past the last."""
    weights, reach = {graph.names[x] for x in graph.weights}, dict[str, Any]()
    reads = [(x, source) for x in graph.names if x.op.kind is not Kind.ALIAS for source in x.inputs]
    for node, source in [*reads, *[(x, x) for x in graph.outputs.values()]]:
        if type(name := graph.names.get(source)) is str and name in weights and source.ndim:
            ends = [[0, n] for n in source.shape]
            is_window = node is not source and _is_window(node)
            for (axis, step), start in zip(node.attrs, node.inputs[1:]) if is_window else ():
                first = number_in(start)
                low, high = [first, first + (node.shape[axis] - 1) * step][:: 1 if step > 0 else -1]
                ends[axis] = [
                    -_ceiling(-low, -ends[axis][1], 0),
                    _ceiling(high + 1, 0, ends[axis][1]),
                ]
            both = np.concatenate([ends, reach.get(name, ends)], axis=1)
            reach[name] = np.stack([both.min(1), both.max(1)], axis=1)
    return reach


def _ceiling(size: Any, low: int, high: int) -> int:
    """The least number from `low` that the size provably never exceeds, or else `high`."""

    def is_ceiling(n: int) -> bool:
        return n >= size if type(size) is int else size.symbols.proves(n - size)

    return low + bisect.bisect_left(range(low, high), True, key=is_ceiling)


def _is_window(node: Node) -> bool:
    return node.op is WINDOW and all(map(is_number, node.inputs[1:]))


def _cropped(array: Any, ends: Any) -> Any:
    """Positions stay as they are, so what comes before the part becomes zeros."""
    part = array[tuple(slice(*pair) for pair in ends)]
    return array if part.shape == array.shape else np.pad(part, [(first, 0) for first, _ in ends])


def _ranges(node: Node) -> list[range] | None:
    """What a window of fixed size reads along each axis, if its starts are numbers."""
    if not _is_window(node):
        return None
    ranges = list(map(range, node.shape))
    for (axis, step), start in zip(node.attrs, node.inputs[1:]):
        first = int(number_in(start))
        ranges[axis] = range(first, first + node.shape[axis] * step, step)
    return ranges


def _shrunken(graph: Lowered) -> Iterator[tuple[str, Node]]:
    """The values that depend on no input, and are smaller than a stored tensor behind them."""
    nodes = {name: x for x, name in graph.names.items() if type(name) is str}
    largest = {
        name: x.array.size if name in nodes else 0  # the others are shapes and the like
        for name, x in graph.constants.items()
    }
    for step in flattened(graph.steps):
        has_body = step.op_type in ("Scan", "If", "Loop")
        if not has_body and all(name in largest for name in step.input if name):
            for name in step.output:
                largest[name] = max(largest.get(x, 0) for x in step.input)
                if name in nodes and nodes[name].size < largest[name]:
                    yield name, nodes[name]


def _covering(graph: Lowered, nodes: list[Node]) -> list[str]:
    """The names of the windows that between them read all of a tensor, which may as well stay."""
    is_read: dict[str, Any] = {}
    windows = [(x, graph.names[x.inputs[0]]) for x in nodes if x.inputs and _ranges(x)]
    windows = [(x, source) for x, source in windows if source in graph.constants]
    for x, source in windows:
        key = [slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in _ranges(x) or ()]
        is_read.setdefault(source, np.zeros(x.inputs[0].shape, bool))[tuple(key)] = True
    whole = {source for source, mask in is_read.items() if mask.all()}
    return [graph.names[x] for x, source in windows if source in whole]


def _bound(root: Node, graph: Lowered) -> Node:
    """The same computation, on the weights in place of their stand-ins."""
    bound = dict(graph.weights)
    with changed_mode(recording=SYMBOLIC):
        for node in topological([root], lambda x: () if x in bound else x.inputs):
            if node not in bound:
                is_open = node.flags & SYMBOLIC and node.inputs
                bound[node] = (
                    node.with_inputs(map(bound.__getitem__, node.inputs)) if is_open else node
                )
    return bound[root]
