"""The first few elements in each row's order, found without storing the rows."""

from fusile._base.dtypes import extremes, float32, float64, int32, int64
from fusile._graph.elementwise import EQUAL, cast, is_nan, where
from fusile._graph.growth import streamed_among
from fusile._graph.heuristics import heuristic
from fusile._graph.indexing import concat
from fusile._graph.movement import positions
from fusile._graph.node import Node
from fusile._graph.reductions import MIN, SUM
from fusile._graph.sources import detach
from fusile._graph.special import BITCAST

_MOST_TAKEN = 32  # each costs three passes over a row, which is in cache
_LEAST_BYTES = 1 << 27  # for each that is taken. Storing is quicker, so it has to save this much
_KEYS = {float32: int32, float64: int64}


@heuristic
def is_better_streamed(x: Node, count: int) -> bool:
    is_large = x.dtype in _KEYS and x.nbytes >= count * _LEAST_BYTES and max(x.shape) < 1 << 31
    return is_large and 0 < count <= _MOST_TAKEN and x in streamed_among([x])


def first_few(x: Node, axis: int, count: int, descending: bool) -> tuple[Node, Node]:
    """The values and their positions, in stable order. NaN is the largest."""
    keys = ~_ordered(detach(x)) if descending else _ordered(detach(x))
    places, last = cast(positions(x.shape, axis), keys.dtype), extremes(keys.dtype)[1]
    values, found, left = [], [], keys
    for _ in range(count):
        least = MIN(left, [axis])
        place = MIN(where(EQUAL(left, least), places, last), [axis])
        values.append(SUM(where(EQUAL(places, place), x, 0), [axis]))
        found.append(cast(place, int64))
        left = where((keys > least) | (EQUAL(keys, least) & (places > place)), keys, last)
    return concat(values, axis), concat(found, axis)


def _ordered(x: Node) -> Node:
    """Integers that compare as `x` does. None of them, nor its inverse, is the greatest."""
    dtype = _KEYS[x.dtype]
    bits, most = Node(BITCAST, (x,), x.shape, dtype), extremes(dtype)[1]
    return where(is_nan(x), most - 1, where(bits < 0, -(bits & most), bits))
