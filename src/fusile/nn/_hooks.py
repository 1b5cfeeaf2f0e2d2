"""Functions that run around a module's forward and backward passes, and as it saves and loads."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error

_BEFORE, _AFTER, _BEFORE_BACKWARD, _AFTER_BACKWARD = _TIMES = range(4)
BEFORE_SAVE, AFTER_SAVE, BEFORE_LOAD, AFTER_LOAD = range(4, 8)

Gradients = tuple[Tensor | None, ...]


@dataclass(eq=False)
class _Hook:
    when: int
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class RemovableHandle:
    """Removes a hook, when asked or at the end of a `with` block."""

    def __init__(self, module: Hooked, hook: _Hook) -> None:
        self._module, self._hook = weakref.ref(module), hook

    def remove(self) -> None:
        """Remove the hook, if it is still there."""
        if (module := self._module()) is not None:
            module._call_hooks = tuple(x for x in module._call_hooks if x is not self._hook)

    def __getstate__(self) -> tuple[Any, ...]:
        """A model may hold its own handles, and a copy's must act on the copy."""
        return self._module(), self._hook

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._module = weakref.ref(Hooked() if state[0] is None else state[0])
        self._hook = state[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.remove()


class Hooked:
    """The part of a module that keeps hooks. One that gives None changes nothing."""

    _call_hooks: tuple[_Hook, ...] = ()  # replaced and never changed, so that a trace notices

    def _attach_hook(self, hook: _Hook, prepend: bool) -> RemovableHandle:
        if not callable(hook.function):
            message = f"a hook must be a function, got {hook.function!r}"
            raise error(TypeError, type(self).__name__, message)
        self._call_hooks = (hook, *self._call_hooks) if prepend else (*self._call_hooks, hook)
        return RemovableHandle(self, hook)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` gives new arguments, or `hook(module, args, kwargs)` gives both."""
        return self._attach_hook(_Hook(_BEFORE, hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args, output)` or `hook(module, args, kwargs, output)` gives a new output.

        With `always_call` it runs even if `forward` fails, and then the output is None.
        """
        return self._attach_hook(_Hook(_AFTER, hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """`hook(module, grad_output)` gives new gradients for the outputs."""
        return self._attach_hook(_Hook(_BEFORE_BACKWARD, hook), prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` gives new gradients for positional arguments."""
        return self._attach_hook(_Hook(_AFTER_BACKWARD, hook), prepend)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)` runs before `state_dict` reads the module."""
        return self._attach_hook(_Hook(BEFORE_SAVE, hook), False)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may change the state in place."""
        return self._attach_hook(_Hook(AFTER_SAVE, hook), False)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, *arguments)` runs first in `_load_from_state_dict`, with its arguments."""
        return self._attach_hook(_Hook(BEFORE_LOAD, hook), False)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """`hook(module, incompatible_keys)` runs after loading, and may change the two lists."""
        return self._attach_hook(_Hook(AFTER_LOAD, hook), False)

    def _run_state_hooks(self, when: int, *args: Any) -> None:
        for hook in self._call_hooks:
            if hook.when == when and hook.function(self, *args) is not None:
                message = "a hook on the state changes its arguments in place, and returns None"
                raise error(TypeError, type(self).__name__, message)


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    before, after, *backward = (
        [hook for hook in module._call_hooks if hook.when == when] for when in _TIMES
    )

    def report(hook: _Hook, output: Any) -> Any:
        given = hook.function(module, args, *[kwargs] * hook.with_kwargs, output)
        return output if given is None else given

    taps = _Taps(module, *backward) if any(backward) and fs.is_grad_enabled() else None
    try:
        for hook in before:
            given = hook.function(module, args, *[kwargs] * hook.with_kwargs)
            if given is not None and hook.with_kwargs:
                args, kwargs = given
            elif given is not None:
                args = given if isinstance(given, tuple) else (given,)
        args = args if taps is None else taps.on_inputs(args)
        output = module.forward(*args, **kwargs)
    except Exception:
        for hook in after:
            if hook.always_call:
                report(hook, None)
        raise
    for hook in after:
        output = report(hook, output)
    return output if taps is None else taps.on_output(output)


class _Taps:
    """Runs the backward hooks of one call, as gradients pass its outputs and then its inputs."""

    def __init__(self, module: Any, before: list[_Hook], after: list[_Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: Gradients | None = None

    def on_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._count, self._reaches_inputs = len(args), any(map(_has_gradient, args))
        return _tapped(args, self._at_inputs)

    def on_output(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _tapped((output,), self._at_outputs)[0]
        return getattr(output, "_make", tuple)(_tapped(output, self._at_outputs))

    def _at_outputs(self, gradients: Gradients) -> Gradients:
        self._grad_output = gradients = self._run(self._before, gradients)
        if not self._reaches_inputs:
            self._at_inputs((None,) * self._count)
        return gradients

    def _at_inputs(self, gradients: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, None
        return gradients if grad_output is None else self._run(self._after, gradients, grad_output)

    def _run(self, hooks: list[_Hook], gradients: Gradients, *others: Gradients) -> Gradients:
        for hook in hooks:
            given = hook.function(self._module, gradients, *others)
            if given is None:
                continue
            if not isinstance(given, tuple | list) or len(given) != len(gradients):
                message = f"a backward hook must give None or a tuple of {len(gradients)} gradients"
                raise error(TypeError, type(self._module).__name__, message)
            gradients = tuple(given)
        return gradients


def _has_gradient(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _tapped(values: tuple[Any, ...], change: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """The same values, whose gradients will pass through `change`."""
    tensors = {place: x for place, x in enumerate(values) if _has_gradient(x)}
    if not tensors:
        return values

    def backward(saved: None, gradients: dict[int, Tensor]) -> tuple[dict[int, Any]]:
        changed = change(tuple(map(gradients.get, range(count))))
        return ({place: changed[place] for place in gradients},)

    tap, count = fs.custom_vjp(lambda tensors: tensors), len(values)
    tap.defvjp(lambda tensors: (tensors, None), backward)
    tapped = tap(tensors)
    return tuple(tapped.get(place, x) for place, x in enumerate(values))
