"""Functions of all the parameters of a model together."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import computed_in
from fusile._base.errors import error
from fusile._tensor.operands import as_tensor


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients down so that, as one vector, their norm is at most `max_norm`.

    Returns the norm that they had. Only `error_if_nonfinite` reads it, which `jit` forbids.
    """
    op, order = "clip_grad_norm_", float(norm_type)
    if not (max_norm >= 0 and order > 0):
        message = f"expected max_norm >= 0 and norm_type > 0, got {max_norm} and {norm_type}"
        raise error(ValueError, op, message)
    grads = _gradients(op, parameters)
    if not grads:
        return fs.zeros(())
    with fs.no_grad():
        sizes = [fs.abs(fs.asarray(grad, computed_in(grad.dtype))) for grad in grads]
        norm = _joint_norm(sizes, order)
        if error_if_nonfinite and not fs.isfinite(norm):
            raise error(RuntimeError, op, f"the norm of the gradients is {float(norm)}")
        scale = fs.minimum(max_norm / (norm + 1e-6), 1)
        for grad in grads:
            grad *= scale
    return norm


def _joint_norm(sizes: list[Tensor], order: float) -> Tensor:
    """The norm of all their elements, which is right even where their powers overflow."""
    if order <= 2 and all(x.dtype is fs.float32 for x in sizes):  # one pass is enough
        return (reduce(fs.add, [fs.sum(x.double() ** order) for x in sizes]) ** (1 / order)).float()
    top = reduce(fs.maximum, map(fs.max, sizes))
    if order == math.inf:
        return top
    unit = fs.where((top > 0) & (top < math.inf), top, 1)
    return unit * reduce(fs.add, [fs.sum((x / unit) ** order) for x in sizes]) ** (1 / order)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Bring each element of the gradients within `clip_value` of zero."""
    op = "clip_grad_value_"
    if not clip_value >= 0:
        raise error(ValueError, op, f"clip_value must be 0 or more, got {clip_value}")
    with fs.no_grad():
        for grad in _gradients(op, parameters):
            grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all the parameters, one after another."""
    return fs.concat([x.reshape(-1) for x in _listed("parameters_to_vector", parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Copy a vector, as `parameters_to_vector` lays it out, into the parameters."""
    op = "vector_to_parameters"
    vec, targets = as_tensor(op, vec), _listed(op, parameters)
    if vec.shape != (total := sum(x.size for x in targets),):
        raise error(ValueError, op, f"expected a vector of {total} elements, got shape {vec.shape}")
    start = 0
    with fs.no_grad():
        for x in targets:
            x.copy_(vec[start : start + x.size].reshape(x.shape))
            start += x.size


def _listed(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    is_many = isinstance(parameters, Iterable) and not isinstance(parameters, Tensor)
    tensors = []
    for x in parameters if is_many else [parameters]:
        if not isinstance(x, Tensor):
            raise error(TypeError, op, f"expected tensors, got {type(x).__name__}")
        tensors.append(x)
    return tensors


def _gradients(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [grad for x in _listed(op, parameters) if (grad := x.grad) is not None and grad.size]
