"""How a number depends on the batch size: fitted to samples, and then built from ONNX nodes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusile._base.dtypes import DType, float64, int64
from fusile._io.onnx.builder import Builder

_LARGEST_DIVISOR = 4


class Whole(NamedTuple):
    """scale * (polynomial // divisor) + offset, with the highest power's coefficient first."""

    coefficients: tuple[int, ...]
    divisor: int
    scale: int = 1
    offset: int = 0

    def at(self, batch: int) -> int:
        total = sum(c * batch**k for k, c in enumerate(self.coefficients[::-1]))
        return self.scale * (total // self.divisor) + self.offset

    def build(self, b: Builder, batch: str, dtype: DType) -> str:
        total = _polynomial(b, self.coefficients, batch, int64)
        if self.divisor != 1:  # Div alone would round towards zero
            quotient = b.Div(b.Sub(total, b.Mod(total, self.divisor)), self.divisor)
            total = b.Add(b.Mul(quotient, self.scale), self.offset)
        return b.cast(total, int64, dtype)


class Real(NamedTuple):
    """A polynomial, put through one of the chains of `_INVERSES` and given a sign."""

    coefficients: tuple[float, ...]
    ops: tuple[str, ...]
    sign: float

    def at(self, batch: int) -> float:
        total = np.polyval(self.coefficients, float(batch))
        for op in self.ops:
            total = getattr(np, op.lower())(total)
        return self.sign * float(total)

    def build(self, b: Builder, batch: str, dtype: DType) -> str:
        total = _polynomial(b, self.coefficients, b.cast(batch, int64, float64), float64)
        for op in self.ops:
            total = b.one(op, total)
        return b.cast(b.Mul(total, b.constant(self.sign, float64)), float64, dtype)


Law: TypeAlias = Whole | Real

# The ONNX ops that lead from the polynomial to the number, and their inverse.
_INVERSES: dict[tuple[str, ...], Callable[[Any], Any]] = {
    (): lambda y: y,
    ("Reciprocal",): lambda y: 1 / y,
    ("Sqrt",): lambda y: y**2,
    ("Sqrt", "Reciprocal"): lambda y: y**-2,
    ("Log",): np.exp,
}


def _polynomial(b: Builder, coefficients: Sequence[Any], x: str, dtype: DType) -> str:
    total = b.constant(coefficients[0], dtype)
    for coefficient in coefficients[1:]:
        total = b.Mul(total, x)
        total = b.Add(total, b.constant(coefficient, dtype)) if coefficient else total
    return total


def fit(sizes: Sequence[int], values: Any) -> Law | None:
    """The law of an array with a value for each size, if it has one. The sizes must rise."""
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return None
    is_whole = (values == np.round(values)).all() and abs(values).max() < 2**62
    if is_whole and (law := _fit_whole(sizes, list(map(int, values)))):
        return law
    return _fit_real(sizes, values) if values.dtype.kind == "f" else None


def _fit_whole(sizes: Sequence[int], values: Sequence[int]) -> Whole | None:
    laws = itertools.chain([_cubic(sizes, values)], _staircases(sizes, values))
    return next((law for law in laws if list(map(law.at, sizes)) == list(values)), None)


def _cubic(sizes: Sequence[int], values: Sequence[int]) -> Whole:
    """Through the first four points, by Newton's interpolation in exact fractions."""
    exact, basis = np.array([Fraction(0)]), np.array([Fraction(1)])
    for size, value in zip(sizes[:4], values):
        miss = (value - np.polyval(exact, size)) / np.polyval(basis, size)
        exact = np.polyadd(exact, basis * miss)
        basis = np.append(basis, 0) - np.append(0, basis * size)
    divisor = math.lcm(*[c.denominator for c in exact])
    return Whole(tuple(np.trim_zeros([int(c * divisor) for c in exact], "f")) or (0,), divisor)


def _staircases(sizes: Sequence[int], values: Sequence[int]) -> Iterator[Whole]:
    """Lines that are rounded down, as the length of `x[::2]` is."""
    scale = math.gcd(*[value - values[0] for value in values])
    stairs = [(value - values[0]) // scale for value in values]
    for divisor in range(2, _LARGEST_DIVISOR + 1):
        slope = round(stairs[-1] * divisor / (sizes[-1] - sizes[0]))
        starts = [stair * divisor - slope * size for size, stair in zip(sizes, stairs)]
        if max(starts) - min(starts) == divisor - 1:  # or the sizes leave the start open
            yield Whole((slope, max(starts)), divisor, scale, values[0])


def _fit_real(sizes: Sequence[int], values: Any) -> Real | None:
    """A quadratic at most, within the rounding of the values."""
    sign, tolerance = math.copysign(1, values[0]), 16 * max(np.finfo(values.dtype).eps, 1e-14)
    for degree, (ops, inverse) in itertools.product((1, 2), _INVERSES.items()):
        with np.errstate(all="ignore"):
            wanted = inverse(sign * values.astype(float64))
        if np.isfinite(wanted).all():
            scale = np.maximum(abs(wanted), 1e-9 * abs(wanted).max() + 1e-300)
            found = np.polyfit(sizes, wanted, degree, w=scale.max() / scale)
            if (abs(np.polyval(found, sizes) - wanted) <= tolerance * scale).all():
                return Real(tuple(found), ops, sign)
    return None
