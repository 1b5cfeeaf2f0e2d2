"""Symbol files. They are written as 1.9.1 does, and read in the layouts of all releases."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet._operators import OPERATORS
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.symbol._graph import Node, Output, ordered

_VERSION = 10901


def written(heads: Sequence[Output]) -> str:
    nodes = ordered(heads)
    numbers = {node: k for k, node in enumerate(nodes)}

    def described(node: Node) -> dict[str, Any]:
        attrs, states = dict(node.attrs), node.states()
        if node.operator and node.operator.is_variadic and node.operator.name != "Custom":
            attrs.setdefault("num_args", str(len(node.inputs)))
        return {
            "op": node.operator.name if node.operator else "null",
            "name": node.name,
            **({"attrs": dict(sorted(attrs.items()))} if attrs else {}),
            "inputs": [[numbers[x], k, int((x, k) in states)] for x, k in node.inputs],
        }

    rest = {
        "arg_nodes": [numbers[x] for x in nodes if x.operator is None],
        "node_row_ptr": [0, *itertools.accumulate(x.count for x in nodes)],
        "heads": [[numbers[x], k, 0] for x, k in heads],
        "attrs": {"mxnet_version": ["int", _VERSION]},
    }
    lines = ",\n".join(f"    {_text(described(node))}" for node in nodes)
    fields = "".join(f',\n  "{key}": {_text(value)}' for key, value in rest.items())
    return f'{{\n  "nodes": [\n{lines}\n  ]{fields}\n}}'


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)  # the original reads no \u escapes


def read(text: str | bytes, source: str) -> list[Output]:
    try:
        graph = json.loads(text.lstrip("\ufeff") if isinstance(text, str) else text)
        nodes: list[Node] = []
        for entry in _field(graph, "nodes", list):
            nodes.append(_node(entry, nodes))
        return [_output(x, nodes) for x in _field(graph, "heads", list)]
    except (ValueError, RecursionError, MXNetError) as cause:
        raise MXNetError(f"cannot read {source} as a symbol: {cause}") from None


def _field(entry: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(entry, dict) or not isinstance(value := entry.get(key, default), kind):
        raise ValueError(f"expected an object whose {key!r} is a {kind.__name__}")
    return value


def _output(entry: Any, nodes: list[Node]) -> Output:
    match entry:
        case [int(number), int(k), *_] if 0 <= number < len(nodes) and 0 <= k < nodes[number].count:
            return nodes[number], k
    raise ValueError(f"{entry!r:.60} is not an output of an earlier node")


def _node(entry: Any, earlier: list[Node]) -> Node:
    name, kind = _field(entry, "name", str), _field(entry, "op", str)
    attrs = _field(entry, "attr", dict, {}) | _field(entry, "attrs", dict, {})
    if "param" in entry:  # then the other attributes are the user's own
        attrs = {k if k.startswith("__") else f"__{k}__": x for k, x in attrs.items()}
        attrs |= _field(entry, "param", dict)
    if not all(isinstance(value, str) for value in attrs.values()):
        raise ValueError(f"the attributes of {name!r} must be strings")
    if kind == "null":
        return Node(name, attrs)
    if kind not in OPERATORS:
        raise ValueError(missing.message(f"mxnet.sym.{kind}"))
    node = Node(name, attrs, OPERATORS[kind])
    node.connect([_output(x, earlier) for x in _field(entry, "inputs", list)], {})
    _pass_hints_on(node)
    return node


def _pass_hints_on(node: Node) -> None:
    """Old files say `weight_lr_mult` of an operator, for `lr_mult` of its weight."""
    assert node.operator
    for role, (x, _) in zip(node.operator.input_names(node.options), node.inputs):
        for hint in ("lr_mult", "wd_mult"):
            if x.operator is None and (key := f"__{role}_{hint}__") in node.attrs:
                x.attrs[f"__{hint}__"] = node.attrs.pop(key)
