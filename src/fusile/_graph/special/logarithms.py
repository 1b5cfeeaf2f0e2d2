"""Logarithms of quotients, which keep their digits where the quotient is near 1."""

from fusile._graph.elementwise import ABS, COPYSIGN, LOG, LOG1P, MINIMUM
from fusile._graph.formula_writing import when
from fusile._graph.node import Node
from fusile._graph.special.primitives import SpecialFunction


def _log_quotient(x: Node, y: Node, difference: Node) -> Node:
    """log(x / y), given x - y to all its digits."""
    least = MINIMUM(x, y)
    excess = ABS(difference) / least
    is_plain = (excess < 1e300) & (least > 0)
    return when(~is_plain, LOG(x) - LOG(y), COPYSIGN(LOG1P(excess), difference))


LOGIT = SpecialFunction(
    "logit",
    lambda p: _log_quotient(p, 1 - p, 2 * p - 1),
    lambda g, y, p: g / (p * (1 - p)),
    cost=60,
)
LOG_RATIO = SpecialFunction(
    "log_ratio",
    lambda x, y: _log_quotient(x, y, x - y),
    lambda g, r, x, y: g / x,
    lambda g, r, x, y: -g / y,
    cost=60,
)
