"""Matrix products, distances, factorisations and Fourier transforms."""

import operator
from typing import Any

import fusile as fs
from fusile._interop.pytorch.aten.elementwise import scaled
from fusile._interop.pytorch.aten.operands import Function, promoting
from fusile._interop.pytorch.aten.reductions import vector_norm
from fusile._interop.pytorch.aten.table import Like, row, rows
from fusile.nn import functional as F

linalg = fs.linalg


def _accumulating(product: Function) -> Function:
    def added(start: fs.Tensor, a: fs.Tensor, b: fs.Tensor, beta: Any, alpha: Any) -> fs.Tensor:
        if beta == 0:  # then a NaN in `start` is ignored
            start = fs.where(False, start, 0)
        return scaled(product(a, b), alpha) + scaled(start, beta or 1)

    return promoting(added)


@row("cdist")
def _cdist(a: fs.Tensor, b: fs.Tensor, order: float, mode: Any) -> fs.Tensor:
    """A matrix product is less accurate, so it is used only where PyTorch's is, and if it pays."""
    is_allowed = order == 2 and mode != 2 and a.shape[-1] > 16
    if not (is_allowed and (mode == 1 or a.shape[-2] > 25 or b.shape[-2] > 25)):
        return vector_norm(a[..., :, None, :] - b[..., None, :, :], order, -1, False)
    squares = (a * a).sum(-1)[..., :, None] + (b * b).sum(-1)[..., None, :] - 2 * (a @ b.mT)
    return fs.where(squares <= 0, 0, fs.sqrt(squares))


def _with_info(function: Function) -> Function:
    """`info` is all zeros, since a matrix that has no result makes PyTorch run the segment."""

    def checked(a: fs.Tensor, *args: Any, like: Like) -> tuple[fs.Tensor, fs.Tensor]:
        return function(a, *args[:-1]), fs.zeros(a.shape[:-2], dtype=fs.int32, device=like.device)

    return checked


def _cholesky(a: fs.Tensor, is_upper: bool) -> fs.Tensor:
    return linalg.cholesky(a, upper=is_upper)


@row("linalg_cholesky_ex")
def _cholesky_ex(a: fs.Tensor, is_upper: bool, checks: bool) -> tuple[fs.Tensor, ...]:
    return linalg.cholesky_ex(a, upper=is_upper, check_errors=checks)


def _solve(a: fs.Tensor, b: fs.Tensor, is_left: bool) -> fs.Tensor:
    if not is_left:
        return linalg.solve(a.mT, b.mT).mT
    if b.ndim == a.ndim - 1 and b.shape == a.shape[:-1]:  # a stack of vectors
        return linalg.solve(a, b[..., None])[..., 0]
    return linalg.solve(a, b)


@row("linalg_solve_triangular")
def _solve_triangular(a: Any, b: Any, is_upper: bool, is_left: bool, is_unit: bool) -> fs.Tensor:
    if is_left:
        return linalg.solve_triangular(a, b, upper=is_upper, unitriangular=is_unit)
    return linalg.solve_triangular(a.mT, b.mT, upper=not is_upper, unitriangular=is_unit).mT


def _of_triangle(function: Function) -> Function:
    return lambda a, triangle: function(a if triangle.upper() == "L" else fs.conj(a.mT))


rows(
    {
        "matmul mm bmm mv dot": operator.matmul,
        "vdot": lambda a, b: fs.conj(a) @ b,
        "linear": F.linear,
        "cosine_similarity": F.cosine_similarity,
        "dist": promoting(lambda a, b, order: vector_norm(a - b, order, None, False)),
        "bilinear": F.bilinear,
        "addmm.default addmv baddbmm.default": _accumulating(operator.matmul),
        "addbmm": _accumulating(lambda a, b: fs.einsum("bij,bjk->ik", a, b)),
        "addr": _accumulating(fs.outer),
        "einsum": lambda equation, operands, _: fs.einsum(equation, *operands),
        "trace": fs.trace,
        "linalg_cross": lambda a, b, axis: linalg.cross(a, b, axis=axis),
        "linalg_cholesky cholesky": _cholesky,
        "linalg_matrix_exp matrix_exp": linalg.matrix_exp,
        "cholesky_solve": lambda b, factor, upper: linalg.cholesky_solve(b, factor, upper=upper),
        "linalg_solve": _solve,
        "linalg_solve_ex": _with_info(_solve),
        "linalg_inv": linalg.inv,
        "linalg_inv_ex": _with_info(linalg.inv),
        "linalg_det": linalg.det,
        "linalg_slogdet": linalg.slogdet,
        "linalg_eigh": _of_triangle(linalg.eigh),
        "linalg_eigvalsh": _of_triangle(linalg.eigvalsh),
        "linalg_svd": lambda a, is_full, _: linalg.svd(a, is_full),
        "linalg_svdvals": lambda a, _: linalg.svdvals(a),
        "linalg_qr": linalg.qr,
    }
)


def _fourier(function: Function) -> Function:
    return lambda x, sizes, axes, norm: function(x, sizes, axes, norm or "backward")


_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
rows({f"fft_{name}": _fourier(getattr(fs.fft, name)) for name in _TRANSFORMS.split()})
