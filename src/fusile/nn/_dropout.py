"""Dropout of elements and of whole channels."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_tensor
from fusile.nn._activations import SELU_ALPHA, SELU_SCALE
from fusile.nn._checks import floats, narrowed, spatial, widened
from fusile.nn._wrapper import Wrapper, shown


def _check_chance(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise error(ValueError, op, f"p must be from 0 to 1, got {p}")


def _dropped(
    op: str, input: Tensor, shared: int, p: float, training: bool, inplace: bool
) -> Tensor:
    """One draw serves all of the last `shared` axes."""
    _check_chance(op, p)
    if not training or p == 0:
        return as_tensor(op, input)
    x = floats(op, input)
    kept = fs.random.bernoulli(1 - p, x.shape[: x.ndim - shared] + (1,) * shared)
    result = narrowed(fs.where(kept, widened(x) * (1 / (1 - p) if p < 1 else 0), 0), x)
    return x.copy_(result) if inplace else result


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with chance `p`, and scales the rest to keep the mean."""
    return _dropped("dropout", input, 0, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, in `(N, C, L)` or `(C, L)`."""
    return _dropped("dropout1d", spatial("dropout1d", input, 1), 1, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, in `(N, C, ...)`."""
    x = as_tensor("dropout2d", input)
    return _dropped("dropout2d", x, max(x.ndim - 2, 0), p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels, in `(N, C, D, H, W)` or `(C, D, H, W)`."""
    return _dropped("dropout3d", spatial("dropout3d", input, 3), 3, p, training, inplace)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """Dropout for use with `selu`, which keeps a mean of 0 and a variance of 1."""
    if not training or not 0 < p < 1:
        return _dropped("alpha_dropout", input, 0, p, training, inplace)
    x, floor = floats("alpha_dropout", input), -SELU_ALPHA * SELU_SCALE
    mixed = fs.where(fs.random.bernoulli(1 - p, x.shape), widened(x), floor)
    result = narrowed((mixed - p * floor) * ((1 - p) * (1 + p * floor**2)) ** -0.5, x)
    return x.copy_(result) if inplace else result


class _Dropout(Wrapper):
    p: float

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__(p, inplace)
        _check_chance(type(self).__name__, self.p)

    def extra_repr(self) -> str:
        return shown(self, "p", "inplace")


class Dropout(_Dropout, function=dropout):
    """In training, zeroes each element with chance `p`, and scales the rest to keep the mean."""


class Dropout1d(_Dropout, function=dropout1d):
    """`dropout` of whole channels, in `(N, C, L)` or `(C, L)`."""


class Dropout2d(_Dropout, function=dropout2d):
    """`dropout` of whole channels, in `(N, C, ...)`."""


class Dropout3d(_Dropout, function=dropout3d):
    """`dropout` of whole channels, in `(N, C, D, H, W)` or `(C, D, H, W)`."""


class AlphaDropout(_Dropout, function=alpha_dropout):
    """Dropout for use with `selu`, which keeps a mean of 0 and a variance of 1."""
