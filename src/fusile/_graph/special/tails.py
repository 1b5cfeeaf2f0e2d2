"""Integrates the tail of a gamma or a beta density, in a number of steps that is bounded.

A continued fraction serves where it converges quickly. Quadrature serves everywhere: as functions
of log t and of logit t, these densities are smooth and log-concave for all parameters. From a
point, it walks outwards in Gauss-Legendre panels, each as long as the slope and the curvature there
allow. Every term is positive, so nothing cancels.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusile._graph.elementwise import (
    ABS,
    EXP,
    EXPM1,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    SQRT,
    where,
)
from fusile._graph.formula_writing import repeat, total, when
from fusile._graph.node import Node
from fusile._graph.special import coefficients
from fusile._graph.special.primitives import number

# A panel is exact to rounding if the logarithm of the density falls by no more than the first of
# these along its tangent, and if it spans no more standard deviations than the second.
_FALL, _DEVIATIONS = 16, 3.4
_NEGLIGIBLE = 1e-18
_MOST_TERMS = 64  # of a continued fraction: a longer one gathers rounding errors
_MOST_PANELS = 64  # several times what any finite arguments take


def _exp_remainder(z: Node) -> Node:
    """e^z - 1 - z."""
    is_near = ABS(z) < 1
    return when(~is_near, EXPM1(z) - z, when(is_near, z * z * coefficients.EXP(z), 0))


def _lower_terms(
    n: Node, slope: Node, a: Node, rising: Node, falling: Node, growth: Node
) -> tuple[Node, Node]:
    """Two steps in one of the hypergeometric function's fraction, in terms of the slope."""
    inverse = 1 / (a + (2 * n - 1))
    even = n * falling * inverse
    odd = (a + n) / (a + (2 * n + 1)) * (slope + 1 + n * growth)
    return (a + (n - 1)) * inverse * rising * even, n + even + odd


class GammaCurve(NamedTuple):
    """t^a·e^-t at the point t = x, for a walk in the `direction` 1 or -1 of log t.

    slope      how fast its logarithm falls there, kept apart from x since a - x may cancel
    """

    slope: Node
    x: Node
    a: Node
    direction: Node

    def fraction(self, n: Node) -> tuple[Node, Node]:
        """The terms p and q, from n = 1, of 1 / (first + p / (q + ...)), which is the integral."""
        slope, x, a, direction = self
        p, q = _lower_terms(n, slope, a, x, x, number(2))
        is_lower = direction < 0
        return where(is_lower, p, n * (a - n)), where(is_lower, q, slope + (2 * n + 1))

    def suits_fraction(self) -> Node:
        """Elsewhere it cancels, or creeps so slowly that it seems to have converged."""
        return self.slope > -0.5

    def first(self) -> Node:
        return where(self.direction > 0, 1, self.a / (self.a + 1)) * (self.slope + 1)

    def curvature(self) -> Node:
        return self.x

    def bend(self) -> tuple[Node, Node]:
        """The size of what makes the logarithm not a straight line, and whether that shrinks."""
        return self.x, self.direction < 0

    def fall(self, v: Node) -> Node:
        """How far the logarithm falls over the distance `v`."""
        return self.slope * v + self.x * _exp_remainder(self.direction * v)

    def moved(self, v: Node) -> "GammaCurve":
        x = self.x * EXP(self.direction * v)
        x = where((self.direction < 0) & (x < _NEGLIGIBLE), 0, x)
        rise = self.x * ABS(EXPM1(self.direction * v))
        slope = where(self.slope < 0, self.direction * (x - self.a), self.slope + rise)
        return self._replace(slope=slope, x=x)


class BetaCurve(NamedTuple):
    """t^a·(1 - t)^b at the point t = x = 1 - y, for a walk towards 0. See `GammaCurve`."""

    slope: Node
    x: Node
    y: Node
    a: Node
    b: Node

    def fraction(self, n: Node) -> tuple[Node, Node]:
        slope, x, y, a, b = self
        return _lower_terms(n, slope, a, (a + b + (n - 1)) * x, (b - n) * x, 1 + y)

    def suits_fraction(self) -> Node:
        return (self.slope > -0.5) & ((self.a + 1) * self.y > 0.1)

    def first(self) -> Node:
        return self.a / (self.a + 1) * (self.slope + 1)

    def curvature(self) -> Node:
        return (self.a + self.b) * self.x * self.y

    def bend(self) -> tuple[Node, Node]:
        return MAXIMUM(self.a + self.b, 1) * self.x * self.y, self.x < 0.5

    def fall(self, v: Node) -> Node:
        slope, x, y, a, b = self
        return slope * v + (a + b) * LOG1P(y * _exp_remainder(x * v) + x * _exp_remainder(-y * v))

    def moved(self, v: Node) -> "BetaCurve":
        slope, x, y, a, b = self
        shrunk = x * EXP(-v)
        whole = y + shrunk
        rise = (a + b) * x * (y / whole) * -EXPM1(-v)
        x, y = shrunk / whole, y / whole
        x = where(MAXIMUM(a + b, 1) * x < _NEGLIGIBLE, 0, x)
        return BetaCurve(where(slope < 0, a * y - b * x, slope + rise), x, y, a, b)


Curve = GammaCurve | BetaCurve


def _panel_length(curve: Curve, fallen: Node) -> Node:
    """The error grows as the 32nd power of the length, and matters less as the density falls."""
    slack = EXP(MAXIMUM(fallen, 0) / 32)
    smooth = slack / (ABS(curve.slope) / _FALL + SQRT(curve.curvature()) / _DEVIATIONS)
    bend, is_receding = curve.bend()
    distance = MAXIMUM(-LOG(bend), 0)  # to where the line bends, and has its singularities
    return MINIMUM(smooth, where(is_receding, 3 * slack + distance, 2 * slack + 0.6 * distance))


def by_quadrature(
    start: Curve, weight: Callable[[Node], Node] | None = None, constants: Sequence[Node] = ()
) -> Node:
    """The integral of the density from `start` on, relative to its value there.

    `weight(distance)` multiplies the density. `constants` are the costly values that it uses.
    """
    kind, enough = type(start), 1e-17 if weight is None else 1e-21

    def goes_on(count: Node, distance: Node, fallen: Node, mass: Node, _: Node, *at: Node) -> Node:
        """The density lies below its tangent, which bounds what is left."""
        return (count < _MOST_PANELS) & (EXP(-fallen) > enough * mass * kind(*at).slope)

    def panel(
        count: Node, distance: Node, fallen: Node, mass: Node, result: Node, *at: Node
    ) -> list[Node]:
        curve = kind(*at)
        length = _panel_length(curve, fallen)

        def term(place: Node, share: Node) -> Node:
            v = place * length
            value = share * EXP(-curve.fall(v))
            return value if weight is None else value * weight(distance + v)

        part = total(term, coefficients.GAUSS_LEGENDRE, [length]) * length * EXP(-fallen)
        fallen = fallen + curve.fall(length)
        return [
            count + 1,
            distance + length,
            fallen,
            mass + ABS(part),
            result + part,
            *curve.moved(length),
        ]

    zero = number(0)
    return repeat(goes_on, panel, [zero] * 5 + list(start), constants)[4]


def _terms_needed(curve: Curve) -> Node:
    """Sums the changes from one convergent to the next until they vanish. They may cancel."""

    def goes_on(n: Node, value: Node, change: Node, _: Node) -> Node:
        return (n < _MOST_TERMS) & ~(ABS(change) < 1e-17 * value)

    def step(n: Node, value: Node, change: Node, ratio: Node) -> list[Node]:
        p, q = curve.fraction(n + 1)
        part = p * ratio
        ratio = 1 / (q + part)
        change = -change * part * ratio
        return [n + 1, value + change, change, ratio]

    p, q = curve.fraction(number(1))
    start = [number(1), curve.first() + p / q, p / q, 1 / q]
    n, value, _, _ = repeat(goes_on, step, start, curve)
    return where(value < math.inf, n, _MOST_TERMS)


def tail_integral(curve: Curve) -> Node:
    """The integral of the density from this point on, relative to its value there."""

    def step(n: Node, rest: Node) -> list[Node]:
        p, q = curve.fraction(n)
        return [n - 1, p / (q + rest)]

    count = when(curve.suits_fraction(), _terms_needed(curve), _MOST_TERMS)
    converges = count < _MOST_TERMS
    _, rest = repeat(lambda n, _: n > 0, step, [count, number(0)], curve)  # backwards, it is stable
    return when(converges, 1 / (curve.first() + rest), when(~converges, by_quadrature(curve), 0))
