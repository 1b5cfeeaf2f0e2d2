"""For each set of values, a transform that leads to it from unconstrained numbers."""

import math
from typing import Any

from fusile._base.errors import error
from fusile.distributions import constraints
from fusile.distributions._bijections import (
    AffineTransform,
    ExpTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    SigmoidTransform,
    SoftmaxTransform,
    StickBreakingTransform,
)
from fusile.distributions._shared import is_number
from fusile.distributions._transform import ComposeTransform, IndependentTransform, Transform
from fusile.distributions.constraints import Constraint

_BIJECTIONS = {constraints.simplex: StickBreakingTransform}
_SURJECTIONS = {
    constraints.simplex: SoftmaxTransform,
    constraints.lower_cholesky: LowerCholeskyTransform,
    constraints.positive_definite: PositiveDefiniteTransform,
}


def biject_to(constraint: Constraint) -> Transform:
    """A bijection from all real numbers to the set, as a sampler such as HMC needs."""
    return _leading_to("biject_to", constraint, _BIJECTIONS)


def transform_to(constraint: Constraint) -> Transform:
    """A function from all real numbers onto the set, as an optimizer needs."""
    return _leading_to("transform_to", constraint, _SURJECTIONS)


def _leading_to(op: str, constraint: Constraint, table: dict[Any, Any]) -> Transform:
    if isinstance(constraint, constraints.Repeated):
        inner = _leading_to(op, constraint.base_constraint, table)
        return IndependentTransform(inner, constraint.reinterpreted_batch_ndims)
    if isinstance(constraint, constraints.Interval) and not constraint.is_discrete:
        return _between(constraint.lower_bound, constraint.upper_bound)
    for known, make in table.items():
        if constraint is known:
            return make()
    raise error(NotImplementedError, op, f"it has no transform to {constraint!r}")


def _between(low: Any, high: Any) -> Transform:
    if is_number(low, -math.inf):
        return ComposeTransform(
            [] if is_number(high, math.inf) else [ExpTransform(), AffineTransform(high, -1)]
        )
    squash, width = (
        (ExpTransform(), 1) if is_number(high, math.inf) else (SigmoidTransform(), high - low)
    )
    if is_number(low, 0) and is_number(width, 1):
        return squash
    return ComposeTransform([squash, AffineTransform(low, width)])
