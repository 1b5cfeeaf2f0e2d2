"""Checks gradients against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.compat._common import missing
from fusile.compat._common.arguments import listed
from fusile.compat.chainer import _backprop
from fusile.compat.chainer.backends import cuda
from fusile.compat.chainer.configuration import using_config
from fusile.compat.chainer.testing import assert_allclose
from fusile.compat.chainer.variable import Variable


class NondifferentiableError(Exception):
    pass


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
    missing.options(
        "chainer.numerical_grad", detect_nondifferentiable=(detect_nondifferentiable, False)
    )
    weights = [None if g is None else _wide(g) for g in grad_outputs]

    def outputs_with(x: Any, index: Any, value: Any) -> list[Any]:
        x[index] = value
        return [None if y is None else _wide(y) for y in f()]

    found = []
    for x in inputs:
        slopes = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            centre = x[index].copy()
            try:
                above, below = (outputs_with(x, index, centre + step) for step in (eps, -eps))
            finally:
                x[index] = centre
            parts = [((a - b) * g).sum() for a, b, g in zip(above, below, weights) if g is not None]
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
    missing.options(
        "chainer.check_backward", detect_nondifferentiable=(detect_nondifferentiable, False)
    )
    xs, params = [None if x is None else Variable(x) for x in listed(x_data)], listed(params)
    skipped = no_grads or [x is None or x.dtype.kind != "f" for x in xs]
    varied: list[Any] = [x for x, skip in zip(xs, skipped, strict=True) if not skip] + params
    ys = listed(func(*xs))
    seeds = [y.xp.ones_like(y.array) for y in ys] if y_grad is None else listed(y_grad)
    for x in varied:
        x.cleargrad()
    _backprop.backward(ys, [None if g is None else Variable(g) for g in seeds])

    steps: list[Any] = [np.random.normal(size=x.shape) for x in varied]
    length = np.sqrt(sum((step**2).sum() for step in steps))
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
        (difference,) = numerical_grad(moved, [distance], seeds, eps)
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
    options = eps, atol, rtol, skipped + [False] * len(seeds), dtype, detect_nondifferentiable
    check_backward(gradients, inputs + seeds, weights, params, *options)
