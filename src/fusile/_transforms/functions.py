"""`autograd.Function`: a gradient rule of the user's own, in PyTorch's style."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.elementwise import broadcast_shapes
from fusile._graph.movement import full, sum_to
from fusile._graph.node import HISTORY, Node, mode
from fusile._graph.sources import redirect, results, several
from fusile._tensor.gradients import no_grad, plain
from fusile._tensor.operands import as_node
from fusile._tensor.storage import hold, read, wrap, write
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms.custom import CUSTOM


class Context:
    """What `forward` leaves for `backward`. It takes any other attribute too."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialises = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """`backward` finds them in `saved_tensors`, as they were when `forward` returned."""
        self.saved_tensors = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """These inputs were changed in place, and are among the outputs."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """These outputs have no gradient."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an unused output's gradient is zeros, rather than None."""
        self._materialises = value


class Function:
    """Define static `forward(ctx, *args)` and `backward(ctx, *gradients)`, and call `apply`.

    `backward` returns a gradient or None for each argument. If it is written with tensors, it can
    be differentiated in turn.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """The results. What `backward` needs is kept on `ctx`."""
        raise error(NotImplementedError, "Function", "the class has no forward method")

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        """A gradient or None for each argument, given one for each result."""
        raise error(NotImplementedError, "Function", "the class has no backward method")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Call `forward`, so that gradients of its results go through `backward`."""
        before = [read(x) if isinstance(x, Tensor) else None for x in args]
        ctx = Context(tuple(bool(x and x.flags & mode.recording & HISTORY) for x in before))
        with no_grad():
            result = follow(follow(getattr)(cls, "forward"))(ctx, *args)
        if not any(ctx.needs_input_grad):
            return result
        outputs = list(result) if isinstance(result, tuple) else [result]
        rule = _Rule(cls, ctx, args, before, outputs)
        for k, node in enumerate(rule.outputs(rule.operands)):
            if node is None or _position(outputs[k], ctx._constant) is not None:
                continue
            if _position(outputs[k], ctx._dirty) is None:
                outputs[k] = wrap(node)
            else:
                write(outputs[k], node)
        ctx.saved_tensors = ctx._dirty = ctx._constant = ()
        del rule.operands
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def _position(tensor: Any, among: Sequence[Any]) -> int | None:
    return next((k for k, x in enumerate(among) if x is tensor), None)


class _Rule:
    """One call's backward pass. Its node's operands are the inputs, outputs and saved values."""

    def __init__(
        self, function: Any, ctx: Context, args: Any, before: list[Node | None], outputs: list[Any]
    ) -> None:
        self._function, self._ctx = function, ctx
        self.operands: list[Node] = []
        self._inputs = [self._operand(x) if x else None for x in before]
        self._outputs = [self._value_of(x) for x in outputs]
        self._saved = []
        for x in ctx.saved_tensors:
            k = _position(x, args)
            is_input = k is not None and _position(x, ctx._dirty) is None
            if k is not None and is_input:
                self._saved.append(self._inputs[k])
            else:
                k = _position(x, outputs)
                self._saved.append(self._value_of(x) if k is None else self._outputs[k])

    def _operand(self, node: Node) -> int:
        self.operands.append(node)
        return len(self.operands) - 1

    def _value_of(self, x: Any) -> int | None:
        return self._operand(plain(read(x))) if isinstance(x, Tensor) else None

    def outputs(self, operands: Sequence[Node]) -> list[Node | None]:
        """With their history."""
        values = [operands[k] for k in self._outputs if k is not None]
        group = several(CUSTOM, operands, [(x.shape, x.dtype) for x in values], self)
        found = map(redirect, values, results(group))
        return [None if k is None else next(found) for k in self._outputs]

    def __call__(self, cotangents: list[Node | None], operands: Sequence[Node]) -> list[Any]:
        ctx, name, nodes = self._ctx, self._function.__name__, list(operands)
        if mode.recording & HISTORY:
            for k, node in zip(self._outputs, self.outputs(operands)):
                if k is not None and node is not None:
                    nodes[k] = node
        given: list[Tensor | None] = []
        remaining = iter(cotangents)
        for k in self._outputs:
            g = None if k is None else next(remaining)
            if g is None and k is not None and ctx._materialises:
                g = full(nodes[k].shape, 0, nodes[k].dtype)
            given.append(None if g is None else hold(g))
        ctx.saved_tensors = tuple(None if k is None else wrap(nodes[k]) for k in self._saved)
        try:
            found = follow(follow(getattr)(self._function, "backward"))(ctx, *given)
        finally:
            ctx.saved_tensors = ()
        found, count = found if isinstance(found, tuple | list) else (found,), len(self._inputs)
        if len(found) < count or any(x is not None for x in found[count:]):
            raise error(TypeError, name, f"backward gave {len(found)} gradients for {count} inputs")
        parts: list[Node | None] = [None] * len(operands)
        for k, g in zip(self._inputs, found):
            if k is not None and g is not None and operands[k].dtype in INEXACT:
                parts[k] = _fitted(name, as_node(name, g, operands[k].dtype), operands[k])
        return parts


def _fitted(name: str, gradient: Node, x: Node) -> Node:
    if broadcast_shapes(name, gradient.shape, x.shape) != gradient.shape:
        message = f"backward gave shape {gradient.shape} for an input of shape {x.shape}"
        raise error(ValueError, name, message)
    return sum_to(gradient, x.shape)
