"""Translates Python's statements. A function is translated anew at each call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

from fusile._base.dtypes import bool_, int64
from fusile._kernels.builder import Place, Value
from fusile._kernels.errors import Refusal
from fusile._kernels.python.definition import Definition
from fusile._kernels.python.expressions import Expressions, Frame


class Widened(Exception):
    """A variable needs a wider dtype than it was given, so translation starts again."""


class Translator(Expressions):
    def call(self, definition: Definition, arguments: dict[str, Any], site: Any = None) -> Any:
        if any(frame.definition.function is definition.function for frame in self._frames):
            raise Refusal("a function cannot call itself")
        path = (*self._frames[-1].path, site.lineno, site.col_offset) if self._frames else ()
        with self.code.block() as label:
            self._frames.append(frame := Frame(definition, path, label))
            for name, value in arguments.items():
                if name in definition.assigned and type(value) is Value:
                    self._set(name, value)
                else:
                    frame.names[name] = value
            self._statements(definition.tree.body)
        self._frames.pop()
        if frame.returns is None:
            return None
        values = tuple(self.code.load(frame.names[k]) for k in range(frame.returns or 1))
        return values if frame.returns else values[0]

    def _statements(self, trees: Sequence[Any]) -> None:
        for tree in trees:
            self._meaning(tree)

    def _Pass(self, tree: Any) -> None:
        pass

    def _Expr(self, tree: ast.Expr) -> None:
        self._meaning(tree.value)

    def _set(self, name: Any, found: Any) -> None:
        frame, value = self._frames[-1], self._number(found)
        key, place = (*frame.path, name), frame.names.get(name)
        if place is None:
            place = frame.names[name] = self.code.variable(self._widths.get(key, value.dtype))
        elif type(place) is not Place:
            raise Refusal(f"{name!r} is an array, and cannot be assigned to")
        dtype = self.code.dtype_of(place.array)
        if (
            value.dtype is not dtype
            and (wider := self._common(Value(0, dtype), value)) is not dtype
        ):
            self._widths[key] = wider
            raise Widened
        self.code.store(place, value)

    def _assign(self, target: Any, found: Any) -> None:
        if isinstance(target, ast.Name):
            self._set(target.id, found)
        elif isinstance(target, ast.Subscript):
            self.code.store(
                self._element(self._meaning(target.value), target.slice), self._number(found)
            )
        elif (
            isinstance(target, ast.Tuple)
            and type(found) is tuple
            and len(found) == len(target.elts)
        ):
            for part, value in zip(target.elts, found):
                self._assign(part, value)
        else:
            raise Refusal("this assignment is not supported in a kernel")

    def _Assign(self, tree: ast.Assign) -> None:
        found = self._meaning(tree.value)
        for target in tree.targets:
            self._assign(target, found)

    def _AnnAssign(self, tree: ast.AnnAssign) -> None:
        if tree.value:
            self._assign(tree.target, self._meaning(tree.value))

    def _AugAssign(self, tree: ast.AugAssign) -> None:
        target = tree.target
        if not isinstance(target, ast.Subscript):
            return self._assign(
                target, self._binary(tree.op, self._meaning(target), self._meaning(tree.value))
            )
        place, value = (
            self._element(self._meaning(target.value), target.slice),
            self._value(tree.value),
        )
        if isinstance(tree.op, ast.Add | ast.Sub):
            self.code.store(
                place,
                value if isinstance(tree.op, ast.Add) else self._binary(tree.op, 0, value),
                "add",
            )
        else:
            self.code.store(place, self._binary(tree.op, self.code.load(place), value), "second")

    def _Return(self, tree: ast.Return) -> None:
        frame, found = self._frames[-1], self._meaning(tree.value) if tree.value else None
        if found is not None:
            count = len(found) if type(found) is tuple else 0
            if frame.returns not in (None, count) or found == ():
                raise Refusal("each return must give the same number of values")
            frame.returns = count
            for k, value in enumerate(found if count else [found]):
                self._set(k, value)
        self.code.exit(frame.label)

    def _If(self, tree: ast.If) -> None:
        condition, bodies = self._value(tree.test, bool_), []
        for trees in (tree.body, tree.orelse):
            with self.code.into([]) as body:
                self._statements(trees)
            bodies.append(body)
        self.code.branch(condition, *bodies)

    def _While(self, tree: ast.While) -> None:
        self._loop(tree, lambda end: self.code.exit_unless(self._value(tree.test, bool_), end))

    def _For(self, tree: ast.For) -> None:
        code, call = self.code, tree.iter
        is_range = isinstance(call, ast.Call) and self._meaning(call.func) is range
        if not is_range or not 1 <= len(call.args) <= 3 or call.keywords:  # type: ignore[attr-defined]
            raise Refusal("a kernel can loop only over a range")
        given = [self._whole(self._meaning(x)) for x in call.args]  # type: ignore[attr-defined]
        start, stop, step = ([code.zero] * (len(given) == 1) + given + [self._lifted(1)])[:3]
        counter = code.variable(int64, start)

        def begin(end: int) -> None:
            k = code.load(counter)
            rising, falling = (lambda x=x: code.op("less", *x) for x in ((k, stop), (stop, k)))
            in_range = code.choose(code.op("less", 0, step), rising, falling, self._common)
            code.exit_unless(code.op("and", in_range, code.op("not_equal", step, 0)), end)
            self._assign(tree.target, k)
            code.store(counter, code.op("add", k, step))

        self._loop(tree, begin)

    def _loop(self, tree: Any, begin: Callable[[int], None]) -> None:
        code, loops = self.code, self._frames[-1].loops
        with code.block() as broken:
            with code.block(repeats=True) as end:
                begin(end)
                with code.block() as turn:
                    loops.append((broken, turn))
                    self._statements(tree.body)
                    loops.pop()
            self._statements(tree.orelse)

    def _Break(self, tree: ast.Break) -> None:
        self.code.exit(self._frames[-1].loops[-1][0])

    def _Continue(self, tree: ast.Continue) -> None:
        self.code.exit(self._frames[-1].loops[-1][1])
