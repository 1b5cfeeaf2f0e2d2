"""Runs a graph with NumPy in its own types and in a wider one, and keeps every value.

Loops are unrolled as they run. A few more wide runs, the *probes*, start from inputs that have
moved by a rounding, and give each value its spread: see `accuracy.py`.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np

from fusile._backends import reference
from fusile._base.dtypes import INEXACT, DType
from fusile._base.errors import Site
from fusile._graph.conditional import CONDITIONAL
from fusile._graph.elementwise import CAST, CEIL, FLOOR, FLOOR_DIVIDE, NEXTAFTER, ROUND, TRUNC
from fusile._graph.failures import Failure
from fusile._graph.indexing import UPDATE, WINDOW
from fusile._graph.node import Kind, Node, Primitive, expanded
from fusile._graph.sources import DATA, SCALAR, Several, placeholder
from fusile._graph.special import BITCAST
from fusile._graph.template import Template
from fusile._inspect.precision.accuracy import Value, distance, is_spoilt, unit_roundoff
from fusile._inspect.precision.tracing import in_order, sites_of, sources_of
from fusile._inspect.precision.widening import wide_form, widened, with_signs_of
from fusile._lazy.evaluation import to_array
from fusile._transforms.loop import LOOP
from fusile._transforms.repetition import WHILE

PROBES = 6
_STEPWISE = (CEIL, FLOOR, FLOOR_DIVIDE, NEXTAFTER, ROUND, TRUNC)


class _Live(NamedTuple):
    """A value with its probes, which are dropped once its last reader has run."""

    value: Value
    probes: Sequence[Any]


class _Block:
    """The nodes between some inputs and outputs: a whole call, a loop's body or a composite op."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node], site: Site | None) -> None:
        self.inputs, self.outputs, given = inputs, outputs, set(inputs)
        self.order = [x for x in in_order(outputs, given) if x not in given]
        self.sites = sites_of(self.order, site)
        self.last_reader = {x: node for node in self.order for x in sources_of(node)}
        for x in outputs:
            self.last_reader.pop(x, None)


class Shadow:
    """Runs graphs beside the real type `wide`."""

    def __init__(self, wide: DType) -> None:
        self._wide, self._random = wide, np.random.default_rng(0)
        self._blocks: dict[Node, _Block] = {}

    def run(self, inputs: dict[Node, Any], outputs: Sequence[Node]) -> list[Value]:
        """The values of `outputs`, given an array for each placeholder behind them."""
        given = list(map(self._input, inputs.values()))
        return [x.value for x in self._run(_Block([*inputs], outputs, None), given)]

    def _run(self, block: _Block, operands: Sequence[_Live]) -> list[_Live]:
        live: dict[Node, Any] = dict(zip(block.inputs, operands))
        for node in block.order:
            sources = sources_of(node)
            live[node] = self._node(node, block.sites[node], [live[x] for x in sources])
            for x in set(sources):
                if block.last_reader.get(x) is node:
                    del live[x]
        return [live[x] for x in block.outputs]

    def _node(self, node: Node, site: Site | None, operands: list[Any]) -> Any:
        """One `_Live`, or a list of them for a node with several results."""
        op = node.op
        if node.buffer is not None:
            return self._input(to_array(node))
        if op.kind is Kind.ALIAS:
            return operands[0]
        if op.kind is Kind.RESULT:
            return operands[0][node.attrs]
        if op is LOOP or op is WHILE:
            return self._loop(node, site, operands)
        if op is CONDITIONAL:
            return self._conditional(node, site, *operands)
        if op.kind is Kind.COMPOSITE:
            if node not in self._blocks:
                twin = node.with_inputs([placeholder(x.shape, x.dtype) for x in node.inputs])
                self._blocks[node] = _Block(twin.inputs, [expanded(twin)], site)
            return self._run(self._blocks[node], operands)[0]
        if op is SCALAR:  # the wide run has the number that the user wrote
            return self._constant(np.asarray(node.attrs, node.dtype), node.attrs)
        if not operands:
            return self._constant(reference.compute(node))
        if op is BITCAST:
            return self._input(reference.compute(node, operands[0].value.narrow))
        in_narrow = functools.partial(reference.compute, node)
        in_wide = wide_form(node, self._wide, site)
        if not isinstance(node.attrs, Several):
            return self._applied(op, site, operands, in_narrow, in_wide)
        like = _attempt(in_narrow, [x.value.narrow for x in operands], None)

        def aligned(*arrays: Any) -> Sequence[Any]:
            return with_signs_of(like, op, in_wide(*arrays)) if like else in_wide(*arrays)

        return [
            self._applied(op, site, operands, _result(in_narrow, k), _result(aligned, k))
            for k in range(len(node.attrs[0]))
        ]

    def _constant(self, narrow: Any, exact: Any = None) -> _Live:
        wide = np.asarray(narrow if exact is None else exact, widened(narrow.dtype, self._wide))
        return _Live(Value(DATA, None, (), np.asarray, narrow, wide, 0, 0), [wide] * PROBES)

    def _input(self, array: Any) -> _Live:
        value, probes = self._constant(array)
        return _with_spread(value, self._moved(probes, array.dtype))

    def _moved(self, probes: Sequence[Any], dtype: DType) -> Sequence[Any]:
        """Each element moves at random, by up to a unit in the last place of `dtype`."""
        if not (ulp := 2 * unit_roundoff(dtype)):
            return probes
        shifts = [self._random.uniform(-ulp, ulp, x.shape) for x in probes]
        return [np.where(np.isfinite(x), x + x * shift, x) for x, shift in zip(probes, shifts)]

    def _applied(
        self,
        op: Primitive,
        site: Site | None,
        operands: Sequence[_Live],
        in_narrow: Callable[..., Any],
        in_wide: Callable[..., Any],
    ) -> _Live:
        given = [x.value for x in operands]
        narrow, wide = self._both(site, given, in_narrow, in_wide)
        rounding = max(x.rounding for x in given)
        if narrow.dtype not in INEXACT or op in _STEPWISE:
            wide = _decided(op, given, narrow, wide)
            rounding *= bool(np.any(narrow != wide))
            return _Live(
                Value(op, site, given, in_wide, narrow, wide, 0, rounding), [wide] * PROBES
            )
        if (unit := unit_roundoff(narrow.dtype)) > rounding and distance(narrow, wide).any():
            rounding = unit
        probes: Sequence[Any] = [
            _attempt(in_wide, arrays, wide) for arrays in zip(*[x.probes for x in operands])
        ]
        if op is CAST and _makes_an_input(given[0], unit):
            probes = self._moved(probes, narrow.dtype)
        return _with_spread(Value(op, site, given, in_wide, narrow, wide, 0, rounding), probes)

    def _both(
        self,
        site: Site | None,
        operands: Sequence[Value],
        in_narrow: Callable[..., Any],
        in_wide: Callable[..., Any],
    ) -> tuple[Any, Any]:
        """An op's two results. One that fails only in the narrow type gives NaN there."""
        wides = [x.wide for x in operands]
        try:
            narrow = np.asarray(in_narrow(*[x.narrow for x in operands]))
        except Failure as failure:
            wide, dtype = _attempt(in_wide, wides, None), operands[0].narrow.dtype
            if wide is None or dtype not in INEXACT:
                raise failure.at(site) from None
            return np.full(wide.shape, np.nan, dtype), wide
        wide = _attempt(in_wide, wides, None)
        if wide is None:
            wide = narrow * np.nan if narrow.dtype in INEXACT else narrow
        return narrow, np.asarray(wide, widened(narrow.dtype, self._wide))

    def _body(self, node: Node, site: Site | None, template: Template, count: int) -> _Block:
        """The template as nodes with their lines. It has `count` inputs."""
        if node not in self._blocks:
            graph = template.graph
            inputs = [placeholder(graph.shapes[k], graph.entries[k][1]) for k in range(count)]
            self._blocks[node] = _Block(inputs, template(inputs), site)
        return self._blocks[node]

    def _conditional(
        self, node: Node, site: Site | None, condition: _Live, *operands: _Live
    ) -> list[_Live]:
        if condition.value.narrow or condition.value.wide:
            return self._run(self._body(node, site, node.attrs[1], len(operands)), operands)
        return [self._constant(np.zeros(*kind)) for kind in node.attrs[0]]

    def _loop(self, node: Node, site: Site | None, operands: list[_Live]) -> list[_Live]:
        """A `while_loop` takes the turns that it takes in its own type."""
        body = node.attrs[1]
        block = self._body(node, site, body.graph, len(operands))
        carries, arrays, constants = body.split(operands)
        turns: Iterable[int] = body.steps.positions
        if node.op is WHILE:
            turns = takewhile(lambda _: carries[-1].value.narrow, count())
        entries = {}
        for turn in turns:
            pick = operator.itemgetter((turn, ...))
            picked = [self._applied(WINDOW, site, [x], pick, pick) for x in arrays]
            found = self._run(block, [*carries, *picked, *constants])
            carries, entries[turn] = found[: body.carries], found[body.carries :]
        if not entries:
            return carries + [self._constant(np.zeros(*x)) for x in node.attrs[0][body.carries :]]
        stacks = zip(*[entries[turn] for turn in sorted(entries)])
        return carries + [self._applied(UPDATE, site, x, _stack, _stack) for x in stacks]


def _result(function: Callable[..., Any], k: int) -> Callable[..., Any]:
    return lambda *arrays: np.asarray(function(*arrays)[k])


def _stack(*arrays: Any) -> Any:
    return np.stack(arrays)


def _attempt(function: Callable[..., Any], arrays: Iterable[Any], otherwise: Any) -> Any:
    try:
        return function(*arrays)
    except Failure:
        return otherwise


def _makes_an_input(operand: Value, unit: float) -> bool:
    """Whether a cast first brings data to this precision. Random bits are data, and `1` is not."""
    dtype = operand.narrow.dtype
    is_first = unit > max(unit_roundoff(dtype), operand.rounding)
    return dtype not in INEXACT or (is_first and bool(np.any(operand.spread)))


def _with_spread(value: Value, probes: Sequence[Any]) -> _Live:
    if value.narrow.dtype in INEXACT:
        # `fmax` passes over the NaN of a probe that has left an op's domain.
        value.spread = functools.reduce(np.fmax, [abs(x - value.wide) for x in probes], 0)
    return _Live(value, probes)


def _decided(op: Primitive, operands: Sequence[Value], narrow: Any, wide: Any) -> Any:
    """The wide result of a comparison or the like. A near tie goes as it does in the narrow type.

    Either way is right, and a ReLU that fell on the other side would look like a wrong gradient.
    """
    floats = [x for x in operands if x.narrow.dtype in INEXACT]
    if not floats or np.array_equal(narrow, wide):
        return wide
    masks = [is_spoilt(x) if op.kind is Kind.MAP else is_spoilt(x).any() for x in floats]
    return np.where(functools.reduce(operator.or_, masks), wide, narrow.astype(wide.dtype))
