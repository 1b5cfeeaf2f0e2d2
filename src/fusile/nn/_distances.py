"""Lengths, angles and distances of vectors."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._tensor.operands import as_axis, as_tensor
from fusile.nn._checks import floats, narrowed, widened
from fusile.nn._module import Module
from fusile.nn._wrapper import shown


def _rescaled(x: Tensor, p: float, axes: Any) -> tuple[Tensor, Tensor, Any]:
    """`x` and its `p`-norms, both times a factor that keeps the powers in range, and the factor."""
    factor: Any = 1
    if p > 0 and x.size:
        top = fs.max(fs.abs(fs.stop_gradient(x)), axes, keepdims=True)
        least = fs.finfo(x.dtype).smallest_normal
        x = x * (factor := fs.where(top == 0, 1, 1 / fs.clip(top, least, 1 / least)))
    return x, fs.linalg.vector_norm(x, axis=axes, keepdims=True, ord=p), factor


def lengths(x: Tensor, p: float, axes: Any) -> Tensor:
    """The `p`-norms along `axes`, which are kept. They are right even if `x ** p` overflows."""
    _, norms, factor = _rescaled(x, p, axes)
    return norms / factor


def normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: Tensor | None = None
) -> Tensor:
    """Divides each vector along `dim` by its `p`-norm, or by `eps` if that is larger."""
    input = floats("normalize", input)
    x, norms, factor = _rescaled(widened(input), p, dim)
    result = narrowed(x / fs.clip(norms, eps * factor), input)
    return result if out is None else fs.positive(result, out=out)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. No length counts as less than `eps`."""
    x1, x2 = floats("cosine_similarity", x1), floats("cosine_similarity", x2)
    shape = fs.broadcast_shapes(x1.shape, x2.shape)
    axis = as_axis("cosine_similarity", dim, len(shape))
    # Each is broadcast along `dim` alone, so that it is not normalised again for every pair.
    along = [n if k == axis else 1 for k, n in enumerate(shape)]
    vectors = (fs.broadcast_to(x, fs.broadcast_shapes(x.shape, along)) for x in (x1, x2))
    a, b = (normalize(widened(x), 2.0, axis, eps) for x in vectors)
    return fs.asarray(fs.sum(a * b, axis), fs.result_type(x1, x2))


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    differences = as_tensor("pairwise_distance", x1) - x2 + eps
    return fs.linalg.vector_norm(differences, axis=-1, keepdims=keepdim, ord=p)


class CosineSimilarity(Module):
    """The cosine of the angle between vectors along `dim`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)

    def extra_repr(self) -> str:
        return shown(self, "dim", "eps")


class PairwiseDistance(Module):
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)

    def extra_repr(self) -> str:
        return f"p={self.norm}, {shown(self, 'eps', 'keepdim')}"
