"""Turns a routine without loops or atomics into ordinary nodes, by running all its paths at once.

A branch becomes a `where`. An index on a path that is not taken becomes 0, so it never fails.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from fusile._base.dtypes import int64
from fusile._graph.elementwise import EQUAL, SHIELDED, where
from fusile._graph.indexing import CHECK_INDEX, concat, gather, narrow, scatter
from fusile._graph.movement import expand, full, reshape
from fusile._graph.node import PRIMITIVES, Node, Shape
from fusile._graph.routine import INDEX, Block, Body, Exit, If, Let, Routine, Store
from fusile._graph.sources import LITERAL, literal, literal_value, scalar
from fusile._graph.stabilise.rewrites import stabilised

LONGEST_LOCAL = 64  # a local array is one node for each element


def can_be_a_graph(routine: Routine) -> bool:
    is_small = all(array.length <= LONGEST_LOCAL for array in routine.arrays)
    return is_small and not routine.loops and not routine.atomic


class _Path(NamedTuple):
    mask: Node | None  # the points that are on it, or None for all
    variables: dict[tuple[int, int], Node]  # by array and element


def _both(mask: Node | None, condition: Node) -> Node:
    return condition if mask is None else mask & condition


class Graphing:
    """Turns a routine into nodes, by running it on whole arrays with a mask for each branch.

    `arrays` has the caller's arrays, flattened. Each store replaces its entry.
    """

    def __init__(
        self,
        routine: Routine,
        shape: Shape,
        given: Callable[[Hashable], Node],
        arrays: dict[int, Node],
    ) -> None:
        self._routine, self._shape, self._given, self._arrays = routine, shape, given, arrays
        self._values: dict[int, Node] = {}
        self._arrivals: dict[int, list[_Path]] = {}
        self._point: Node | None = None
        end = self._run(routine.body, _Path(None, {}))
        assert end
        self.results = [self._element(end, k, 0) for k in routine.results]

    def _run(self, body: Body, start: _Path) -> _Path | None:
        """The path after running the statements from `start`, or None if no point gets there."""
        values, path = self._values, start
        for x in body:
            after: _Path | None = path
            if type(x) is Let:
                values[x.target] = self._value(x, path, *[values[k] for k in x.args])
            elif type(x) is Store:
                self._store(path, x.array, values[x.at], values[x.value])
            elif type(x) is If:
                after = self._branch(x, path)
            elif type(x) is Block:
                after = self._block(x, path)
            elif type(x) is Exit:
                self._arrivals[x.label].append(path)
                after = None
            if after is None:
                return None
            path = after
        return path

    def _exits(self) -> int:
        return sum(map(len, self._arrivals.values()))

    def _branch(self, x: If, path: _Path) -> _Path | None:
        condition, exits = self._values[x.condition], self._exits()
        then = self._run(x.then, _Path(_both(path.mask, condition), dict(path.variables)))
        otherwise = self._run(x.otherwise, _Path(_both(path.mask, ~condition), path.variables))
        if then and otherwise:
            return self._merged(
                condition, then, otherwise, path if self._exits() == exits else None
            )
        return then or otherwise

    def _block(self, x: Block, path: _Path) -> _Path | None:
        exits, self._arrivals[x.label] = self._exits(), []
        end = self._run(x.body, path)
        for early in reversed(self._arrivals.pop(x.label)):
            end = self._merged(early.mask, early, end, None) if end and early.mask else early
        return end._replace(mask=path.mask) if end and self._exits() == exits else end

    def _merged(self, condition: Node, a: _Path, b: _Path, whole: _Path | None) -> _Path:
        """Joins two paths, with the variables of `a` where `condition` holds and else of `b`.

        `whole` is the path that they were split from, if together they still cover it.
        """
        variables = {}
        for key in a.variables | b.variables:
            x, y = self._element(a, *key), self._element(b, *key)
            variables[key] = x if x is y else stabilised(where(condition, x, y, SHIELDED))
        return _Path(whole.mask if whole else a.mask and b.mask and a.mask | b.mask, variables)

    def _element(self, path: _Path, array: int, k: int) -> Node:
        return path.variables.get((array, k)) or literal(0, self._routine.arrays[array].dtype)

    def _value(self, x: Let, path: _Path, *args: Node) -> Node:
        if x.op == "literal":
            return Node(LITERAL, (), (), x.dtype, x.attr)
        if x.op == "given":
            if x.attr == INDEX:
                self._point = self._point or self._given(INDEX)
                return self._point
            return self._given(x.attr)
        if x.op == "length":
            return scalar(self._arrays[x.attr].size, int64)
        if x.op == "load":
            return self._load(path, x.attr, args[0])
        if x.op == "check":
            return self._checked(path.mask, args[0], args[1], x.attr)
        if x.op == "add" and x.dtype is int64 and args[0].op is LITERAL and not any(args[0].attrs):
            return args[1]  # a pointer that has not moved
        if x.op in ("cast", "bitcast"):
            return Node(PRIMITIVES[x.op], args, args[0].shape, x.dtype)
        if x.op == "where":
            return stabilised(where(args[0], args[1], args[2], SHIELDED))
        return stabilised(PRIMITIVES[x.op](*args))

    def _checked(self, mask: Node | None, index: Node, length: Node, wraps: bool) -> Node:
        if index is self._point and isinstance(length.attrs, int) and index.size <= length.attrs:
            return index
        if mask:
            index, length = (
                where(mask, index, 0),
                where(mask, length, 1) if not length.attrs else length,
            )
        return CHECK_INDEX(index, length, length if wraps else literal(0, int64))

    def _load(self, path: _Path, array: int, index: Node) -> Node:
        if array in self._arrays:
            x = self._arrays[array]
            if index is self._point:
                return reshape(narrow(x, 0, 0, index.size), self._shape)
            return gather(x if x.size else full((1,), 0, x.dtype), [0], [index])
        if index.op is LITERAL:
            return self._element(path, array, int(literal_value(index)))
        value = self._element(path, array, 0)
        for k in range(self._routine.arrays[array].length):
            value = where(EQUAL(index, k), self._element(path, array, k), value, SHIELDED)
        return value

    def _store(self, path: _Path, array: int, index: Node, value: Node) -> None:
        if array in self._arrays:
            self._arrays[array] = self._written(path, array, index, value)
        elif index.op is LITERAL:
            path.variables[array, int(literal_value(index))] = value
        else:
            for k in range(self._routine.arrays[array].length):
                old = self._element(path, array, k)
                path.variables[array, k] = where(EQUAL(index, k), value, old, SHIELDED)

    def _written(self, path: _Path, array: int, index: Node, value: Node) -> Node:
        x, mask = self._arrays[array], path.mask
        if index is self._point and index.size == x.size:
            value = where(mask, value, reshape(x, self._shape), SHIELDED) if mask else value
            return reshape(expand(value, self._shape), x.shape)
        wider = x
        if mask or not x.size:  # the other points write to one more element, which is dropped
            wider = concat([x, full((1,), 0, x.dtype)], 0)
            index = where(mask, index, scalar(x.size, int64)) if mask else index
        value, index = expand(value, self._shape), expand(index, self._shape)
        return narrow(scatter(wider, value, [0], [index], "set"), 0, 0, x.size)
