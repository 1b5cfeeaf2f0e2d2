"""Checks gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.compat._common.arguments import listed
from fusile.compat.chainer import _backprop
from fusile.compat.chainer.backends import cuda
from fusile.compat.chainer.configuration import using_config
from fusile.compat.chainer.variable import Variable


class NondifferentiableError(Exception):
    """A function has a kink or a jump between the points that a finite difference reads."""


def assert_allclose(
    x: Any, y: Any, atol: float = 1e-5, rtol: float = 1e-4, verbose: bool = True
) -> None:
    np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol, atol, verbose=verbose)


def _check_smooth(samples: Any, atol: float, rtol: float) -> None:
    """At evenly spaced points, a smooth function's third differences are far below its rise."""
    for ys in (np.stack(x) for x in zip(*samples) if x[0] is not None):
        rounding = 8 * np.spacing(abs(ys).max(0))
        if (abs(np.diff(ys, 3, axis=0)) > atol + rtol * np.ptp(ys, 0) + rounding).any():
            raise NondifferentiableError("the function has a kink or a jump near its input")


def _wide(x: Any) -> Any:
    return np.array(cuda.to_cpu(x), np.float64)


def numerical_grad(
    f: Callable[[], Any],
    inputs: Sequence[Any],
    grad_outputs: Sequence[Any],
    eps: float = 1e-3,
    detect_nondifferentiable: bool = False,
    diff_atol: float = 0,
    diff_rtol: float = 1e-2,
    center_outputs: Any = None,
) -> list[Any]:
    """Central differences of `f`, which reads the `inputs` that this changes and restores."""
    weights = [None if g is None else _wide(g) for g in grad_outputs]

    def outputs_with(x: Any, index: Any, value: Any) -> list[Any]:
        x[index] = value
        return [None if y is None else np.array(cuda.to_cpu(y)) for y in f()]

    found, steps = [], np.linspace(-eps, eps, 5 if detect_nondifferentiable else 2).tolist()
    for x in inputs:
        slopes = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            centre = x[index].copy()
            try:
                samples = [outputs_with(x, index, centre + step) for step in steps]
            finally:
                x[index] = centre
            if detect_nondifferentiable:
                _check_smooth(samples, diff_atol, diff_rtol)
            ends = zip(samples[-1], samples[0], weights)
            parts = [((_wide(a) - b) * g).sum() for a, b, g in ends if g is not None]
            slopes[index] = sum(parts) / (2 * eps)
        found.append(cuda.get_array_module(x).asarray(slopes.astype(x.dtype)))
    return found


def check_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    params: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-5,
    rtol: float = 1e-4,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """Compare the slope along a random direction of the inputs and `params` with a difference."""
    xs, params = [None if x is None else Variable(x) for x in listed(x_data)], listed(params)
    skipped = no_grads or [x is None or x.dtype.kind != "f" for x in xs]
    varied: list[Any] = [x for x, skip in zip(xs, skipped, strict=True) if not skip] + params
    ys = listed(func(*xs))
    seeds = [y.xp.ones_like(y.array) for y in ys] if y_grad is None else listed(y_grad)
    for x in varied:
        x.cleargrad()
    _backprop.backward(ys, [None if g is None else Variable(g) for g in seeds])

    steps: list[Any] = [np.random.normal(size=x.shape) for x in varied]
    length = np.sqrt(sum((step**2).sum() for step in steps)) or 1
    slope = sum((_wide(x.grad) * d).sum() for x, d in zip(varied, steps) if x.grad is not None)
    floats = [x for x in (*xs, *params) if x is not None and x.dtype.kind == "f"]
    before, distance = {x: (x.array, x.grad) for x in floats}, np.zeros(())

    def moved() -> list[Any]:
        shifts = {x: distance * step / length for x, step in zip(varied, steps)}
        for x, (array, _) in before.items():
            x.array = x.xp.asarray(
                np.asarray(_wide(array) + shifts.get(x, 0), dtype or array.dtype)
            )
        return [None if y is None else y.array for y in listed(func(*xs))]

    try:
        (difference,) = numerical_grad(moved, [distance], seeds, eps, detect_nondifferentiable)
    finally:
        for x, (array, grad) in before.items():
            x.array, x.grad = array, grad
    assert_allclose(difference, slope / length, atol, rtol)


def check_double_backward(
    func: Callable[..., Any],
    x_data: Any,
    y_grad: Any,
    x_grad_grad: Any,
    params: Any = (),
    params_grad_grad: Any = (),
    eps: float = 1e-3,
    atol: float = 1e-4,
    rtol: float = 1e-3,
    no_grads: Sequence[bool] | None = None,
    dtype: Any = None,
    detect_nondifferentiable: bool = False,
) -> None:
    """`check_backward` of the function that gives the first gradients."""
    inputs, seeds = listed(x_data), listed(y_grad)
    skipped = list(no_grads or [x.dtype.kind != "f" for x in inputs])

    def gradients(*variables: Any) -> list[Any]:
        xs, gys = variables[: len(inputs)], variables[len(inputs) :]
        wanted = [x for x, skip in zip(xs, skipped) if not skip] + listed(params)
        with using_config("enable_backprop", True):
            return _backprop.grad(listed(func(*xs)), wanted, gys, enable_double_backprop=True)

    weights = listed(x_grad_grad) + listed(params_grad_grad)
    options = eps, atol, rtol, skipped + [g is None for g in seeds], dtype, detect_nondifferentiable
    check_backward(gradients, inputs + seeds, weights, params, *options)
