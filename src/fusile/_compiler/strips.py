"""Cuts a convolution of large images into strips, whose windows stay in cache.

Otherwise a tile would hold the windows of a whole image, which are many times its size.
"""

import math

from fusile._compiler import thresholds
from fusile._graph.convolution import Geometry
from fusile._graph.node import Node


def in_strips(convolution: Node) -> Node:
    at: Geometry = convolution.attrs
    length, row, terms = at.results[2], math.prod(at.results[3:]), math.prod(at.filters[1:])
    # One filter makes a plain sum, and a window of one element is the image itself.
    stores_windows = at.filters[0] > at.groups and terms > at.filters[1]
    has_free_axis = 1 in (at.images[0], at.groups)  # a product has two batch axes at most
    if not stores_windows or not has_free_axis or terms * length * row < 2 * thresholds.STRIP:
        return convolution
    wanted = max(thresholds.STRIP / terms, thresholds.STRIP_PLACES) / row
    low = [n for n in range(1, math.isqrt(length) + 1) if not length % n]
    heights = [n for k in low for n in (k, length // k) if n * row >= thresholds.MATMUL_GRAIN[1]]
    height = min(heights, key=lambda n: max(n / wanted, wanted / n), default=length)
    op, inputs, at = convolution.op, convolution.inputs, at._replace(strips=length // height)
    return Node(op, inputs, convolution.shape, convolution.dtype, at)
