"""The history of some variables, in Graphviz's DOT language."""

from collections.abc import Sequence
from typing import Any

from fusile.compat._common.arguments import listed
from fusile.compat.chainer._history import VariableNode, behind

_VARIABLE_STYLE = {"shape": "octagon", "fillcolor": "#E0E0E0", "style": "filled"}
_FUNCTION_STYLE = {"shape": "record", "fillcolor": "#6495ED", "style": "filled"}


class ComputationalGraph:
    def __init__(
        self,
        nodes: Sequence[Any],
        edges: Sequence[tuple[Any, Any]],
        variable_style: Any = "default",
        function_style: Any = "default",
        rankdir: str = "TB",
        remove_variable: bool = False,
        show_name: bool = True,
    ) -> None:
        if rankdir not in ("TB", "BT", "LR", "RL"):
            raise ValueError(f"rankdir must be TB, BT, LR or RL, got {rankdir!r}")
        if remove_variable:
            nodes = [x for x in nodes if not isinstance(x, VariableNode)]
            edges = [(a.creator_node, b) for a, b in edges if getattr(a, "creator_node", None)]
        self.nodes, self.edges, self.rankdir, self.show_name = nodes, edges, rankdir, show_name
        self.variable_style = _VARIABLE_STYLE if variable_style == "default" else variable_style
        self.function_style = _FUNCTION_STYLE if function_style == "default" else function_style

    def _declaration(self, node: Any) -> str:
        if isinstance(node, VariableNode):
            name = f"{node.name}: " if self.show_name and node.name else ""
            style = {"label": name + node.label, "shape": "oval", **(self.variable_style or {})}
        else:
            style = {"label": node.label, "shape": "box", **(self.function_style or {})}
        quoted = {key: str(value).replace('"', '\\"') for key, value in style.items()}
        return (
            f"{id(node)} [" + ",".join(f'{key}="{value}"' for key, value in quoted.items()) + "];"
        )

    def dump(self, format: str = "dot") -> str:
        if format != "dot":
            raise NotImplementedError(f"the only format is 'dot', got {format!r}")
        lines = [
            *map(self._declaration, self.nodes),
            *[f"{id(a)} -> {id(b)};" for a, b in self.edges],
        ]
        return f"digraph graphname{{rankdir={self.rankdir};{''.join(lines)}}}"


def build_computational_graph(
    outputs: Any, remove_split: bool = True, *styles: Any, **options: Any
) -> ComputationalGraph:
    variables = list(behind(listed(outputs)))
    made = [(x.creator_node, x) for x in variables if x.creator_node is not None]
    calls = list(dict.fromkeys(call for call, _ in made))
    used = [(x, call) for call in calls for x in dict.fromkeys(call.inputs)]
    return ComputationalGraph(variables + calls, made + used, *styles, **options)
