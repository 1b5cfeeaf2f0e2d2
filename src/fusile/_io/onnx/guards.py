"""What a trace assumes about the free sizes. `jit` can trace again, but a model has one graph.

A comparison of sizes that cannot be proved is one of these:

harmless  It is made by a `heuristic`. Or fusile's own code finds two sizes unequal, and so passes
          over a short cut, such as the one for an axis of length 1. Where the general way would be
          wrong for equal sizes, that code must compare them with `<` or `>`.
a check   The other answer would raise at once. The model makes the same check when it runs.
          So it does for an answer that only an empty axis could change.
a branch  Anything else. The export is refused.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

from fusile._base.errors import Site, user_site
from fusile._graph.heuristics import HEURISTICS, is_whole, is_within
from fusile._graph.movement import RESHAPE
from fusile._graph.node import Kind, Node, Shape, mode
from fusile._io.onnx.numbers import Numbers, SizeDependence
from fusile._tensor import live
from fusile._tensor.live import LiveSize
from fusile._tensor.tracing import jit_trace
from fusile._transforms.jit.python.layers import is_fusiles, is_interpreter
from fusile._transforms.jit.script import Origin
from fusile._transforms.jit.sizes import Sizes
from fusile._transforms.jit.trace import Trace

_SPECIALISED = "Python or an op needs one particular length"
_NEVER_REACHED = 1 << 53  # by a number of elements
_SELDOM_REACHED = 1 << 30  # so a model may fail beyond it, where fusile would widen its indices


class Guard(NamedTuple):
    """That `relation(size, 0)` is `answer`."""

    size: LiveSize
    relation: Callable[[Any, Any], bool]
    answer: bool
    site: Site
    may_branch: bool


class FreeSizes(Sizes):
    """The sizes of a trace for export. The guard that is numbered `flipped` gets the wrong answer.

    That shows what the function would do at the sizes which fail it.
    """

    def __init__(self, trace: Trace, flipped: int | None = None) -> None:
        super().__init__(trace, None)
        self.guards: list[Guard] = []
        self.numbers = Numbers(self)
        self.refusal: tuple[str, Site] | None = None  # the first reason for one
        self.flipped_at: int | None = None  # on the clock, which counts ops
        self._flipped, self._flip = flipped, None
        self._axes: list[str] = []
        self._equal: list[tuple[int, Any]] = []  # atoms, and what checks have shown them to be

    def free_axis(self, name: str, length: int) -> LiveSize:
        self._axes.append(self.trace.script.let(f"axis {name}", length))
        return self.new_symbol(self._axes[-1], 0)

    def shape_for(self, name: str, label: str, shape: Shape) -> Shape:
        if Origin.SIZES not in self.trace.script.origin(name):
            return shape
        return self.numbers.node_for(name).shape

    def least_of(self, name: str) -> int | None:
        return 0 if self.numbers.is_not_negative(name) else None

    def close(self) -> None:
        """Lowering compares sizes too. Caches hold sizes, so these must not lead to the weights."""
        del self.numbers

    def specialise(self, x: LiveSize) -> None:
        x = self.simplified(x)
        if type(x) is LiveSize and not self._is_fixed(x) and _asker() is not None:
            self._refuse(_SPECIALISED)

    def _refuse(self, reason: str) -> None:
        """The trace goes on, since the function may be putting the size in an error's message."""
        self.refusal = self.refusal or (reason, user_site())
        if not self.trace.is_open:
            raise SizeDependence(*self.refusal)

    def answer(self, x: Any, relation: Callable[[Any, Any], bool]) -> bool:
        if type(x := self.simplified(x)) is int:
            return relation(x, 0)
        answer, constant = relation(x.value, 0), dict(x.terms).get((), 0)
        if self.flipped_at is not None:
            is_flipped = x is self._flip or (relation is operator.eq and -x is self._flip)
            return answer != is_flipped
        if abs(constant) >= _NEVER_REACHED or _is_harmless(relation is operator.eq and not answer):
            return answer
        if self.is_certain(x, relation):
            return answer
        asker = _asker()
        if asker is is_whole.__code__ or (asker is is_within.__code__ and not answer):
            return False
        if self._holds_unless_empty(x, relation):
            return answer
        if not self.trace.is_open:
            self._refuse("it has an op that ONNX expresses only at fixed sizes")
        if len(self.guards) == self._flipped:
            self.flipped_at, self._flip = mode.clock, x
            return not answer
        may_branch = abs(constant) < _SELDOM_REACHED and asker is not is_within.__code__
        self.guards.append(Guard(x, relation, answer, user_site(), may_branch))
        self.assume(x, relation)
        if any(self._is_fixed(self.named(name)) for name in self._axes):
            self._refuse(_SPECIALISED)
        if relation is operator.eq and answer:
            self._learn(x)
        return answer

    def _holds_unless_empty(self, x: LiveSize, relation: Callable[[Any, Any], bool]) -> bool:
        """Whether the answer is certain if some axes are not empty, which the model then checks."""
        axes = [k for k in range(len(self._axes)) if not self.atoms[k].least]
        for some in [*[[k] for k in axes], axes]:
            before = {k: self.atoms[k] for k in some}
            for k, atom in before.items():
                self.atoms[k] = atom._replace(least=1)
            if self.is_certain(x, relation):
                spare = [self.named(self._axes[k]) - 1 for k in some]
                self.guards += [Guard(n, operator.ge, True, user_site(), False) for n in spare]
                return True
            for k, atom in before.items():
                self.atoms[k] = atom
        return False

    def _is_fixed(self, size: LiveSize) -> bool:
        return self.is_certain(size - size.value, operator.eq)

    def simplified(self, x: Any) -> Any:
        for atom, value in self._equal:
            if type(x) is LiveSize and any(atom in monomial for monomial, _ in x.terms):
                terms = [({tuple(k for k in m if k != atom): n}, m.count(atom)) for m, n in x.terms]
                x = sum(self.polynomial(rest) * value**power for rest, power in terms)
        return x

    def _learn(self, zero: LiveSize) -> None:
        """Solve for the latest atom that stands alone, so that later comparisons need no guard."""
        for monomial, n in reversed(zero.terms):
            uses = sum(k in m for k in monomial for m, _ in zero.terms)
            if len(monomial) == uses == 1 and abs(n) == 1:
                self._equal.append((monomial[0], self.polynomial({monomial: 1}) - zero * n))
                return

    def on_specialising(self, name: str) -> None:
        script = self.trace.script
        function, value = script.calls.get(name, [None])[0], script.values[name]
        is_unequal = (function is operator.eq and not value) or (function is operator.ne and value)
        if not _is_harmless(is_unequal):
            self._refuse("Python needs a value that comes from a size")


def _is_harmless(is_unequal: bool) -> bool:
    """Whether the comparison that is being made is."""
    return (asker := _asker()) is None or (is_unequal and is_fusiles(asker))


def _asker() -> CodeType | None:
    """The code that is comparing sizes, or None if it does so for a heuristic."""
    stepped = (trace := jit_trace()) and trace.python.site
    if stepped and stepped[0] in HEURISTICS:
        return None
    frame, asker = sys._getframe(), None
    while (code := frame.f_code) not in HEURISTICS:
        if code.co_filename not in (live.__file__, __file__) and not is_interpreter(code):
            asker = asker or code
        if not is_fusiles(code) or frame.f_back is None:
            return asker
        frame = frame.f_back
    return None


def check_squeezed(squeezed: list[tuple[Node, Shape, Site]], order: list[Node]) -> None:
    """`squeeze` drops a free axis when its length is 1, and a model does not.

    That changes no value as long as the ops that follow work along the last axis alone.
    """
    for source, shape, site in squeezed:
        later, lead = {source}, shape[: max(len(shape) - 1, 1)]
        for node in order:
            if later.isdisjoint(node.inputs):
                continue
            later.add(node)
            is_kept = all(type(gap := a - b) is int and not gap for a, b in zip(lead, node.shape))
            if not (is_kept and node.ndim >= len(lead) and _is_along_rows(node)):
                raise SizeDependence("squeeze drops it at length 1; name the axes to drop", site)


def _is_along_rows(node: Node) -> bool:
    if node.op.kind is Kind.REDUCE:
        return node.attrs == (node.ndim - 1,) and node.ndim > 1
    return node.op is RESHAPE or node.op.kind in (Kind.MAP, Kind.ALIAS, Kind.MATMUL)
