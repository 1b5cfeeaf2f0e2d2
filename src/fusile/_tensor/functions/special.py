"""The special functions, under SciPy's names."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from fusile._base.dtypes import COMPLEXES
from fusile._base.errors import error
from fusile._graph import special
from fusile._graph.elementwise import SOFTPLUS, broadcast_shapes, cast
from fusile._graph.node import Node
from fusile._tensor.functions.arguments import FLOATING, Operand, widened, within
from fusile._tensor.functions.formulas import Formula
from fusile._tensor.operands import as_int, deliver, promoted
from fusile._tensor.storage import wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def _of_reals(name: str, formula: Formula, out: Tensor | None, *operands: Operand) -> Tensor:
    """Calls `formula` on operands of one float type. Half floats are rounded once, at the end."""
    nodes: list[Node] = [
        within(name, x, FLOATING) for x in promoted(name, *operands, floating=True)
    ]
    dtype = nodes[0].dtype
    if dtype in COMPLEXES:
        raise error(TypeError, name, f"expected real numbers, got {dtype}")
    broadcast_shapes(name, *[x.shape for x in nodes])
    node = cast(formula(*map(widened, nodes)), dtype)
    return wrap(node) if out is None else deliver(name, node, out)


def polygamma(n: int, x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The `n`th derivative of `digamma`, for a Python integer `n`."""
    n = as_int("polygamma", n, "n")
    if n < 0:
        raise error(ValueError, "polygamma", f"n must not be negative, got {n}")
    return _of_reals("polygamma", partial(special.polygamma, n), out, x)


def gamma(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The gamma function, which is `(x - 1)!` at whole numbers."""
    return _of_reals("gamma", special.GAMMA, out, x)


def erfcx(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`exp(x**2) * erfc(x)`, which does not underflow for large `x`."""
    return _of_reals("erfcx", special.ERFCX, out, x)


def erfinv(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
    return _of_reals("erfinv", special.erfinv, out, x)


def ndtr(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The cumulative distribution function of the standard normal distribution."""
    return _of_reals("ndtr", special.ndtr, out, x)


def log_ndtr(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`log(ndtr(x))`, accurate in both tails."""
    return _of_reals("log_ndtr", special.log_ndtr, out, x)


def ndtri(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `ndtr`: the quantile function of the standard normal distribution."""
    return _of_reals("ndtri", special.ndtri, out, x)


def logit(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    return _of_reals("logit", special.logit, out, x)


def log_expit(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`log(expit(x))`, accurate in both tails."""
    return _of_reals("log_expit", lambda x: -SOFTPLUS(-x), out, x)


def entr(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`-x * log(x)`. It is 0 at 0, and `-inf` for negative `x`."""
    return _of_reals("entr", special.entr, out, x)


def i0(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _of_reals("i0", special.i0, out, x)


def i0e(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, which does not overflow."""
    return _of_reals("i0e", special.i0e, out, x)


def i1(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _of_reals("i1", special.i1, out, x)


def i1e(x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, which does not overflow."""
    return _of_reals("i1e", special.i1e, out, x)


def betaln(a: Operand, b: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the beta function's size."""
    return _of_reals("betaln", special.betaln, out, a, b)


def xlogy(x: Operand, y: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`x * log(y)`, but 0 where `x` is 0 and `y` is not NaN."""
    return _of_reals("xlogy", special.xlogy, out, x, y)


def xlog1py(x: Operand, y: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`x * log1p(y)`, but 0 where `x` is 0 and `y` is not NaN."""
    return _of_reals("xlog1py", special.xlog1py, out, x, y)


def rel_entr(x: Operand, y: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`x * log(x / y)`. It is 0 where `x` is 0, and `inf` where either is negative."""
    return _of_reals("rel_entr", special.rel_entr, out, x, y)


def gammainc(a: Operand, x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The regularised lower incomplete gamma function: a gamma distribution's mass below `x`."""
    return _of_reals("gammainc", special.gammainc, out, a, x)


def gammaincc(a: Operand, x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """`1 - gammainc(a, x)`, accurate for large `x`."""
    return _of_reals("gammaincc", special.gammaincc, out, a, x)


def betainc(a: Operand, b: Operand, x: Operand, /, *, out: Tensor | None = None) -> Tensor:
    """The regularised incomplete beta function: a beta distribution's mass below `x`."""
    return _of_reals("betainc", special.betainc, out, a, b, x)
