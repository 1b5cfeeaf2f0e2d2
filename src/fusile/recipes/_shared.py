"""Argument checks and small formulas that several recipes use."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import FLOATS, INTEGERS
from fusile._base.errors import error
from fusile._tensor.operands import as_int, as_tensor
from fusile.nn import _distances

_P = ParamSpec("_P")
_R = TypeVar("_R")


def shaped(**patterns: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Turn the named arguments into tensors, and check their shapes against each other.

    A word of a pattern is a size, `self.` and an attribute of the module, or a name that has one
    size throughout. A first word `...` is any axes, the same throughout, and `*` is any at all.
    Without this, shapes such as (n,) and (n, 1) would broadcast into a wrong answer.
    """
    words = {name: pattern.split() for name, pattern in patterns.items()}

    def decorate(recipe: Callable[_P, _R]) -> Callable[_P, _R]:
        op, signature = recipe.__qualname__, inspect.signature(recipe)

        @functools.wraps(recipe)
        def checked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            call = signature.bind(*args, **kwargs)
            given = call.arguments
            sizes: dict[str, Any] = {}
            for name, axes in words.items():
                if given.get(name) is None and signature.parameters[name].default is None:
                    continue
                given[name] = as_tensor(op, given[name])
                _match(op, name, given[name].shape, axes, sizes, given.get("self"))
            return recipe(*call.args, **call.kwargs)

        return checked

    return decorate


def _match(
    op: str, name: str, shape: tuple[int, ...], axes: list[str], sizes: dict[str, Any], owner: Any
) -> None:
    found: list[Any] = list(shape)
    if axes[0] in ("...", "*"):
        lead = max(len(shape) - len(axes) + 1, 0)
        found[:lead] = [shape[:lead]]
    for axis in axes:
        if axis.isdigit():
            sizes[axis] = int(axis)
        elif axis.startswith("self."):
            sizes[axis] = getattr(owner, axis.removeprefix("self."))
    known = [f"{axis} = {sizes[axis]}" for axis in axes if axis in sizes and not axis.isdigit()]
    if len(found) != len(axes) or any(
        axis != "*" and sizes.setdefault(axis, size) != size for axis, size in zip(axes, found)
    ):
        wanted = f"({', '.join(axes)})" + (f" with {', '.join(known)}" if known else "")
        raise error(ValueError, op, f"{name} must have shape {wanted}, got {shape}")


def positive(op: str, **numbers: Any) -> None:
    """Tensors pass unread."""
    for name, number in numbers.items():
        if isinstance(number, int | float) and not number > 0:
            raise error(ValueError, op, f"{name} must be positive, got {number}")


def counts(op: str, **numbers: Any) -> list[int]:
    found = {name: as_int(op, number, name) for name, number in numbers.items()}
    positive(op, **found)
    return list(found.values())


def indices(op: str, labels: Tensor, size: int, what: str = "labels") -> Tensor:
    """Labels to index with. Indexing counts from the end, so negatives are pushed out of range."""
    if labels.dtype not in INTEGERS:
        raise error(TypeError, op, f"{what} must be integers, got {labels.dtype}")
    labels = labels.long()
    return fs.where(labels < 0, labels - size, labels)


def pick(op: str, values: Tensor, labels: Tensor) -> Tensor:
    """The entry of each last-axis row of `values` that its label names."""
    return fs.take_along_axis(values, indices(op, labels, values.shape[-1])[..., None], -1)[..., 0]


def reduced(op: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise error(ValueError, op, f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    return losses if reduction == "none" else getattr(fs, reduction)(losses)


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """From each row of `x` to each row of `y`."""
    return fs.sum((x[..., :, None, :] - y[..., None, :, :]) ** 2, axis=-1)


def lengths(x: Tensor) -> Tensor:
    """Each row's, as a column to divide by: that of a row of zeros is 1."""
    length = _distances.lengths(x if x.dtype in FLOATS else x.float(), 2, -1)
    return fs.where(length == 0, 1, length)


def directions(x: Tensor) -> Tensor:
    """Each row at unit length. A row of zeros stays so."""
    return x / lengths(x)
