"""A tensor as text: its matrices one after another, and then its type and size."""

from typing import Any

import numpy as np

import fusile as fs
from fusile.compat.torch._values import name_of

_options = {"precision": 4, "threshold": 1000, "edgeitems": 3}
_PROFILES = {"default": (4, 1000, 3), "short": (2, 1000, 2), "full": (4, 2**62, 3)}


def set_printoptions(
    precision: int | None = None,
    threshold: Any = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
) -> None:
    """Rows are never wrapped, so `linewidth` has no effect."""
    for values in (_PROFILES[profile] if profile else (), (precision, threshold, edgeitems)):
        _options.update({k: x for k, x in zip(_options, values) if x is not None})


def describe(t: fs.Tensor) -> str:
    if not t.size:
        return f"[{name_of(t)} with no dimension]\n"
    values = np.asarray(t)
    lines = _lines(values[:, None] if values.ndim == 1 else values, _format(values))
    return "\n".join(["", *lines, f"[{name_of(t)} of size {'x'.join(map(str, t.shape))}]", ""])


def _format(values: Any) -> str:
    sizes, digits = np.abs(values[np.isfinite(values)].astype(float)), _options["precision"]
    largest = sizes.max(initial=0)
    width = len(str(int(largest))) + 1
    if largest < 1e9 and (sizes == sizes.round()).all():
        return f"{width}.0f"
    if 1e-3 <= largest < 1e5:
        return f"{width + digits + 1}.{digits}f"
    return f"{digits + 7}.{digits}e"


def _lines(values: Any, spec: str) -> list[str]:
    edge = _options["edgeitems"] if values.size > _options["threshold"] else values.size

    def shown(count: int) -> list[Any]:
        every = range(count)
        return [*every] if count <= 2 * edge else [*every[:edge], None, *every[-edge:]]

    def row(x: Any) -> str:
        return " ".join("..." if k is None else format(x[k], spec) for k in shown(len(x)))

    def block(x: Any, at: tuple[int, ...]) -> list[str]:
        if x.ndim == 2:
            title = [f"({','.join(map(str, at))},.,.) ="] if at else []
            return title + ["..." if k is None else row(x[k]) for k in shown(len(x))]
        parts = [["..."] if k is None else block(x[k], (*at, k)) for k in shown(len(x))]
        return [line for part in parts for line in ["", *part]][1:]

    return block(values, ())
