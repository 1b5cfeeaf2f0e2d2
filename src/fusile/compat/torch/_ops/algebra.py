"""Products and factorisations. Scalars come before what they scale."""

from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import missing
from fusile.compat.torch._calling import Later
from fusile.compat.torch._ops.table import Function, number_for, op, same_type


def _product(function: Function) -> Function:
    def product(input: Tensor, other: Tensor) -> Tensor:
        same_type(input, other)
        return function(input, other)

    return product


def _accumulating(function: Function) -> Function:
    """`([beta,] M, [alpha,] A, B)`, or as a method `(M, [beta, [alpha,]] A, B)`."""

    def accumulated(*args: Any, **scales: Any) -> Tensor:
        tensors = [x for x in args if isinstance(x, Tensor)]
        numbers = [x for x in args if not isinstance(x, Tensor)]
        if len(tensors) != 3 or len(numbers) > 2:
            got = ", ".join(type(x).__name__ for x in args)
            raise TypeError(f"{function.__name__} takes ([beta,] M, [alpha,] A, B), got ({got})")
        same_type(*tensors)
        scales.update(zip(("beta", "alpha"), numbers))
        return function(*tensors, **{k: number_for(tensors[0], x) for k, x in scales.items()})

    return accumulated


for _name in ("mm", "mv", "ger", "bmm", "matmul"):
    op(_name, tensors=2)(_product(getattr(fs, _name)))
for _name in ("addmm", "addmv", "addr", "addbmm", "baddbmm"):
    op(_name, tensors=3, in_place=True)(_accumulating(getattr(fs, _name)))
op("dot", tensors=2)(_product(lambda x, y: fs.dot(x.reshape(-1), y.reshape(-1))))
op("trace")(lambda input: fs.trace(input))
op("inverse")(fs.linalg.inv)
op("qr")(fs.linalg.qr)


@op(tensors=2)
def _cross(input: Tensor, other: Tensor, dim: int = -1) -> Tensor:
    return fs.linalg.cross(input, other, axis=input.shape.index(3) if dim < 0 else dim)


def _columns(b: Tensor) -> Tensor:
    return b[:, None] if b.ndim == 1 else b


def _symmetric(a: Tensor, upper: bool) -> Tensor:
    """The matrix that one triangle stands for."""
    half = a.mT if upper else a
    return fs.tril(half) + fs.tril(half, -1).mT


@op()
def _potrf(a: Tensor, upper: bool = True) -> Tensor:
    return fs.linalg.cholesky(_symmetric(a, upper), upper=bool(upper))


@op(tensors=2)
def _potrs(b: Tensor, u: Tensor, upper: bool = True) -> Tensor:
    return fs.linalg.cholesky_solve(_columns(b), u, upper=bool(upper))


@op()
def _potri(u: Tensor, upper: bool = True) -> Tensor:
    return _potrs(fs.eye(len(u), dtype=u.dtype), u, upper)


@op(tensors=2)
def _trtrs(
    b: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    matrix, upper = (A.mT, not upper) if transpose else (A, bool(upper))
    options = {"upper": upper, "unitriangular": bool(unitriangular)}
    return fs.linalg.solve_triangular(matrix, _columns(b), **options), A.copy()


@op()
def _symeig(input: Tensor, eigenvectors: bool = False, upper: bool = True) -> Any:
    if eigenvectors:
        return fs.linalg.eigh(_symmetric(input, upper))
    return fs.linalg.eigvalsh(_symmetric(input, upper)), fs.zeros_like(input)


@op()
def _eig(a: Tensor, eigenvectors: bool = False) -> tuple[Tensor, Tensor]:
    """A complex pair of vectors is given as its real part and then its imaginary part."""
    values, vectors = np.linalg.eig(np.asarray(a))
    columns: Any = np.where(values.imag < 0, -vectors.imag, vectors.real) if eigenvectors else []
    return fs.asarray(np.stack([values.real, values.imag], 1)), fs.asarray(columns, a.dtype)


@op()
def _svd(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    u, s, vh = fs.linalg.svd(input, full_matrices=not some)
    return u, s, vh.mT


def _lu(a: Tensor, pivot: bool = True) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the row that each was swapped with, counting from 1."""
    stack = np.array(a).reshape(-1, *a.shape[-2:])
    every, swaps = np.arange(len(stack)), np.zeros(stack.shape[:2], np.int32)
    for k in range(stack.shape[1]):
        rows = k + np.abs(stack[:, k:, k]).argmax(1) * pivot
        swaps[:, k] = rows + 1
        stack[every, k], stack[every, rows] = stack[every, rows], stack[every, k]
        if not stack[:, k, k].all():
            raise RuntimeError("the matrix is singular")
        stack[:, k + 1 :, k] /= stack[:, k, k, None]
        stack[:, k + 1 :, k + 1 :] -= stack[:, k + 1 :, k, None] * stack[:, k, None, k + 1 :]
    return fs.asarray(stack.reshape(a.shape), device=a.device), fs.asarray(swaps, device=a.device)


@op(tensors=2)
def _gesv(B: Tensor, A: Tensor) -> tuple[Tensor, Later]:
    same_type(B, A)
    matrix = fs.stop_gradient(A)
    return fs.linalg.solve(A, _columns(B)), Later(lambda: _lu(matrix)[0], A)


@op(tensors=2)
def _btrifact(A: Tensor, info: Any = None, pivot: bool = True) -> tuple[Tensor, Tensor]:
    missing.options("torch.btrifact", info=(info, None))
    if A.ndim != 3 or A.shape[1] != A.shape[2]:
        raise RuntimeError(f"expected a batch of square matrices, got size {A.shape}")
    return _lu(A, pivot)


@op(tensors=2)
def _btriunpack(LU_data: Tensor, LU_pivots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    swaps, identity = np.asarray(LU_pivots) - 1, fs.eye(LU_data.shape[1], dtype=LU_data.dtype)
    every, order = np.arange(len(swaps)), np.indices(swaps.shape)[1]
    for k, rows in enumerate(swaps.T):
        order[every, k], order[every, rows] = order[every, rows], order[every, k]
    return identity[order].mT.copy(), fs.tril(LU_data, -1) + identity, fs.triu(LU_data)


@op(tensors=3)
def _btrisolve(b: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    order, lower, upper = _btriunpack(LU_data, LU_pivots)
    halfway = fs.linalg.solve_triangular(lower, order.mT @ b.reshape(*b.shape[:2], -1), upper=False)
    return fs.linalg.solve_triangular(upper, halfway, upper=True).reshape(b.shape)
