"""The named distributions that a `Generator` draws from, with NumPy's arguments.

They are computed in float64 and rounded once, so tails are not cut short.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import ml_dtypes

from fusile._base.dtypes import FLOATS, INTEGERS, DType, computed_in, float32, float64, int64
from fusile._base.errors import error
from fusile._graph import variates
from fusile._graph.elementwise import (
    ABS,
    COPYSIGN,
    EQUAL,
    EXP,
    FLOOR,
    LOG,
    LOG1P,
    MAXIMUM,
    MINIMUM,
    SIGMOID,
    SQRT,
    broadcast_shapes,
    cast,
    where,
)
from fusile._graph.failures import Refusal
from fusile._graph.indexing import concat, narrow
from fusile._graph.movement import expand, full, reshape, transpose
from fusile._graph.node import Node, Shape
from fusile._graph.reductions import CUMULATIVE_SUM, MAX, SUM
from fusile._graph.sorting import argsort, searchsorted
from fusile._graph.sources import detach
from fusile._graph.variates import open_unit
from fusile._tensor.checks import refused_if
from fusile._tensor.functions import factorisations
from fusile._tensor.functions.arguments import Operand
from fusile._tensor.functions.creation import chosen, created
from fusile._tensor.functions.implicit import log_gamma_draw
from fusile._tensor.functions.matrices import matmul
from fusile._tensor.functions.picking import taken
from fusile._tensor.operands import as_axis, as_node, as_shape, number_kind, promoted
from fusile._tensor.storage import read, wrap

if TYPE_CHECKING:
    from fusile._tensor.tensor import Tensor


def float_dtype(op: str, dtype: Any, default: DType = float32) -> DType:
    if (dtype := chosen(op, dtype, default)) not in FLOATS:
        raise error(TypeError, op, f"dtype must be a float type, got {dtype}")
    return dtype


def parameters(op: str, size: Any, dtype: Any, *values: Operand) -> tuple[Shape, DType, list[Node]]:
    """The shape and dtype of a sample, and its parameters in the dtype that it is computed in."""
    typed = [x for x in values if number_kind(x) is None]
    dtype = float_dtype(op, dtype, promoted(op, 0.0, *typed)[0].dtype)
    nodes = [as_node(op, x, computed_in(dtype)) for x in values]
    shape = broadcast_shapes(op, *[x.shape for x in nodes])
    return sample_shape(op, size, shape), dtype, nodes


def sample_shape(op: str, size: Any, least: Shape) -> Shape:
    shape = least if size is None else as_shape(op, size)
    if broadcast_shapes(op, least, shape) != shape:
        raise error(ValueError, op, f"parameters of shape {least} do not fit in size {shape}")
    return shape


class _Range(NamedTuple):
    """The values that a parameter may have. `holds` takes a number or a node."""

    text: str
    holds: Callable[[Any], Any]


_NOT_NEGATIVE = _Range("finite and not negative", lambda x: (x >= 0) & (x < math.inf))
_POSITIVE = _Range("finite and positive", lambda x: (x > 0) & (x < math.inf))
_CHANCE = _Range("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
_SOME_CHANCE = _Range("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
# Whole numbers are exact in float64 up to 2⁵³.
_RATE = _Range("from 0 to 2**52", lambda x: (x >= 0) & (x <= 2**52))
_COUNT = _Range(
    "a whole number from 0 to 2**52",
    lambda x: _RATE.holds(x) & (x <= (FLOOR(x) if type(x) is Node else x // 1)),
)

_QUANTILES: dict[str, Callable[[Node], Node]] = {
    "gumbel": lambda u: -LOG(-LOG(u)),
    "laplace": lambda u: COPYSIGN(LOG(2 * MINIMUM(u, 1 - u)), u - 0.5),
    "logistic": lambda u: LOG(u / (1 - u)),
}


def _checked(op: str, name: str, value: Operand, allowed: _Range | None) -> Node:
    node = as_node(op, value, float64)
    if allowed is None:
        return node
    message = f"{name} must be {allowed.text}"
    if not number_kind(value):
        return refused_if(~allowed.holds(node), Refusal(op, message), node)
    if not allowed.holds(value):
        raise error(ValueError, op, f"{message}, got {value}")
    return node


class _Draw:
    """One call of a sampler: its shape, its dtype, and its checked parameters in float64.

    Each parameter is a name, a value and a range. If `is_vector`, the last axis of the last one
    belongs to a single draw.
    """

    def __init__(
        self,
        op: str,
        size: Any,
        dtype: Any,
        *given: tuple[str, Operand, _Range | None],
        is_vector: bool = False,
        is_count: bool = False,
    ) -> None:
        self.op, self.parameters = op, [_checked(op, *x) for x in given]
        if is_count:
            self.dtype, self.parameters = chosen(op, dtype, int64), [*map(detach, self.parameters)]
            if self.dtype not in INTEGERS | FLOATS:
                raise error(TypeError, op, f"dtype must hold counts, got {self.dtype}")
        else:
            typed = [x for _, x, _ in given if number_kind(x) is None]
            self.dtype = float_dtype(op, dtype, promoted(op, 0.0, *typed)[0].dtype)
        *shapes, last = [x.shape for x in self.parameters]
        if is_vector and not (last and last[-1]):
            raise error(ValueError, op, f"{given[-1][0]} must be a vector, got shape {last}")
        shapes.append(last[:-1] if is_vector else last)
        self.shape = sample_shape(op, size, broadcast_shapes(op, *shapes))

    def result(self, node: Node, device: Any) -> Tensor:
        return created(self.op, cast(node, self.dtype), device, False)


def _total(x: Node) -> Node:
    """The sum along the last axis, which stays."""
    return SUM(x, [x.ndim - 1])


def _halves(x: Node) -> tuple[Node, Node]:
    """The last axis in two equal parts, after a zero is added to one of odd length."""
    half = (x.shape[-1] + 1) // 2
    if x.shape[-1] % 2:
        x = concat([x, full((*x.shape[:-1], 1), 0, x.dtype)], x.ndim - 1)
    return narrow(x, x.ndim - 1, 0, half), narrow(x, x.ndim - 1, half, half)


def _root_by_eigenvalues(cov: Node, slack: float) -> Node:
    """A matrix whose product with its transpose is `cov`, which may be singular."""
    values, vectors = map(read, factorisations.eigh(wrap(cov)))
    is_negative = values < -slack * MAX(ABS(values), [values.ndim - 1])
    reason = Refusal("multivariate_normal", "cov must be positive semidefinite")
    roots = SQRT(MAXIMUM(refused_if(is_negative, reason, values), 0))
    return vectors * reshape(roots, (*roots.shape[:-1], 1, roots.shape[-1]))


def _tolerance(op: str, x: Operand) -> float:
    """How far rounding may have moved a sum of the elements, relative to its size."""
    dtype = promoted(op, 0.0, x)[0].dtype
    return max(float(ml_dtypes.finfo(dtype).eps) ** 0.5, 1e-4)


class Families:
    """The methods of a `Generator` that are built on its basic draws."""

    _bits: Callable[..., Node]
    _standard_normal: Callable[..., Node]
    randint: Callable[..., Tensor]

    def _open_unit(self, shape: Shape) -> Node:
        return open_unit(self._bits(shape))

    def _log_gamma(self, shape: Shape, concentration: Node) -> Node:
        return log_gamma_draw(self._bits(shape), concentration)

    def exponential(
        self, scale: Operand = 1.0, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Exponential numbers, whose mean is `scale`."""
        draw = _Draw("exponential", size, dtype, ("scale", scale, _NOT_NEGATIVE))
        return draw.result(draw.parameters[0] * -LOG(self._open_unit(draw.shape)), device)

    def _shifted(
        self, op: str, loc: Operand, scale: Operand, size: Any, dtype: Any, device: Any
    ) -> Tensor:
        """A family with a location and a scale, by its quantile function."""
        draw = _Draw(op, size, dtype, ("loc", loc, None), ("scale", scale, _NOT_NEGATIVE))
        centre, spread = draw.parameters
        return draw.result(centre + spread * _QUANTILES[op](self._open_unit(draw.shape)), device)

    def gumbel(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Any = None,
    ) -> Tensor:
        """Numbers from the Gumbel distribution of maxima, whose mode is `loc`."""
        return self._shifted("gumbel", loc, scale, size, dtype, device)

    def laplace(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Any = None,
    ) -> Tensor:
        """Numbers from the Laplace distribution, an exponential on each side of `loc`."""
        return self._shifted("laplace", loc, scale, size, dtype, device)

    def logistic(
        self,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Any = None,
    ) -> Tensor:
        """Numbers whose distribution function is `sigmoid((x - loc) / scale)`."""
        return self._shifted("logistic", loc, scale, size, dtype, device)

    def lognormal(
        self,
        mean: Operand = 0.0,
        sigma: Operand = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Any = None,
    ) -> Tensor:
        """Numbers whose logarithm is normal, with this mean and standard deviation."""
        draw = _Draw(
            "lognormal", size, dtype, ("mean", mean, None), ("sigma", sigma, _NOT_NEGATIVE)
        )
        centre, spread = draw.parameters
        return draw.result(
            EXP(centre + spread * self._standard_normal(draw.shape, float64)), device
        )

    def standard_gamma(
        self, shape: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Gamma numbers of scale 1, with a gradient in `shape`."""
        draw = _Draw("standard_gamma", size, dtype, ("shape", shape, _NOT_NEGATIVE))
        return draw.result(EXP(self._log_gamma(draw.shape, *draw.parameters)), device)

    def gamma(
        self,
        shape: Operand,
        scale: Operand = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Any = None,
    ) -> Tensor:
        """Gamma numbers, whose mean is `shape * scale`. Both have gradients."""
        given = ("shape", shape, _NOT_NEGATIVE), ("scale", scale, _NOT_NEGATIVE)
        draw = _Draw("gamma", size, dtype, *given)
        concentration, spread = draw.parameters
        return draw.result(spread * EXP(self._log_gamma(draw.shape, concentration)), device)

    def chisquare(
        self, df: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Chi-squared numbers with `df` degrees of freedom, which have a gradient."""
        draw = _Draw("chisquare", size, dtype, ("df", df, _POSITIVE))
        return draw.result(2 * EXP(self._log_gamma(draw.shape, draw.parameters[0] / 2)), device)

    def standard_t(
        self, df: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Numbers from Student's t with `df` degrees of freedom, which have a gradient."""
        draw = _Draw("standard_t", size, dtype, ("df", df, _POSITIVE))
        half = draw.parameters[0] / 2
        spread = EXP((LOG(half) - self._log_gamma(draw.shape, half)) / 2)
        return draw.result(spread * self._standard_normal(draw.shape, float64), device)

    def beta(
        self, a: Operand, b: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Beta numbers, whose mean is `a / (a + b)`. Both have gradients."""
        draw = _Draw("beta", size, dtype, ("a", a, _POSITIVE), ("b", b, _POSITIVE))
        first, second = (self._log_gamma(draw.shape, x) for x in draw.parameters)
        return draw.result(SIGMOID(first - second), device)

    def dirichlet(
        self, alpha: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Vectors that sum to 1, of shape `(*size, alpha.shape[-1])`. `alpha` has a gradient."""
        draw = _Draw("dirichlet", size, dtype, ("alpha", alpha, _POSITIVE), is_vector=True)
        (concentration,) = draw.parameters
        logs = self._log_gamma((*draw.shape, concentration.shape[-1]), concentration)
        weights = EXP(logs - detach(MAX(logs, [logs.ndim - 1])))
        return draw.result(weights / _total(weights), device)

    def multivariate_normal(
        self,
        mean: Operand,
        cov: Operand,
        size: Any = None,
        *,
        method: str = "cholesky",
        dtype: Any = None,
        device: Any = None,
    ) -> Tensor:
        """Normal vectors, of shape `(*size, mean.shape[-1])`. `mean` and `cov` have gradients.

        A singular `cov` needs `method="eigh"`.
        """
        op = "multivariate_normal"
        if method not in ("cholesky", "eigh"):
            raise error(ValueError, op, f"method must be 'cholesky' or 'eigh', got {method!r}")
        dtype = float_dtype(op, dtype, promoted(op, 0.0, mean, cov)[0].dtype)
        centre, matrix = as_node(op, mean, float64), as_node(op, cov, float64)
        if not centre.ndim or matrix.shape[-2:] != centre.shape[-1:] * 2:
            message = (
                f"expected shapes (..., n) and (..., n, n), got {centre.shape} and {matrix.shape}"
            )
            raise error(ValueError, op, message)
        shape = sample_shape(op, size, broadcast_shapes(op, centre.shape[:-1], matrix.shape[:-2]))
        slack, largest = _tolerance(op, cov), MAX(ABS(matrix), [matrix.ndim - 2, matrix.ndim - 1])
        is_skew = ABS(matrix - transpose(matrix)) > slack * largest
        matrix = refused_if(is_skew, Refusal(op, "cov must be symmetric"), matrix)
        if method == "eigh":
            root = _root_by_eigenvalues(matrix, slack)
        else:
            root = read(factorisations.cholesky(wrap(matrix)))
        noise = self._standard_normal((*shape, 1, centre.shape[-1]), float64)
        gaps = read(matmul(wrap(noise), wrap(transpose(root))))
        return created(
            op, cast(centre + reshape(gaps, (*shape, centre.shape[-1])), dtype), device, False
        )

    def poisson(
        self, lam: Operand = 1.0, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """Poisson counts, whose mean is `lam`."""
        draw = _Draw("poisson", size, dtype, ("lam", lam, _RATE), is_count=True)
        return draw.result(variates.poisson(self._bits(draw.shape), *draw.parameters), device)

    def binomial(
        self, n: Operand, p: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """The successes in `n` trials, each with the chance `p`."""
        draw = _Draw("binomial", size, dtype, ("n", n, _COUNT), ("p", p, _CHANCE), is_count=True)
        trials, chance = draw.parameters
        counts = variates.binomial(self._bits(draw.shape), trials, chance, 1 - chance)
        return draw.result(counts, device)

    def geometric(
        self, p: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """The trials up to and including the first success, each with the chance `p`."""
        draw = _Draw("geometric", size, dtype, ("p", p, _SOME_CHANCE), is_count=True)
        failures = FLOOR(LOG(self._open_unit(draw.shape)) / LOG1P(-draw.parameters[0]))
        return draw.result(failures + 1, device)

    def negative_binomial(
        self, n: Operand, p: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """The failures before `n` successes, each with the chance `p`. `n` need not be whole."""
        op, given = "negative_binomial", (("n", n, _NOT_NEGATIVE), ("p", p, _SOME_CHANCE))
        draw = _Draw(op, size, dtype, *given, is_count=True)
        successes, chance = draw.parameters
        rate = EXP(self._log_gamma(draw.shape, successes)) * (1 - chance) / chance
        rate = refused_if(~_RATE.holds(rate), Refusal(op, "a count would be over 2**52"), rate)
        return draw.result(variates.poisson(self._bits(draw.shape), rate), device)

    def multinomial(
        self, n: Operand, pvals: Operand, size: Any = None, *, dtype: Any = None, device: Any = None
    ) -> Tensor:
        """How often each outcome comes in `n` trials, with shape `(*size, pvals.shape[-1])`."""
        op, given = "multinomial", (("n", n, _COUNT), ("pvals", pvals, _CHANCE))
        draw = _Draw(op, size, dtype, *given, is_vector=True, is_count=True)
        trials, chances = draw.parameters
        is_off = ABS(_total(chances) - 1) > _tolerance(op, pvals)
        chances = refused_if(is_off, Refusal(op, "pvals must sum to 1"), chances)
        # Outcomes are merged in pairs, and the counts split again by one binomial for each level.
        levels = [chances]
        while levels[-1].shape[-1] > 1:
            first, second = _halves(levels[-1])
            levels.append(first + second)
        counts, axis = (
            expand(reshape(trials, (*trials.shape, 1)), (*draw.shape, 1)),
            len(draw.shape),
        )
        for level in reversed(levels[:-1]):
            first, second = _halves(level)
            both = where(EQUAL(first + second, 0), 1, first + second)
            some = variates.binomial(self._bits(counts.shape), counts, first / both, second / both)
            counts = narrow(concat([some, counts - some], axis), axis, 0, level.shape[-1])
        return draw.result(counts, device)

    def choice(
        self, a: Operand, size: Any = None, replace: bool = True, p: Operand = None, axis: int = 0
    ) -> Tensor:
        """Entries of `a` along `axis`, or of `arange(a)`, with chances in proportion to `p`.

        Without `replace`, each is drawn from those that are left.
        """
        op, shape = "choice", sample_shape("choice", size, ())
        values = None if number_kind(a) else as_node(op, a)
        if values is None:
            (length,) = as_shape(op, a)
        else:
            length = values.shape[axis := as_axis(op, axis, values.ndim)]
        if (count := math.prod(shape)) > length and not (replace and length):
            how = "" if replace else " without replacement"
            raise error(ValueError, op, f"cannot take {count} of {length}{how}")
        if not count:
            index = full(shape, 0, int64)
        elif p is not None:
            index = self._weighted(length, count, replace, p)
        elif replace:
            index = read(self.randint(length, size=count))
        else:
            index = argsort(self._bits((length,)), count=count)
        index = reshape(index, shape)
        return wrap(index if values is None else taken(values, index, axis))

    def _weighted(self, length: int, count: int, replace: bool, p: Operand) -> Node:
        weights = detach(_checked("choice", "p", p, _NOT_NEGATIVE))
        if weights.shape != (length,):
            raise error(ValueError, "choice", f"p must have shape ({length},), got {weights.shape}")
        is_short = _total(cast(weights > 0, int64)) < as_node("choice", 1 if replace else count)
        weights = refused_if(is_short, Refusal("choice", "p has too few positive entries"), weights)
        if not replace:  # the first to arrive, of waits whose rates are the weights
            return argsort(LOG(-LOG(self._open_unit((length,)))) - LOG(weights), count=count)
        ends = CUMULATIVE_SUM(weights / MAX(weights, [0]), [0])
        return searchsorted(
            ends, self._open_unit((count,)) * narrow(ends, 0, length - 1, 1), "left"
        )
