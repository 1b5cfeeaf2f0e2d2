"""Discrete Fourier transforms along one axis, which NumPy computes between kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._base.dtypes import complex_type, real_type
from fusile._graph.elementwise import EQUAL, cast, paired, parts
from fusile._graph.movement import positions
from fusile._graph.node import Kind, Node, Primitive

# The adjoint of a transform goes the other way, with the same scale.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_OPPOSITE = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


class Transform(NamedTuple):
    name: str  # NumPy's
    length: int  # of the signal, which has half as many frequencies if it is real
    axis: int
    norm: str

    @property
    def lengths(self) -> tuple[int, int]:
        """The lengths of the operand and of the result, along the transformed axis."""
        whole, half = self.length, self.length // 2 + 1
        return {"rfft": (whole, half), "irfft": (half, whole)}.get(self.name, (whole, whole))

    def __call__(self, x: Node) -> Node:
        shape = (*x.shape[: self.axis], self.lengths[1], *x.shape[self.axis + 1 :])
        dtype = (real_type if self.name == "irfft" else complex_type)(x.dtype)
        return Node(FOURIER, (x,), shape, dtype, self)


def _weighted(spectrum: Node, transform: Transform, mirrored: float) -> Node:
    """Half a spectrum, with each frequency that has a mirror image scaled by `mirrored`."""
    k = positions(spectrum.shape, transform.axis)
    is_single = cast(EQUAL(k, 0) | EQUAL(2 * k, transform.length), real_type(spectrum.dtype))
    return paired(*[x * (mirrored + (1 - mirrored) * is_single) for x in parts(spectrum)])


def _pullback(g: Node, node: Node, inputs: Sequence[Node], wanted: Any) -> list[Node]:
    own = node.attrs
    back = own._replace(name=_OPPOSITE[own.name], norm=OPPOSITE_NORM[own.norm])
    found = back(_weighted(g, own, 0.5) if own.name == "rfft" else g)
    return [_weighted(found, own, 2) if own.name == "irfft" else found]


FOURIER = Primitive(
    "fourier",
    Kind.HOST,
    lambda node, x: getattr(np.fft, node.attrs.name)(x, *node.attrs[1:]),
    _pullback,
    lambda node, inputs, batched: node.attrs._replace(axis=node.attrs.axis + 1)(inputs[0]),
)
