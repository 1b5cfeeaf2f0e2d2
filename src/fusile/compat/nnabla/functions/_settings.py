"""What the formulas share: settings whose defaults depend on the inputs, and checks."""

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.nnabla._graph.calls import Shape


def listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if hasattr(value, "__iter__") else (value,)


def default(settings: dict[str, Any], **values: Any) -> None:
    for name, value in values.items():
        if name in settings and settings[name] is None:
            settings[name] = value


def last_axis(settings: dict[str, Any], x: Shape = (), *others: Shape) -> None:
    default(settings, axis=len(x) - 1, axes=(len(x) - 1,))


def same_rank(*tensors: Tensor) -> None:
    if len({x.ndim for x in tensors}) > 1:
        raise ValueError("inputs broadcast only if they have the same number of axes")


def as_indices(x: Tensor) -> Tensor:
    return fs.stop_gradient(x).astype(fs.int64)


def as_numbers(mask: Tensor) -> Tensor:
    return mask.astype(fs.float32)


def along(values: Any, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along this axis."""
    return fs.asarray(values).reshape(-1, *[1] * (rank - 1 - axis % rank))
