"""Reverse-mode differentiation. Derivatives are graphs too, so any order works."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from fusile._base.devices import in_use
from fusile._base.errors import error
from fusile._graph.elementwise import SHIELD, SHIELDED, WHERE, on_device
from fusile._graph.movement import expand, sum_to, zeros_like
from fusile._graph.node import WATCH_FLAGS, Kind, Node, Patch, changed_mode, mode, topological
from fusile._graph.ordering import in_turn, turns
from fusile._graph.sources import VARIABLE

# Nodes in order, each with the inputs it had: evaluating a node may make it forget them.
Tape: TypeAlias = list[tuple[Node, tuple[Node, ...]]]

_turn = 0


@contextmanager
def watching() -> Iterator[int]:
    """Gives a flag that marks whatever depends on the variables of one `grad`.

    Flags are used in turn, so that a tensor that outlives a call is not followed by the next.
    """
    global _turn
    _turn = turn = (_turn + 1) % len(WATCH_FLAGS)
    for flag in WATCH_FLAGS[turn:] + WATCH_FLAGS[:turn]:
        if not flag & mode.watching:
            with changed_mode(recording=mode.recording | flag, watching=mode.watching | flag):
                yield flag
            return
    raise error(RecursionError, "grad", f"more than {len(WATCH_FLAGS)} gradients are nested")


def record(outputs: Sequence[Node], flags: int) -> Tape:
    """The history of `outputs` that carries any of `flags`."""

    def marked(node: Node) -> list[Node]:
        return [x for x in node.inputs if x.flags & flags]

    roots = [node for node in outputs if node.flags & flags]
    order = topological(roots, marked)
    if turns and len(ordered := in_turn(order)) > 1:
        order = topological(ordered + roots, marked)
    return [(node, node.inputs) for node in order]


class _Share(NamedTuple):
    """One consumer's part of a cotangent.

    Below a shielded `where`, `origin` is the cotangent that `value` was derived from element by
    element. Where that is zero `value` should be too, though 0 · inf may have made it NaN.
    Carrying the origin along lets a whole run of elementwise rules share one repair.
    """

    value: Node
    origin: Node | None

    def repaired(self) -> Node:
        value, origin = self
        return value if origin is None or origin is value else SHIELD(origin, value)


class _Cotangent:
    """The parts of one node's cotangent."""

    __slots__ = ("by_result", "patches", "shares", "shielded")

    def __init__(self) -> None:
        self.shares: list[_Share] = []
        self.patches: list[Patch] = []
        self.by_result: dict[int, Node] = {}
        self.shielded = False

    def add(self, part: Any, origin: Node | None) -> None:
        self.shielded |= origin is not None
        if isinstance(part, Node):
            self.shares.append(_Share(part, origin))
        elif isinstance(part, dict):
            for k, g in part.items():
                self.by_result[k] = self.by_result[k] + g if k in self.by_result else g
        else:
            self.patches.append(part)

    def total(self, node: Node) -> _Share:
        shares = self.shares
        if in_use and node.device:  # a number on the CPU may have been used on a GPU
            shares = [
                s
                if s.value.device is node.device
                else _Share(on_device(s.repaired(), node.device), None)
                for s in shares
            ]
        if shares and not self.patches and all(s.origin is shares[0].origin for s in shares):
            return _Share(sum((s.value for s in shares[1:]), shares[0].value), shares[0].origin)
        first, *rest = [share.repaired() for share in shares] or [zeros_like(node)]
        value = sum(rest, first)
        for patch in self.patches:
            value = patch(value)
        return _Share(value, value if self.shielded else None)

    def pass_through(self, node: Node) -> None:
        """The node's hooks."""
        value = self.total(node).repaired()
        for hook in list(node.hooks):
            value = hook(value)
        self.shares, self.patches = [_Share(value, value if self.shielded else None)], []


def backpropagate(
    tape: Tape,
    outputs: Sequence[Node],
    seeds: Sequence[Node],
    is_target: Callable[[Node], bool],
) -> dict[Node, Node]:
    """The cotangent of each variable on the tape that `is_target` accepts."""
    pending = {node: _Cotangent() for node, _ in tape}
    for node, seed in zip(outputs, seeds):
        if node in pending:
            pending[node].add(seed, None)
    found = {}
    for node, inputs in reversed(tape):
        parts = pending.pop(node)
        wanted = [x in pending for x in inputs]
        if node.hooks and (parts.shares or parts.patches):
            parts.pass_through(node)
        if parts.by_result:
            _send(node, inputs, wanted, parts.by_result, parts.shielded, pending)
        elif not parts.shares and not parts.patches:
            continue
        elif node.op is VARIABLE and is_target(node):
            found[node] = on_device(parts.total(node).repaired(), node.device)
        elif node.op.kind is Kind.MAP:
            _send_elementwise(node, inputs, wanted, parts.total(node), pending)
        elif any(wanted):
            _send(node, inputs, wanted, parts.total(node).repaired(), parts.shielded, pending)
    return found


def _pull(node: Node, inputs: Sequence[Node], wanted: list[bool], g: Any) -> Iterator[Any]:
    if node.op.pullback is None:
        raise error(NotImplementedError, node.op.name, "has no gradient", node.site)
    for x, want, part in zip(inputs, wanted, node.op.pullback(g, node, inputs, wanted)):
        if want and part is not None:
            yield x, _placed(part, node) if type(part) is Node else part


def _placed(gradient: Node, forward: Node) -> Node:
    if gradient.site is None and forward.site:
        gradient.site = forward.site[0], forward.site[1], True
    return gradient


def _send(
    node: Node,
    inputs: Sequence[Node],
    wanted: list[bool],
    g: Any,
    shielded: bool,
    pending: dict[Node, _Cotangent],
) -> None:
    for x, part in _pull(node, inputs, wanted, g):
        pending[x].shielded |= shielded
        pending[x].add(part, part if shielded and type(part) is Node else None)


def _send_elementwise(
    node: Node,
    inputs: Sequence[Node],
    wanted: list[bool],
    g: _Share,
    pending: dict[Node, _Cotangent],
) -> None:
    shields = node.op is SHIELD or (node.op is WHERE and node.attrs == SHIELDED)
    if shields or (g.origin is not None and any(x.dtype is not node.dtype for x in inputs)):
        value = g.repaired()
        parts = [(x, _Share(part, part)) for x, part in _pull(node, inputs, wanted, value)]
    else:
        parts = [(x, _Share(part, g.origin)) for x, part in _pull(node, inputs, wanted, g.value)]
    for x, share in parts:
        if x.shape != node.shape or share.value.shape != node.shape:
            value = _placed(sum_to(expand(share.repaired(), node.shape), x.shape), node)
            share = _Share(value, None if share.origin is None else value)
        pending[x].add(*share)
