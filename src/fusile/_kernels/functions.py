"""`fs.kernel`: a kernel in Python's syntax."""

import ast
import functools
from collections.abc import Callable, Hashable
from typing import Any

from fusile._base import dtypes
from fusile._base.dtypes import FLOATS, DType, computed_in, float32
from fusile._base.errors import error
from fusile._base.pickling import Wrapper
from fusile._graph.elementwise import broadcast_shapes, cast
from fusile._graph.routine import Routine
from fusile._kernels import running
from fusile._kernels.builder import Value
from fusile._kernels.errors import Refusal
from fusile._kernels.python.definition import Definition
from fusile._kernels.python.expressions import Array
from fusile._kernels.python.statements import Translator, Widened
from fusile._kernels.python.surroundings import Surroundings
from fusile._tensor.operands import as_node, number_kind
from fusile._tensor.storage import wrap, write
from fusile._tensor.tensor import Tensor


class kernel(Wrapper):
    """Makes a function of numbers into one of tensors, which runs once for each element.

    Arguments broadcast, except those that the function indexes or measures, which it gets whole.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._definition = Definition(function)
        super().__init__(function)
        self._translations: _Translations | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name, given = self._definition.name, self._bound(args, kwargs)
        if (known := self._translations) is None or known.outside.have_changed():
            known = self._translations = _Translations(self._definition)
        nodes = {k: as_node(name, x) for k, x in given.items() if number_kind(x) is not float}
        floats = [x.dtype for x in nodes.values() if x.dtype in FLOATS]
        stored = functools.reduce(dtypes.promote, floats) if floats else float32
        real = computed_in(stored)
        nodes = {k: nodes.get(k) or as_node(name, x, real) for k, x in given.items()}
        kinds = tuple(
            [(k, x.dtype, x.ndim if k in known.whole else None) for k, x in nodes.items()]
        )
        routine, is_tuple = known.routine(kinds, real)
        shape = broadcast_shapes(
            name, (), *[x.shape for k, x in nodes.items() if k not in known.whole]
        )
        values, changed = running.run(routine, shape, nodes)  # type: ignore[arg-type]
        for key in changed:
            if not isinstance(given[key], Tensor):  # type: ignore[index]
                raise error(
                    TypeError, name, f"the kernel writes to {key!r}, which must be a tensor"
                )
        for key, node in changed.items():
            write(given[key], node)  # type: ignore[index]
        results = tuple([wrap(cast(x, stored) if x.dtype is real else x) for x in values])
        return results if is_tuple else next(iter(results), None)

    def _bound(self, args: Any, kwargs: Any) -> dict[str, Any]:
        try:
            bound = self._definition.signature.bind(*args, **kwargs)
        except TypeError as problem:
            raise error(TypeError, self._definition.name, str(problem)) from None
        bound.apply_defaults()
        return bound.arguments


class _Translations:
    """A Python function's routines, one for each kind of call.

    They are valid while the globals and closure variables in `outside` keep their values.
    """

    def __init__(self, definition: Definition) -> None:
        self._definition, self.outside = definition, Surroundings()
        self.whole = _indexed(definition, (), self.outside)
        self._routines: dict[Hashable, tuple[Routine, bool]] = {}

    def routine(self, kinds: Any, real: DType) -> tuple[Routine, bool]:
        """The routine for these kinds of argument, and whether the function returns a tuple."""
        if kinds not in self._routines:
            self._routines[kinds] = self._translated(kinds, real)
        return self._routines[kinds]

    def _translated(self, kinds: Any, real: DType) -> tuple[Routine, bool]:
        widths: dict[Any, DType] = {}
        while True:
            translator = Translator(real, widths, self.outside)
            code = translator.code
            arguments = {
                k: code.given(k, dtype)
                if ndim is None
                else Array(code.array(dtype, key=k), k, ndim)
                for k, dtype, ndim in kinds
            }
            try:
                found = translator.call(self._definition, arguments)
                values = [found] if type(found) is Value else found or []
                results = [code.variable(x.dtype, x) for x in values]
            except Widened:
                continue
            except Refusal as refusal:
                raise self._definition.error(self._definition.tree, str(refusal)) from None
            return code.finish(self._definition.name, results), type(found) is tuple


def _indexed(definition: Definition, callers: tuple[Any, ...], outside: Surroundings) -> set[str]:
    """The names that a function uses as arrays, itself or through the functions that it calls."""
    used: list[Any] = []
    for tree in ast.walk(definition.tree):
        if isinstance(tree, ast.Subscript | ast.Attribute):
            used.append(tree.value)
        elif isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name):
            function = outside.variable(definition.function, tree.func.id)
            if function is len:
                used += tree.args
            elif (inner := Definition.of(function)) and inner.function not in callers:
                passed = dict(zip(inner.signature.parameters, tree.args))
                passed |= {x.arg or "": x.value for x in tree.keywords}
                used += map(passed.get, _indexed(inner, (*callers, inner.function), outside))
    return {tree.id for tree in used if isinstance(tree, ast.Name)}
