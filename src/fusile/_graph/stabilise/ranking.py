"""Orders exponentials by their exact values, where rounding has made them all 0 or infinite.

Otherwise the element that a sort or a comparison picks would be an arbitrary one, and its
logarithm, which is exact, would look like a right answer.
"""

from collections.abc import Sequence

from fusile._graph.elementwise import DIVIDE, EQUAL, SHIELDED, cast, where
from fusile._graph.node import EXPONENTIAL, Node, mode, without_forms
from fusile._graph.reductions import MAX, Reduction, first_extreme
from fusile._graph.sources import identity
from fusile._graph.stabilise import algebra
from fusile._graph.stabilise.forms import form_of
from fusile._graph.stabilise.traits import traits_of


def _is_ranked_exactly(x: Node) -> bool:
    traits = traits_of(x) if mode.recording & EXPONENTIAL else None
    return traits is not None and traits.is_concentrated


def tie_break(x: Node) -> Node | None:
    """Keys that order the elements of `x` that are equal and out of range, if it has a form."""
    if not _is_ranked_exactly(x) or (form := form_of(x)).m is None:
        return None
    with without_forms():
        return algebra.tie_break(form, x)


def for_picking(x: Node) -> Node:
    """`x`, made ready for a sort or an argmax, so that its value and form agree on order."""
    traits = traits_of(x)
    if not traits:
        return x
    if not _is_ranked_exactly(x):
        with without_forms():
            return identity(x)
    if traits.bounded or traits.bare or traits.spread is not None or (form := form_of(x)).m is None:
        return x
    # It was computed as written, so a term may have overflowed though the whole would not.
    mended = where(algebra.is_normal(x), x, cast(form.value(), x.dtype), SHIELDED)
    mended.traits = traits._replace(spread=algebra.UNSETTLED)
    return mended


def compared(node: Node) -> Node | None:
    """A better node for the comparison of two exponentials."""
    a, b = node.inputs
    if a is b or not _is_ranked_exactly(a) or not _is_ranked_exactly(b):
        return None
    first, second = tie_break(a), tie_break(b)
    if not first or not second:
        return None
    return where(EQUAL(a, b), node.op(first, second), node)  # type: ignore[operator]


def first_exact_extreme(extreme: Reduction, x: Node, axes: Sequence[int]) -> Node:
    """The flat position along `axes` of the first maximum or minimum, or of the first NaN."""
    if not traits_of(x) or (extreme is MAX and _is_softmax(x, axes)):
        return first_extreme(extreme, x, axes)
    ties = tie_break(x := for_picking(x))
    return first_extreme(extreme, algebra.contenders(extreme, x, ties, axes) if ties else x, axes)


def _is_softmax(x: Node, axes: Sequence[int]) -> bool:
    """Whether `x` sums to 1 along these axes, so that its largest element is in range."""
    traits = traits_of(x)
    if not traits or not traits.bounded or traits.spread is None or x.op is not DIVIDE:
        return False
    kept = tuple([1 if a in axes else n for a, n in enumerate(x.shape)])
    return bool(x.inputs) and x.inputs[1].shape == kept
