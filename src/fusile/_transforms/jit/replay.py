"""A recording of a function, and how to run it on new inputs."""

import functools
import math
import weakref
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base import locks
from fusile._base.devices import CPU, in_use
from fusile._base.dtypes import FLOATS
from fusile._graph.batching import EXAMPLE
from fusile._graph.capture import Capture
from fusile._graph.node import (
    EXPONENTIAL,
    SPENT,
    TRACKED,
    Kind,
    Node,
    Shape,
    mode,
    topological,
)
from fusile._graph.ordering import take_turn
from fusile._graph.sources import VARIABLE, data, scalar
from fusile._graph.stabilise.traits import traits_of
from fusile._graph.template import Template
from fusile._lazy.evaluation import account, evaluate, settle
from fusile._lazy.form_saving import FormSaver
from fusile._lazy.jobs import BYTES_PER_TICK
from fusile._lazy.liveness import under_reshapes
from fusile._runtime import plans
from fusile._runtime.devices import device_for, moved
from fusile._tensor.borrowing import before_holding
from fusile._tensor.live import is_live
from fusile._tensor.operands import FLOAT32_MAX, fit_number
from fusile._tensor.storage import hold, is_sole_owner, repoint, write
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.effects import Effects
from fusile._transforms.jit.inputs import (
    Untraceable,
    check_apart,
    current_nodes,
    difference,
    is_dense,
    signature,
    with_saved_forms,
)
from fusile._transforms.jit.launch import Launch, Output
from fusile._transforms.jit.resizing import Resizer, hides_sizes
from fusile._transforms.jit.rules import specialise_rules
from fusile._transforms.jit.sizes import shape_of
from fusile._transforms.jit.trace import Trace

SIZES_REMEMBERED = 64  # by each recording that has symbolic sizes

_Running = Generator[Any, Any, None]  # a script


class Miss(NamedTuple):
    """The recording does not fit the call, and has done nothing."""

    reason: str


def _first_part(script: _Running) -> Any:
    """The inputs, or a `Miss`."""
    try:
        found = next(script)
    except Exception as problem:  # a path no longer leads anywhere, or arithmetic fails
        return Miss(f"a guard met {type(problem).__name__}: {problem}")
    return Miss(found) if type(found) is str else found


class Refusal:
    """Stands for the calls that would be refused as a trace was, so that they need no trace."""

    def __init__(self, trace: Trace, reason: str) -> None:
        script, self.is_general = trace.script, bool(trace.sizes.atoms)
        for x in trace.sources if self.is_general else ():
            shapes = script.call(shape_of, x.name), trace.python.state.name_of(x.first.shape)
            script.require(" == ".join(shapes), f"the shape of {x.label} changed")
        self._script, self.reason, self.uses = script.compile([]), reason, 0

    def run(self, function: Any, args: Any, kwargs: dict[str, Any], is_dry: bool) -> Miss:
        if type(found := _first_part(self._script(function, args, kwargs))) is Miss:
            return found
        raise Untraceable(self.reason)


def _is_inside(node: Node) -> bool:
    return node.buffer is None


@dataclass
class _Bound:
    """What a recording needs for one set of values of its symbols."""

    symbols: tuple[int, ...]
    signatures: list[tuple[Any, ...]]
    shapes: list[Shape]  # of the outputs
    nbytes: int
    form_saver: FormSaver
    plans: dict[tuple[int, ...], Plan] = field(default_factory=dict)  # by the donated inputs
    graph: Template | None = None


class Replay:
    """Make it while the trace is open, since looking at the graph may add guards.

    It `is_general` if it has symbolic sizes.
    """

    def __init__(self, trace: Trace, effects: Effects) -> None:
        self.uses, self._has_draws, self._outputs = 0, trace.has_draws, effects.outputs
        self._nodes = [output.node for output in effects.outputs]
        self._is_lazy = any(x.node.flags & TRACKED and not x.is_leaf for x in effects.outputs)
        form_saver, self._extras = FormSaver.of([] if self._is_lazy else self._nodes)
        self._ordered, self._checks = trace.ordered, trace.checks
        used = set(topological([*self._nodes, *self._ordered], _computed_from))
        unused = [x for x in self._checks if x not in used]
        self._required = self._nodes + self._extras + unused + self._ordered
        self._labels = [source.label for source in trace.sources]
        self._stand_ins = with_saved_forms([source.first for source in trace.sources])
        self._capture = capture = Capture([*self._stand_ins, *self._required])
        hash(capture.graph(self._required))  # which specialises any live number that is part of it
        self._constants = [node.buffer for node in capture.inputs[len(self._stand_ins) :]]
        if None in self._constants or any(x.op is EXAMPLE for x in capture.position):
            trace.refuse("a tensor is used outside the vmap or scan that made it")
        if self._is_lazy:
            specialise_rules(trace, self._nodes)
        self._sizes, self.is_general = trace.sizes, bool(trace.sizes.atoms)
        if self.is_general and hides_sizes([x.attrs for x in capture.originals if x.inputs]):
            trace.refuse("an op keeps a symbolic size where a replay cannot change it")
        signatures = [source.signature for source in trace.sources]
        shapes, nbytes = [x.shape for x in self._nodes], sum(x.nbytes for x in self._nodes)
        self._bind = Resizer(trace.sizes, (signatures, shapes, nbytes, form_saver))
        self._bound: dict[tuple[int, ...], _Bound] = {}
        self._structures: dict[tuple[int, ...], Resizer] = {}  # by the donated inputs
        self._may_recompute = form_saver.may_recompute
        self._written = [x.source for x in effects.outputs if x.source is not None]
        # A proxy is contiguous. That shows if what may be a view of it is written to, or kept.
        self._contiguous = [
            k
            for k, source in enumerate(trace.sources)
            if id(source.proxy) in trace.laid_out
            and (k in self._written or id(source.proxy) in effects.kept)
        ]
        self._has_arrays = trace.python.state.has_arrays
        self._changed = set() if self._may_recompute else set(self._written)
        self._overwritten = self._overwritten_among(self._changed)
        self._live = _live_scalars([*self._required, *self._checks])
        numbers = {x: _fitted(trace, x) for x in [*capture.scalars, *self._live]}
        self._positions = list(map({x: k for k, x in enumerate(numbers)}.__getitem__, self._live))
        self._scalar_count = len(capture.scalars)
        trace.python.state.require_distinct()
        inputs = [x.name for x in trace.sources], list(numbers.values()), trace.sizes.symbol_names
        self._script = trace.script.compile(inputs, effects.result)

    def _overwritten_among(self, sources: Iterable[int]) -> list[int]:
        written = [x for x in self._capture.position if x.op.kind is Kind.WRITE and x.inputs]
        targets = {under_reshapes(x.inputs[0]) for x in written}
        return [k for k in sorted(sources) if self._capture.inputs[k] in targets]

    def run(self, function: Any, args: Any, kwargs: dict[str, Any], is_dry: bool) -> Any:
        """The call's result, or a `Miss`. If it `is_dry`, nothing runs, and it gives a `Launch`."""
        script = self._script(function, args, kwargs)
        if type(found := _first_part(script)) is Miss:
            return found
        if is_dry:
            return self._launch(args, script, *found)
        if not self._has_draws:
            return self._run(script, *found)
        with locks.draws:
            return self._run(script, *found)

    def _bound_to(self, symbols: tuple[int, ...]) -> _Bound:
        with locks.graph:
            if len(self._bound) >= SIZES_REMEMBERED:
                del self._bound[next(iter(self._bound))]
            self._bound[symbols] = bound = _Bound(symbols, *self._bind(symbols))
        return bound

    def _fitting(self, nodes: list[Node], symbols: list[int]) -> _Bound | Miss:
        bound = self._bound.get(key := tuple(symbols)) or self._bound_to(key)
        if (found := list(map(signature, nodes))) == bound.signatures:
            return bound
        changes = zip(self._labels, bound.signatures, found)
        return Miss(next(f"{x} {difference(a, b)}" for x, a, b in changes if a != b))

    def _launch(
        self, args: Any, script: _Running, tensors: list[Tensor], numbers: Any, symbols: Any
    ) -> Launch | Miss:
        if isinstance(bound := self._fitting(current_nodes(tensors), symbols), Miss):
            return bound
        positions = {id(x): k for k, x in enumerate(args)}
        if self._is_lazy or self._ordered or any(id(x) not in positions for x in tensors):
            raise Untraceable("it is not a pure function of its arguments")
        if any(x.device not in (None, CPU) for x in self._capture.position):
            raise Untraceable("it uses a GPU")
        reads, plan = (
            [positions[id(x)] for x in tensors],
            plans.plan_for(self._bare_structure(bound.symbols), CPU, is_hot=True),
        )
        written, made = {}, []
        for k, (output, shape) in enumerate(zip(self._outputs, bound.shapes)):
            dtype = output.node.dtype
            made.append(Output(k, shape, dtype, math.prod(shape) * dtype.itemsize))
            if output.source is not None:
                written[reads[output.source]] = made.pop()
        dead = [k for k in plan.reusable if k in self._written]
        scalars, result = numbers[: self._scalar_count], script.send(made)
        return Launch(plan, self._capture, reads, self._constants, scalars, dead, written, result)

    @functools.cached_property
    def _bare_structure(self) -> Resizer:
        """Without the stable forms, and so free to overwrite all that it writes to."""
        required = [*self._nodes, *self._required[len(self._nodes) + len(self._extras) :]]
        donated = [self._capture.inputs[k] for k in self._overwritten_among(self._written)]
        return Resizer(self._sizes, self._capture.graph(required, (), donated))

    def _run(
        self, script: _Running, tensors: list[Tensor], numbers: list[Any], symbols: list[int]
    ) -> Any:
        if isinstance(bound := self._fitting(nodes := current_nodes(tensors), symbols), Miss):
            return bound
        if self._written:
            check_apart(tensors, self._written, self._has_arrays)
        if self._contiguous and not all(is_dense(tensors[k]) for k in self._contiguous):
            raise Untraceable("it writes to or keeps a reshape of an input that is not contiguous")
        nodes = with_saved_forms(nodes)
        mode.clock += len(self._capture.entries) + bound.nbytes // BYTES_PER_TICK
        mode.allocated += bound.nbytes
        try:
            outputs = self._values(bound, script, tensors, nodes, numbers)
        except (IndexError, ValueError) as problem:  # see `_graph/failures.py`
            if self._ordered:  # other processes have seen part of the call, so it cannot run again
                raise
            # Plain code raises it at its own line, where the function may catch it.
            raise Untraceable(f"it meets {type(problem).__name__}: {problem}") from None
        result = self._apply(script, tensors, outputs)
        if self._is_lazy:
            nodes.clear()
            for node in outputs:
                if node.buffer is None:
                    account(node)
        return result

    def _values(
        self,
        bound: _Bound,
        script: _Running,
        tensors: list[Tensor],
        nodes: list[Node],
        numbers: list[Any],
    ) -> list[Node]:
        """The outputs. `nodes` may be emptied, so that the old values can be overwritten."""
        if self._is_lazy:  # a result needs its history
            return self._rebuilt(bound, nodes, numbers, [])
        inputs = [node.buffer for node in nodes] + self._constants
        if not self._may_recompute:
            nodes.clear()
        plan = self._plan(bound, tensors)
        dead = [k for k in plan.reusable if k in self._changed and is_sole_owner(tensors[k], 1)]
        buffers: list[Buffer] = []
        try:
            plans.run(plan, self._capture, buffers, inputs, numbers[: self._scalar_count], dead)
        except KeyboardInterrupt:
            if buffers and not self._may_recompute:  # an input may be overwritten by now
                self._apply(script, tensors, self._computed(bound, buffers) or [])
            raise
        if (outputs := self._computed(bound, buffers)) is None:  # plain code saves such a form
            done = buffers[len(buffers) - len(self._ordered) :]
            outputs = self._rebuilt(bound, nodes, numbers, done)
            evaluate(dict.fromkeys(outputs))
        return outputs

    def _rebuilt(
        self, bound: _Bound, nodes: list[Node], numbers: list[Any], done: list[Buffer]
    ) -> list[Node]:
        """The outputs as pending nodes. `done` has the ordered nodes' values, if they have run."""
        scalars = [scalar(numbers[k], x.dtype) for k, x in zip(self._positions, self._live)]
        bound.graph = graph = bound.graph or self._graph(bound.symbols)
        built = graph([*nodes, *scalars, *graph.captured])
        count, end = len(self._nodes), len(self._nodes) + len(self._ordered)
        for k, node in enumerate(built[count:end]):
            take_turn(node)
            if k < len(done):
                settle(node, done[k])
            else:
                evaluate([node])
        evaluate(built[end:])
        return built[:count]

    @functools.cached_property
    def _graph(self) -> Resizer:
        outputs = [*self._nodes, *self._ordered, *self._checks]
        return Resizer(self._sizes, Template([*self._stand_ins, *self._live], outputs, _is_inside))

    def _plan(self, bound: _Bound, tensors: list[Tensor]) -> Plan:
        dead = tuple([k for k in self._overwritten if is_sole_owner(tensors[k], 1)])
        if dead not in bound.plans:
            if dead not in self._structures:
                donated = [self._capture.inputs[k] for k in dead]
                structure = self._capture.graph(self._required, (), donated)
                self._structures[dead] = Resizer(self._sizes, structure)
            structure = self._structures[dead](bound.symbols)
            bound.plans[dead] = plans.plan_for(structure, device_for(self._capture), is_hot=True)
        return bound.plans[dead]

    def _computed(self, bound: _Bound, buffers: list[Buffer]) -> list[Node] | None:
        """The outputs, unless one is too near the end of its range to stand for its formula."""
        saved_forms, unsafe = bound.form_saver.outcome(iter(buffers[len(self._nodes) :]))
        if unsafe:
            return None
        outputs = []
        for k, (output, buffer) in enumerate(zip(self._outputs, buffers)):
            traced = output.node
            node = data(buffer, bound.shapes[k], traced.dtype, traced.device)
            if in_use:
                node.buffer = moved(buffer, node)
            if output.is_leaf:
                node.op, node.flags = VARIABLE, TRACKED
            elif traced.flags & (SPENT | EXPONENTIAL):
                node.traits, node.saved_form = traits_of(traced), saved_forms.get(k)
                node.flags = traced.flags & (SPENT | EXPONENTIAL)
            outputs.append(node)
        return outputs

    def _apply(self, script: _Running, tensors: list[Tensor], nodes: list[Node]) -> Any:
        """Write the tensors, redo the function's other effects, and give its result."""
        made = []
        for output, node in zip(self._outputs, nodes):
            if output.source is None:
                made.append(tensor := hold(node, object.__new__(output.kind)))
            elif (tensor := tensors[output.source])._base is None:
                repoint(tensor, node)
            elif output.is_leaf:
                before_holding(node)
                tensor._node = node
                tensor._base = tensor._alias = tensor._views = None
            else:
                write(tensor, node)
            if output.is_leaf:
                node.attrs = weakref.ref(tensor)
        return script.send(made)


def _computed_from(node: Node) -> Sequence[Node]:
    return node.inputs[:1] if node.op.kind is Kind.ALIAS else node.inputs


def _live_scalars(outputs: Sequence[Node]) -> list[Node]:
    found = topological(outputs, lambda x: x.inputs if _is_inside(x) else ())
    return [x for x in found if is_live(x.attrs)]


def _fitted(trace: Trace, node: Node) -> str:
    """The script's name for what a kernel receives as this scalar."""
    script = trace.script
    if not is_live(node.attrs):
        return script.constant(node.attrs)
    names = [script.constant("jit"), trace.name_of(node.attrs), script.constant(node.dtype)]
    if type(value := node.attrs.value) is float and node.dtype in FLOATS:  # which saves a call
        call, most = f"{script.constant(fit_number)}({', '.join(names)})", repr(FLOAT32_MAX)
        return script.let(f"{names[1]} if -{most} < {names[1]} < {most} else {call}", value)
    try:
        return script.call(fit_number, *names)
    except OverflowError as problem:
        trace.refuse("a number does not fit its dtype", problem, is_lasting=False)
