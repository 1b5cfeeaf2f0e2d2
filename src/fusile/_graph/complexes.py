"""Complex arithmetic, as formulas on the two parts, which then fuse and have gradients for free.

Roots, logarithms, powers, trigonometry and long products are NumPy's, between kernels: their
branch cuts and infinities follow the C standard, which short formulas would not.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile._graph import elementwise as maps
from fusile._graph.elementwise import (
    ABS,
    COS,
    EQUAL,
    EXP,
    HYPOT,
    MAXIMUM,
    NOT_EQUAL,
    SHIELDED,
    SIN,
    Map,
    broadcast_shapes,
    conj,
    is_finite,
    paired,
    parts,
    where,
)
from fusile._graph.movement import all_batched, expand
from fusile._graph.node import PRIMITIVES, Kind, Node, Primitive, Shape, without_forms
from fusile._graph.reductions import CUMULATIVE_PROD, CUMULATIVE_SUM, PROD, SUM, Reduction
from fusile._graph.sources import detach


def holomorphic(pullback: Any) -> Callable[..., Sequence[Any]]:
    """A VJP for complex numbers, from the real one of a function that is holomorphic."""

    def conjugated(g: Node, *others: Any) -> Sequence[Any]:
        return [x and conj(x) for x in pullback(conj(g), *others)]

    return conjugated


def angle(z: Node) -> Node:
    return maps.ATAN2(*parts(z)[::-1])


def direction(z: Node) -> Node:
    """`z / abs(z)`, and zero for zero."""
    size = where(maps.is_nan(z), math.nan, ABS(z))
    return paired(*[where(EQUAL(size, 0), 0, part / size, SHIELDED) for part in parts(z)])


def _multiply(z: Node, w: Node) -> Node:
    (a, b), (c, d) = parts(z), parts(w)
    return paired(a * c - b * d, a * d + b * c)


def _divide(z: Node, w: Node) -> Node:
    """The divisor is scaled to about 1, so that its square neither overflows nor vanishes."""
    (a, b), (c, d) = parts(z), parts(w)
    scale = detach(MAXIMUM(ABS(c), ABS(d)))
    is_unscalable = EQUAL(scale, 0) | EQUAL(scale, math.inf)
    c = where(is_unscalable, 1, c / scale, SHIELDED)
    d = where(is_unscalable, 0, d / scale, SHIELDED)
    square = c * c + d * d
    c, d = c / square, d / square
    return paired((a * c + b * d) / scale, (b * c - a * d) / scale)


def _exp(z: Node) -> Node:
    a, b = parts(z)
    with without_forms():
        size = EXP(a)
        has_no_angle = ~is_finite(b) & EQUAL(ABS(a), math.inf)
        across = where(has_no_angle, size, size * COS(b), SHIELDED)
        is_flat = (EQUAL(b, 0) & ~is_finite(size)) | (has_no_angle & (a < 0))
        return paired(across, where(is_flat, where(EQUAL(b, 0), b, 0), size * SIN(b), SHIELDED))


def _expm1(z: Any) -> Any:
    """NumPy's departs from the standard at the infinities, and in the sign of a real zero."""
    return np.where(abs(z) < 1, np.expm1(z) + complex(0, -0.0), np.exp(z) - 1)


def _log1p(z: Any) -> Any:
    """NumPy's loses the real part of a small `z`."""
    a, b, found = z.real, z.imag, np.array(np.log1p(z))
    found.real = np.where(abs(z) < 0.5, np.log1p(a * (2 + a) + b * b) / 2, found.real)
    return found


def _on_each_part(op: Map) -> Callable[..., Node]:
    return lambda *operands: paired(*map(op, *map(parts, operands)))


def _map_on_host(op: Map, function: Any = None) -> Callable[..., Node]:
    """A builder of nodes that compute `op` of complex numbers with NumPy, between kernels."""

    def build(*operands: Node) -> Node:
        shape = broadcast_shapes(op.name, *[x.shape for x in operands])
        return Node(twin, tuple([expand(x, shape) for x in operands]), shape, operands[0].dtype)

    twin = Primitive(
        f"complex_{op.name}",
        Kind.HOST,
        op.reference if function is None else lambda node, z: function(z),
        holomorphic(op.pullback),
        lambda node, inputs, batched: build(*all_batched(inputs, batched)),
    )
    return build


def _sum(op: Reduction) -> Callable[..., Node]:
    return lambda z, axes, shape: paired(*[op(part, axes) for part in parts(z)]) if axes else z


def _product(op: Reduction) -> Callable[..., Node]:
    def build(z: Node, axes: Shape, shape: Shape) -> Node:
        return Node(twin, (z,), shape, z.dtype, axes) if axes else z

    name = f"complex_{op.name}"
    twin = Primitive(name, Kind.HOST, op.reference, holomorphic(op.pullback), op.batch)
    return build


for _op in maps.ADD, maps.SUBTRACT, maps.NEGATIVE, maps.ROUND, maps.SHIELD:
    _op.on_complex = _on_each_part(_op)
for _op in [x for x in PRIMITIVES.values() if isinstance(x, Map) and x.holomorphic]:
    _op.on_complex = _map_on_host(_op)
maps.EXPM1.on_complex = _map_on_host(maps.EXPM1, _expm1)
maps.LOG1P.on_complex = _map_on_host(maps.LOG1P, _log1p)
maps.MULTIPLY.on_complex, maps.DIVIDE.on_complex, EXP.on_complex = _multiply, _divide, _exp
ABS.on_complex = lambda z: HYPOT(*parts(z))
EQUAL.on_complex = lambda z, w: maps.AND(*map(EQUAL, parts(z), parts(w)))
NOT_EQUAL.on_complex = lambda z, w: maps.OR(*map(NOT_EQUAL, parts(z), parts(w)))
SUM.on_complex, CUMULATIVE_SUM.on_complex = _sum(SUM), _sum(CUMULATIVE_SUM)
PROD.on_complex, CUMULATIVE_PROD.on_complex = _product(PROD), _product(CUMULATIVE_PROD)
