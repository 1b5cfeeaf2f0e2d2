"""The optimizers' steps as operators. Each changes its state, and gives the new weight."""

import fusile as fs
from fusile import Tensor
from fusile.compat._common import updates
from fusile.compat.mxnet._operators.table import operator


def _clipped(x: Tensor, bound: float) -> Tensor:
    return fs.clip(x, -bound, bound) if bound >= 0 else x


@operator("sgd_update", uniform=True)
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    return weight - lr * (_clipped(grad * rescale_grad, clip_gradient) + wd * weight)


@operator("sgd_mom_update", uniform=True)
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    slope = _clipped(grad * rescale_grad, clip_gradient) + wd * weight
    step, mom[...] = updates.momentum(slope, mom, lr, momentum)
    return weight - step


@operator("adam_update", uniform=True)
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    slope = _clipped(grad * rescale_grad + wd * weight, clip_gradient)
    step, mean[...], var[...] = updates.adam(slope, mean, var, lr, beta1, beta2, epsilon)
    return weight - step


@operator("rmsprop_update", uniform=True)
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    slope = _clipped(grad * rescale_grad + wd * weight, clip_gradient)
    step, n[...] = updates.padded_rmsprop(slope, n, lr, gamma1, epsilon)
    return _clipped(weight - step, clip_weights)


@operator("signsgd_update", uniform=True)
def signsgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    return weight - lr * (fs.sign(grad) + wd * weight)
