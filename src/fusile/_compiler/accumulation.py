"""Makes sums accumulate in a wider float type, where they cannot be taken in blocks.

In a scattered sum, or one down the columns of a matrix, terms land on an element one after another.
The total then stops growing at 256 terms in bfloat16, and is 1% off after a million in float32.
"""

import math

from fusile._base.dtypes import HALVES, DType, float32, float64, int64
from fusile._compiler import thresholds
from fusile._graph.elementwise import broadcast_shapes, cast
from fusile._graph.indexing import SCATTER, TINY_AXIS, gather, scatter
from fusile._graph.movement import RESHAPE, full, reshape
from fusile._graph.node import Node
from fusile._graph.reductions import SUM
from fusile._graph.sliding import OVERLAP_ADD
from fusile._graph.sources import IOTA, iota


def with_wide_columns(total: Node) -> Node:
    """For a sum. Where a few long columns are summed, one tile holds a great many rows."""
    (x,), long_axes = total.inputs, [a for a, n in enumerate(total.inputs[0].shape) if n != 1]
    is_tall = x.size > thresholds.MOST_IN_TURN * total.size and total.size <= thresholds.FEW_COLUMNS
    if x.dtype is float32 and is_tall and total.shape[long_axes[-1]] > TINY_AXIS:
        return cast(SUM(cast(x, float64), total.attrs), float32)
    return total


def with_wide_totals(node: Node) -> Node:
    """`node`, or the same sum with a wider accumulator if it is a scattered sum that needs one."""
    if node.op not in (SCATTER, OVERLAP_ADD) or node.attrs[1] != "add" or not node.size:
        return node
    x, value, *indices = node.inputs
    if (wide := _accumulator(node)) is node.dtype:
        return node
    if indices and value.size + math.prod(x.shape[a] for a in node.attrs[0]) < x.size:
        return _through_slots(node, wide)
    operands = (cast(x, wide), cast(value, wide), *indices)
    return cast(Node(node.op, operands, node.shape, wide, node.attrs), node.dtype)


def _accumulator(node: Node) -> DType:
    if node.dtype is not float32 and node.dtype not in HALVES:
        return node.dtype
    most, average = _most_terms(node), node.inputs[1].size // node.size
    if most > thresholds.MOST_IN_TURN or average > thresholds.AVERAGE_SCATTERED:
        return float64
    return float32 if most > 1 else node.dtype


def _most_terms(node: Node) -> int:
    """The most terms that can land on one element, whatever the indices are."""
    _, value, *indices = node.inputs
    if node.op is OVERLAP_ADD:
        strides_dilations = node.attrs[0]
        axes = zip(value.shape[-2 * len(strides_dilations) :], strides_dilations)
        return math.prod(min(size, (size - 1) * gap // step + 1) for size, (step, gap) in axes)
    picks = broadcast_shapes("index", *[index.shape for index in indices])
    distinct = {a for x in indices if _counts_up(x) for a in range(-x.ndim, 0) if x.shape[a] > 1}
    return math.prod(picks[a] for a in range(-len(picks), 0) if a not in distinct)


def _counts_up(index: Node) -> bool:
    while index.op is RESHAPE:
        index = index.inputs[0]
    return index.op is IOTA


def _through_slots(node: Node, wide: DType) -> Node:
    """For a few rows of a large table: all the terms for a row meet in the slot of the last."""
    (x, value, *indices), axes = node.inputs, node.attrs[0]
    picks = broadcast_shapes("index", *[index.shape for index in indices])
    count, leading = math.prod(picks), range(len(axes))
    table = full(tuple(x.shape[a] for a in axes), 0, int64)
    last = scatter(table, reshape(iota(count), picks), leading, indices, "maximum")
    zeros = full((count, *value.shape[len(picks) :]), 0, wide)
    totals = scatter(zeros, cast(value, wide), [0], [gather(last, leading, indices)], "add")
    return scatter(x, reshape(cast(totals, x.dtype), value.shape), axes, indices, "add")
