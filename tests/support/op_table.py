"""Every array function, with its samples, its NumPy reference and inputs that it must refuse."""

import math
import operator

import numpy as np
import scipy.special

from support.op_samples import Op, definite, index, invertible, real, truth, whole
from support.op_samples import Sample as S

OPS = []
inf, nan = math.inf, math.nan
SPECIAL = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3, inf, -inf, nan])
TIES = np.array([[1.0, 3, 3, 0, 1], [2, nan, 2, -inf, nan], [0, 0, 0, 0, 0]])
V, M, T = real(7), real(5, 7), real(3, 5, 7)
POINT, NOTHING = real(), real(0, 3)


def row(names, *samples, reference=None, differentiable=True, **bad):
    """The reference is NumPy's function of the same name, unless another is given."""
    errors = {error: bad.pop(error.__name__, []) for error in (ValueError, TypeError, IndexError)}
    assert not bad
    for name in names.split():
        function = reference or operator.attrgetter(name)(np)
        OPS.append(Op(name, function, list(samples), errors, differentiable))


def unary(names, *more, low=-2.0, high=2.0, **options):
    samples = [S(real(*shape, low=low, high=high)) for shape in ((37,), (), (0, 3))]
    row(names, *samples, S(SPECIAL).rough(), *more, **{"TypeError": [S("text")], **options})


def binary(names, *more, low=-2.0, **options):
    pairs = [((5, 1), (19,)), ((), ()), ((0, 3), (3,))]
    samples = [S(real(*a, low=low), real(*b, low=low)) for a, b in pairs]
    samples += [S(SPECIAL[:, None], SPECIAL).rough(), S(real(7, low=low), 1.25), *more]
    row(names, *samples, ValueError=[S(real(2), real(3))], **options)


def logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis, float, keepdims=keepdims)


def log_softmax(x, axis=-1):
    return x - logsumexp(x, axis, keepdims=True)


def argsort(x, axis=-1, descending=False):
    keys = np.where(np.isnan(x), -1e300, -np.clip(x, -1e9, 1e9)) if descending else x
    return np.argsort(keys, axis, kind="stable")


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x.ravel() if axis is None else x, argsort(x, axis, descending), axis)


def topk(x, k, axis=-1, largest=True):
    return [f(x, axis, largest).take(range(k), axis) for f in (sort, argsort)]


def index_add(x, dim, positions, source, alpha=1):
    x = x.copy()
    np.add.at(x, (slice(None),) * (dim % x.ndim) + (positions,), alpha * source)
    return x


def flatten(x, start=0, end=-1):
    return x.reshape(*x.shape[:start], -1, *x.shape[end:][1:])


def chunk(x, count, axis=0):
    length = math.ceil(x.shape[axis] / count)
    return np.split(x, range(length, x.shape[axis], length), axis)


def accumulating(product):
    return lambda x, a, b, beta=1, alpha=1: alpha * product(a, b) + (beta * x if beta else 0)


def solve_triangular(a, b, upper, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    return np.linalg.solve(np.where(np.eye(a.shape[-1]), 1, a) if unitriangular else a, b)


def cholesky_ex(a, upper=False):
    return np.linalg.cholesky(a, upper=upper), np.zeros(a.shape[:-2], "int32")


def lstsq(a, b, rcond=None):
    x, residuals, rank, values = np.linalg.lstsq(a, b, rcond)
    return x, residuals, np.int64(rank), values


def matrix_exp(a):
    return sum(np.linalg.matrix_power(1.0 * a, k) / float(math.factorial(k)) for k in range(40))


def cholesky_solve(b, factor, upper=False):
    lower = np.tril(factor.mT.conj() if upper else factor)
    return np.linalg.solve(lower @ lower.mT.conj(), b)


# fmt: off
# Elementwise
SMALL, BYTES = whole(19, dtype="int16"), whole(19, low=0, high=256, dtype="uint8")
COUNTS = whole(19)
unary("exp expm1 sin cos sinh cosh tanh atan asinh", S(COUNTS))
unary("log log2 log10 log1p sqrt reciprocal", low=0.2)
unary("asin acos atanh tan", low=-0.9, high=0.9)
unary("acosh", low=1.1)
unary("abs square ceil floor trunc real imag conj isnan isinf isfinite signbit", S(SMALL))
unary("negative positive sign", S(SMALL), S(BYTES), TypeError=[S(truth(3))])
unary("angle")
unary("logical_not", S(truth(5)), S(SMALL))
unary("rsqrt", low=0.2, reference=lambda x: 1 / np.sqrt(x))
unary("sigmoid", reference=lambda x: 1 / (1 + np.exp(-x)))
unary("softplus", reference=lambda x: np.log1p(np.exp(x)))
unary("erf", reference=np.vectorize(math.erf, otypes=[float]))
unary("erfc", reference=np.vectorize(math.erfc, otypes=[float]))
unary("lgamma", S(np.array([-2.5, -0.3, 40.0])), low=0.2,
    reference=lambda x: scipy.special.gammaln(np.where(np.isinf(x), inf, x)))
unary("digamma", S(np.array([-100.3, -0.3, 40.0])), low=0.2, reference=scipy.special.digamma)
unary("gamma", S(np.array([-2.5, -0.3, 20.0])), low=0.2, reference=scipy.special.gamma)
unary("relu", S(SMALL), reference=lambda x: np.maximum(x, 0))
unary("round", S(np.array([1.234, -5.678]), 2), S(COUNTS), S(np.array([15, 25, -149]), -1))
row("nan_to_num", S(V), S(SPECIAL, nan=3.0, posinf=4.0, neginf=-5.0).rough(), S(SMALL))
row("clip", S(M, -0.5, 1), S(M, V, None), S(M, None, real(5, 1)), S(M, 1, -1), S(SMALL, -3, 4),
    S(SPECIAL, -1, 1).rough(), S(V, nan).rough(), S(BYTES, -5, 300), S(POINT),
    reference=lambda x, low=None, high=None: np.clip(x, low, high), ValueError=[S(M, real(2))])

MIXED = [S(SMALL, BYTES), S(SMALL, 3), S(5, SMALL)]
binary("add multiply maximum minimum", *MIXED, S(truth(9), truth(9)), S(V, whole(7)))
binary("subtract", *MIXED, TypeError=[S(truth(3), truth(3))])
binary("divide", *MIXED, low=0.3)
binary("floor_divide remainder", *MIXED, S(COUNTS, 0), S(V, -0.75), low=0.3)
binary("atan2 hypot copysign logaddexp")
binary("pow", S(SMALL, 3), S(2, whole(9, low=0)), S(2.0, V),
    *(S(real(7, low=0.3), n) for n in (0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5)), low=0.3)
row("nextafter", S(real(9), real(9)), S(POINT, inf), ValueError=[S(real(2), real(3))])
binary("equal not_equal less less_equal greater greater_equal", *MIXED, S(BYTES, -1),
    S(np.array([-1, 2**62 + 1, 5]), np.array([2**64 - 1, 2**62, 5], "uint64")))
binary("logical_and logical_or logical_xor", S(truth(9), truth(9)), S(SMALL, 0))
binary("isclose", S(V, V, 0.5, 0.1), S(SPECIAL, SPECIAL, equal_nan=True), S(SMALL, SMALL))
row("bitwise_and bitwise_or bitwise_xor", *MIXED, S(truth(9), truth(9)), TypeError=[S(V, V)])
row("bitwise_left_shift bitwise_right_shift", S(SMALL, whole(19, low=0, dtype="int16")),
    S(BYTES, 9), TypeError=[S(V, 1)])
row("bitwise_invert", S(SMALL), S(BYTES), S(truth(9)), TypeError=[S(V)])
row("where", S(truth(5, 1), M, V), S(truth(7), V, 0), S(truth(), POINT, POINT), S(truth(5, 7)),
    S(SMALL, SMALL, BYTES), ValueError=[S(truth(2), V, V)])
row("allclose array_equal", S(V, V), S(TIES, TIES), S(TIES, TIES, equal_nan=True), S(M, V))

# Reductions
OVER = [S(T, axis=1), S(T), S(T, axis=(0, -1), keepdims=True), S(M, axis=-1), S(M, axis=()),
    S(POINT), S(NOTHING, axis=1), S(TIES, axis=1).rough(), S(whole(4, 5, dtype="int8"), axis=0)]
BAD_AXES = {"ValueError": [S(M, axis=2), S(M, axis=(0, -2))], "TypeError": [S(M, axis=0.5)]}
PICKED = {"ValueError": [S(M, axis=2), S(NOTHING, axis=0)]}
row("sum prod", *OVER, S(NOTHING), S(truth(9)), S(BYTES), S(SMALL, dtype="int16"), **BAD_AXES)
row("prod", S(np.array([[2.0, 0, 3], [0, 0, 5]]), axis=1))
row("mean var std any all count_nonzero", *OVER, S(truth(4, 5), axis=1), **BAD_AXES)
row("var std", S(M, axis=0, ddof=1), S(M, correction=1.5), TypeError=[S(M, ddof=1, correction=1)])
row("max min amax amin", *OVER, S(truth(9)), **PICKED)
row("argmax argmin", *OVER[:2], *OVER[5:], S(M, axis=0, keepdims=True), **PICKED)
row("logsumexp", *OVER, S(NOTHING, axis=0).rough(), reference=logsumexp, **BAD_AXES)
NORMALISED = [S(M), S(T, axis=0), S(T, axis=(0, 2)), S(NOTHING), S(np.array([-inf, 1, 2])).rough()]
row("log_softmax", *NORMALISED, reference=log_softmax, **BAD_AXES)
row("softmax", *NORMALISED, reference=lambda *a, **k: np.exp(log_softmax(*a, **k)), **BAD_AXES)
RUNNING = [S(M, axis=1), S(T, axis=0), S(V), S(NOTHING, axis=0), S(SMALL), S(np.array([2.0, 0, 3]))]
row("cumsum cumprod", *RUNNING, S(real(2, 3)), S(POINT), ValueError=[S(M, axis=2)])
row("cumulative_sum cumulative_prod", *RUNNING, S(M, axis=0, include_initial=True),
    ValueError=[S(M)])
row("diff", S(M), S(M, 2, 0), S(V, 0), S(V, 9), S(M, prepend=0.5, append=real(5, 2)), S(truth(9)),
    ValueError=[S(V, -1), S(POINT)])

# Sorting, searching and sets
SORTED = [S(M), S(T, axis=1, descending=True), S(M, axis=None), S(NOTHING), S(SMALL),
    S(TIES).rough(), S(TIES, descending=True).rough()]
row("sort", *SORTED, reference=sort, ValueError=[S(M, axis=2)])
row("argsort", *SORTED, reference=argsort, ValueError=[S(M, axis=2)])
row("topk", S(M, 3), S(T, 2, 0, False), S(V, 0), reference=topk, ValueError=[S(V, 8)])
row("searchsorted", S(np.arange(5.0), M), S(np.array([1, 1, 2]), COUNTS, side="right"),
    S(np.array([1.0, -1, 0]), V, sorter=np.array([1, 2, 0])), S(real(0), POINT),
    ValueError=[S(M, V), S(V, V, side="up")])
row("nonzero", S(truth(4, 5)), S(TIES), S(NOTHING), ValueError=[S(POINT)])
row("isin", S(whole(4, 5), whole(9)), S(TIES, SPECIAL, invert=True), S(V, real(0)))
DISTINCT = [S(whole(4, 5)), S(V), S(NOTHING), S(TIES[::2]).rough()]
row("unique_all unique_inverse", *DISTINCT)
row("unique_counts", *DISTINCT, reference=lambda x: np.unique(x, return_counts=True))
row("unique_values", *DISTINCT, reference=np.unique)

# Creation and conversion
row("asarray array", S(M), S([[1, 2], [3, 4]]), S([0.5, 1]), S(True), S([V, V]), S([]),
    S(range(3), dtype="uint8"), ValueError=[S([[1], [2, 3]])],
    TypeError=[S("a"), S([1j], dtype="float32"), S(None)])
row("tensor", S(M), S([1, 2]), reference=np.array, differentiable=False)
row("stop_gradient", S(M), S(SMALL), reference=np.array, differentiable=False)
row("from_dlpack", S(M), S(SMALL), reference=np.array)
row("astype", S(M, "int32"), S(SMALL, "uint8"), S(SPECIAL, "bool"), S(truth(5), "int8"),
    TypeError=[S(M, "datetime64[s]")])
SHAPES = [S((2, 3)), S(()), S(0), S(4, dtype="int8"), S([1, 2], dtype=bool)]
row("zeros ones", *SHAPES, ValueError=[S(-1), S((2**40, 2**40))], TypeError=[S(1.5)])
row("empty", *SHAPES, reference=np.zeros)
row("zeros_like ones_like", S(M), S(SMALL), S(M, dtype="int8"), differentiable=False)
row("empty_like", S(M), S(SMALL), reference=np.zeros_like, differentiable=False)
row("full", S((2, 7), V), S((2, 3), 1.5), S((), 3), S(2, True), ValueError=[S(2, V)])
row("full_like", S(M, 1.5), S(SMALL, 3), S(M, 2, dtype="int8"), differentiable=False)
row("arange", S(7), S(2, 20, 3), S(5, -5, -2), S(0.0, 1.0, 0.125), S(3, 3), S(4, dtype="uint8"),
    ValueError=[S(0, 1, 0), S(inf)], TypeError=[S("3")])
row("linspace", S(POINT, POINT, 7), S(0, 1, 5, endpoint=False), S(2, 3, 1), S(0, 1, 0),
    S(-5, 5, 4, dtype="int32"), ValueError=[S(0, 1, -1)])
row("eye", S(5), S(2, 5, 1), S(5, 3, k=-2, dtype="int8"), S(0), S(2, k=9), ValueError=[S(-1)])
row("meshgrid", S(V, real(3)), S(V, real(3), real(2), indexing="ij"), S(V),
    ValueError=[S(V, indexing="yx")])

# Rearranging
row("reshape", S(T, (7, -1)), S(POINT, (1, 1)), S(NOTHING, (3, 0, 2)), S(SMALL, -1),
    ValueError=[S(M, (6, 6)), S(M, (-1, -1)), S(NOTHING, (0, -1))])
row("ravel transpose squeeze flip", S(real(3, 1, 5)), S(POINT), S(NOTHING), S(SMALL))
row("flatten", S(T), S(T, 1), S(T, 0, 1), S(POINT), reference=flatten, ValueError=[S(T, 2, 1)])
row("expand_dims", S(M, 1), S(M, (0, -1)), S(POINT, 0), ValueError=[S(M, 3)])
row("squeeze", S(real(1, 3, 1), -1), ValueError=[S(M, 0)])
row("flip", S(T, 1), S(T, (0, 2)), ValueError=[S(M, 2)])
row("permute_dims transpose", S(T, (1, 2, 0)), S(POINT, ()), ValueError=[S(T, (0, 1))])
row("swapaxes moveaxis", S(T, 0, -1), S(T, 1, 1), ValueError=[S(T, 0, 3)])
row("moveaxis", S(T, (0, 1), (2, 0)), ValueError=[S(T, (0, 1), 2)])
row("matrix_transpose", S(T), S(NOTHING), ValueError=[S(V)])
row("broadcast_to", S(real(5, 1), (3, 5, 7)), S(POINT, (0,)), ValueError=[S(M, (7,)), S(V, (3,))])
row("broadcast_arrays", S(real(5, 1), V, POINT), ValueError=[S(V, real(2))])
row("unstack", S(real(3, 5)), S(T, axis=1), ValueError=[S(POINT)])
row("split array_split", S(real(6, 5), 3), S(M, [1, 1, 4, 9], 1), ValueError=[S(M, 0)])
row("split", S(V, 1), ValueError=[S(V, 2)])
row("array_split", S(V, 3), S(real(2), 3))
row("chunk", S(V, 3), S(M, 4, 0), reference=chunk, ValueError=[S(V, 0)])
JOINED = {"ValueError": [S([]), S([M, T])], "TypeError": [S(3)]}
row("concat", S([M, real(2, 7), real(0, 7)]), S([M, real(5, 1)], axis=-1), S([M, V], axis=None),
    S([SMALL, BYTES]), **JOINED)
row("stack", S([M, M]), S([V, V, V], axis=-1), S([POINT, POINT]), S([NOTHING] * 2, 1), **JOINED)
row("hstack vstack", S([M, M]), S([V, V]), S([POINT, POINT]), **JOINED)
row("tile", S(M, (2, 3)), S(V, (2, 1, 2)), S(M, 0), S(POINT, 3), ValueError=[S(V, -1)])
row("repeat", S(M, 2, 1), S(M, 3), S(real(3, 5), np.array([2, 0, 3]), 0), S(V, 0),
    ValueError=[S(V, -1), S(V, [1, 2])], TypeError=[S(V, 1.5)])
row("roll", S(M, 2, 1), S(M, -9), S(T, (1, 2), (0, 2)), S(NOTHING, 1, 0), S(POINT, 1),
    ValueError=[S(T, (1, 2), (0, 1, 2))])
row("pad", S(M, ((1, 2), (0, 3))), S(V, 2, constant_values=1.5), S(NOTHING, 1),
    *(S(real(3, 4), (1, 5), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ValueError=[S(V, -1), S(V, 1, "mean"), S(NOTHING, 1, "edge")], TypeError=[S(V, 0.5)])
row("take", S(T, index(5, 2, 4), axis=1), S(M, index(35, 9)), S(V, 3), S(M, index(5, 0), axis=0),
    IndexError=[S(V, V)])
row("take_along_axis", S(M, index(7, 5, 9), 1), S(M, index(5, 2, 1), 0), S(M, index(35, 4), None),
    ValueError=[S(M, index(5, 3), 0)], IndexError=[S(V, V, 0)])
row("index_add", S(M, 1, index(7, 9), real(5, 9)), S(M, 0, index(5, 3), real(3, 7), alpha=-0.5),
    S(COUNTS, 0, index(19, 19), COUNTS), reference=index_add, ValueError=[S(M, 0, [0], real(2, 7))],
    TypeError=[S(COUNTS, 0, [0], real(1))])

# Products
row("tril triu", S(M), S(T, 1), S(M, -2), S(M, 99), S(NOTHING), ValueError=[S(V)])
row("diagonal trace", S(M), S(T, 1, 2, 1), S(M, -2), S(M, 9), S(whole(3, 3, dtype="int8")),
    ValueError=[S(V), S(M, 0, 1, 1)])
row("diag", S(V), S(V, -2), S(M, 1), S(real(0), 1), ValueError=[S(T)])
PRODUCTS = [S(M, real(7, 9)), S(T, real(2, 1, 7, 6)), S(T, real(7, 6)), S(V, V), S(M, V),
    S(V, real(2, 7, 5)), S(NOTHING, real(3, 5)), S(real(5, 0), NOTHING),
    S(whole(5, 6), whole(6, 7)), S(truth(5, 2), truth(2, 7))]
row("matmul", *PRODUCTS, ValueError=[S(M, M), S(POINT, V), S(T, real(2, 7, 1))])
row("dot", *PRODUCTS, S(POINT, M), ValueError=[S(M, M)])
row("outer", S(V, real(5)), S(real(2, 3), POINT), S(real(0), V), S(SMALL, BYTES))
row("tensordot", S(T, real(5, 7, 6)), S(T, T, axes=([2, 0], [2, 0])), S(M, V, axes=0),
    S(M, M, axes=(0, 0)), S(M, M), S(real(1, 3), real(3, 1), axes=1),
    S(real(5, 0), NOTHING, axes=1), ValueError=[S(M, M, axes=1), S(M, V), S(M, M, axes=-1)])
row("vecdot", S(T, M), S(real(5, 1, 7), M), S(M, real(5, 1), axis=0), S(V, V), S(SMALL, SMALL),
    S(NOTHING, NOTHING, axis=-2), ValueError=[S(M, real(1)), S(POINT, POINT), S(M, real(2, 7))])
row("einsum", S("bij,bkj,k->bi", T, real(3, 6, 7), real(6)), S("ij,jk", M, real(7, 6)), S("ba", M),
    S("ii", real(5, 5)), S("iji->ji", real(3, 5, 3)), S("iii,i->i", real(3, 3, 3), real(3)),
    S("...j,...j->...", real(3, 1, 7), M), S("i...j->...", T), S("ij,ij->ij", M, real(5, 1)),
    S("ij,j->i", real(5, 1), V), S("a,B", V, real(5)), S(",i -> i", POINT, V), S("", POINT),
    S("ij,jk->ik", real(5, 0), NOTHING), S("i,i", SMALL, BYTES), S("ij,j", truth(5, 3), truth(3)),
    S(M, [0, 1], V, [1]), S(T, [..., 0, 1], [1, ..., 0]),
    ValueError=[S("ij,jk", M, M), S("ii", M), S("i", M), S("ijk...", M), S("i,j", V), S("i->ii", V),
        S("i->j", V), S("i->i->i", V), S("..i", M), S("i1", M), S("...i->i", M), S()],
    TypeError=[S(M, 3)])
MATRICES, STACKS = (M, real(7, 6)), (T, real(3, 7, 6))
for plain, summed, product, operands, shape, wrong in [
    ("mm", "addmm", np.matmul, MATRICES, (5, 6), [(M, M), (M, V), (M, real(1, 6))]),
    ("mv", "addmv", np.matmul, (M, V), (5,), [MATRICES, (M, real(5))]),
    ("ger", "addr", np.outer, (real(5), V), (5, 7), [(M, V)]),
    ("bmm", "baddbmm", np.matmul, STACKS, (3, 5, 6), [MATRICES, (T, real(1, 7, 6))]),
    ("", "addbmm", lambda a, b: (a @ b).sum(0), STACKS, (5, 6), [MATRICES]),
]:
    row(plain, S(*operands), reference=product, ValueError=[S(*pair) for pair in wrong])
    row(summed, S(real(*shape), *operands, beta=0.5, alpha=-2), S(real(shape[-1]), *operands),
        S(POINT, *operands, beta=POINT, alpha=POINT), S(real(*shape), *operands, beta=0),
        S(np.resize([nan, inf], shape), *operands, beta=0.0).rough(),
        reference=accumulating(product),
        ValueError=[*(S(POINT, *pair) for pair in wrong), S(real(2, *shape), *operands),
            S(POINT, *operands, alpha=V)])
row("addmm", S(whole(5, 7), whole(5, 6), whole(6, 7), beta=2, alpha=3),
    S(real(5, 3), real(5, 0), NOTHING, beta=2), reference=accumulating(np.matmul))

# fs.linalg
A, STACK, NO_ROWS, NO_STACK = invertible(5, 5), invertible(2, 3, 3), real(0, 0), real(0, 3, 3)
SQUARE = [S(A), S(STACK), S(invertible(1, 1)), S(NO_ROWS), S(NO_STACK),
    S(np.array([[2, 1], [1, 3]]))]
SYMMETRIC = [S(definite(5, 5)), S(definite(2, 3, 3)), *SQUARE[2:]]
OBLONG = [S(invertible(2, 5, 3)), S(invertible(3, 5)), S(NOTHING)]
NOT_SQUARE = {"ValueError": [S(M), S(V)]}
row("linalg.inv linalg.det linalg.slogdet", *SQUARE, **NOT_SQUARE)
row("linalg.cholesky linalg.eigh linalg.eigvalsh", *SYMMETRIC, S(A).rough(), **NOT_SQUARE)
row("linalg.cholesky", S(definite(5, 5), upper=True), S(A, upper=True).rough())
row("linalg.cholesky_ex", *SYMMETRIC, S(definite(9, 9), upper=True), reference=cholesky_ex,
    **NOT_SQUARE)
row("linalg.matrix_exp", S(real(3, 3)), S(real(2, 5, 5, low=-0.5, high=0.5)), *SQUARE[3:],
    reference=matrix_exp, **NOT_SQUARE)
row("linalg.lstsq", S(invertible(5, 3), real(5)), S(invertible(5, 3), real(5, 2)),
    S(invertible(3, 5), real(3, 2)), S(A, real(5), rcond=1e-3), reference=lstsq,
    ValueError=[S(V, V), S(A, V), S(A, POINT), S(A, A, driver="qr")])
row("linalg.qr linalg.svdvals linalg.pinv", *OBLONG, *SQUARE, ValueError=[S(V)])
row("linalg.qr", S(M, mode="complete"), S(real(5, 3), mode="complete").rough(),
    ValueError=[S(M, mode="raw")])
row("linalg.svd", *(S(*x.args, full_matrices=False) for x in OBLONG), *SQUARE, S(M).rough(),
    ValueError=[S(V)])
RANK_TWO = np.array([[1.0, 2, 3, 4], [2, 4, 6, 8], [1, 0, 1, 0]])
row("linalg.pinv linalg.matrix_rank", S(RANK_TWO, rtol=1e-5).rough(), S(np.zeros((2, 3))).rough(),
    S(STACK, rtol=np.array([0.01, 0.95])).rough(), ValueError=[S(V), S(A, rtol=V)])
row("linalg.matrix_rank", S(RANK_TWO), S(STACK))
row("linalg.matrix_power", *(S(STACK, n) for n in (3, 0, 1, 6, -2)), S(whole(3, 3), 5),
    ValueError=[S(M, 2)], TypeError=[S(A, 0.5)])
SYSTEMS = [(A, real(5, 2)), (A, real(5)), (STACK, real(3)), (STACK, real(4, 1, 3, 2)),
    (A, real(2, 3, 5, 2)), (invertible(1, 1, 5, 5), real(2, 5, 1)), (NO_ROWS, real(0, 2)),
    (A, real(2, 5, 0))]
MISFITS = [(M, V), (A, V), (A, POINT), (STACK, real(2, 3)), (STACK, real(3, 3, 1))]
row("linalg.solve", *(S(*x) for x in SYSTEMS), ValueError=[S(*x) for x in MISFITS])
row("linalg.solve_triangular", *(S(*x, upper=k % 2 == 0) for k, x in enumerate(SYSTEMS)),
    S(A, M, upper=False, unitriangular=True), reference=solve_triangular,
    ValueError=[S(*x, upper=True) for x in MISFITS])
row("linalg.cholesky_solve", *(S(b, a, upper=k % 2 == 1) for k, (a, b) in enumerate(SYSTEMS)),
    reference=cholesky_solve, ValueError=[S(b, a) for a, b in MISFITS])
row("linalg.vector_norm", S(M, axis=1), S(T, axis=(2, 0), keepdims=True), S(POINT), S(NOTHING),
    *(S(real(3, 5), ord=p, axis=0) for p in (0, 1, 3, 0.5, -1, inf, -inf)), S(SMALL),
    ValueError=[S(V, ord="fro"), S(NOTHING, ord=-inf), S(V, axis=1)])
row("linalg.matrix_norm", S(T), S(T, ord=2, keepdims=True),
    *(S(T, ord=p) for p in ("nuc", 1, -1, -2, inf, -inf)), ValueError=[S(V), S(M, ord=3)])
row("linalg.norm", S(T), S(V, 1), S(M, 2), S(M, 2, 1), S(T, "nuc", (2, 0), True), S(T, 1, (2, 1)),
    ValueError=[S(T, 2), S(V, "fro")])
row("linalg.cross", S(real(5, 3), real(3)), S(real(3, 5), real(2, 3, 1), axis=-2),
    S(whole(3), whole(3)), S(NOTHING, NOTHING), ValueError=[S(V, V), S(real(3), real(1))])
row("linalg.diagonal linalg.trace", S(T), S(T, offset=-1), ValueError=[S(V)])
row("linalg.outer", S(V, real(5)), ValueError=[S(M, V)])
# fmt: on
