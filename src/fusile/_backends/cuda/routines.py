"""Writes a user's routine as the body of a function that all the threads of a block call."""

import itertools
from collections.abc import Iterator

from fusile._backends.cuda.elementwise import atomic, c_type, expression, literal
from fusile._compiler.ir import Points
from fusile._graph.routine import INDEX, Block, Body, Exit, If, Let, Store, statements


def routine_source(points: Points) -> str:
    return "\n".join(_Writer(points).lines())


class _Writer:
    def __init__(self, points: Points) -> None:
        self._routine = routine = points.routine
        self._lets = {x.target: x for x in statements(routine.body) if type(x) is Let}
        arguments = (f"a[{k}]" for k in itertools.count(4))
        self._givens: dict[object, tuple[str, str]] = {}
        for key, runs in zip(routine.givens, points.runs):
            base, own = (
                next(arguments),
                [tuple(itertools.islice(arguments, 3)) for _ in range(runs or 0)],
            )
            index = " + ".join("point / {} % {} * {}".format(*run) for run in own) or "0"
            self._givens[key] = base, "point" if runs is None else index
        shared = routine.only_read + routine.written
        self._shared = {k: (next(arguments), next(arguments)) for k in shared}
        self._results = dict(zip(routine.results, arguments))

    def lines(self) -> Iterator[str]:
        routine = self._routine
        if routine.needs_order:
            yield "for (i64 point = a[0]; threadIdx.x == 0 && point < a[0] + a[1]; point++) {"
        else:
            yield "for (i64 point = a[0] + threadIdx.x; point < a[0] + a[1]; point += BLOCK) {"
        for k, (dtype, length, _) in enumerate(routine.arrays):
            if k in self._shared:
                yield f"{c_type(dtype)}* const m{k} = ({c_type(dtype)}*){self._shared[k][0]};"
            else:
                yield f"{c_type(dtype)} m{k}[{length}] = {{}};"
        yield from (f"{c_type(x.dtype)} v{k};" for k, x in self._lets.items())  # before any goto
        yield from self._body(routine.body)
        for k, base in self._results.items():
            yield f"(({c_type(routine.arrays[k].dtype)}*){base})[point] = m{k}[0];"
        yield "}"

    def _body(self, body: Body) -> Iterator[str]:
        for x in body:
            if type(x) is Let:
                yield self._definition(x)
            elif type(x) is Store:
                yield self._store(x)
            elif type(x) is If:
                yield from [f"if (v{x.condition}) {{", *self._body(x.then), "} else {"]
                yield from [*self._body(x.otherwise), "}"]
            elif type(x) is Block:
                yield from ["for (;;) {" if x.repeats else "{", *self._body(x.body)]
                yield f"}} after{x.label}:;"
            elif type(x) is Exit:
                yield f"goto after{x.label};"

    def _definition(self, x: Let) -> str:
        operands = [f"v{k}" for k in x.args]
        if x.op == "check":
            index, length = operands
            check = f"is_in_range(v{x.target}, {length}, {length if x.attr else 0}, a[2], a[3])"
            return f"v{x.target} = {index}; if (!{check}) return;"
        if x.op == "literal":
            text = literal(x.attr, x.dtype)
        elif x.op == "given":
            text = (
                "point"
                if x.attr == INDEX
                else "(({}*){})[{}]".format(c_type(x.dtype), *self._givens[x.attr])
            )
        elif x.op == "length":
            text = self._shared[x.attr][1]
        elif x.op == "load":
            text = f"m{x.attr}[{operands[0]}]"
        else:
            text = expression(x.op, operands, self._lets[x.args[-1]].dtype, x.dtype)
        return f"v{x.target} = {text};"

    def _store(self, x: Store) -> str:
        place, value, dtype = (
            f"m{x.array}[v{x.at}]",
            f"v{x.value}",
            self._routine.arrays[x.array].dtype,
        )
        if x.atomic and x.array in self._shared:
            return atomic(x.atomic, place, value, dtype)
        new = expression(x.atomic, [place, value], dtype, dtype) if x.atomic else value
        return f"{place} = {new};"
