"""Writes a user's routine as LLVM IR, one point at a time, or one in each lane of a vector."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusile._backends.cpu import access
from fusile._backends.cpu.assembler import Function, Value, Variable
from fusile._backends.cpu.elementwise import emit
from fusile._backends.cpu.loops import across_lanes, combine, report_bad_index
from fusile._backends.cpu.target import Target
from fusile._backends.frames import Frame
from fusile._base.dtypes import FLOATS, DType, int64, uint64
from fusile._compiler.ir import Points
from fusile._graph.routine import INDEX, Block, Body, Exit, If, Let, Routine, Store, statements


def routine_source(points: Points, target: Target) -> str:
    """The function `kernel(arguments, workspace)`, whose arguments `ir.Points` describes."""
    return (_LaneEmitter if points.routine.in_lanes else _Emitter)(points, target).code.text()


class _Emitter:
    def __init__(self, points: Points, target: Target) -> None:
        self.code = code = Function("kernel", 2, target)
        routine, self._taken = points.routine, 0
        self._arrays = routine.arrays
        start, count, self._status, self._position = self._take(4)
        places = [(*self._take(1), n, [self._take(3) for _ in range(n or 0)]) for n in points.runs]
        self._givens: dict[Any, Any] = dict(zip(routine.givens, places))
        self._shared = {k: self._take(2) for k in routine.only_read + routine.written}
        results = self._take(len(routine.results))
        self._point = start
        given = [
            x
            for x in statements(routine.body)
            if type(x) is Let and x.op == "given" and x.attr != INDEX
        ]
        self._numbers = {x.attr: self._given(x) for x in given if self._givens[x.attr][1] == 0}
        self._values: dict[int, Value] = {}
        self._exits: dict[int, Callable[[], None]] = {}
        with code.region() as self._abort, self._points(start, start + count) as self._point:
            self._locals = {
                k: self._local(k, x.dtype, x.length)
                for k, x in enumerate(self._arrays)
                if x.key is None
            }
            self._body(routine.body)
            for address, k in zip(results, routine.results):
                value = self._locals[k].get()
                access.store(address + self._point * value.dtype.itemsize, value)

    def _take(self, count: int) -> list[Value]:
        first, self._taken = self._taken, self._taken + count
        return [access.load(self.code.parameters[0] + 8 * k) for k in range(first, self._taken)]

    def _points(self, start: Value, stop: Value) -> Any:
        return self.code.loop(start, stop)

    def _local(self, array: int, dtype: DType, length: int) -> Any:
        """A variable, or the address of an array. Either starts as zeros at each point."""
        code = self.code
        if length == 1:
            return Variable(code.constant(0, dtype))
        words = -(-length * dtype.itemsize // 8)
        address = code.emit(int64, 1, f"ptrtoint ptr {code.allocate(f'[{words} x i64]')} to i64")
        with code.loop(0, words) as word:
            access.store(address + word * 8, word.like(0))
        return address

    def _body(self, body: Body) -> None:
        code, values = self.code, self._values
        for x in body:
            if type(x) is Let:
                values[x.target] = self._value(x, *[values[k] for k in x.args])
            elif type(x) is Store:
                self._store(x, values[x.at], values[x.value])
            elif type(x) is If:
                with code.region() as done:
                    with code.when(values[x.condition]):
                        self._body(x.then)
                        done()
                    self._body(x.otherwise)
            elif type(x) is Block:
                with code.region(x.repeats) as self._exits[x.label]:
                    self._body(x.body)
                    if x.repeats:
                        cancelled = self._status + 8 * (Frame.CANCELLED - Frame.STATUS)
                        with code.when(access.load_shared(cancelled).differs(0), rare=True):
                            self._abort()
            elif type(x) is Exit:
                self._exits[x.label]()

    def _value(self, x: Let, *args: Value) -> Value:
        if x.op == "literal":
            return self.code.constant(np.frombuffer(x.attr, x.dtype)[0], x.dtype)
        if x.op == "given":
            return self._point if x.attr == INDEX else self._numbers.get(x.attr) or self._given(x)
        if x.op == "length":
            return self._shared[x.attr][1]
        if x.op == "load":
            return self._load(x.attr, args[0])
        if x.op != "check":
            return emit(x.op, args, x.dtype)
        return self._checked(args[0], args[1], x.attr)

    def _checked(self, index: Value, length: Value, wraps: bool) -> Value:
        code, counted = self.code, Variable(index)
        with code.when(_unsigned(index) >= _unsigned(length), rare=True), code.region() as resume:
            if wraps:
                counted.set(index + length)
                with code.when(_unsigned(index + length) < _unsigned(length)):
                    resume()
            report_bad_index(self._status, self._position, index, length)
            self._abort()
        return counted.get()

    def _given(self, x: Let) -> Value:
        dtype, (address, count, runs) = x.dtype, self._givens[x.attr]
        index = self._point if count is None else self._point.like(0)
        for points, steps, stride in runs:
            index = index + self._point // points % steps * stride
        return access.load(address + index * dtype.itemsize, dtype)

    def _place(self, array: int, index: Value) -> Any:
        start = self._locals[array] if array in self._locals else self._shared[array][0]
        is_variable = isinstance(start, Variable)
        return start if is_variable else start + index * self._arrays[array].dtype.itemsize

    def _load(self, array: int, index: Value) -> Value:
        place, dtype = self._place(array, index), self._arrays[array].dtype
        return place.get() if isinstance(place, Variable) else access.load(place, dtype)

    def _store(self, x: Store, index: Value, value: Value) -> None:
        """No other task has the memory that an atomic changes, so it needs no lock."""
        if x.atomic:
            value = combine(x.atomic, self._load(x.array, index), value)
        place = self._place(x.array, index)
        if isinstance(place, Variable):
            place.set(value)
        else:
            access.store(place, value)


class _LaneEmitter(_Emitter):
    """What is the same at all points stays a scalar. The elements of local arrays are vectors."""

    def __init__(self, points: Points, target: Target) -> None:
        widest = max([4, *[x.dtype.itemsize for x in points.routine.arrays if x.dtype in FLOATS]])
        self._lanes, self._varying = target.vector_bytes // widest, _varying_arrays(points.routine)
        super().__init__(points, target)

    @contextmanager
    def _points(self, start: Value, stop: Value) -> Iterator[Value]:
        """Spare lanes repeat the last point."""
        self._lane = self.code.sequence(range(self._lanes), int64)
        with self.code.loop(start, stop, self._lanes) as first:
            yield self.code.intrinsic("smin", self._lane + first, stop - 1)

    def _local(self, array: int, dtype: DType, length: int) -> Any:
        if length > 1:
            return super()._local(array, dtype, length * self._lanes)
        return Variable(self.code.constant(0, dtype, self._lanes if array in self._varying else 1))

    def _checked(self, index: Value, length: Value, wraps: bool) -> Value:
        assert not wraps
        code, is_bad = self.code, _unsigned(index) >= _unsigned(length)
        with code.when(code.any(is_bad), rare=True):
            worst = across_lanes("maximum", code.select(is_bad, index, -(1 << 63)))
            report_bad_index(self._status, self._position, worst, across_lanes("minimum", length))
            self._abort()
        return index

    def _elements(self, array: int, index: Value) -> tuple[Value, Value]:
        """The address of an array, and each lane's offset from it."""
        if array in self._locals:
            return self._locals[array], index * self._lanes + self._lane
        return self._shared[array][0], self.code.splat(index, self._lanes)

    def _load(self, array: int, index: Value) -> Value:
        dtype, local = self._arrays[array].dtype, self._locals.get(array)
        if isinstance(local, Variable) or (local is None and index.lanes == 1):
            return super()._load(array, index)
        if index.lanes == 1:
            return access.load(self._place(array, index * self._lanes), dtype, self._lanes)
        return access.gather(*self._elements(array, index), dtype, None)

    def _store(self, x: Store, index: Value, value: Value) -> None:
        local, splat = self._locals.get(x.array), self.code.splat
        if isinstance(local, Variable):
            local.set(splat(value, local.lanes))
        elif local is not None and index.lanes == 1:
            access.store(self._place(x.array, index * self._lanes), splat(value, self._lanes))
        else:
            access.scatter(*self._elements(x.array, index), splat(value, self._lanes), None)


def _varying_arrays(routine: Routine) -> set[int]:
    """The local arrays and variables that may differ from point to point."""
    arrays = {k for k, x in enumerate(routine.arrays) if x.key is None and x.length > 1}
    values, known = set[int](), -1
    while known != (known := len(arrays)):
        for x in statements(routine.body):
            if type(x) is Let:
                is_source = (
                    x.attr == INDEX if x.op == "given" else x.op == "load" and x.attr in arrays
                )
                if is_source or not values.isdisjoint(x.args):
                    values.add(x.target)
            elif type(x) is Store and x.value in values:
                arrays.add(x.array)
    return arrays


def _unsigned(x: Value) -> Value:
    return x.convert("bitcast", uint64)
