"""Each special function, with its definition in mpmath, its arguments, and its error in ulp.

`PYTHONPATH=tests python -m support.special_table` prints the greatest errors that it finds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

import fusile as fs


def even(low, high):
    return lambda rng, count: rng.uniform(low, high, count)


def decades(low, high, sign=1, start=0):
    return lambda rng, count: start + sign * 10 ** rng.uniform(low, high, count)


def near_the_mean_of_gamma(rng, count):
    a = 10 ** rng.uniform(0, 3.5, count)
    return a, abs(a + rng.uniform(-6, 6, count) * np.sqrt(a))


def near_the_mean_of_beta(rng, count):
    a, b = 10 ** rng.uniform(0, 2.5, (2, count))
    return a, b, np.minimum(rng.beta(a, b), 0.99)


def each(*draws):
    return lambda rng, count: [draw(rng, count) for draw in draws]


class Case(NamedTuple):
    name: str
    exact: Callable[..., Any]
    draws: list[Callable[..., Any]]
    ulps: float
    floor: float = 0  # a result that is smaller has its error counted in ulp of this

    @property
    def function(self):
        name, *rest = self.name.split()
        function = getattr(fs.special, name)
        return partial(function, int(rest[0])) if name == "polygamma" else function

    def arguments(self, count):
        rng = np.random.default_rng(0)
        return list(np.hstack([np.atleast_2d(draw(rng, count)) for draw in self.draws]))

    def errors(self, got, arguments):
        """In ulp of `got`'s dtype. A result that is out of range has to be infinite."""
        info, found = np.finfo(got.dtype), []
        with mp.workdps(50), np.errstate(over="ignore"):
            for y, *point in zip(got, *arguments):
                exact = self.exact(*[mp.mpf(float(x)) for x in point])
                size = min(max(abs(float(exact)), self.floor), float(info.max) * 0.75)
                is_out = np.isinf(y) and y == got.dtype.type(float(exact))
                unit = float(np.spacing(got.dtype.type(size)))
                found.append(0 if is_out else float(abs(float(y) - exact) / unit))
        return np.array(found)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e9 else 1 / (x * mp.sqrt(mp.pi))


def ndtri(p):
    tail = min(p, 1 - p)
    x = mp.findroot(lambda x: mp.log(mp.ncdf(x) / tail), -mp.sqrt(-2 * mp.log(tail)))
    return x if p < 0.5 else -x


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def gammainc(a, x):
    if x > max(a, 1):
        return 1 - gammaincc(a, x)
    return x**a * mp.exp(-x) / mp.gamma(a + 1) * mp.hyp1f1(1, a + 1, x)


def gammaincc(a, x):
    return mp.gammainc(a, x, regularized=True) if x > max(a, 1) else 1 - gammainc(a, x)


def betainc(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def bessel(order, scale=0):
    return lambda x: mp.besseli(order, x) * mp.exp(-scale * abs(x))


TINY, HUGE, UNIT = decades(-300, 0), decades(0, 300), even(0, 1)
POSITIVE = [even(0, 3), even(0, 30), even(0, 171), TINY]
NEGATIVE = [even(-3, 0), even(-30, 0), even(-180, 0), decades(-300, 0, -1)]
BESSEL = [even(-9, 9), even(0, 40), even(0, 713), TINY]
SHAPE, WIDE = even(0, 10), decades(-10, 12)
INCOMPLETE_GAMMA = [
    each(SHAPE, even(0, 15)),
    each(decades(-4, 3), decades(-4, 3)),
    each(decades(-20, 0), decades(-300, 1)),
    near_the_mean_of_gamma,
]
INCOMPLETE_BETA = [
    each(SHAPE, SHAPE, UNIT),
    each(decades(-4, 1.6), decades(-4, 1.6), UNIT),
    each(decades(-8, 1), decades(-8, 1), TINY),
    each(decades(-8, 1.6), decades(-8, 1.6), decades(-15, 0, -1, 1)),
    each(decades(-18, -15), decades(-18, -15), TINY),
    near_the_mean_of_beta,
]
POLYGAMMA = [even(0, 5), even(0, 300), decades(-10, 10), even(-20, 0)]

CASES = [
    Case("gamma", mp.gamma, POSITIVE + NEGATIVE, 4),
    Case("gammaln", mp.loggamma, [*POSITIVE, HUGE], 3),
    Case("gammaln of negatives", lambda x: mp.log(abs(mp.gamma(x))), NEGATIVE, 8, floor=1),
    Case("digamma", mp.digamma, [*POSITIVE, HUGE], 3),
    Case("digamma of negatives", mp.digamma, NEGATIVE, 10, floor=1),
    Case("polygamma 1", partial(mp.psi, 1), POLYGAMMA, 6),
    Case("polygamma 2", partial(mp.psi, 2), POLYGAMMA[:3], 6),
    Case("polygamma 5", partial(mp.psi, 5), POLYGAMMA, 15),
    Case(
        "betaln", lambda a, b: mp.log(mp.beta(a, b)), [each(SHAPE, SHAPE), each(WIDE, WIDE)], 8, 1
    ),
    Case("erf", mp.erf, [even(-6, 6), TINY], 2),
    Case("erfc", mp.erfc, [even(-6, 6), even(0, 28), UNIT], 4),
    Case("erfcx", erfcx, [even(-27, 27), even(-1, 3), HUGE], 4),
    Case("erfinv", mp.erfinv, [even(-1, 1), decades(-15, 0, -1, 1), TINY], 3),
    Case("ndtr", mp.ncdf, [even(-1, 9)], 4),
    Case("log_ndtr", log_ndtr, [even(-39, 39), even(-3, 3), decades(0, 8, -1)], 4),
    Case("ndtri", ndtri, [UNIT, decades(-323, 0), decades(-20, 0)], 4),
    Case("logit", lambda p: mp.log(p / (1 - p)), [UNIT, TINY], 2),
    Case("expit", mp.sigmoid, [even(-5, 5), even(-745, 40)], 3),
    Case("log_expit", lambda x: -mp.log1p(mp.exp(-x)), [even(-5, 5), even(-800, 745)], 3),
    Case("xlogy", lambda x, y: x * mp.log(y), [each(SHAPE, SHAPE), each(WIDE, TINY)], 3),
    Case("xlog1py", lambda x, y: x * mp.log1p(y), [each(SHAPE, even(-1, 3)), each(WIDE, WIDE)], 3),
    Case("entr", lambda x: -x * mp.log(x), [even(0, 3), TINY], 3),
    Case("rel_entr", lambda x, y: x * mp.log(x / y), [each(UNIT, UNIT), each(HUGE, TINY)], 3),
    Case("gammainc", gammainc, INCOMPLETE_GAMMA, 7),
    Case("gammaincc", gammaincc, INCOMPLETE_GAMMA, 7),
    Case("betainc", betainc, INCOMPLETE_BETA, 7),
    Case("i0", bessel(0), BESSEL, 5),
    Case("i1", bessel(1), BESSEL, 5),
    Case("i0e", bessel(0, 1), [*BESSEL, decades(0, 20)], 5),
    Case("i1e", bessel(1, 1), [*BESSEL, decades(0, 20)], 5),
]


def measured(case, dtype, count):
    """The greatest error, at the points that `dtype` holds without leaving the domain."""
    with np.errstate(over="ignore"):
        points = np.array(case.arguments(count)).astype(dtype)
    is_inside = np.isfinite(points) & ((points > 1) | (points != np.round(points)))
    points = points[:, is_inside.all(0)]
    return case.errors(case.function(*points).numpy(), points).max()


if __name__ == "__main__":
    for case in CASES:
        print(
            f"{case.name:24}",
            *[f"{measured(case, t, 1000):6.1f}" for t in ("f8", "f4")],
            flush=True,
        )
