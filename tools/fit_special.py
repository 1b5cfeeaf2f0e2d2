"""Fits the polynomials of the special functions, and prints the module that holds them.

python tools/fit_special.py > src/fusile/_graph/special/coefficients.py

Each is a Chebyshev series, cut where its terms no longer matter in float64.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from mpmath import mp

mp.dps = 60
POINTS = 64
TOLERANCE = 2.0**-56
GAUSS_POINTS = 16


class Fit(NamedTuple):
    """P approximates `function`, and is written in powers of its argument less `centre`."""

    name: str
    formula: str
    function: Callable[[Any], Any]
    interval: tuple[float, float]
    centre: float
    scale: float = 0  # what its error is relative to, if not its own least size


def fitted(fit: Fit) -> list[Any]:
    """The coefficients, lowest power first."""
    low, high = map(mp.mpf, fit.interval)
    middle, radius = (low + high) / 2, (high - low) / 2
    angles = [mp.pi * (k + 0.5) / POINTS for k in range(POINTS)]
    values = [fit.function(middle + radius * mp.cos(angle)) for angle in angles]
    series = [
        mp.fdot(values, [mp.cos(n * angle) for angle in angles]) * (2 if n else 1) / POINTS
        for n in range(POINTS)
    ]
    allowed = TOLERANCE * (fit.scale or min(map(abs, values)))
    terms = next(n for n in range(POINTS) if mp.fsum(series[n:], absolute=True) < allowed)

    def truncated(x: Any) -> Any:
        return mp.fsum(
            c * mp.chebyt(n, (x - middle) / radius) for n, c in enumerate(series[:terms])
        )

    places = [middle + radius * mp.cos(mp.pi * (k + 0.5) / terms) for k in range(terms)]
    powers = [[(x - fit.centre) ** n for n in range(terms)] for x in places]
    with mp.workdps(150):
        return list(mp.lu_solve(powers, [truncated(x) for x in places]))


def of_inverse_square(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda z: function(1 / mp.sqrt(z))


def stirling_error(x: Any) -> Any:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def erfcx_excess(u: Any) -> Any:
    x = 4 * u / (1 - u)
    return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / u


def erfinv_ratio(w: Any) -> Any:
    """erfinv(y) / y, where w = -log(1 - y²)."""
    y = mp.sqrt(-mp.expm1(-w))
    target = -w - mp.log1p(y)  # log(1 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - target, mp.sqrt(w)) / y


def erfinv_tail(name: str, interval: tuple[float, float], centre: float) -> Fit:
    formula = "erfinv(y) = y·√w·P(log w)"
    return Fit(name, formula, lambda z: erfinv_ratio(mp.exp(z)) / mp.exp(z / 2), interval, centre)


def bessel_tail(order: int) -> Fit:
    return Fit(
        f"I{order}_TAIL",
        f"I{order}(x) = e^x·P(1/x) / √x",
        lambda z: mp.besseli(order, 1 / z) * mp.exp(-1 / z) / mp.sqrt(z),
        (0, 1 / 8),
        1 / 16,
    )


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)

FITS = [
    Fit("GAMMA", "Γ(2 + t) = 1 + t·P(t)", lambda t: (mp.gamma(2 + t) - 1) / t, (-0.5, 0.5), 0, 1),
    Fit(
        "LOG_GAMMA",
        "log Γ(x) = (x - 1)·(x - 2)·P(x)",
        lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)),
        (1, 3),
        2,
    ),
    Fit(
        "STIRLING",
        "log Γ(x) = (x - ½)·log x - x + ½·log 2π + P(1/x²) / x",
        of_inverse_square(lambda x: x * stirling_error(x)),
        (0, 1 / 9),
        0,
        1,
    ),
    Fit(
        "DIGAMMA", "ψ(x) = (x - root)·P(x)", lambda x: mp.digamma(x) / (x - DIGAMMA_ROOT), (1, 3), 2
    ),
    Fit(
        "DIGAMMA_TAIL",
        "ψ(x) = log x - 1 / 2x - P(1/x²) / x²",
        of_inverse_square(lambda x: (mp.log(x) - 0.5 / x - mp.digamma(x)) * x * x),
        (0, 1 / 9),
        0,
        1,
    ),
    Fit(
        "SINE",
        "sin(πr) / π = r + r³·P(r²)",
        lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
        (0, 0.25),
        0,
    ),
    Fit("EXP", "e^z = 1 + z + z²·P(z)", lambda z: (mp.expm1(z) - z) / z**2, (-1, 1), 0),
    Fit(
        "ERFCX", "erfcx(x) = (1 + u·P(u)) / (1 + 2x), u = x / (x + 4)", erfcx_excess, (0, 1), 0.5, 1
    ),
    Fit("ERFINV", "erfinv(y) = y·P(w), w = -log(1 - y²)", erfinv_ratio, (0, 5), 2.5),
    erfinv_tail("ERFINV_TAIL", (1.6, 3.7), 2.625),
    erfinv_tail("ERFINV_FAR_TAIL", (3.6, 6.7), 5.125),
    bessel_tail(0),
    bessel_tail(1),
]


def gauss_legendre(count: int) -> list[tuple[Any, Any]]:
    """The places and weights of the rule on [0, 1]."""
    rule = []
    for k in range(count):
        guess = -mp.cos(mp.pi * (k + 0.75) / (count + 0.5))
        x = mp.findroot(lambda x: mp.legendre(count, x), (guess, guess + 1e-6))
        rule.append(((1 + x) / 2, (1 - x * x) / (count * mp.legendre(count - 1, x)) ** 2))
    return rule


def in_two_parts(number: Any) -> tuple[float, float]:
    return float(number), float(number - float(number))


def main() -> None:
    print('"""The constants of the special functions. Written by tools/fit_special.py."""\n')
    print("from fusile._graph.special.polynomials import Polynomial\n")
    print("# Each is the sum of its two parts.")
    print(f"DIGAMMA_ROOT = {in_two_parts(DIGAMMA_ROOT)}")
    print(f"LOG_TWO = {in_two_parts(mp.log(2))}")
    print(f"LOG_ROOT_TWO_PI = {in_two_parts(mp.log(2 * mp.pi) / 2)}")
    print(f"ROOT_HALF = {in_two_parts(mp.sqrt(0.5))}")
    print(f"THIRD = {in_two_parts(mp.mpf(1) / 3)}")
    print("\n# The places and weights of Gauss-Legendre quadrature on [0, 1]\nGAUSS_LEGENDRE = (")
    for place, weight in gauss_legendre(GAUSS_POINTS):
        print(f"    {float(place), float(weight)},")
    print(")")
    for fit in FITS:
        low, high = fit.interval
        print(f"\n# {fit.formula}, on [{low:g}, {high:g}]\n{fit.name} = Polynomial(\n    (")
        for coefficient in fitted(fit):
            print(f"        {float(coefficient)},")
        print(f"    ),\n    centre={fit.centre},\n)")


if __name__ == "__main__":
    main()
