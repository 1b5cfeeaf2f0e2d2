"""The two ways to get gradients after a forward pass is over. Both serve any of its sizes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile._base.dtypes import INEXACT
from fusile._graph.autodiff import backpropagate, record, watching
from fusile._graph.capture import Capture
from fusile._graph.dims import Dim, Symbols
from fusile._graph.movement import zeros_like
from fusile._graph.node import Kind, Node, topological, without_forms
from fusile._graph.sources import SCALAR, data, identity, placeholder, variable
from fusile._graph.template import Template
from fusile._interop.residuals import cut, operands
from fusile._runtime import plans
from fusile._runtime.devices import device_for, moved
from fusile._tensor.live import is_live
from fusile._tensor.operands import as_node, fit_number
from fusile._tensor.storage import hold
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import decline, jit_trace
from fusile._transforms.custom import CUSTOM
from fusile._transforms.jit.resizing import Resizer, hides_sizes

SIZES_REMEMBERED = 64


def _symbols() -> Symbols:
    return Symbols(Dim) if (trace := jit_trace()) is None else trace.sizes


def _prepare_for_resizing(symbols: Symbols, attrs: list[Any]) -> None:
    hash(tuple(attrs))  # which specialises any live number among them
    if symbols.atoms and hides_sizes(attrs):
        decline("an op keeps a symbolic size where a replay cannot change it")


class _Pruned(NamedTuple):
    """The backward graph for the cotangents that are present."""

    capture: Capture
    outputs: list[Node | None]
    resize: Resizer


class Backward:
    """The graph from residuals and cotangents to gradients.

    `live` are its numbers that change from call to call, which are given after the residuals.
    """

    def __init__(
        self, residuals: list[Node], cotangents: list[Node], gradients: list[Node | None]
    ) -> None:
        # Stand-ins, so that it keeps no value alive.
        self._residuals = [placeholder(x.shape, x.dtype, 0, x.device) for x in residuals]
        self._cotangents, self._symbols = cotangents, _symbols()
        built = cut([x for x in gradients if x], dict(zip(residuals, self._residuals)))
        order, remaining = topological(built, operands), iter(built)
        self._gradients = [x and next(remaining) for x in gradients]
        self.live = [x for x in order if x.op is SCALAR and is_live(x.attrs)]
        _prepare_for_resizing(self._symbols, [x.attrs for x in order if x.inputs])
        self._pruned: dict[tuple[bool, ...], _Pruned] = {}
        self._bound: dict[Any, Any] = {}

    def __call__(
        self, saved: Sequence[Any], cotangents: Sequence[Tensor | None], symbols: Sequence[int]
    ) -> list[Tensor | None]:
        """The gradients. The tensors given must have been computed, and None stands for zeros."""
        present = tuple([g is not None for g in cotangents])
        if present not in self._pruned:
            self._pruned[present] = self._prune(present)
        capture, outputs, resize = self._pruned[present]
        if not any(outputs):
            return [None] * len(outputs)
        if (bound := self._bound.get(key := (present, *symbols))) is None:
            if len(self._bound) >= SIZES_REMEMBERED:
                self._bound.clear()
            graph, shapes = resize(symbols)
            plan = plans.plan_for(graph, device_for(capture), is_hot=True)
            bound = self._bound[key] = plan, shapes
        count = len(self._residuals)
        inputs = [x._node.buffer for x in (*saved[:count], *cotangents) if x is not None]
        live = {x: fit_number("backward", n, x.dtype) for x, n in zip(self.live, saved[count:])}
        buffers: list[Any] = []
        plans.run(
            bound[0], capture, buffers, inputs, [live.get(x, x.attrs) for x in capture.scalars]
        )
        found = zip(buffers, bound[1])
        return [None if x is None else _tensor(x, *next(found)) for x in outputs]

    def _prune(self, present: tuple[bool, ...]) -> _Pruned:
        """The graph is linear in the cotangents, so what comes from absent ones alone is zero.

        It must not be computed: an unused result's derivative may be infinite.
        """
        given = [x for x, is_present in zip(self._cotangents, present) if is_present]
        fed, starved = set(given), set(self._cotangents) - set(given)
        for node in topological([x for x in self._gradients if x], operands) if starved else ():
            if not fed.isdisjoint(node.inputs):
                fed.add(node)
            elif not starved.isdisjoint(node.inputs):
                starved.add(node)
        kept = [x for x in self._gradients if x and x not in starved]
        zeros = [x for x in starved if x.dtype in INEXACT and x.op.kind is not Kind.HOST]
        built = cut(kept, {x: zeros_like(x) for x in zeros}) if zeros else kept
        capture = Capture([*self._residuals, *given, *built])
        resize = Resizer(self._symbols, (capture.graph(built), [x.shape for x in built]))
        return _Pruned(capture, [None if x in starved else x for x in self._gradients], resize)


def _tensor(like: Node, buffer: Any, shape: tuple[int, ...]) -> Tensor:
    node = data(moved(buffer, like), shape, like.dtype, like.device)
    return hold(node)


class Recomputation:
    """The forward graph as it was built, with the same draws and the same Python state.

    Its first `count` inputs have gradients.
    """

    def __init__(self, template: Template, count: int) -> None:
        self._dtypes, self._count = [x.dtype for x in template.captured], count
        template.captured = []
        self._template, self._symbols = template, _symbols()
        attrs = [entry[2] for entry in template.graph.entries if entry[0] is not CUSTOM]
        _prepare_for_resizing(self._symbols, attrs)

    @functools.cached_property
    def _resize(self) -> Resizer:
        return Resizer(self._symbols, self._template)

    def vjp(self, symbols: Sequence[int]) -> Callable[..., list[Tensor | None]]:
        """A function from the inputs, and a cotangent or None for each output, to gradients."""
        template, count, dtypes = self._resize(symbols), self._count, self._dtypes

        def vjp(*args: Any) -> list[Tensor | None]:
            captured = [as_node("backward", x, dtype) for x, dtype in zip(args[count:], dtypes)]
            cotangents = args[count + len(dtypes) :]
            with watching() as flag:
                variables = [variable(as_node("backward", x), flag) for x in args[:count]]
                built = template([*variables, *captured])
                outputs = [x for x, g in zip(built, cotangents) if g is not None]
                tape = record(outputs, flag)
            seeds = [as_node("backward", g) for g in cotangents if g is not None]
            with without_forms():
                found = backpropagate(tape, outputs, seeds, set(variables).__contains__)
                return [hold(identity(found[x])) if x in found else None for x in variables]

        return vjp
