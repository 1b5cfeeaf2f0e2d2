"""A stretch of a graph's steps, as one call that takes and gives PyTorch's tensors."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import torch

from fusile._interop.pytorch.fallbacks import Fallback, note
from fusile._interop.pytorch.guest import Guest
from fusile._interop.pytorch.interpreting import Interpreter
from fusile._interop.pytorch.steps import Formula, Step, Value, example, leaves, mapped
from fusile._interop.pytorch.tensors import inverse, memory_order
from fusile._interop.pytorch.transforms import is_transforming
from fusile._interop.pytorch.variants import Failed
from fusile._tensor.storage import hold, permuted, read

OP = "torch.compile"
_ops = torch.ops.aten


class Segment:
    """Call it with a tensor for each of `inputs`, and then the value of each of `symbols`.

    `existing` are the values that PyTorch has, and `changing` the bases that are written later.
    """

    def __init__(
        self,
        steps: list[Step],
        outputs: list[Value],
        existing: Collection[Value],
        changing: Collection[Value],
        line: str,
    ) -> None:
        self._steps, self._outputs, self._line = steps, outputs, line
        inputs: dict[Value, None] = {}
        symbols: set[str] = set()

        def root(value: Value) -> Value:
            """What it is a view of, as far as PyTorch does not have the view itself."""
            while value not in existing and value.view is not None:
                use_sizes(value.view)
                value = value.view.args[0]
            return value

        def use_sizes(step: Step) -> None:
            for formula in leaves((step.args, [x.shape for x in step.results]), Formula):
                symbols.update(formula.symbols)

        for step in steps:
            use_sizes(step)
            inputs |= {x: None for x in map(root, leaves(step.args, Value)) if x in existing}
        self.inputs, self.symbols = list(inputs), sorted(symbols)
        place = {x: k for k, x in enumerate(inputs)}
        writes = [
            (place.get(root(x)), _is_tracked(step, x)) for step in steps for x in step.written
        ]
        self._tracked = {k for k, is_tracked in writes if is_tracked}
        self._written = sorted({k for k, _ in writes if k is not None})
        # The backward pass must not read these, since they may have changed by then.
        copied = {x.args[0].base for x in steps if x.op is _ops.clone.default and x.is_explicit}
        self._volatile = [
            k
            for x, k in place.items()
            if k in self._written or x.base in changing or x.base in copied
        ]
        self._changing = [k for k, x in enumerate(outputs) if x in changing]
        orders = [memory_order(*example((x.shape, x.strides))) for x in outputs]
        self._orders = {k: order for k, order in enumerate(orders) if order != sorted(order)}
        self._records = any(step.records for step in steps)
        self._in_place = Guest(OP, lambda *args: self._in_fusile(args), self._written, True)
        self._functional = Guest(OP, lambda *args: self._with_new_values(args), (), True)

    def __call__(self, *args: Any) -> Sequence[Any]:
        if is_transforming():
            return self._instead(args, "it is inside a transform of torch.func")
        if self._written and _overlap(args[: len(self.inputs)], self._written):
            return self._instead(args, "it writes to memory that another of its inputs shares")
        records = torch.is_grad_enabled()
        try:
            torch._C._set_grad_enabled(self._records)
            results = self._results(args)
            if self._orders:
                results = list(results)
                for k, order in self._orders.items():
                    results[k] = results[k].permute(inverse(order))
            return results
        except Failed as failed:  # PyTorch has an error of its own for it, or a result
            reason = f"fusile met {type(failed.__cause__).__name__}: {failed.__cause__}"
        finally:
            torch._C._set_grad_enabled(records)
        return self._instead(args, reason)

    def _results(self, args: Sequence[Any]) -> Sequence[Any]:
        is_simple = not self._volatile and not self._changing
        if is_simple or not self._records or not torch._C._any_requires_grad(*args):
            return self._in_place.attempt(*args)
        given = list(args)
        for k in self._volatile:
            given[k] = given[k].clone()
        results, count = list(self._functional.attempt(*given)), len(self._outputs)
        for k, value in zip(self._written, results[count:]):
            with torch.set_grad_enabled(k in self._tracked):
                args[k].copy_(value)
        for k in self._changing:
            results[k] = results[k].clone()
        return results[:count]

    def _in_fusile(self, args: Sequence[Any]) -> list[Any]:
        symbols = dict(zip(self.symbols, args[len(self.inputs) :]))
        interpreter = Interpreter(dict(zip(self.inputs, args)), symbols)
        for step in self._steps:
            interpreter.run(step)
        results = [interpreter.tensors[x] for x in self._outputs]
        return [
            permuted(x, self._orders[k]) if k in self._orders else x for k, x in enumerate(results)
        ]

    def _with_new_values(self, args: Sequence[Any]) -> list[Any]:
        given = [hold(read(x)) if k in self._written else x for k, x in enumerate(args)]
        return [*self._in_fusile(given), *[given[k] for k in self._written]]

    def _instead(self, args: Sequence[Any], reason: str) -> list[Any]:
        """Run the steps in PyTorch."""
        tensors = dict(zip(self.inputs, args))
        symbols = dict(zip(self.symbols, args[len(self.inputs) :]))

        def argument(x: Any) -> Any:
            if isinstance(x, Formula):
                return x.function(*map(symbols.__getitem__, x.symbols))
            if isinstance(x, Value) and x not in tensors and x.view is not None:
                run(x.view)
            return tensors[x] if isinstance(x, Value) else x

        def run(step: Step) -> None:
            tensors.update(zip(step.results, step.in_pytorch(*mapped(argument, step.args))))

        for step in self._steps:
            run(step)
        note(Fallback(f"{len(self._steps)} ops", reason, self._line))
        return [tensors[x] for x in self._outputs]


def _is_tracked(step: Step, written: Value) -> bool:
    """Whether autograd sees a write."""
    while step.records and step.op is not _ops.detach.default:
        if written.view is None:
            return True
        step, written = written.view, written.view.args[0]
    return False


def _overlap(tensors: Sequence[Any], written: Sequence[int]) -> bool:
    """Whether one of the written tensors may share memory with another tensor."""
    spans = sorted([(*_span(x), k) for k, x in enumerate(tensors) if x.numel()])
    if all(a[1] <= b[0] for a, b in pairwise(spans)):
        return False
    own = [span for span in spans if span[2] in written]
    return any(a is not b and a[0] < b[1] and b[0] < a[1] for a in own for b in spans)


def _span(x: Any) -> tuple[int, int]:
    start = x.data_ptr()
    if x.is_contiguous():
        return start, start + x.nbytes
    last = sum([(n - 1) * stride for n, stride in zip(x.shape, x.stride())])
    return start, start + (last + 1) * x.itemsize
