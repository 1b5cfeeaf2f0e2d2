"""A symbol as a table or as a drawing."""

import importlib
import json
import math
from typing import Any, NamedTuple

_LEARNED = ("_weight", "_bias", "_gamma", "_beta", "_parameters", "_alpha")
_WEIGHTS = (*_LEARNED, "_mean", "_var")


class _Node(NamedTuple):
    name: str
    op: str
    inputs: list["_Node"]
    shape: tuple[int, ...]

    def has_ending(self, endings: tuple[str, ...]) -> bool:
        return self.op == "null" and self.name.endswith(endings)

    @property
    def size(self) -> str:
        """That of one sample."""
        return "x".join(map(str, self.shape[1:]))


def _nodes(symbol: Any, shape: Any) -> list[_Node]:
    inner, nodes = symbol.get_internals(), list[_Node]()
    shapes = dict(zip(inner.list_outputs(), inner.infer_shape(**shape)[1])) if shape else {}
    for x in json.loads(symbol.tojson())["nodes"]:
        known = [
            shapes[k] for end in ("", "_output", "_output0") if (k := x["name"] + end) in shapes
        ]
        inputs = [nodes[source[0]] for source in x["inputs"]]
        nodes.append(_Node(x["name"], x["op"], inputs, known[0] if known else ()))
    return nodes


def print_summary(
    symbol: Any, shape: Any = None, line_length: int = 120, positions: Any = (0.44, 0.64, 0.74, 1.0)
) -> None:
    ends = [int(x * line_length) if positions[-1] <= 1 else x for x in positions]

    def show(*fields: Any) -> None:
        columns = zip(fields, [0, *ends], ends)
        print("".join(f"{field} ".ljust(end - start) for field, start, end in columns).rstrip())

    show("Layer (type)", "Output Shape", "Param #", "Previous Layer")
    print("=" * line_length)
    counts: dict[str, int] = {}
    for node in _nodes(symbol, shape):
        if not node.has_ending(_WEIGHTS):
            own = {x.name: math.prod(x.shape or [0]) for x in node.inputs if x.has_ending(_LEARNED)}
            before = ", ".join(x.name for x in node.inputs if not x.has_ending(_WEIGHTS))
            show(f"{node.name}({node.op})", node.size, sum(own.values()), before)
            counts |= own
    print("=" * line_length)
    print(f"Total params: {sum(counts.values())}")


def plot_network(
    symbol: Any,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Any = None,
    dtype: Any = None,
    node_attrs: Any = None,
    hide_weights: bool = True,
) -> Any:
    """It needs the graphviz package, as the original does."""
    graph = importlib.import_module("graphviz").Digraph(name=title, format=save_format)
    shown = [x for x in _nodes(symbol, shape) if not (hide_weights and x.has_ending(_WEIGHTS))]
    keys = {id(node): str(k) for k, node in enumerate(shown)}
    for node in shown:
        label, outline = (node.name, "oval") if node.op == "null" else (node.op, "box")
        graph.node(keys[id(node)], label, **{"shape": outline, **(node_attrs or {})})
        for source in node.inputs:
            if id(source) in keys:
                graph.edge(keys[id(source)], keys[id(node)], source.size)
    return graph
