"""Cuts a convolution of large images into strips, whose windows stay in cache.

Otherwise a tile would hold the windows of a whole image, which are many times its size.
"""

import math
from typing import Any

from fusile._compiler import thresholds
from fusile._graph.convolution import Geometry
from fusile._graph.node import Node


def windows_for_strips(at: Geometry) -> int:
    """The elements in the windows of one image, if it is the kind that strips can help, or 0."""
    terms = math.prod(at.filters[1:])
    # One filter makes a plain sum, and a window of one element is the image itself.
    stores_windows = at.filters[0] > at.groups and terms > at.filters[1]
    has_free_axis = 1 in (at.images[0], at.groups)  # a product has two batch axes at most
    return terms * math.prod(at.results[2:]) if stores_windows and has_free_axis else 0


def in_strips(convolution: Node) -> Node:
    """Strips are equal, so the sizes of an image that needs them are constants: see `shapes`."""
    op: Any = convolution.op
    at = op.geometry(convolution, convolution.inputs)
    length, row, terms = at.results[2], math.prod(at.results[3:]), math.prod(at.filters[1:])
    if type(windows := windows_for_strips(at)) is not int or windows < 2 * thresholds.STRIP:
        return convolution
    wanted = max(thresholds.STRIP / terms, thresholds.STRIP_PLACES) / row
    low = [n for n in range(1, math.isqrt(length) + 1) if not length % n]
    heights = [n for k in low for n in (k, length // k) if n * row >= thresholds.MATMUL_GRAIN[1]]
    height = min(heights, key=lambda n: max(n / wanted, wanted / n), default=length)
    options = convolution.attrs._replace(strips=length // height)
    return Node(op, convolution.inputs, convolution.shape, convolution.dtype, options)
