"""The branches and loops of a primitive's formula, on vectors."""

from collections.abc import Callable
from typing import Any

from fusile._backends.cpu.assembler import Function, Value, Variable
from fusile._base.dtypes import DType, float64
from fusile._graph.formula_writing import FormulaWriter, Rows


def frozen(x: Value) -> Value:
    """An inactive lane may be undefined, and would then slip through any guard."""
    return x.code.emit(x.dtype, x.lanes, f"freeze {x}") if x.name.startswith("%") else x


class VectorWriter(FormulaWriter[Value]):
    """A branch or a turn of a loop runs if any lane needs it."""

    def __init__(self, code: Function, lanes: int, emit: Callable[..., Value]) -> None:
        self._code, self._lanes, self._emit = code, lanes, emit

    def _variable(self, initial: Value) -> Variable:
        return Variable(self._code.splat(initial, self._lanes))

    def _set(self, variable: Variable, value: Value) -> None:
        variable.set(self._code.splat(value, self._lanes))

    def constant(self, number: Any, dtype: DType) -> Value:
        return self._code.constant(number, dtype)

    def apply(self, name: str, operands: list[Value], given: DType, dtype: DType) -> Value:
        return self._emit(name, operands, dtype)

    def branch(
        self, condition: Value, value: Callable[[], Value], otherwise: Value, dtype: DType
    ) -> Value:
        code, result = self._code, self._variable(otherwise)
        with code.when(code.any(condition)):
            self._set(result, code.select(condition, value(), otherwise))
        return result.get()

    def loop(self, condition: Any, step: Any, state: list[Value], dtypes: list[DType]) -> Any:
        code, variables = self._code, [self._variable(x) for x in state]
        with code.region(repeats=True) as leave:
            now = [x.get() for x in variables]
            going = condition(now)
            with code.when(~code.any(going)):
                leave()
            for variable, new in zip(variables, step(now, going)):
                self._set(variable, new)
        return [x.get() for x in variables]

    def sum(self, term: Callable[[list[Value]], Value], rows: Rows) -> Value:
        code, columns = self._code, []
        for numbers in zip(*rows):
            kind = f"<{len(numbers)} x double>"
            listed = ", ".join(str(code.constant(x, float64)) for x in numbers)
            columns.append(code.allocate(kind))
            code.write(f"store {kind} <{listed}>, ptr {columns[-1]}")
        result = self._variable(code.constant(0, float64))
        with code.loop(0, len(rows)) as k:
            places = [code.fresh() for _ in columns]
            for place, column in zip(places, columns):
                code.write(f"{place} = getelementptr double, ptr {column}, {k}")
            row = [code.emit(float64, 1, f"load double, ptr {place}") for place in places]
            self._set(result, result.get() + term(row))
        return result.get()
