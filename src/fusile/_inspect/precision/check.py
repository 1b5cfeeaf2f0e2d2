"""`check_precision`: which line of a formula loses digits."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import float64
from fusile._base.errors import error
from fusile._graph.lapack import LapackOp
from fusile._graph.node import SYMBOLIC, Node, changed_mode, topological
from fusile._inspect.precision import blame
from fusile._inspect.precision.accuracy import Value, relative, result_shortfall
from fusile._inspect.precision.blame import Culprit, Element
from fusile._inspect.precision.report import Loss, PrecisionReport
from fusile._inspect.precision.shadow import Shadow
from fusile._inspect.precision.tracing import traced
from fusile._inspect.precision.widening import OP, wider_than
from fusile._inspect.summary import Line
from fusile._tensor.tracing import decline

_MOST_FOLLOWED = 32


def check_precision(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> PrecisionReport:
    """Run a function and its gradient beside a wider type, and name the lines that lose digits.

    Print the result, or read its `ok` and `losses`. The function is traced, as by `jit`, so no
    tensor, gradient or generator changes. Under `no_grad`, only the forward pass is checked.
    """
    if not callable(function):
        raise error(TypeError, OP, f"expected a function, got {type(function).__name__}")
    decline("it calls check_precision")
    call = traced(function, args, kwargs, lambda *graph: [x.narrow for x in _run(float64, *graph)])
    nodes = call.results | call.gradients
    wide = wider_than([x.dtype for x in nodes.values()])
    values = dict(zip(nodes, _run(wide, call.inputs, [*nodes.values(), *call.checks])))
    losses: dict[tuple[Line, str], Loss] = {}
    digits = {}
    with np.errstate(all="ignore"):
        for name, errors, largest in _judged(values, list(call.results)):
            digits[name] = _digits(np.max(errors, initial=0), values[name])
            for loss in _losses(name, values[name], errors, largest):
                digits[name] = min(digits[name], loss.digits_kept)
                first = losses.setdefault(key := (loss.line, loss.op), loss)
                if name not in first.affects:
                    losses[key] = dataclasses.replace(first, affects=(*first.affects, name))
    return PrecisionReport(
        [*losses.values()], digits, "float64" if wide is float64 else "long double"
    )


def _run(wide: Any, inputs: dict[Node, Any], outputs: Sequence[Node]) -> list[Value]:
    with np.errstate(all="ignore"), changed_mode(recording=SYMBOLIC, trace=None):
        return Shadow(wide).run(inputs, outputs)


def _judged(values: dict[str, Value], results: list[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each name, with the relative error of each element and the size that counts as large.

    The gradient of an elementwise formula is judged element by element, as a result is. Any other
    is a direction, so it is judged by its largest element.
    """
    steepest = max([x.largest for name, x in values.items() if name not in results], default=0)
    shapes = {values[name].wide.shape for name in results}
    for name, value in values.items():
        largest = value.largest if name in results else steepest
        errors = result_shortfall(value, value.wide.shape in shapes, largest)
        is_comparable = np.isfinite(value.wide) | np.isfinite(value.narrow)
        yield name, np.where(is_comparable, errors, 0), largest


def _losses(name: str, value: Value, errors: Any, largest: Any) -> Iterator[Loss]:
    """What spoils the worst element of a result or a gradient, or makes one NaN or infinite."""
    is_lost = np.max(errors, initial=0) > value.tolerance
    if is_lost:
        worst = Element(value, int(np.argmax(errors)))
        yield _loss(name, worst, np.max(errors), blame.of_error(worst))
    # Each search is slow and a mask has many infinities, so only a sample is followed.
    for is_odd in (np.isnan(value.wide), np.isinf(value.wide)):
        places = np.flatnonzero(is_odd & ~np.isfinite(value.narrow))
        for place in places[:: len(places) // _MOST_FOLLOWED + 1]:
            if not is_lost and (culprit := blame.of_non_finite(odd := Element(value, place))):
                is_lost = True
                yield _loss(name, odd, 1, culprit)
    spreads = np.where(np.isfinite(value.wide), relative(value.spread, largest), 0)
    if is_lost or np.max(spreads, initial=0) <= value.tolerance or not _has_matrix_op(value):
        return
    if culprit := blame.of_spread(worst := Element(value, int(np.argmax(spreads)))):
        yield _loss(name, worst, np.max(spreads), culprit)


def _has_matrix_op(value: Value) -> bool:
    return any(isinstance(x.op, LapackOp) for x in topological([value], lambda x: x.operands))


def _digits(error: Any, value: Value) -> float:
    """How many decimal digits are right, at this relative error."""
    return abs(math.log10(max(float(error), value.unit)))


def _loss(name: str, element: Element, error: Any, culprit: Culprit) -> Loss:
    value, guilty = element.value, culprit.element.value
    kept = _digits(error, value)
    return Loss(
        Line.at(guilty.site),
        guilty.op_name,
        culprit.cause,
        (name,),
        kept,
        _digits(0, value) - kept,
        tuple(map(int, np.unravel_index(element.place, value.wide.shape))),
        element.narrow.item(),
        element.wide[()],
        float(element.of(value.spread)),
    )
