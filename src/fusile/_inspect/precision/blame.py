"""Follows one wrong element of a result back to the op that spoilt it.

Each step back is an experiment: the op is computed again with only some elements of its operands
wrong, to find the one that does most harm. So an error that never reaches the element, as in the
untaken branch of a `where`, is never met.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._base.dtypes import INEXACT
from fusile._graph.failures import Failure
from fusile._graph.lapack import LapackOp
from fusile._graph.node import Kind
from fusile._inspect.precision.accuracy import Value, distance, limits, relative

_SUMS = {"add", "subtract", "sum", "cumulative_sum", "matmul", "scatter", "overlap_add", "update"}
_SELECTIONS = {"where", "maximum", "minimum", "max", "min", "shield", "cast"}
_GRADUAL = 4  # if no op magnifies an error by this much, it has built up over many
_NEGLIGIBLE = 1 / 16  # of an error: an operand that explains less is not its source


class Element(NamedTuple):
    value: Value
    place: int  # in the flattened array

    def of(self, array: Any) -> Any:
        return np.asarray(np.broadcast_to(array, self.value.wide.shape).flat[self.place])

    @property
    def narrow(self) -> Any:
        return self.of(self.value.narrow)

    @property
    def wide(self) -> Any:
        return self.of(self.value.wide)


class Culprit(NamedTuple):
    element: Element
    cause: str


def of_error(element: Element) -> Culprit:
    """The op at which the difference between the two types grew most, on its way to `element`."""
    culprit, growth = _steepest(element, lambda x: x.narrow.astype(x.wide.dtype))
    return Culprit(culprit, _cause(culprit, growth))


def of_spread(element: Element) -> Culprit | None:
    """The matrix op that makes `element` depend on the last digits of the inputs, if one does.

    NumPy's LAPACK works in float64 whatever it is given, so the two runs would agree there.
    """
    random = np.random.default_rng(0)

    @functools.cache
    def moved(x: Value) -> Any:
        is_float = x.narrow.dtype in INEXACT
        return x.wide + x.spread * random.choice([-1, 1], x.wide.shape) if is_float else x.wide

    culprit, _ = _steepest(element, moved, share=0)
    return Culprit(culprit, "ill-conditioning") if isinstance(culprit.value.op, LapackOp) else None


def _steepest(
    element: Element, wrong: Callable[[Value], Any], share: float = _NEGLIGIBLE
) -> tuple[Element, float]:
    """Where on its way the relative error of the `wrong` arrays grows most, and by what factor."""
    unit, path, errors = element.value.unit, list[Element](), list[float]()
    found: Element | None = element
    while found:
        value, wide = found.value, found.wide
        error = distance(found.of(wrong(value)), wide)
        # A larger error further back did not last, so it counts only as much as reached the end.
        errors.append(min([float(relative(error, abs(wide))), *errors[-1:]]))
        if errors[-1] <= unit and path:
            errors.pop()
            break
        path.append(found)
        operands = [x.wide for x in value.operands], list(map(wrong, value.operands))
        least = share * min(error, abs(wide)) if np.isfinite(wide) else 0
        found = _source(found, *operands, functools.partial(distance, wide=wide), least)
    growths = np.divide(errors, [*errors[1:], unit])
    return path[int(np.argmax(growths))], growths.max()


def _cause(element: Element, growth: float) -> str:
    narrow, size, op = element.narrow, abs(element.wide), element.value.op_name
    if narrow.dtype in INEXACT and size > float(limits(narrow.dtype).max):
        return "overflow"
    if narrow.dtype in INEXACT and 0 < size < float(limits(narrow.dtype).tiny):
        return "underflow"
    if np.isinf(narrow) and op in (*_SUMS, "prod", "cumulative_prod"):
        return "overflow"  # of a partial result
    if growth < _GRADUAL:
        return "accumulation"
    return "cancellation" if op in _SUMS else "ill-conditioning"


def of_non_finite(element: Element) -> Culprit | None:
    """For an element that is not finite in the wider type either. None if it was given so.

    It follows zeros too, since the logarithm of an underflow is not the logarithm's fault.
    """
    singular = None
    while True:
        value = element.value
        operands = [x.wide for x in value.operands]
        ordinary = [np.where(_is_extreme(x), 1, x) if x.dtype.kind in "fc" else x for x in operands]
        harm = functools.partial(_is_like, element.wide)
        if not operands or _harm(element, ordinary, harm):
            break
        if not (source := _source(element, ordinary, operands, harm, 0)):
            return Culprit(element, "singularity")  # it takes two, as 0 / 0 does
        if not np.isfinite(element.wide) and not _is_like(element.wide, source.wide):
            singular = Culprit(element, "singularity")
        element = source
    if value.op.kind in (Kind.SOURCE, Kind.MOVE) or value.op.name in _SELECTIONS:
        return singular
    if element.wide == 0:
        return Culprit(element, "cancellation" if value.op.name in _SUMS else "underflow")
    return Culprit(element, "overflow" if np.isinf(element.wide) else "singularity")


def _is_extreme(x: Any) -> Any:
    return (x == 0) | ~np.isfinite(x)


def _is_like(extreme: Any, x: Any) -> Any:
    """Whether both are zero, or neither is finite."""
    return x == 0 if extreme == 0 else ~np.isfinite(x)


def _harm(element: Element, operands: Sequence[Any], harm: Callable[[Any], Any]) -> Any:
    try:
        return harm(element.of(element.value.compute(*operands)))
    except Failure:
        return np.inf


def _source(
    element: Element, right: list[Any], wrong: list[Any], harm: Callable[[Any], Any], least: Any
) -> Element | None:
    """The element of an operand that does most `harm` when it is wrong, if more than `least`."""
    value = element.value

    def with_operands(chosen: Any) -> Any:
        mixed = list(right)
        for k in chosen:
            mixed[k] = wrong[k]
        return _harm(element, mixed, harm)

    if not right or not with_operands([k := _worst(np.arange(len(right)), with_operands)]) > least:
        return None
    operand = value.operands[k]
    if value.op.kind is Kind.MAP:
        places = np.arange(operand.wide.size).reshape(operand.wide.shape)
        return Element(operand, int(element.of(places)))

    def with_elements(chosen: Any) -> Any:
        mixed = np.array(right[k])
        mixed.flat[chosen] = np.asarray(wrong[k]).flat[chosen]
        return _harm(element, [*right[:k], mixed, *right[k + 1 :]], harm)

    places = np.flatnonzero(distance(wrong[k], right[k]))
    return Element(operand, _worst(places, with_elements)) if places.size else None


def _worst(candidates: Any, harm: Callable[[Any], Any]) -> int:
    """By halving: it keeps the half that does more harm."""
    while len(candidates) > 1:
        candidates = max(np.array_split(candidates, 2), key=harm)
    return int(candidates[0])
