"""The list of operations, and the rules for pairs of operands."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from fusile import Tensor
from fusile.compat.torch._values import is_first_era, name_of

Function = Callable[..., Any]
NUMBERS: Any = (float, int, numbers.Real)  # the last is slow to check


class Op(NamedTuple):
    function: Function
    tensors: int  # the most that it takes, or 0 for any number: one more is a result given first
    in_place: bool  # whether it has a form that ends in an underscore


OPS: dict[str, Op] = {}


def op(*names: str, tensors: int = 1, in_place: bool = False) -> Callable[[Function], Function]:
    """List a function under these names, or else its own. `name_` exists only in place."""

    def listed(function: Function) -> Function:
        for name in names or [function.__name__.lstrip("_")]:
            OPS[name] = Op(function, tensors, in_place)
        return function

    return listed


def same_type(first: Tensor, *others: Tensor) -> None:
    for x in others:
        if not isinstance(x, Tensor):
            raise TypeError(f"expected a {name_of(first)}, got {type(x).__name__}")
        if x.dtype != first.dtype:
            raise TypeError(f"expected a {name_of(first)}, got a {name_of(x)}; types never promote")


def number_for(x: Tensor, number: Any) -> Any:
    if not isinstance(number, NUMBERS):
        raise TypeError(f"expected a number or a {name_of(x)}, got {type(number).__name__}")
    return number if x.dtype.kind == "f" or isinstance(number, int) else int(number)


def fitted(x: Tensor, other: Tensor, in_place: bool = False) -> Tensor:
    """`other`, ready to meet `x`. What does not broadcast is paired in order, as all was in 0.1."""
    if x.shape == other.shape:
        return other
    if not is_first_era() and not (in_place and other.ndim > x.ndim):
        pairs = zip(x.shape[::-1], other.shape[::-1])
        if all(n == m or m == 1 or (n == 1 and not in_place) for n, m in pairs):
            return other
    if x.size != other.size:
        reason = "nothing broadcasts in 0.1" if is_first_era() else "they do not broadcast"
        raise RuntimeError(f"inconsistent tensor sizes {x.shape} and {other.shape}: {reason}")
    return other.reshape(x.shape)


def operand(x: Tensor, other: Any) -> Any:
    """A number or a tensor, ready for arithmetic with `x`."""
    if not isinstance(other, Tensor):
        return number_for(x, other)
    same_type(x, other)
    return fitted(x, other)


def sizes_of(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Sizes that were given one by one, or as a sequence."""
    return tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes
