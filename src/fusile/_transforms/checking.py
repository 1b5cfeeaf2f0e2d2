"""`gradcheck`: derivatives beside finite differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fusile._base.dtypes import FLOATS, float64
from fusile._base.errors import error
from fusile._tensor.functions.creation import asarray
from fusile._tensor.tensor import Tensor
from fusile._transforms import trees
from fusile._transforms.derivatives import grad

_DIRECTIONS = 3  # for each argument


def gradcheck(
    function: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> bool:
    """Compare derivatives up to `order` with central differences, in float64.

    Returns True, or raises `AssertionError`. Each float array in `inputs`, which may also be
    given as one tuple, is moved in a few random directions.
    """
    if order < 1:
        raise error(ValueError, "gradcheck", f"order must be 1 or more, got {order}")
    is_packed = len(inputs) == 1 and isinstance(inputs[0], tuple)
    leaves, layout = trees.flatten(inputs[0] if is_packed else inputs)
    places = [k for k, x in enumerate(leaves) if _is_float_array(x)]
    if not places:
        raise error(TypeError, "gradcheck", "none of the inputs is an array of floats")
    point = [np.asarray(leaves[k]).astype(float64) for k in places]
    random = np.random.default_rng(0)

    def flat(tensors: list[Tensor]) -> Any:
        replaced = dict(zip(places, tensors))
        return function(*trees.unflatten(layout, [replaced.get(*x) for x in enumerate(leaves)]))

    current: Callable[[list[Tensor]], Any] = flat
    for degree in range(1, order + 1):
        scalar = _projected(current, degree)
        current = grad(scalar)
        for k, slope in enumerate(map(np.asarray, current(list(map(asarray, point))))):
            for _ in range(_DIRECTIONS):
                direction = random.standard_normal(slope.shape)
                high, low = (_moved(scalar, point, k, step * direction) for step in (eps, -eps))
                expected, terms = (high - low) / (2 * eps), slope * direction
                rounding = np.finfo(float64).eps * (abs(high) + abs(low)) / eps
                slack = atol + rtol * np.linalg.norm(terms.ravel()) + rounding
                if not abs(terms.sum() - expected) <= slack:
                    message = (
                        f"the derivative of order {degree} for input {places[k]} is "
                        f"{terms.sum():.8g} in one direction, and differences give {expected:.8g}"
                    )
                    raise error(AssertionError, "gradcheck", message)
    return True


def _is_float_array(x: Any) -> bool:
    return isinstance(x, Tensor | np.ndarray | np.generic) and x.dtype in FLOATS


def _projected(function: Callable[[list[Tensor]], Any], seed: int) -> Callable[..., Tensor]:
    """A sum of all the results, with the same random weights at each call."""

    def scalar(tensors: list[Tensor]) -> Tensor:
        random, total = np.random.default_rng(seed), asarray(0.0, float64)
        for y in filter(_is_float_array, trees.flatten(function(tensors))[0]):
            total = total + (asarray(random.standard_normal(y.shape), float64) * y).sum()
        return total

    return scalar


def _moved(scalar: Callable[..., Tensor], point: list[Any], k: int, step: Any) -> float:
    return float(scalar([asarray(x + step if j == k else x, float64) for j, x in enumerate(point)]))
