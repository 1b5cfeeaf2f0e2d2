"""Runs steps on fusile's tensors."""

import contextlib
from collections.abc import Mapping
from typing import Any

from fusile._graph.sources import placeholder
from fusile._interop.pytorch.aten.table import Like, Unsupported
from fusile._interop.pytorch.steps import Formula, Step, Value, example, leaves, mapped
from fusile._interop.pytorch.tensors import DTYPES
from fusile._tensor.examples import Examples
from fusile._tensor.gradients import no_grad
from fusile._tensor.live import derive, live_size
from fusile._tensor.storage import base_of, hold, read, read_only, wrap
from fusile._tensor.tensor import Tensor


class Interpreter:
    """`tensors` has a fusile tensor for each value so far. Views are made when they are used."""

    def __init__(self, tensors: dict[Value, Tensor], symbols: Mapping[str, Any]) -> None:
        self.tensors, self._symbols = tensors, symbols
        self._copies: set[Value] = set()  # views that fusile has as copies, until the next write

    def run(self, step: Step) -> None:
        assert step.translation is not None
        args = mapped(self.argument, step.args)
        likes = [Like(x, self.argument) for x in step.results]
        with contextlib.nullcontext() if step.records else no_grad():
            found = leaves(step.translation(likes, *args), Tensor)
            if len(found) != len(step.results):
                raise Unsupported(f"its translation gives {len(found)} results")
            bases = {id(base_of(x)) for x in leaves(args, Tensor)}
            for value, x in zip(step.results, found):
                if value.view is step:
                    is_copy = base_of(x) is not base_of(args[0])
                    self.tensors[value] = read_only(x) if is_copy else x
                    if is_copy or step.args[0] in self._copies:
                        self._copies.add(value)
                elif value not in self.tensors:  # or the op returns a tensor that it wrote to
                    if x.dtype is not DTYPES[value.dtype]:
                        x = x.astype(DTYPES[value.dtype])
                    elif x._base is not None or id(x) in bases:
                        x = wrap(read(x))
                    self.tensors[value] = x
                    bases.add(id(x))
        while step.written and self._copies:
            del self.tensors[self._copies.pop()]

    def argument(self, x: Any) -> Any:
        if isinstance(x, Value):
            if x not in self.tensors:
                assert x.view is not None
                self.run(x.view)
            return self.tensors[x]
        if isinstance(x, Formula):
            return self.number(x)
        return DTYPES.get(x, x) if type(x).__name__ == "dtype" else x

    def number(self, formula: Formula) -> Any:
        symbols = [self._symbols[name] for name in formula.symbols]
        if formula.is_integer and all(isinstance(x, int) for x in symbols):
            return formula.function(*map(live_size, symbols))
        return derive(formula.function, *symbols)


class _Rehearsal(Interpreter):
    def number(self, formula: Formula) -> Any:
        return formula.example


def rehearse(step: Step) -> tuple[Value, ...]:
    """Try a step on tensors without values. Gives those that it writes to, or `Unsupported`."""
    with Examples(str(step.op), 1).inside():
        before = {
            x: placeholder(example(x.shape), DTYPES[x.dtype]) for x in leaves(step.args, Value)
        }
        rehearsal = _Rehearsal({x: hold(node) for x, node in before.items()}, {})
        try:
            rehearsal.run(step)
        except Unsupported:
            raise
        except Exception as problem:
            raise Unsupported(f"fusile refuses its arguments: {problem}") from None
        for value in step.results:
            found = rehearsal.tensors[value]
            if found.shape != example(value.shape) or found.dtype is not DTYPES[value.dtype]:
                raise Unsupported(f"its translation gives {found.dtype}{list(found.shape)}")
        return tuple([x for x, node in before.items() if rehearsal.tensors[x]._node is not node])
