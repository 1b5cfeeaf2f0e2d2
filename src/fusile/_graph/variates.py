"""Gamma, Poisson and binomial draws, which take a varying number of random bits.

Each element has a key, and so a stream of its own. All numbers are float64, and parameters have
no history.
"""

import math
from collections.abc import Callable

from fusile._base.dtypes import bool_, float64, int64, uint64
from fusile._graph.elementwise import (
    COS,
    EXP,
    FLOOR,
    LOG,
    LOG1P,
    RANDOM_BITS,
    SHIFT_RIGHT,
    SQRT,
    cast,
    where,
)
from fusile._graph.movement import expand, full, reshape
from fusile._graph.node import PRIMITIVES, Node
from fusile._graph.reductions import MAX
from fusile._graph.sources import literal, placeholder

_SMALL_MEAN = 12  # below it, walking through the counts is quicker than rejection
_SHIFT = 10  # from here on, five terms of Stirling's series are enough


def open_unit(bits: Node) -> Node:
    """Uniform between 0 and 1. Half a step keeps it off both."""
    return (cast(cast(SHIFT_RIGHT(bits, 12), int64), float64) + 0.5) * 2.0**-52


def _uniform(key: Node, place: Node) -> Node:
    return open_unit(RANDOM_BITS(key, cast(place, uint64)))


def _first_uniform(key: Node) -> Node:
    """One that no loop uses."""
    return _uniform(key, literal(-1, int64))


def _any(mask: Node) -> Node:
    return reshape(MAX(mask, range(mask.ndim)), ())


def _repeated(step: Callable[..., tuple[Node, ...]], is_wanted: Node, *start: Node) -> Node:
    """Repeat `is_unfinished, *values = step(turn, *values)` for each element that `is_wanted`.

    An element's result is the first of the values with which it finished.
    """
    initial = [is_wanted, *[expand(x, is_wanted.shape) for x in start]]
    if not is_wanted.size:
        return initial[1]
    old, turn = [placeholder(x.shape, x.dtype) for x in initial], placeholder((), int64)
    is_unfinished, result, *others = step(turn, *old[1:])
    new = [old[0] & is_unfinished, where(old[0], result, old[1]), *others]
    close = PRIMITIVES["while_loop"].close  # see `_transforms/repetition.py`
    return close(initial, _any(is_wanted), old, turn, new, _any(new[0]))[1]


def log_gamma(key: Node, shape: Node) -> Node:
    """The logarithm of a gamma draw, which does not underflow. By Marsaglia and Tsang (2000)."""
    is_small = shape < 1  # it is then a draw for shape + 1, times u^(1 / shape)
    d = where(is_small, shape + 1, shape) - 1 / 3
    c = 1 / (3 * SQRT(d))

    def attempt(turn: Node, _: Node) -> tuple[Node, Node]:
        tail, angle, u = (_uniform(key, 3 * turn + k) for k in range(3))
        t = c * SQRT(-2 * LOG(tail)) * COS(2 * math.pi * angle)
        log_root = LOG1P(t)
        log_chance = 3 * (d * (log_root - t + t * t * (1 / 2 - t * (1 / 3))))
        # A large d multiplies the rounding, where the true chance is 1 to within about t².
        is_rejected = (LOG(u) > log_chance) & (t * t > 1e-16)
        return (t <= -1) | is_rejected, log_root

    log_root = _repeated(attempt, full(key.shape, True, bool_), literal(0, float64))
    return LOG(d) + 3 * log_root + where(is_small, LOG(_first_uniform(key)) / shape, 0)


def _by_search(key: Node, is_wanted: Node, first: Node, ratio: Callable[[Node], Node]) -> Node:
    """The count at which the chances add up to a uniform number.

    `first` is the chance of 0, and `ratio(k)` is that of k + 1 over that of k.
    """

    def step(turn: Node, _: Node, left: Node, chance: Node) -> tuple[Node, ...]:
        k = cast(turn, float64)
        left, chance = left - chance, chance * ratio(k)
        return (left > 0) & (chance > 1e-20), k, left, chance  # rounding may leave some for ever

    return _repeated(step, is_wanted, literal(0, float64), _first_uniform(key), first)


def _by_rejection(
    key: Node, is_wanted: Node, mean: Node, variance: Node, log_ratio: Callable[[Node], Node]
) -> Node:
    """A count by the ratio of uniforms, with the bounding box of Stadlober (1989).

    `log_ratio(k)` is the log of the chance of k over that of the mode.
    """
    width = 2 * (math.sqrt(2 / math.e) * SQRT(variance + 0.5) + (1.5 - math.sqrt(3 / math.e)))

    def attempt(turn: Node, _: Node) -> tuple[Node, Node]:
        u, v = (_uniform(key, 2 * turn + k) for k in range(2))
        k = FLOOR(mean + (0.5 + width * (v - 0.5) / u))
        return 2 * LOG(u) > log_ratio(k), k

    return _repeated(attempt, is_wanted, literal(0, float64))


def _stirling_rest(k: Node) -> Node:
    """log k! - (z - ½) log z + z - ½ log 2π, where z = k + `_SHIFT`."""
    inverse, series = 1 / (k + _SHIFT), literal(1 / 1188, float64)
    for coefficient in (-1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * (inverse * inverse) + coefficient
    return series * inverse - LOG(math.prod([k + j for j in range(2, _SHIFT)], start=k + 1))


def _log_factorial_ratio(k: Node, mode: Node) -> Node:
    """log(k! / mode!) - (k - mode) log(mode + `_SHIFT`), with no term far beyond k - mode."""
    gap, rests = k - mode, _stirling_rest(k) - _stirling_rest(mode)
    return where(k < 0, math.inf, (k + (_SHIFT - 0.5)) * LOG1P(gap / (mode + _SHIFT)) - gap + rests)


def poisson(key: Node, rate: Node) -> Node:
    """A Poisson count, as a whole float."""
    mode, is_small = FLOOR(rate), expand(rate < _SMALL_MEAN, key.shape)
    slope = LOG(rate / (mode + _SHIFT))

    def log_ratio(k: Node) -> Node:
        return (k - mode) * slope - _log_factorial_ratio(k, mode)

    few = _by_search(key, is_small, EXP(-rate), lambda k: rate / (k + 1))
    return where(is_small, few, _by_rejection(key, ~is_small, rate, rate, log_ratio))


def binomial(key: Node, n: Node, p: Node, q: Node) -> Node:
    """The successes in `n` trials, as a whole float. `q` is 1 - `p`."""
    is_mirrored = q < p
    p, q = where(is_mirrored, q, p), where(is_mirrored, p, q)
    mode, odds, is_small = FLOOR((n + 1) * p), p / q, expand(n * p < _SMALL_MEAN, key.shape)
    slope = LOG(odds * (n - mode + _SHIFT) / (mode + _SHIFT))

    def log_ratio(k: Node) -> Node:
        factorials = _log_factorial_ratio(k, mode) + _log_factorial_ratio(n - k, n - mode)
        return (k - mode) * slope - factorials

    few = _by_search(key, is_small, EXP(n * LOG1P(-p)), lambda k: odds * (n - k) / (k + 1))
    count = where(is_small, few, _by_rejection(key, ~is_small, n * p, n * p * q, log_ratio))
    return where(is_mirrored, n - count, count)
