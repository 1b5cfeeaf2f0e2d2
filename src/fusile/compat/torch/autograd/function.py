"""`Function`, in its two styles: an instance that is called, or static methods and `apply`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile.compat.torch._values import Tensor, Value, Variable, tensor_of, variable_of

__all__ = ["Function", "InplaceFunction", "once_differentiable"]


class Function:
    """An operation with a gradient of the user's own. In the static style it is the `ctx` too."""

    needs_input_grad: tuple[bool, ...] = ()
    _saved: tuple[Any, ...] = ()  # Tensors during `forward`, and the engine's during `backward`
    _dirty: tuple[Any, ...] = ()
    _constant: tuple[Any, ...] = ()

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def backward(self, *gradients: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no backward method")

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._constant = tensors

    def mark_shared_storage(self, *pairs: Any) -> None:
        """Outputs have their own elements, so there is nothing to note."""

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return tuple(map(_as_tensor, self._saved))

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        return tuple(map(_as_variable, self._saved))

    def __call__(self, *inputs: Any) -> Any:
        for x in inputs:
            if not isinstance(x, Variable):
                raise RuntimeError(f"{type(self).__name__} takes Variables, got {type(x).__name__}")
        return _call(self, self.forward, _on_tensors(self.backward), inputs)

    @classmethod
    def apply(cls, *inputs: Any) -> Any:
        ctx = object.__new__(cls)
        steps = (functools.partial(step, ctx) for step in (cls.forward, cls.backward))
        return _call(ctx, next(steps), next(steps), inputs)


class InplaceFunction(Function):
    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


def _as_tensor(x: Any) -> Any:
    return tensor_of(x.detach()) if isinstance(x, fs.Tensor) else x


def _as_variable(x: Any) -> Any:
    return variable_of(x) if isinstance(x, fs.Tensor) else x


def _on_tensors(backward: Callable[..., Any]) -> Callable[..., Any]:
    def on_tensors(*args: Any) -> Any:
        return backward(*[x.data if isinstance(x, Variable) else x for x in args])

    return on_tensors


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a static `backward` work on Tensors."""
    return functools.wraps(fn)(_on_tensors(fn))


class _Bridge(fs.autograd.Function):
    """Its first argument is the context and the user's two steps."""

    @staticmethod
    def forward(engine: Any, call: Any, *args: Any) -> Any:
        ctx, forward, _ = engine.call = call
        ctx.needs_input_grad = engine.needs_input_grad[1:]
        inputs = list(map(_as_tensor, args))
        with fs.enable_grad():
            result = forward(*inputs)
        # The engine knows by identity which of the saved tensors are inputs.
        originals = {id(tensor): x for tensor, x in zip(inputs, args)}

        def lowered(tensors: Any) -> list[Any]:
            return [originals.get(id(x), x._t) if isinstance(x, Value) else x for x in tensors]

        outputs = result if isinstance(result, tuple) else (result,)
        for x in outputs:
            if not isinstance(x, Tensor):
                raise TypeError(f"{type(ctx).__name__} must return Tensors, got {type(x).__name__}")
        engine.save_for_backward(*lowered(ctx._saved))
        engine.mark_dirty(*lowered(ctx._dirty))
        engine.mark_non_differentiable(*lowered(ctx._constant))
        ctx._saved = ctx._dirty = ctx._constant = ()
        return tuple(lowered(outputs)) if isinstance(result, tuple) else lowered(outputs)[0]

    @staticmethod
    def backward(engine: Any, *gradients: Any) -> Any:
        ctx, _, backward = engine.call
        ctx._saved = engine.saved_tensors
        volatile = not fs.is_grad_enabled()
        try:
            with fs.enable_grad():  # for Variables that it makes itself
                found = backward(*[x if x is None else variable_of(x, volatile) for x in gradients])
        finally:
            ctx._saved = ()
        found = found if isinstance(found, tuple | list) else (found,)
        tensors = [x._t if isinstance(x, Value) else x for x in found]
        return None, *[x.detach() if volatile and isinstance(x, fs.Tensor) else x for x in tensors]


def _call(ctx: Function, forward: Any, backward: Any, inputs: tuple[Any, ...]) -> Any:
    volatile = any(isinstance(x, Variable) and x.volatile for x in inputs)
    with fs.no_grad() if volatile else contextlib.nullcontext():
        args = [x._t if isinstance(x, Variable) else x for x in inputs]
        result = _Bridge.apply((ctx, forward, backward), *args)

    def lifted(output: fs.Tensor) -> Variable:
        return variable_of(output.detach() if volatile else output, volatile)

    return tuple(map(lifted, result)) if isinstance(result, tuple) else lifted(result)
