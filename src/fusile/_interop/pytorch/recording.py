"""Notes the ATen ops that a call makes on fake tensors, and decomposes those that the table lacks.

It works below autocast and autograd. So it sees the casts, and heavy ops while they are whole.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from fusile._interop.pytorch import aten
from fusile._interop.pytorch.aten.table import Unsupported
from fusile._interop.pytorch.interpreting import rehearse
from fusile._interop.pytorch.steps import SYMBOLIC, Formula, Step, Value, leaves, mapped, tensors_in
from fusile._interop.pytorch.tensors import obstacle

_ops = torch.ops.aten
# They ask about a tensor's type, which needs no kernel.
_QUESTIONS = {
    *"device layout sym_size sym_stride sym_numel sym_storage_offset sym_is_contiguous".split(),
    *"size stride numel dim is_contiguous is_same_size result_type is_floating_point".split(),
}


class Recorder(TorchDispatchMode):
    """After `record`, `steps` has the call's ops, or `obstacle` says why PyTorch must run it."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[int, tuple[Value, Any]] = {}  # the fake keeps its id unique
        self.symbols: set[str] = set()  # those whose values the graph has
        self.steps: list[Step] = []
        self.written: list[Value] = []
        self.obstacle: tuple[str, str] | None = None  # an op and a reason
        self.changes_metadata = False

    def record(self, function: Callable[[], Any]) -> Any:
        self.steps, self.written, self.obstacle, self.changes_metadata = [], [], None, False
        self._records = torch.is_grad_enabled()
        with torch._C._AutoDispatchBelowAutograd(), self:
            return function()

    def new_value(self, fake: Any, view: Step | None = None) -> Value:
        shape, strides = mapped(_number, (fake.shape, () if obstacle(fake) else fake.stride()))
        value = Value(shape, strides, fake.dtype, fake.device, view)
        self._values[id(fake)] = value, fake
        return value

    def knows(self, x: Any) -> bool:
        return id(x) in self._values

    def described(self, nest: Any) -> Any:
        """The nest, with values for its fake tensors and formulas for its symbolic numbers."""
        return mapped(lambda x: self._value(x) if torch.is_tensor(x) else _number(x), nest)

    def _value(self, x: Any) -> Value:
        if id(x) not in self._values:
            constant = x.constant if isinstance(x, FakeTensor) else x
            if constant is None:
                raise Unsupported("it uses a tensor that is not part of the graph")
            self.new_value(x).constant = constant
        return self._values[id(x)][0]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op._opname in _QUESTIONS:
            return op(*args, **kwargs)
        if (
            op is _ops.detach_.default
            and self.steps
            and self.steps[-1].op is _ops.lift_fresh.default
        ):
            return args[0]  # as `torch.tensor` does to its new constant
        given = _in_order(op, args, kwargs)
        for argument, x in zip(op._schema.arguments, given):
            if argument.alias_info and argument.alias_info.is_write:
                self.written += [
                    self._values[id(y)][0] for y in tensors_in(x) if id(y) in self._values
                ]
        self.changes_metadata |= torch.Tag.inplace_view in op.tags
        if self.obstacle is None:
            try:
                return self._recorded(op, args, kwargs, given)
            except Unsupported as problem:
                self.obstacle = self.obstacle or (str(op), str(problem))
        return _on_fakes(op, args, kwargs)

    def _recorded(self, op: Any, args: Any, kwargs: Any, given: list[Any]) -> Any:
        if torch.is_grad_enabled() != self._records:
            raise Unsupported("the call switches gradients off, as a custom gradient does")
        if torch.Tag.inplace_view in op.tags:
            raise Unsupported("it changes a tensor's shape or strides in place")
        self._check(given)
        if aten.is_draw(op, given):
            return self._drawn(op, args, kwargs, given)
        if (translation := aten.translation(op)) is not None:
            result = _on_fakes(op, args, kwargs)
            try:
                return self._added(op, given, result, translation)
            except Unsupported:
                if aten.decomposition(op) is None:
                    raise
        if (decomposition := aten.decomposition(op)) is None:
            raise Unsupported("fusile has no such op")
        with self:
            found = decomposition(*args, **kwargs)
        if found is NotImplemented:
            raise Unsupported("fusile lacks this form of the op")
        if self.obstacle or aten.is_composite(op) or op.is_view or op._schema.is_mutable:
            return found
        # A decomposition may give other strides than the op does, or one of the arguments.
        result = _on_fakes(op, args, kwargs)
        for source, copy in zip(tensors_in(found), tensors_in(result), strict=True):
            self._added(
                _ops.clone.default, [source, None], copy, aten.translation(_ops.clone.default)
            )
        return result

    def _check(self, nest: Any) -> None:
        for x in tensors_in(nest):
            if reason := obstacle(x) or ((x.is_conj() or x.is_neg()) and "a lazy conjugate"):
                raise Unsupported(f"it has {reason}")
        sizes = [(x.shape, x.stride()) for x in tensors_in(nest)]
        for formula in leaves(mapped(_number, (nest, sizes)), Formula):
            if formula.example is None or not self.symbols.issuperset(formula.symbols):
                raise Unsupported("a size or a number depends on the data")

    def _added(self, op: Any, given: list[Any], result: Any, translation: Any) -> Any:
        self._check(result)
        step = Step(op, tuple(self.described(given)), [], self._records, translation)
        operands, fakes = tensors_in(given), tensors_in(result)
        if len(fakes) < len(leaves(result)) - len(leaves(result, type(None))):
            raise Unsupported("it gives a Python number")
        known = {id(x): self._values[id(x)] for x in fakes if id(x) in self._values}
        is_fake = bool(operands) and isinstance(operands[0], FakeTensor)
        for fake in fakes:
            is_view = is_fake and op is not _ops.lift_fresh.default
            is_view = is_view and torch._C._is_alias_of(fake, operands[0])
            if id(fake) in known and op is not _ops.lift_fresh.default:
                step.results.append(known[id(fake)][0])
            else:
                step.results.append(self.new_value(fake, step if is_view else None))
        if translation is not None:
            step.written = rehearse(step)
            self.written += step.written
        self.steps.append(step)
        return result

    def _drawn(self, op: Any, args: Any, kwargs: Any, given: list[Any]) -> Any:
        """PyTorch draws the numbers before the kernels run, so they are those of eager code."""
        if not tensors_in(given):
            return self._added(op, given, _on_fakes(op, args, kwargs), None)
        model, make = given[0], _ops.empty_strided.default
        options = {"dtype": model.dtype, "device": model.device}
        blank = self._drawn(
            make, layout := (model.shape, model.stride()), options, _in_order(make, layout, options)
        )
        result = _on_fakes(op, (blank, *args[1:]), kwargs)
        self._added(op, [blank, *given[1:]], result, None)
        if not op._schema.is_mutable:
            return result
        with self:
            return model.copy_(blank)


def _on_fakes(op: Any, args: Any, kwargs: Any) -> Any:
    with enable_python_dispatcher():
        return op(*args, **kwargs)


def _in_order(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """All of an op's arguments, with its defaults."""
    rest = op._schema.arguments[len(args) :]
    return [*args, *[kwargs.get(x.name, aten.default_of(x)) for x in rest]]


def _number(x: Any) -> Any:
    if not isinstance(x, SYMBOLIC):
        return x
    formula = Formula(x)
    return formula if formula.symbols or formula.example is None else formula.example
