"""A value in two precisions, and which differences between them count as lost digits.

An element that is tiny beside its neighbours may have no correct digit for two reasons. In
`1 - cos(x)` the formula is at fault. In `x - mean(x)` the element is near zero by chance, and
rounding the inputs once more would change it as much, so no formula could do better. The *spread*
tells them apart: it is how far the wide value moves when the inputs move by a rounding.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from fusile._base.dtypes import INEXACT, DType, real_type
from fusile._base.errors import Site
from fusile._graph.elementwise import CAST
from fusile._graph.node import Primitive

_SPREADS = 32  # an error of up to so many spreads is put down to the problem, not the formula


@dataclass(eq=False)
class Value:
    """What one op gave at one turn of its loop, as it runs (`narrow`) and in the wider type."""

    op: Primitive
    site: Site | None
    operands: Sequence["Value"]
    compute: Callable[..., Any]  # the op in the wider type
    narrow: Any
    wide: Any
    spread: Any
    rounding: float  # the unit roundoff of the narrowest type that has rounded it, or else 0

    @property
    def op_name(self) -> str:
        """An op on half floats computes in float32, and is known by its name, not its last cast."""
        is_last_cast = self.op is CAST and self.operands[0].site == self.site
        return (self.operands[0] if is_last_cast else self).op.name

    @property
    def unit(self) -> float:
        """The relative error that it may have though nothing went wrong."""
        return max(self.rounding, unit_roundoff(self.narrow.dtype))

    @property
    def tolerance(self) -> float:
        """The relative error at which half of the digits are gone."""
        return self.unit**0.5

    @property
    def error(self) -> Any:
        return distance(self.narrow, self.wide)

    @property
    def largest(self) -> Any:
        return np.max(abs(self.wide), initial=0, where=np.isfinite(self.wide))


@functools.cache
def limits(dtype: DType) -> Any:
    return ml_dtypes.finfo(real_type(dtype))


def unit_roundoff(dtype: DType) -> float:
    return float(limits(dtype).eps) / 2 if dtype in INEXACT else 0.0


def distance(x: Any, wide: Any) -> Any:
    """|x - wide|. It is 0 between two NaNs, and otherwise infinite if one is NaN."""
    if wide.dtype.kind not in "fc":
        return np.asarray(x != wide, float)
    x = x.astype(wide.dtype, copy=False)
    is_same = (x == wide) | (np.isnan(x) & np.isnan(wide))
    return np.where(is_same, 0, np.fmin(abs(x - wide), np.inf))


def relative(error: Any, scale: Any) -> Any:
    """From 0 to 1, where 1 means that no digit is right."""
    return np.where(error == 0, 0, np.fmin(error / scale, 1))


def shortfall(value: Value, own: Any, largest: Any) -> Any:
    """Each error beside `own` if the formula is at fault, and otherwise beside `largest`."""
    error = value.error
    return relative(error, np.where(error > _SPREADS * value.spread, own, largest))


def is_spoilt(value: Value) -> Any:
    """Which elements of an intermediate value have lost digits."""
    return shortfall(value, abs(value.wide), value.largest) > value.tolerance


def result_shortfall(value: Value, one_by_one: bool, largest: Any) -> Any:
    """The relative error by which each element of a result or a gradient is judged.

    `largest` is the largest element of the result, or of all gradients.
    """
    sizes = abs(value.wide)
    # Beside ordinary numbers, an element that is too small for its type is rightly zero.
    least = min(sizes.dtype.type(float(limits(value.narrow.dtype).tiny)), largest)
    found = shortfall(value, np.maximum(sizes if one_by_one else value.largest, least), largest)
    return np.where(_is_noise_around_zero(value, max(1, largest)), 0, found)


def _is_noise_around_zero(value: Value, scale: Any) -> Any:
    """Where the exact value is 0, as for a bias that a later normalisation removes.

    Each type then gives its own rounding error. So the wide value is no larger than its spread,
    and is far below the narrow one unless that happens to be 0.
    """
    sizes, error, epsilon = abs(value.wide), value.error, np.finfo(value.wide.dtype).eps
    gap = (epsilon / value.unit) ** 0.5
    is_slight, is_unsteady = error <= value.tolerance * scale, sizes <= _SPREADS * value.spread
    # A few elements are steady by chance, so those that are not set a level for all.
    noise = np.max(error, initial=0, where=is_slight & is_unsteady & (sizes <= gap * error))
    is_exact = (value.narrow == 0) & is_unsteady & (sizes <= _SPREADS * epsilon * scale)
    return is_slight & (sizes <= gap * noise) | is_exact
