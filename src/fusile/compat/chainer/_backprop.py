"""Starting the engine's backward pass, and cutting the history that it follows."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat._common import missing
from fusile.compat.chainer import _arrays, _leftovers
from fusile.compat.chainer._history import behind

_local = threading.local()


def note_exposed(variable: Any) -> None:
    """The engine adds to a gradient in place, and must not do that to an array someone holds."""
    if not hasattr(_local, "exposed"):
        _local.exposed = weakref.WeakSet()
    _local.exposed.add(variable)


def _protect_exposed() -> None:
    for variable in vars(_local).pop("exposed", ()):
        if (grad := variable._grad) is not None:
            variable._grad = grad.copy()


def _has_history(variable: Any) -> bool:
    return variable._route is not None and variable._route.requires_grad


def _seed(grad: Any) -> Tensor:
    return _arrays.to_tensor(grad) if isinstance(grad, _arrays.ARRAYS) else grad._tensor()


def from_variable(output: Any, retain_grad: bool, twice: bool, loss_scale: Any) -> None:
    if not _has_history(output) or output._route.is_leaf:
        return
    if (seed := output._grad) is None and output.size != 1:
        raise RuntimeError(f"backward from a variable of shape {output.shape} needs its grad set")
    if loss_scale is not None:
        seed = fs.full_like(output._data, loss_scale) if seed is None else seed
        for node in behind([output]):
            if (x := node.get_variable_or_none()) is not None:
                x._loss_scale = loss_scale
    _to_all([output], [seed], retain_grad, twice)


def backward(
    outputs: Sequence[Any], grad_outputs: Any = None, *, enable_double_backprop: bool = False
) -> None:
    given = [y.grad_var for y in outputs] if grad_outputs is None else grad_outputs
    pairs = [(y, _seed(g)) for y, g in zip(outputs, given, strict=True) if g is not None]
    if pairs := [(y, g) for y, g in pairs if _has_history(y)]:
        _to_all([y for y, _ in pairs], [g for _, g in pairs], False, enable_double_backprop)


def _to_all(outputs: list[Any], seeds: list[Any], retain_grad: bool, twice: bool) -> None:
    for y in outputs:
        y._grad = None
    _protect_exposed()
    with _retaining(outputs) if retain_grad else contextlib.nullcontext():
        fs.autograd.backward([y._route for y in outputs], seeds, True, twice)


def _retaining(outputs: list[Any]) -> contextlib.ExitStack:
    hooks = contextlib.ExitStack()
    for node in behind(outputs):
        x = node.get_variable_or_none()
        if x is not None and x._creator is not None and _has_history(x):
            hooks.enter_context(x._route.register_hook(functools.partial(_keep, x)))
    return hooks


def _keep(variable: Any, grad: Tensor) -> None:
    variable._grad = grad.copy()


def grad(
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    grad_outputs: Any = None,
    grad_inputs: Any = None,
    set_grad: bool = False,
    retain_grad: bool = False,
    enable_double_backprop: bool = False,
    loss_scale: Any = None,
) -> list[Any]:
    """The gradient of `outputs` for each of `inputs`, or None where there is none."""
    missing.options("chainer.grad", loss_scale=(loss_scale, None))
    if not isinstance(outputs, tuple | list) or not isinstance(inputs, tuple | list):
        raise TypeError("the outputs and the inputs must be tuples or lists of variables")
    given = [None] * len(outputs) if grad_outputs is None else grad_outputs
    pairs = [(y, g) for y, g in zip(outputs, given, strict=True) if _has_history(y)]
    seeds = [fs.ones_like(y._data) if g is None else _seed(g) for y, g in pairs]
    wanted, found = [x for x in inputs if _has_history(x)], {}
    if pairs and wanted:
        roots, targets = [y._route for y, _ in pairs], [x._route for x in wanted]
        with _retaining(list(outputs)) if retain_grad else contextlib.nullcontext():
            parts = fs.autograd.grad(roots, targets, seeds, True, enable_double_backprop, True)
        found = {
            x: x._of(g, x._on_gpu, g.requires_grad) for x, g in zip(wanted, parts) if g is not None
        }
    results = [found.get(x) for x in inputs]
    for k, (x, extra) in enumerate(zip(inputs, grad_inputs or [None] * len(inputs), strict=True)):
        if extra is not None:
            results[k] = extra if results[k] is None else results[k] + extra
        if set_grad:
            x.grad_var = results[k]
    return results


def unchain(variable: Any) -> None:
    """Results that were already made from the variable now give it their gradient, and no more."""
    if variable._creator is not None:
        if _has_history(variable):
            stop = functools.partial(_stop, weakref.ref(variable))
            variable._route.register_hook(stop)
        _make_leaf(variable)


def _stop(reference: Any, grad: Tensor) -> Tensor:
    if (variable := reference()) is not None:
        _keep(variable, grad if variable._grad is None else variable._grad + grad)
    return fs.zeros_like(grad)


def unchain_all(variable: Any) -> None:
    if _has_history(variable):
        fs.autograd.release(variable._route)
    for node in behind([variable]):
        if (creator := node.creator_node) is not None:
            node.creator_node = None
            for reference in creator._results:
                if (y := reference()) is not None and y._creator is not None:
                    _make_leaf(y)


def _make_leaf(variable: Any) -> None:
    _leftovers.note(variable._data)
    variable._creator = None
    if variable._node is not None:
        variable._node.creator_node = None
    if variable._route is variable._data:
        variable._start_route(variable._data.detach_())
    else:
        grad = variable._grad
        variable._start_route().grad = grad
