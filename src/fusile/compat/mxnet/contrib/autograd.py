"""The first spelling of `autograd`, in which training and recording were one mode."""

from collections.abc import Callable
from typing import Any

from fusile.compat._common.arguments import listed
from fusile.compat.mxnet import autograd

mark_variables, compute_gradient = autograd.mark_variables, autograd.backward
train_section, test_section = autograd.record, autograd.pause


def set_is_training(is_train: bool) -> bool:
    autograd.set_recording(is_train)
    return autograd.set_training(is_train)


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    autograd.backward(outputs, out_grads, retain_graph)


def grad_and_loss(func: Callable[..., Any], argnum: Any = None) -> Callable[..., Any]:
    def both(*args: Any) -> tuple[list[Any], Any]:
        variables = args if argnum is None else [args[k] for k in listed(argnum)]
        for x in variables:
            x.attach_grad()
        with autograd.record():
            outputs = func(*args)
        autograd.backward(outputs)
        return [x.grad for x in variables], outputs

    return both


def grad(func: Callable[..., Any], argnum: Any = None) -> Callable[..., Any]:
    return lambda *args: grad_and_loss(func, argnum)(*args)[0]
