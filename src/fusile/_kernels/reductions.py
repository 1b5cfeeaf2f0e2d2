"""`fs.reduce`: a map, a reduction and a last step, each in C."""

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

from fusile._base import dtypes
from fusile._base.dtypes import DType, bool_, int64
from fusile._base.errors import error
from fusile._base.pickling import Rebuilt
from fusile._graph import elementwise as maps
from fusile._graph import reductions
from fusile._graph.elementwise import broadcast_shapes, is_nan, where
from fusile._graph.indexing import concat, narrow
from fusile._graph.movement import full, inverse, permute, reshape
from fusile._graph.node import Node, Shape
from fusile._graph.routine import INDEX, Let, Routine, statements
from fusile._graph.sources import LITERAL, iota, literal_value, placeholder, scalar
from fusile._graph.special import FMAX, FMIN
from fusile._graph.stabilise.rewrites import stabilised
from fusile._kernels import running, signature
from fusile._kernels.c import types as c_types
from fusile._kernels.c.meanings import Indexer
from fusile._kernels.c.source import Source
from fusile._kernels.c.statements import Translator
from fusile._kernels.graphing import can_be_a_graph
from fusile._kernels.maps import REMEMBERED, delivered
from fusile._kernels.signature import Binding, Parameter, Types
from fusile._tensor.operands import as_axes, number_kind

# Keys of given values, which no parameter can have.
_J, _A, _B, _IN_SIZE, _OUT_SIZE = ("_j",), ("a",), ("b",), ("in",), ("out",)
_KNOWN = {maps.ADD: reductions.SUM, maps.MULTIPLY: reductions.PROD}
_KNOWN |= dict.fromkeys([maps.MAXIMUM, FMAX], reductions.MAX)
_KNOWN |= dict.fromkeys([maps.MINIMUM, FMIN], reductions.MIN)


def reduce(
    ins: str,
    outs: str,
    map: str,
    reduce: Any,
    post: str,
    identity: Any,
    name: str = "kernel",
    *,
    preamble: str = "",
    reduce_type: str | None = None,
    reduce_dims: bool = True,
) -> "Reduce":
    """A kernel in CuPy's language. Call it with `axis`, `keepdims` and `out`, as a NumPy reduction.

    `reduce(parameters, map, reduce, identity, name, dtype)` is the older form, with pointers.
    """
    parts = (ins, outs, map, reduce, post, identity, name, preamble, reduce_type)
    try:
        return _built(*parts)
    except TypeError:  # perhaps something with no hash, which deserves a better message
        return _built.__wrapped__(*parts)


@functools.lru_cache(REMEMBERED, typed=True)
def _built(ins: str, *parts: Any) -> "Reduce":
    *given, preamble, kind = parts
    if signature.has_pointers(ins):
        term, combine, identity, name, dtype, _ = given
        inputs = [x._replace(is_output=False) for x in signature.parse(name, ins)]
        parameters = [*inputs, Parameter("_result", dtypes.canonical(dtype, name), False, True)]
        code = [term, combine, "_result = a", identity]
    else:
        outs, *code, name = given
        parameters = signature.parse(name, ins, outs)
    made = Reduce(name, parameters, code, preamble, kind)
    return made._made_by(reduce, ins, *given, preamble=preamble, reduce_type=kind)


class _Routines(NamedTuple):
    term: Routine
    combine: Routine
    identity: Routine
    post: Routine
    known: Any  # the elementwise primitive that `combine` amounts to, if there is one


class Reduce(Rebuilt):
    def __init__(
        self, name: str, parameters: list[Parameter], code: list[Any], preamble: str, kind: Any
    ) -> None:
        self.name, self._parameters = name, parameters
        self._outputs = [x for x in parameters if x.is_output]
        if not self._outputs or any(x.is_raw for x in self._outputs):
            raise error(ValueError, name, "a reduction needs outputs, and none can be raw")
        term, combine, post, identity = code
        self._source = source = Source(name, signature.letters_of(parameters), preamble)
        self._term, self._combine = (
            source.expression("map", term),
            source.expression("reduce", combine),
        )
        self._post = source.statements("post", post)
        self._identity = source.expression("identity", _as_source(identity))
        self._kind = kind and source.expression("reduce_type", f"({kind}) 0")
        self._routines: dict[Hashable, _Routines] = {}

    def __repr__(self) -> str:
        return f"<reduction kernel {self.name!r}>"

    def __call__(
        self, *args: Any, axis: Any = None, keepdims: bool = False, out: Any = None
    ) -> Any:
        if out is not None:
            args = (*args, *out) if isinstance(out, tuple) else (*args, out)
        binding = Binding(self.name, self._parameters, args)
        nodes, inputs = binding.nodes, [x for x in binding.arrays if not x.is_output]
        shape = broadcast_shapes(
            self.name, (), *[nodes[x.name].shape for x in inputs if not x.is_raw]
        )
        if pointers := [x for x in self._parameters if x.is_pointer]:
            shape = (nodes[pointers[0].name].size,)
        axes = sorted(as_axes(self.name, axis, len(shape)))
        kept = tuple(1 if a in axes else n for a, n in enumerate(shape))
        final = kept if keepdims else tuple(n for a, n in enumerate(shape) if a not in axes)
        for x in self._outputs:
            if nodes.setdefault(x.name, full(final, 0, binding.types.of(x))).shape != final:
                message = f"the output {x.name!r} has shape {nodes[x.name].shape}, not {final}"
                raise error(ValueError, self.name, message)
        numbers = tuple([x.name for x in self._parameters if x.is_raw or not nodes[x.name].shape])
        if (key := (binding.types, numbers)) not in self._routines:
            self._routines[key] = self._translated(*key)
        routines = self._routines[key]
        order = axes + [a for a in range(len(shape)) if a not in axes]
        nodes[_IN_SIZE], nodes[_OUT_SIZE] = (scalar(math.prod(x), int64) for x in (shape, final))
        nodes[_J] = permute(
            reshape(iota(math.prod(shape)), tuple(shape[a] for a in order)), inverse(order)
        )
        (terms,), _ = running.run(routines.term, shape, nodes)
        (total,), _ = running.run(routines.identity, (), nodes)
        if terms.size:
            found = reshape(_reduced(routines, terms, axes, order, nodes), final)
            if not _is_neutral(routines.known, total):
                (found,), _ = running.run(routines.combine, final, nodes | {_A: total, _B: found})
            total = found
        values, _ = running.run(routines.post, final, nodes | {_A: total})
        changed: dict[Hashable, Node] = {x.name: value for x, value in zip(self._outputs, values)}
        return delivered(self.name, self._outputs, binding, changed)

    def _translator(self, types: Types, shown: list[Parameter]) -> tuple[Translator, list[Any]]:
        translator = self._source.translator(dict(types.letters))
        results = signature.declare(translator, self._parameters, types, shown)
        translator.names.update(_in_ind=Indexer(_IN_SIZE), _out_ind=Indexer(_OUT_SIZE))
        return translator, results

    def _translated(self, types: Types, numbers: tuple[str, ...]) -> _Routines:
        """The reduction's routines. `numbers` names the inputs that are plain numbers."""
        inputs = [x for x in self._parameters if not x.is_output]
        shared = [x for x in inputs if x.name in numbers]
        dtype = types.of(self._outputs[0])
        if self._kind:
            dtype = self._translator(types, [])[0].value(self._kind).dtype

        def routine(tree: Any, shown: list[Parameter], **given: tuple[Hashable, DType]) -> Routine:
            translator, results = self._translator(types, shown)
            code = translator.code
            translator.names.update(
                {k: code.variable(t, code.given(key, t)) for k, (key, t) in given.items()}
            )
            if isinstance(tree, list):
                translator.body(tree)
            else:
                results = [code.variable(dtype, translator.value(tree))]
            return code.finish(self.name, results)

        counters = {"i": (INDEX, int64)} if any(x.is_pointer for x in inputs) else {}
        combine = routine(self._combine, shared, a=(_A, dtype), b=(_B, dtype))
        return _Routines(
            routine(self._term, inputs, _j=(_J, int64), **counters),
            combine,
            routine(self._identity, shared),
            routine(self._post, shared + self._outputs, a=(_A, dtype), _i=(INDEX, int64)),
            _recognised(combine, dtype),
        )


def _as_source(identity: Any) -> Any:
    kind = number_kind(identity)
    if kind is float and not math.isfinite(identity):
        return str(float(identity)).replace("inf", "INFINITY").replace("nan", "NAN")
    return identity if kind is None else str(kind(identity)).lower()


def _recognised(combine: Routine, dtype: DType) -> Any:
    if not can_be_a_graph(combine):
        return None
    pair = {key: placeholder((), dtype) for key in (_A, _B)}
    lets = [x for x in statements(combine.body) if type(x) is Let and x.op == "given"]
    others = {x.attr: placeholder((), x.dtype) for x in lets if x.attr not in pair}
    others |= {array.key: placeholder((1,), array.dtype) for array in combine.arrays if array.key}
    (node,), _ = running.run(combine, (), pair | others)

    def bare(x: Node) -> Node:
        """`x`, without the casts that C's promotions add."""
        while x.op is maps.CAST and {x.dtype, x.inputs[0].dtype} <= {
            dtype,
            c_types.promoted(dtype),
        }:
            x = x.inputs[0]
        return x

    node, both = bare(node), set(pair.values())
    operands = list(map(bare, node.inputs))
    if set(operands) == both and dtype is bool_:
        either = node.op in (maps.OR, maps.ADD, maps.MAXIMUM)
        return (
            maps.MAXIMUM
            if either
            else maps.MINIMUM
            if node.op in (maps.AND, maps.MULTIPLY, maps.MINIMUM)
            else None
        )
    if set(operands) == both:
        return node.op if node.op in _KNOWN else None
    if node.op is maps.WHERE and operands[0].op in (maps.LESS, maps.LESS_EQUAL):
        compared = list(map(bare, operands[0].inputs))
        if set(compared) == set(operands[1:]) == both:
            return maps.MINIMUM if compared == operands[1:] else maps.MAXIMUM
    return None


def _is_neutral(known: Any, identity: Node) -> bool:
    if known is None or identity.op is not LITERAL:
        return False
    return bool(
        literal_value(identity) == reductions.identity(_KNOWN[known].combine.name, identity.dtype)
    )


def _reduced(
    routines: _Routines, terms: Node, axes: list[int], order: list[int], nodes: dict[Hashable, Node]
) -> Node:
    if known := routines.known:
        if known in (FMAX, FMIN):  # C's ignore NaN
            terms = where(is_nan(terms), -math.inf if known is FMAX else math.inf, terms)
        return stabilised(_KNOWN[known](terms, axes))
    # Any other is a tree of neighbouring pairs, so it need not commute.
    count = math.prod(terms.shape[a] for a in axes)
    rows = reshape(permute(terms, order), (count, terms.size // count))
    while (half := rows.shape[0] // 2) > 0:
        pair = {_A: narrow(rows, 0, 0, half, 2), _B: narrow(rows, 0, 1, half, 2)}
        shape: Shape = pair[_A].shape
        (joined,), _ = running.run(routines.combine, shape, nodes | pair)
        rows = concat([joined, narrow(rows, 0, 2 * half, rows.shape[0] % 2)], 0)
    return rows
