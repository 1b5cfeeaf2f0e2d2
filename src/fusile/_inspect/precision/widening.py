"""Computes a node in float64 or long double, whatever its own float type is."""

import ctypes
import ctypes.util
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fusile._backends import reference
from fusile._base.dtypes import COMPLEXES, FLOATS, INEXACT, DType, float64, real_type
from fusile._base.errors import Site, error
from fusile._graph.elementwise import CAST, Map
from fusile._graph.failures import Failure
from fusile._graph.lapack import LapackOp, LinAlgError, call_of
from fusile._graph.node import Node, Primitive
from fusile._graph.routine import ROUTINE

OP = "check_precision"
LONG_DOUBLE: DType = np.dtype(np.longdouble)


def wider_than(dtypes: Iterable[DType]) -> DType:
    """The real type with which results of these dtypes are compared."""
    if float64 not in map(real_type, dtypes):
        return float64
    if np.finfo(LONG_DOUBLE).eps >= np.finfo(float64).eps:
        message = "NumPy has no type wider than float64 on this platform; check it in float32"
        raise error(NotImplementedError, OP, message)
    return LONG_DOUBLE


def widened(dtype: DType, wide: DType) -> DType:
    """What takes the place of `dtype` in the wide run."""
    if dtype in COMPLEXES:
        return np.result_type(wide, np.complex64)
    return wide if dtype in FLOATS else dtype


def wide_form(node: Node, wide: DType, site: Site | None) -> Callable[..., Any]:
    """A function that computes the node from wide arrays."""
    op, twin = node.op, node.with_inputs(node.inputs)
    twin.dtype = widened(node.dtype, wide)
    if op is ROUTINE or op.is_ordered:
        name = node.attrs[1].routine.name if op is ROUTINE else op.name
        raise error(NotImplementedError, OP, f"{name} has no wider form", site)
    if wide is float64 or node.dtype not in INEXACT or op is CAST:
        return functools.partial(reference.compute, twin)
    if (form := _in_long_double(node)) is None:
        message = f"{op.name} has no wider form than float64; check it in float32"
        raise error(NotImplementedError, OP, message, site)
    return lambda *arrays: found if type(found := form(*arrays)) is tuple else np.asarray(found)


def _in_long_double(node: Node) -> Callable[..., Any] | None:
    """Only what is known to keep all the digits: many references go through float64."""
    op = node.op
    if isinstance(op, LapackOp):
        return functools.partial(_of_matrices, node) if op.name in _MATRIX_FORMS else None
    if not isinstance(op, Map):
        return functools.partial(op.reference, node)
    if op.name in _FORMS:
        return _FORMS[op.name]
    if op.name in _SELECTIONS or (isinstance(op.function, np.ufunc) and _takes_long(op.function)):
        return op.function
    return _from_c_library(op.c or _C_NAMES.get(op.name, ""))


def _takes_long(ufunc: np.ufunc) -> bool:
    return any(types.endswith(LONG_DOUBLE.char) for types in ufunc.types)


def with_signs_of(narrow: Sequence[Any], op: Primitive, found: Sequence[Any]) -> Sequence[Any]:
    """A factorisation's results, with the arbitrary sign of each vector as it is in `narrow`."""
    if op.name not in _VECTORS:
        return found
    (left, right), found = _VECTORS[op.name], list(found)
    overlaps = np.sum(found[left].conj() * narrow[left], -2, keepdims=True)
    signs = np.where(overlaps == 0, 1, np.sign(overlaps))
    found[left] = found[left] * signs
    if right is not None:  # whose rows make up for it
        count, rows = min(signs.shape[-1], found[right].shape[-2]), np.array(found[right])
        rows[..., :count, :] *= signs.conj().mT[..., :count, :]
        found[right] = rows
    return found


# Which result has vectors as its columns, and which has the rows that go with them.
_VECTORS = {"eig": (1, None), "eigh": (1, None), "qr": (0, 1), "svd": (0, 2)}


class _Unrounded(ctypes.c_longdouble):
    """`ctypes` rounds a result of its own long double type to a Python float, but no subclass."""


@functools.cache
def _from_c_library(name: str) -> Callable[..., Any] | None:
    """The long double twin of one of C's functions for doubles, if there is one."""
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name + "l", None)
    if function is None:
        return None
    function.restype = _Unrounded

    def of_numbers(*numbers: Any) -> Any:
        given = [_Unrounded.from_buffer_copy(np.longdouble(x).tobytes()) for x in numbers]
        return np.frombuffer(function(*given), LONG_DOUBLE)[0]

    return np.vectorize(of_numbers, [LONG_DOUBLE])


def _paired(a: Any, b: Any) -> Any:
    pairs = np.empty(np.broadcast(a, b).shape, np.clongdouble)
    pairs.real, pairs.imag = a, b
    return pairs


def _erfcx(x: Any) -> Any:
    """As it is defined, or by its asymptotic series where `erfc` would soon underflow."""
    erfc, series = _from_c_library("erfc"), np.ones_like(x)
    assert erfc
    for k in range(15, 0, -2):
        series = 1 - k * series / (2 * x * x)
    # The square is taken in two parts, since exp would magnify its rounding.
    head = x.astype(np.float32).astype(x.dtype)
    near = np.exp(head * head) * np.exp(np.nan_to_num((x - head) * (x + head))) * erfc(x)
    return np.where(x < 50, near, series / (x * np.sqrt(np.arccos(np.longdouble(-1)))))


def _digamma(x: Any) -> Any:
    """By reflection, a shift to where the asymptotic series is exact, and that series."""
    z, pi = np.where(x < 0.5, 1 - x, x), np.arccos(np.longdouble(-1))
    far, series = z + 64, np.zeros_like(x)
    for divisor in 132, -240, 252, -120, 12:
        series = (series + np.longdouble(1) / divisor) / (far * far)
    value = np.log(far) - 0.5 / far - series - sum(1 / (z + k) for k in range(64))
    return np.where(x < 0.5, value - pi / np.tan(pi * (x - np.round(x))), value)


_SELECTIONS = {"imag", "multiply_add", "real", "second", "shield", "transfer", "where"}
_C_NAMES = {"gamma": "tgamma"}
_FORMS: dict[str, Callable[..., Any]] = {
    "complex": _paired,
    "digamma": _digamma,
    "erfcx": _erfcx,
    "pow": np.power,
    "scaled_exp": lambda s, m: s * np.exp(np.where(np.isinf(m), m, np.clip(m, -9000, 9000))),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
}


def _of_matrices(node: Node, *stacks: Any) -> Any:
    """LAPACK has no long double, so the common ops are done here, one matrix at a time."""
    form, call = _MATRIX_FORMS[node.op.name], call_of(node)
    batch = np.broadcast_shapes(*[x.shape[:-2] for x in stacks])
    full = [np.broadcast_to(x, batch + x.shape[-2:]) for x in stacks]
    try:
        found = np.array([form(*[x[k] for x in full], *call.options) for k in np.ndindex(batch)])
    except LinAlgError as problem:
        raise Failure(None, LinAlgError, call.op, str(problem)) from None
    if node.op.name == "slogdet":
        signs, sizes = found.reshape(-1, 2).T
        return signs.reshape(batch), sizes.real.reshape(batch)
    return found.reshape(node.shape)


def _eliminated(a: Any, b: Any) -> tuple[Any, Any]:
    """`solve(a, b)` by elimination with row exchanges, and the factors of the determinant."""
    n, rows = len(a), np.hstack([a, b])
    factors = np.zeros(n, a.dtype)
    for k in range(n):
        best = k + int(np.argmax(abs(rows[k:, k])))
        rows[[k, best]] = rows[[best, k]]
        if not (pivot := rows[k, k]):
            return None, factors
        factors[k] = pivot if best == k else -pivot
        rows[k] /= pivot
        rows[k + 1 :] -= np.outer(rows[k + 1 :, k], rows[k])
    for k in reversed(range(n)):
        rows[:k, n:] -= np.outer(rows[:k, k], rows[k, n:])
    return rows[:, n:], factors


def _solve(a: Any, b: Any) -> Any:
    if (x := _eliminated(a, b)[0]) is None:
        raise LinAlgError("the matrix is singular")
    return x


def _inverse(a: Any) -> Any:
    return _solve(a, np.eye(len(a)))


def _pivots(a: Any) -> Any:
    return _eliminated(a, a[:, :0])[1]


def _cofactors(a: Any) -> Any:
    if determinant := _pivots(a).prod():
        return determinant * _inverse(a).T
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(len(a))] for i in range(len(a))]
    return [
        [(-1) ** (i + j) * _pivots(x).prod() for j, x in enumerate(row)]
        for i, row in enumerate(minors)
    ]


def _cholesky(a: Any) -> Any:
    lower = np.zeros_like(a)
    for k in range(len(a)):
        column = a[k:, k] - lower[k:, :k] @ lower[k, :k].conj()
        if not column[0].real > 0:
            raise LinAlgError("the matrix is not positive definite")
        lower[k:, k] = column / np.sqrt(column[0].real)
    return lower


_MATRIX_FORMS: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "cofactors": _cofactors,
    "det": lambda a: _pivots(a).prod(),
    "inv": _inverse,
    "slogdet": lambda a: (np.sign(pivots := _pivots(a)).prod(), np.log(abs(pivots)).sum()),
    "solve": _solve,
    "solve_lower": lambda a, b: _solve(np.tril(a), b),
    "solve_upper": lambda a, b: _solve(np.triu(a), b),
}
