"""Splits a function's derivative into a forward pass and a linear map that JAX can transpose.

The linear map takes the function's inputs as well as the residuals. A residual only saves
computing a value again: its own derivative comes from the inputs, so any order is as fusile's.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

from fusile._base.dtypes import FLOATS, float16
from fusile._graph.elementwise import conj
from fusile._graph.movement import full
from fusile._graph.node import Kind, Node, mode, topological
from fusile._graph.sources import detach, placeholder
from fusile._graph.template import Template
from fusile._interop.jax.function import Function, Traced, Type, is_pending, linearisation, tracing
from fusile._interop.residuals import is_given, operands, residuals
from fusile._transforms.linearisation import Linearisation


class Linearised(NamedTuple):
    """`forward` gives the function's outputs, and then others that its derivative needs."""

    forward: Function
    sources: list[int]  # the inputs that some output depends on, among those that have a tangent
    targets: list[int]  # the outputs that depend on them
    kept: list[int]  # the outputs of `forward` that are residuals, or else gradients
    pushforward: Pushforward | None  # None for a scalar loss, whose gradients are kept


def linearised(function: Function, varying: Sequence[int]) -> Linearised:
    """The derivative for the inputs at the positions in `varying`."""
    with tracing(function.inputs) as inputs:
        linear = linearisation(function, inputs, varying)
        outputs, on_tape = linear.outputs, {x for x, _ in linear.tape}
        sources = [k for k, x in zip(varying, linear.inputs) if x in on_tape]
        targets = [k for k, y in enumerate(outputs) if y.inputs[0] in on_tape]
        if not targets:
            return Linearised(function, [], [], [], None)
        if _is_loss([outputs[k] for k in targets], [inputs[k] for k in sources]):
            found = linear.pull(
                [full(y.shape, 1, y.dtype) if k in targets else None for k, y in enumerate(outputs)]
            )
            gradients = [conj(g) for k, g in zip(varying, found) if k in sources]
            kept = list(range(len(outputs), len(outputs) + len(gradients)))
            return Linearised(Traced(inputs, outputs + gradients), sources, targets, kept, None)
        seeds = {k: placeholder(*function.outputs[k]) for k in targets}
        count = len(mode.trace.checks)
        gradients = _pulled(linear, seeds)
        del mode.trace.checks[count:]  # those of a gradient rule wait for the backward pass
        name = _Names(outputs)
        saved = residuals(outputs, gradients, set(seeds.values()))
        saved = [x for x in saved if not is_given(x) and name(x) is not None]
        places = {name(_beneath_aliases(y)): k for k, y in enumerate(outputs)}
        for x in saved:
            if places.setdefault(name(x), len(outputs)) == len(outputs):
                outputs.append(detach(x))
        names = list(dict.fromkeys(map(name, saved)))
        forward, kept = Traced(inputs, outputs), [places[x] for x in names]
    known = {x: forward.outputs[k] for x, k in zip(names, kept)}
    return Linearised(
        forward, sources, targets, kept, Pushforward(function, known, sources, targets)
    )


def _is_loss(outputs: list[Node], inputs: list[Node]) -> bool:
    """Whether the gradient can be computed with the value, and scaled by the cotangent afterwards.

    In float16 it could underflow before that.
    """
    is_scalar = len(outputs) == 1 and outputs[0].size == 1 and outputs[0].dtype in FLOATS
    return is_scalar and all(x.dtype is not float16 for x in outputs + inputs)


@dataclass(eq=False, repr=False)
class Pushforward(Function):
    """From a function's inputs, its residuals and the sources' tangents, to the targets' tangents.

    Its graph is built only if it is run: JAX usually transposes it instead.
    """

    function: Function
    residuals: dict[Hashable, Type]  # by name
    sources: list[int]
    targets: list[int]

    def __post_init__(self) -> None:
        self._fixed = [*self.function.inputs, *self.residuals.values()]
        self.inputs = self._fixed + [self.function.inputs[k] for k in self.sources]
        self.outputs = [self.function.outputs[k] for k in self.targets]
        self.linear = len(self.sources)

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        return self._traced(inputs)

    @functools.cached_property
    def _traced(self) -> Traced:
        with tracing(self.inputs) as inputs:
            linear = self._linearisation(inputs, self.sources)
            tangents = linear.push(inputs[len(self._fixed) :])
            found = self._with_residuals([tangents[k] for k in self.targets], linear, inputs)
            return Traced(inputs, found, self.linear)

    def pruned(self, wanted: Sequence[bool]) -> tuple[Function, list[bool]]:
        fewer = self if all(wanted) else replace(self, targets=[*compress(self.targets, wanted)])
        return fewer, [True] * len(self.inputs)

    def pullback(self, is_unknown: Sequence[bool], is_seeded: Sequence[bool]) -> Function:
        """As `transposed`."""
        count, targets = len(self._fixed), list(compress(self.targets, is_seeded))
        fixed = [x for x, unknown in zip(self.inputs, is_unknown) if not unknown]
        with tracing(fixed + list(compress(self.outputs, is_seeded))) as inputs:
            linear = self._linearisation(inputs, [*compress(self.sources, is_unknown[count:])])
            found = _pulled(linear, dict(zip(targets, inputs[len(fixed) :])))
            return Traced(inputs, self._with_residuals(found, linear, inputs), len(targets))

    def _linearisation(self, inputs: list[Node], varying: list[int]) -> Linearisation:
        linear = linearisation(self.function, inputs[: len(self.function.inputs)], varying)
        mode.trace.checks.clear()  # the forward pass has made them
        return linear

    def _with_residuals(
        self, nodes: list[Node], linear: Linearisation, inputs: list[Node]
    ) -> list[Node]:
        """The nodes again, reading each residual from `inputs` rather than computing it."""
        name = _Names(linear.outputs)
        given = dict(zip(self.residuals, inputs[len(self.function.inputs) :]))
        saved = [x for x in topological(nodes, operands) if name(x) in given]
        graph = Template([], [*saved, *nodes], is_pending)
        known = {k: given[name(x)] for k, x in enumerate(saved)}
        return graph(graph.captured, known)[len(saved) :]


def transposed(
    function: Function, is_unknown: Sequence[bool], is_seeded: Sequence[bool]
) -> Function:
    """The transpose of a function that is linear in its unknown inputs.

    It takes the other inputs, then the cotangents of the seeded outputs, and gives the cotangents
    of the unknown inputs.
    """
    if isinstance(function, Pushforward):
        return function.pullback(is_unknown, is_seeded)
    each = list(zip(function.inputs, is_unknown))
    fixed = [x for x, unknown in each if not unknown]
    with tracing(fixed + list(compress(function.outputs, is_seeded))) as inputs:
        given = iter(inputs)
        point = [full(x[0], 1, x[1]) if unknown else next(given) for x, unknown in each]
        linear = linearisation(function, point, [*compress(range(len(point)), is_unknown)])
        seeds = dict(zip(compress(range(len(is_seeded)), is_seeded), given))
        return Traced(inputs, _pulled(linear, seeds), len(seeds))


def _pulled(linear: Linearisation, seeds: dict[int, Node]) -> list[Node]:
    """JAX's complex cotangents are the conjugates of the graph's."""
    given = [conj(seeds[k]) if k in seeds else None for k in range(len(linear.outputs))]
    return list(map(conj, linear.pull(given)))


class _Names:
    """Gives each value of a forward graph a name that it has whenever that graph is built."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        order = [x for x in topological(outputs, operands) if x.op.kind is not Kind.ALIAS]
        self._positions = {x: k for k, x in enumerate(order)}

    def __call__(self, node: Node) -> Hashable:
        """None for any other node."""
        if node.op.kind is Kind.RESULT and node.buffer is None:  # a gradient makes these anew
            call = self._positions.get(node.inputs[0])
            return None if call is None else (call, node.attrs)
        return self._positions.get(node)


def _beneath_aliases(node: Node) -> Node:
    while node.op.kind is Kind.ALIAS and node.buffer is None:
        node = node.inputs[0]
    return node
