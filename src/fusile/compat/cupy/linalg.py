"""Linear algebra."""

from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common.numpy_like.operands import Function, alike, as_tensor
from fusile.compat.cupy._array import computed_by_numpy, ndarray, of_floats


def _svd(a: fs.Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return fs.linalg.svd(a, full_matrices=full_matrices) if compute_uv else fs.linalg.svdvals(a)


def _qr(a: fs.Tensor, mode: Any = "reduced") -> Any:
    return fs.linalg.qr(a)[1] if mode == "r" else fs.linalg.qr(a, mode=mode)


def _symmetric(function: Function) -> Function:
    def from_triangle(a: fs.Tensor, UPLO: str = "L") -> Any:
        lower = a if UPLO == "L" else fs.matrix_transpose(a)
        return function(fs.tril(lower) + fs.matrix_transpose(fs.tril(lower, -1)))

    return from_triangle


norm = of_floats(fs.linalg.norm, "norm")
cholesky = of_floats(fs.linalg.cholesky, "cholesky")
det = of_floats(fs.linalg.det, "det")
slogdet = of_floats(fs.linalg.slogdet, "slogdet")
inv = of_floats(fs.linalg.inv, "inv")
pinv = of_floats(lambda a, rcond=1e-15: fs.linalg.pinv(a, rtol=rcond), "pinv")
solve = of_floats(lambda a, b: fs.linalg.solve(*alike(a, b)), "solve")
svd = of_floats(_svd, "svd")
qr = of_floats(_qr, "qr")
eigh = of_floats(_symmetric(fs.linalg.eigh), "eigh")
eigvalsh = of_floats(_symmetric(fs.linalg.eigvalsh), "eigvalsh")
matrix_power = ndarray.offering(
    lambda M, n: fs.linalg.matrix_power(as_tensor(M), n), "matrix_power"
)
matrix_rank = computed_by_numpy(np.linalg, "matrix_rank")
lstsq = computed_by_numpy(np.linalg, "lstsq")
tensorinv = computed_by_numpy(np.linalg, "tensorinv")
tensorsolve = computed_by_numpy(np.linalg, "tensorsolve")
