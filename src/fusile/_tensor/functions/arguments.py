"""Arguments that many functions share: axes, devices and dtype rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from fusile._base.dtypes import ALL, HALVES, INEXACT, INTEGERS, DType, bool_, float32, int8
from fusile._base.errors import error
from fusile._graph.elementwise import cast, on_device
from fusile._graph.node import Node
from fusile._runtime.devices import opened
from fusile._tensor.operands import as_axes, as_node

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor

Operand: TypeAlias = Any  # a tensor, a number, a NumPy array or a nested sequence
Axes: TypeAlias = int | tuple[int, ...] | list[int] | None
Function: TypeAlias = Callable[..., "Tensor"]

# The dtypes that a function accepts, each with the dtype that it is converted to.
Domain: TypeAlias = dict[DType, DType]
ANY: Domain = {t: t for t in ALL}
NUMERIC: Domain = {t: t for t in INTEGERS | INEXACT}
ARITHMETIC: Domain = NUMERIC | {bool_: int8}
FLOATING: Domain = {t: t if t in INEXACT else float32 for t in ALL}
BITS: Domain = {t: t for t in INTEGERS | {bool_}}
SHIFTABLE: Domain = BITS | {bool_: int8}
TRUTH: Domain = dict.fromkeys(ALL, bool_)


def within(op: str, x: Node, domain: Domain) -> Node:
    if x.dtype not in domain:
        wanted = "numbers" if x.dtype is bool_ else "integers or booleans"
        raise error(TypeError, op, f"expected {wanted}, got {x.dtype}")
    return cast(x, domain[x.dtype])


def as_floats(op: str, x: Operand) -> Node:
    return within(op, as_node(op, x), FLOATING)


def widened(x: Node) -> Node:
    """A formula of several steps computes half floats in float32, and rounds once."""
    return cast(x, float32) if x.dtype in HALVES else x


def placed(op: str, x: Node, device: Any) -> Node:
    """On the device that the user named, if any."""
    return x if device is None else on_device(x, opened(op, device))


def axis_or_dim(op: str, axis: Any, aliases: dict[str, Any], default: Any = None) -> Any:
    """The axis, which PyTorch calls `dim`. `aliases` holds the call's other keywords."""
    for name, value in aliases.items():
        if name != "dim":
            raise error(TypeError, op, f"got an unexpected keyword argument {name!r}")
        if axis != default:
            raise error(TypeError, op, "got both axis and dim")
        axis = value
    return axis


def reduced_axes(op: str, x: Node, axis: Any) -> tuple[int, ...]:
    """A reduction's axes, in order."""
    rank = len(x.shape)
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int and -rank <= axis < rank:
        return (axis % rank,)
    return tuple(sorted(as_axes(op, axis, rank)))


def unpacked(values: tuple[Any, ...]) -> Any:
    """Sizes or axes, whether they were given one by one or as a single sequence."""
    return values[0] if len(values) == 1 else values
