"""Small formulas and argument checks that several files use."""

import math
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._graph.failures import Refusal
from fusile._tensor.checks import refused_if
from fusile._tensor.operands import as_tensor, number_kind
from fusile._tensor.storage import read, wrap

LOG_2PI = math.log(2 * math.pi)
EULER = 0.5772156649015329


def as_value(x: Any) -> Any:
    """A tensor or a number. A number stays one, so that it is not rounded before it is used."""
    return x if number_kind(x) else as_tensor("distributions", x)


def is_number(x: Any, number: float) -> bool:
    """Whether it is that number. A tensor is not read, and so never is."""
    return not isinstance(x, Tensor) and x == number


def shape_of(x: Any) -> tuple[int, ...]:
    return () if number_kind(x) else tuple(x.shape)


def but_last(shape: tuple[int, ...], count: int) -> tuple[int, ...]:
    return tuple(shape[: len(shape) - count])


def spread(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`x`, broadcast against a shape."""
    shape = fs.broadcast_shapes(x.shape, shape)
    return x if x.shape == shape else fs.broadcast_to(x, shape)


def over_last(reduce: Callable[..., Tensor], x: Tensor, count: int) -> Tensor:
    """A reduction of the last `count` axes."""
    return reduce(x, tuple(range(-count, 0))) if count else x


def shielded(log_p: Tensor) -> Tensor:
    """The same, but flat where it is -inf, so that an impossible outcome spoils no gradient."""
    return fs.where(log_p == -math.inf, -math.inf, log_p)


def weighted(weight: Tensor, log: Tensor) -> Tensor:
    """Their product, which is 0 for a weight of 0 even if the logarithm is infinite."""
    return fs.where((weight == 0) & fs.isinf(log), 0, weight * log)


def relative(p: Tensor, log_p: Tensor, log_q: Tensor) -> Tensor:
    """p log(p / q), which is infinite for q = 0 even if p has underflowed."""
    term = fs.where(log_q == -math.inf, math.inf, p * (log_p - log_q))
    return fs.where(log_p == -math.inf, 0, term)


def required(op: str, message: str, holds: Any, x: Any) -> Any:
    """`x`, if all of `holds` is true. Under a transform the check runs with what uses `x`."""
    if isinstance(holds, Tensor):
        return _unless(~holds, fs.asarray(x), op, message)
    if not holds:
        raise error(ValueError, op, f"{message}, got {x}")
    return x


def _unless(is_bad: Tensor, x: Tensor, op: str, message: str) -> Tensor:
    checked = refused_if(read(is_bad), Refusal(op, message), node := read(x))
    return x if checked is node else wrap(checked)


def only_one(op: str, **choices: Any) -> dict[str, Any]:
    """The one of several parameters that was given."""
    given = {name: x for name, x in choices.items() if x is not None}
    if len(given) != 1:
        raise error(ValueError, op, f"give exactly one of {', '.join(choices)}")
    return given
