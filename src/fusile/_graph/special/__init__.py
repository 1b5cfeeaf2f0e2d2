"""Elementwise primitives beyond the Array API. Most are formulas, which serve every back end.

c_library       those that C has and that need no formula
primitives      how a formula in float64 becomes a primitive
polynomials     evaluates the fits in `coefficients`
double_double   arithmetic with twice the digits, for large exponents
gamma           the gamma function, its logarithm and that one's derivatives
beta            the logarithm of the beta function
error_function  it, the normal distribution, and their inverses
bessel          modified Bessel functions
logarithms      of odds and of ratios
incomplete      the incomplete gamma and beta functions, which `tails` integrates
"""

from fusile._graph.special.bessel import I0, I0E, I1, I1E
from fusile._graph.special.beta import BETALN
from fusile._graph.special.c_library import (
    BITCAST,
    CBRT,
    COUNT_ONES,
    FMAX,
    FMIN,
    FMOD,
    LEADING_ZEROS,
    SECOND,
    TRUNCATE_DIVIDE,
)
from fusile._graph.special.error_function import ERFC, ERFCX, ERFINV, LOG_NDTR, NDTRI, ndtr
from fusile._graph.special.gamma import DIGAMMA, GAMMA, LGAMMA, polygamma
from fusile._graph.special.incomplete import BETAINC, GAMMAINC, GAMMAINCC
from fusile._graph.special.logarithms import LOG_RATIO, LOGIT

__all__ = [
    "BETAINC",
    "BETALN",
    "BITCAST",
    "CBRT",
    "COUNT_ONES",
    "DIGAMMA",
    "ERFC",
    "ERFCX",
    "ERFINV",
    "FMAX",
    "FMIN",
    "FMOD",
    "GAMMA",
    "GAMMAINC",
    "GAMMAINCC",
    "I0",
    "I0E",
    "I1",
    "I1E",
    "LEADING_ZEROS",
    "LGAMMA",
    "LOGIT",
    "LOG_NDTR",
    "LOG_RATIO",
    "NDTRI",
    "SECOND",
    "TRUNCATE_DIVIDE",
    "ndtr",
    "polygamma",
]
