"""A recording of a function, and how to run it on new inputs."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base.devices import in_use
from fusile._base.errors import TraceError, error
from fusile._graph.batching import EXAMPLE
from fusile._graph.node import EXPONENTIAL, SPENT, SYMBOLIC, TRACKED, Kind, Node, mode, topological
from fusile._graph.ordering import take_turn
from fusile._graph.program import Outline
from fusile._graph.sources import VARIABLE, data, scalar
from fusile._graph.stabilise.traits import traits_of
from fusile._graph.template import Template
from fusile._runtime import plans
from fusile._runtime.devices import device_for, moved
from fusile._runtime.evaluation import account, evaluate, settle
from fusile._runtime.jobs import BYTES_PER_TICK
from fusile._runtime.liveness import under_reshapes
from fusile._runtime.safekeeping import Precautions
from fusile._tensor.live import Live
from fusile._tensor.operands import fit_number
from fusile._tensor.storage import base_of, hold, is_sole_owner, repoint, write
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.effects import Effects
from fusile._transforms.jit.inputs import (
    Untraceable,
    current_nodes,
    difference,
    signature,
    with_keepsakes,
)
from fusile._transforms.jit.trace import Trace


def _is_inside(node: Node) -> bool:
    return bool(node.flags & SYMBOLIC or (node.flags & TRACKED and node.buffer is None))


class Replay:
    def __init__(self, trace: Trace, effects: Effects, escaped: Sequence[Node]) -> None:
        """`escaped` are the values of tensors that the function left in Python's own hands."""
        script, self._effects = trace.script, effects
        self._labels = [source.label for source in trace.sources]
        self._signatures = [source.signature for source in trace.sources]
        self._nodes = [output.node for output in effects.outputs]
        self._is_lazy = any(x.node.flags & TRACKED and not x.is_leaf for x in effects.outputs)
        self._precautions, self._extras = Precautions.of([] if self._is_lazy else self._nodes)
        self._ordered = trace.ordered
        self._required = self._nodes + self._extras + self._ordered
        self._stand_ins = with_keepsakes([source.first for source in trace.sources])
        self._outline = outline = Outline([*self._stand_ins, *self._required])
        self._constants = [node.buffer for node in outline.inputs[len(self._stand_ins) :]]
        self._ticks = len(outline.entries) + sum(x.nbytes for x in self._nodes) // BYTES_PER_TICK
        self._plans: dict[tuple[int, ...], Plan] = {}
        changed = [x.source for x in effects.outputs if x.source is not None]
        self._changed = set() if self._extras else set(changed)  # a rescue needs the old values
        self._overwritten = self._overwritten_sources()
        self._live = _live_scalars([*self._required, *escaped])
        numbers = {x: _fitted(trace, x) for x in [*outline.scalars, *self._live]}
        self._positions = [list(numbers).index(x) for x in self._live]
        self._scalar_count = len(outline.scalars)
        self.names = [x.name for x in trace.sources], list(numbers.values()), effects.names
        self.fetch = script.finish(*self.names)
        if None in self._constants or any(x.op is EXAMPLE for x in outline.position):
            raise error(TraceError, "jit", "a tensor is used outside the vmap or scan that made it")

    def _overwritten_sources(self) -> list[int]:
        written = [x for x in self._outline.position if x.op.kind is Kind.WRITE and x.inputs]
        targets = {under_reshapes(x.inputs[0]) for x in written}
        return [k for k in sorted(self._changed) if self._outline.inputs[k] in targets]

    def inputs(self, tensors: list[Tensor]) -> list[Node] | str:
        """The nodes to run on, or the reason why these tensors do not fit."""
        nodes = current_nodes(tensors)
        found = list(map(signature, nodes))
        if found != self._signatures:
            changes = zip(self._labels, self._signatures, found)
            return next(f"{x} {difference(old, new)}" for x, old, new in changes if old != new)
        self.check_apart(tensors)
        return with_keepsakes(nodes)

    def check_apart(self, tensors: list[Tensor]) -> None:
        if self._effects.changes_inputs and len({id(base_of(x)) for x in tensors}) < len(tensors):
            raise Untraceable("it changes its inputs, and two of them share memory")

    def rebuilt(
        self, outputs: Sequence[Node], nodes: list[Node], numbers: list[Any], done: list[Buffer]
    ) -> list[Node]:
        """Traced values as pending nodes, on real inputs.

        `done` has the values of the ordered nodes if this call has run them, or else gets them.
        """
        graph = self._graph if outputs is self._nodes else self._template(outputs)
        scalars = [scalar(numbers[k], x.dtype) for k, x in zip(self._positions, self._live)]
        built = graph([*nodes, *scalars, *graph.captured])
        for k, node in enumerate(built[len(outputs) :]):
            take_turn(node)
            if k == len(done):
                evaluate([node])
                done.append(node.buffer)
            settle(node, done[k])
        return built[: len(outputs)]

    def _template(self, outputs: Sequence[Node]) -> Template:
        return Template([*self._stand_ins, *self._live], [*outputs, *self._ordered], _is_inside)

    @functools.cached_property
    def _graph(self) -> Template:
        return self._template(self._nodes)

    def run(
        self,
        tensors: list[Tensor],
        nodes: list[Node],
        numbers: list[Any],
        values: Any,
        done: Sequence[Buffer] = (),
    ) -> Any:
        """`nodes` is emptied, so that the old values can be overwritten."""
        mode.clock += self._ticks
        if not self._is_lazy and not done:
            inputs = [node.buffer for node in nodes] + self._constants
            kept = nodes if self._extras else []
            if not kept:
                nodes.clear()
            plan = self._plan(tensors)
            dead = [k for k in plan.reusable if k in self._changed and is_sole_owner(tensors[k], 1)]
            buffers: list[Buffer] = []
            try:
                plans.run(plan, self._outline, buffers, inputs, numbers[: self._scalar_count], dead)
            except KeyboardInterrupt:
                if buffers and not kept:  # an input may be overwritten by now
                    self._apply(tensors, self._computed(buffers) or [], values)
                raise
            if (outputs := self._computed(buffers)) is not None:
                return self._apply(tensors, outputs, values)
            done = buffers[len(buffers) - len(self._ordered) :]
        # A result needs its history, for a gradient or to rescue a value that is out of range.
        outputs = self.rebuilt(self._nodes, nodes, numbers, list(done))
        if not self._is_lazy:
            evaluate(dict.fromkeys(outputs))
        result = self._apply(tensors, outputs, values)
        nodes.clear()
        for node in outputs:
            if node.buffer is None:
                account(node)
        return result

    def _plan(self, tensors: list[Tensor]) -> Plan:
        dead = tuple([k for k in self._overwritten if is_sole_owner(tensors[k], 1)])
        if dead not in self._plans:
            donated = [self._outline.inputs[k] for k in dead]
            structure = self._outline.structure(self._required, (), donated)
            self._plans[dead] = plans.plan_for(structure, device_for(self._outline))
        return self._plans[dead]

    def _computed(self, buffers: list[Buffer]) -> list[Node] | None:
        """The outputs, unless one is too near the end of its range to stand for its formula."""
        keepsakes, unsafe = self._precautions.outcome(iter(buffers[len(self._nodes) :]))
        if unsafe:
            return None
        outputs = []
        for k, (output, buffer) in enumerate(zip(self._effects.outputs, buffers)):
            traced = output.node
            node = data(
                moved(buffer, traced) if in_use else buffer,
                traced.shape,
                traced.dtype,
                traced.device,
            )
            if output.is_leaf:
                node.op, node.flags = VARIABLE, TRACKED
            elif traced.flags & (SPENT | EXPONENTIAL):
                node.traits, node.keepsake = traits_of(traced), keepsakes.get(k)
                node.flags = traced.flags & (SPENT | EXPONENTIAL)
            outputs.append(node)
        return outputs

    def _apply(self, tensors: list[Tensor], nodes: list[Node], values: Sequence[Any]) -> Any:
        effects, made = self._effects, []
        for output, node in zip(effects.outputs, nodes):
            if output.source is None:
                made.append(tensor := hold(node, object.__new__(output.kind)))
            elif (tensor := tensors[output.source])._base is None:
                repoint(tensor, node)
            elif output.is_leaf:
                tensor._node, tensor._base, tensor._alias = node, None, None
            else:
                write(tensor, node)
            if output.is_leaf:
                node.attrs = weakref.ref(tensor)
        tensors = tensors + made
        for position, key, recipe in effects.stores:
            values[position][key] = recipe.build(tensors, values)
        return effects.result.build(tensors, values)


def _live_scalars(outputs: Sequence[Node]) -> list[Node]:
    found = topological(outputs, lambda x: x.inputs if x.flags & SYMBOLIC else ())
    return [x for x in found if type(x.attrs) is Live]


def _fitted(trace: Trace, node: Node) -> str:
    """The script's name for what a kernel receives as this scalar."""
    script = trace.script
    if type(node.attrs) is not Live:
        return script.constant(node.attrs)
    names = [script.constant("jit"), trace.name_of(node.attrs), script.constant(node.dtype)]
    return script.call(fit_number, names, fit_number("jit", node.attrs.value, node.dtype))
