"""Softmax and its relatives."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.hosts import refuse_hosts
from fusile._tensor.operands import as_axis
from fusile.nn._checks import floats, narrowed, spatial, widened
from fusile.nn._wrapper import Wrapper


def _own(input: Any) -> Any:
    """`asarray` would take PyTorch's tensors too."""
    if not isinstance(input, Tensor):
        refuse_hosts("softmax", input)
    return input


def _along(input: Tensor, dim: int | None, dtype: Any) -> tuple[Tensor, int]:
    """Without `dim`, it is the axis of channels in a vector, an image or a batch of either."""
    x = fs.asarray(_own(input), dtype)
    return x, int(x.ndim not in (0, 1, 3)) if dim is None else dim


def softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`exp(input) / sum(exp(input))` along `dim`, after a cast to `dtype` if one is given."""
    return fs.softmax(*_along(input, dim, dtype))


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    return fs.log_softmax(*_along(input, dim, dtype))


def softmin(input: Tensor, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """`softmax(-input)`."""
    return softmax(-fs.asarray(_own(input), dtype), dim)


def _softmax2d(input: Tensor) -> Tensor:
    """`softmax` over the channels of each pixel."""
    return fs.softmax(spatial("Softmax2d", input, 2), -3)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A smooth sample from `softmax(logits)`, which tends to a one-hot one as `tau` tends to 0.

    With `hard` it is one-hot, and has the gradient of the smooth sample. `eps` has no effect.
    Logits that are all -inf give zeros, as in `softmax`.
    """
    logits = floats("gumbel_softmax", logits)
    x, axis = widened(logits), as_axis("gumbel_softmax", dim, logits.ndim)
    unit = fs.maximum(fs.random.rand(x.shape, dtype=x.dtype), fs.finfo(x.dtype).smallest_normal)
    sample = fs.softmax((x - fs.log(-fs.log(unit))) / tau, axis)
    if hard:
        classes = fs.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
        chosen = (classes == fs.argmax(sample, axis, keepdims=True)) & (sample > 0)
        sample = chosen + (sample - fs.stop_gradient(sample))
    return narrowed(sample, logits)


class Softmax(Wrapper, function=softmax):
    """`exp(input) / sum(exp(input))` along `dim`, after a cast to `dtype` if one is given."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim)


class LogSoftmax(Wrapper, function=log_softmax):
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim)


class Softmin(Wrapper, function=softmin):
    """`softmax(-input)`."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim)


class Softmax2d(Wrapper, function=_softmax2d):
    """`softmax` over the channels of each pixel."""

    def __init__(self) -> None:
        super().__init__()
