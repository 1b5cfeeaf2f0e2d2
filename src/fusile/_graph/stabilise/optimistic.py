"""The forms of matrix products and running sums, each of whose entries needs a shift of its own.

That is dear. So a large one is first taken in a quicker way and checked, and is taken with care
only if some entry has been lost.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile._base.dtypes import float32, float64
from fusile._graph.conditional import called_if, rarely
from fusile._graph.elementwise import (
    ABS,
    EQUAL,
    EXP,
    NOT_EQUAL,
    SHIELDED,
    broadcast_shapes,
    sign,
    where,
)
from fusile._graph.heuristics import heuristic
from fusile._graph.indexing import shift
from fusile._graph.matmul import matmul
from fusile._graph.movement import expand, reshape
from fusile._graph.node import HISTORY, Node, Shape, mode
from fusile._graph.reductions import CUMULATIVE_SUM, MAX
from fusile._graph.sources import detach
from fusile._graph.stabilise.algebra import (
    LOOSE,
    SLIGHT,
    UNSETTLED,
    Form,
    add,
    choose,
    is_moderate,
    plus,
    spread_of_sum,
    total,
)
from fusile._graph.stabilise.structure import under_movement
from fusile._graph.stabilise.traits import traits_of

_TRUSTED = {float32: 1e-25, float64: 1e-280}  # beside which terms that underflowed do not count
_FEW_TERMS = 1 << 11  # up to here, taking care costs less than checking does
_THIN = 4  # rows or columns, of a product that gains little from the matrix kernel


def _unless(
    is_lost: Node, quick: Form, careful: Callable[..., Form], forms: Sequence[Form], *sizes: Any
) -> Form:
    """`quick`, but where it `is_lost`. Only then is `careful(*forms, *sizes)` computed."""
    parts = [part for x in forms for part in (x.s, x.m) if part]
    kinds = tuple([(bool(x.s), bool(x.m), x.spread) for x in forms])
    is_lost = rarely(is_lost)
    s, m = called_if(is_lost, _carefully, parts, careful, kinds, sizes, is_lost.shape)
    return choose(is_lost, Form(s, m, SLIGHT), quick, SHIELDED)


def _carefully(parts: Sequence[Node], careful: Any, kinds: Any, sizes: Any, shape: Shape) -> Any:
    each = iter(parts)
    forms = [Form(next(each) if s else None, next(each) if m else None, n) for s, m, n in kinds]
    return careful(*forms, *sizes).tamed().both(shape)


@heuristic
def _is_few(terms: int) -> bool:
    return terms <= _FEW_TERMS


@heuristic
def _is_thin(rows: int, columns: int) -> bool:
    return rows <= _THIN or columns <= _THIN


def running_total(terms: Form, shape: Shape, axis: int) -> Form:
    """The form of a cumulative sum. A long one has one shift, unless its start then underflows."""
    if _is_few(8 * math.prod(shape)):
        return _total_by_doubling(terms, shape, axis)
    top = terms.top(shape, [axis])
    sums = CUMULATIVE_SUM(expand(terms.relative_to(top), shape), [axis])
    quick = Form(sums, top, LOOSE)
    return _unless(~is_moderate(sums), quick, _total_by_doubling, [terms], shape, axis)


def _total_by_doubling(terms: Form, shape: Shape, axis: int) -> Form:
    reach, spread = 1, terms.spread
    while reach < shape[axis]:
        s, m = terms.both(shape)
        earlier = Form(shift(s, axis, reach, 0), shift(m, axis, reach, 0), spread)
        terms = add(terms, earlier)._replace(spread=max(spread, SLIGHT))
        reach *= 2
    return terms._replace(spread=spread_of_sum(terms))


def product(a: Form, b: Form, x: Node, y: Node) -> Form:
    """The form of the product of the matrices x and y, from their forms.

    A large one is taken as it is written. If that lets the terms of some entry leave the range,
    it is taken again with a shift for each row and each column, and failing that term by term.
    """
    left, right = x.shape, y.shape
    batch = broadcast_shapes("matmul", left[:-2], right[:-2])
    if _is_few(math.prod(batch) * left[-2] * left[-1] * right[-1]):
        return _product_by_terms(a, b, left, right)
    # The smaller operand has to be moderate. The other's elements may then be of any size: one
    # that underflows does not count, and one that overflows makes the result immoderate.
    x, y = _finite_value(x, a), _finite_value(y, b)
    form, small, axis = (a, x, len(left) - 1) if _is_smaller(x, y) else (b, y, len(right) - 2)
    is_sound = is_moderate(small) | EQUAL(form.s, 0) if form.s else is_moderate(small)
    largest = MAX(where(is_sound, ABS(detach(small)), math.inf), [axis])
    is_lost = ~is_moderate(found := matmul(x, y), 1 + largest)
    careful = _product_by_terms if _is_thin(left[-2], right[-1]) else _shifted_product
    return _unless(is_lost, Form(found, None, LOOSE), careful, [a, b], left, right)


@heuristic
def _is_smaller(x: Node, y: Node) -> bool:
    return x.size < y.size


# So that all the products with one matrix share it, and their gradients are added before its own.
_finite_values = weakref.WeakKeyDictionary[Node, tuple[int, Any]]()


def _finite_value(node: Node, form: Form) -> Node:
    """With no infinities, which would spoil the gradient, and no subnormals, which are slow."""
    found, pick = under_movement(node)
    traits, recording = traits_of(found), mode.recording & HISTORY
    if found.dtype is not form.dtype or (found.op is not EXP if traits else form.m is not None):
        return expand(_finite(form.value()), node.shape)
    known, reference = _finite_values.get(found, (None, None))
    if not reference or known != recording or (value := reference()) is None:
        _finite_values[found] = recording, weakref.ref(value := _finite(found))
    return pick(value)


def _finite(x: Node) -> Node:
    limits, size = np.finfo(x.dtype), ABS(detach(x))
    x = where(size > float(limits.max), sign(x) * float(limits.max), x, SHIELDED)
    return x - where(size < float(limits.tiny), detach(x), 0)


def _shifted_product(a: Form, b: Form, left: Shape, right: Shape) -> Form:
    (x, row_shift, row_size), (y, column_shift, column_size) = (
        _shifted(a, left, len(left) - 1),
        _shifted(b, right, len(right) - 2),
    )
    quick = Form(matmul(x, y), plus(row_shift, column_shift), UNSETTLED)
    size, least = ABS(quick.both()[0]), _TRUSTED[x.dtype]
    is_trusted = (size >= least * (1 + row_size) * (1 + column_size)) & (size <= 1 / least)
    is_lost = ~is_trusted & NOT_EQUAL(row_size, 0) & NOT_EQUAL(column_size, 0)
    return _unless(is_lost, quick, _product_by_terms, [a, b], left, right)


def _shifted(x: Form, shape: Shape, axis: int) -> tuple[Node, Node | None, Node]:
    """The value less a shift along `axis`, that shift, and the largest size that is left."""
    top = x.m and x.top(shape, [axis])
    value = expand(x.relative_to(top) if top else x.value(), shape)
    return value, top, MAX(ABS(detach(value)), [axis])


def _product_by_terms(a: Form, b: Form, left: Shape, right: Shape) -> Form:
    wide, tall = (*left, 1), (*right[:-2], 1, *right[-2:])
    a = a.map(lambda x: reshape(expand(x, left), wide))
    b = b.map(lambda x: reshape(expand(x, right), tall))
    shape = broadcast_shapes("matmul", wide, tall)
    found = total(a.times(b), shape, [len(shape) - 2])
    return found.map(lambda x: reshape(x, (*shape[:-2], right[-1])))
