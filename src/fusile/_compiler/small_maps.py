"""Convolves a batch of small maps as one image, whose last axis is the batch.

One map would give a matrix product too few columns, and a loop rows that are shorter than a vector.
"""

import math
from typing import Any

from fusile._compiler import thresholds
from fusile._graph.convolution import TO_FILTERS, Geometry
from fusile._graph.movement import move_axis, reshape
from fusile._graph.node import Node, Shape


def has_small_maps(at: Geometry) -> bool:
    """One filter for each group makes loops and stores no windows, so larger maps gain too."""
    places, batch = math.prod(at.results[2:]), at.results[0]
    if batch < thresholds.SMALL_MAP_BATCH or not places or not math.prod(at.images):
        return False
    most, most_in_batch = thresholds.SMALL_DEPTHWISE_MAP
    fits = places <= most and places * batch <= most_in_batch
    return places <= thresholds.SMALL_MAP or (fits and at.filters[0] == at.groups)


def with_batch_last(convolution: Node, at: Geometry) -> Node:
    """The filters get an axis of length 1, which slides along the batch."""
    op: Any = convolution.op
    wider = Geometry(
        _batch_last(at.images),
        (*at.filters, 1),
        _batch_last(at.results),
        (*at.strides_dilations, (1, 1)),
        (*at.padding, (0, 0)),
        at.groups,
    )
    images, filters, results = op.in_order(convolution, convolution.inputs)
    images, results = (move_axis(x, 0, x.ndim - 1) for x in (images, results))
    shapes = wider.images, wider.filters, wider.results
    moved = list(map(reshape, (images, filters, results), shapes))
    found = op(*op.operands(moved), wider)
    if op is TO_FILTERS:
        return reshape(found, at.filters)
    return move_axis(reshape(found, found.shape[1:]), convolution.ndim - 1, 0)


def _batch_last(maps: Shape) -> Shape:
    return (1, *maps[1:], maps[0])
