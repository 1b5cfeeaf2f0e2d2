"""Scalar code with branches and loops, which is what a user's kernel becomes, and its primitive."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusile._base.dtypes import DType
from fusile._base.errors import error
from fusile._graph.indexing import BadIndex
from fusile._graph.node import PRIMITIVES, Kind, Node, Primitive, Shape

INDEX = ("index",)  # the given value that counts the points; no parameter can have this key


class Let(NamedTuple):
    """Defines the value `target`, by an elementwise primitive of earlier values or as one of:

    literal  the bytes in `attr`
    given    what the caller has for this point under the key `attr`
    length   of the array `attr`
    load     an element of the array `attr`, at an index that is in range
    check    an index, which must be below a length; if `attr`, it may count from the end
    """

    target: int
    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    attr: Any = None


class Store(NamedTuple):
    array: int
    at: int
    value: int
    atomic: str = ""  # the primitive that combines it with what is there


class If(NamedTuple):
    condition: int
    then: Body
    otherwise: Body


class Block(NamedTuple):
    label: int
    body: Body
    repeats: bool  # until it is left


class Exit(NamedTuple):
    """A jump to the end of the enclosing block that has this label."""

    label: int


Statement: TypeAlias = Let | Store | If | Block | Exit
Body: TypeAlias = tuple[Statement, ...]


class Array(NamedTuple):
    """An array of a routine: the caller's, if it has a `key`, and otherwise a local one.

    A variable is a local array of length 1.
    """

    dtype: DType
    length: int = 1
    key: Hashable = None


def statements(body: Body) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if type(statement) is If:
            yield from statements(statement.then + statement.otherwise)
        elif type(statement) is Block:
            yield from statements(statement.body)


class Routine:
    """Scalar code that runs once for each point of a shape.

    It leaves that point's results in the variables whose numbers are in `results`.

    One that may run `in_lanes` of a vector takes the same branches at all points, has no results,
    and is given only single numbers. No point reads what another writes, so one may run twice.
    """

    def __init__(
        self,
        name: str,
        arrays: Sequence[Array],
        body: Body,
        results: Sequence[int],
        in_lanes: bool = False,
    ):
        self.name, self.arrays, self.body, self.results = name, tuple(arrays), body, tuple(results)
        every = list(statements(body))
        lets, stores = [x for x in every if type(x) is Let], [x for x in every if type(x) is Store]
        self.cost, self.in_lanes = len(every), in_lanes
        self.loops = any(type(x) is Block and x.repeats for x in every)
        self.givens = list(
            dict.fromkeys(x.attr for x in lets if x.op == "given" and x.attr != INDEX)
        )
        shared = [k for k, array in enumerate(arrays) if array.key is not None]
        self.written = [k for k in shared if any(x.array == k for x in stores)]
        self.only_read = [k for k in shared if k not in self.written]
        self.atomic = {x.array for x in stores if x.atomic}
        observed = {x.attr for x in lets if x.op == "load"}
        self.only_added_to = self.atomic - observed - {x.array for x in stores if x.atomic != "add"}
        # Whether it looks at what its atomics change, which is only right one point at a time.
        self.needs_order = bool(self.atomic & observed)
        self._key = (self.arrays, body, self.results, in_lanes)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Routine) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash


class Launch(NamedTuple):
    """The attrs of a routine's node.

    Its inputs are the given values, which broadcast to `shape`, the arrays that it only reads,
    and the arrays that it writes. Its results are the routine's, then the written arrays. These
    have a first axis, with one entry for all the tasks or one for each.
    """

    routine: Routine
    shape: Shape
    task: int  # how many points each has
    turns: int | None = None  # the most that its loop takes, if that is known


def updated_inputs(node: Node) -> int:
    """How many of a library call's last inputs are the starting values of its last results."""
    return len(node.attrs[1].routine.written) if node.op is ROUTINE else 0


class _Interpreter:
    def __init__(self, node: Node, inputs: Sequence[Any]) -> None:
        self._site, (routine, shape, task, _) = node.site, node.attrs[1]
        given = [np.broadcast_to(x, shape).ravel() for x in inputs[: len(routine.givens)]]
        shared = dict(zip(routine.only_read + routine.written, inputs[len(given) :]))
        written = {k: np.array(shared[k]) for k in routine.written}
        results = [np.empty(shape, routine.arrays[k].dtype) for k in routine.results]
        for point in range(math.prod(shape)):
            self._given = {INDEX: point, **{key: x[point] for key, x in zip(routine.givens, given)}}
            self._arrays = dict(enumerate(np.zeros(x.length, x.dtype) for x in routine.arrays))
            self._arrays |= shared | {k: x[point // task % len(x)] for k, x in written.items()}
            self._values: dict[int, Any] = {}
            self._run(routine.body)
            for result, k in zip(results, routine.results):
                result.flat[point] = self._arrays[k][0]
        self.outputs = results + list(written.values())

    def _run(self, body: Body) -> int | None:
        """Runs the statements. Returns the label of the block that they jump out of, if any."""
        values, left = self._values, None
        for x in body:
            if type(x) is Let:
                values[x.target] = np.asarray(self._value(x, *map(values.get, x.args)), x.dtype)
            elif type(x) is Store:
                array, at, value = self._arrays[x.array], values[x.at], values[x.value]
                array[at] = apply(x.atomic, array.dtype, array[at], value) if x.atomic else value
            elif type(x) is If:
                left = self._run(x.then if values[x.condition] else x.otherwise)
            elif type(x) is Block:
                while (left := self._run(x.body)) is None and x.repeats:
                    pass
                left = None if left == x.label else left
            elif type(x) is Exit:
                left = x.label
            if left is not None:
                break
        return left

    def _value(self, x: Let, *args: Any) -> Any:
        if x.op == "literal":
            return np.frombuffer(x.attr, x.dtype)[0]
        if x.op == "given":
            return self._given[x.attr]
        if x.op == "length":
            return len(self._arrays[x.attr])
        if x.op == "load":
            return self._arrays[x.attr][args[0]]
        if x.op != "check":
            return apply(x.op, x.dtype, *args)
        if not -args[1] * x.attr <= args[0] < args[1]:
            raise BadIndex(self._site, int(args[0]), int(args[1]))
        return args[0] % args[1]


def apply(name: str, dtype: DType, *numbers: Any) -> Any:
    """Computes the elementwise primitive `name` with NumPy."""
    op = PRIMITIVES[name]
    with np.errstate(all="ignore"):
        return np.asarray(op.reference(Node(op, (), (), dtype), *map(np.asarray, numbers)), dtype)


def _no_gradient(g: Any, node: Node, inputs: Any, wanted: Any) -> Any:
    message = "a kernel with a loop or an atomic has no gradient; give it one with fs.custom_vjp"
    raise error(NotImplementedError, node.attrs[1].routine.name, message, node.site)


ROUTINE = Primitive(
    "kernel", Kind.HOST, lambda node, *inputs: _Interpreter(node, inputs).outputs, _no_gradient
)
