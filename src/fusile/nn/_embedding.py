"""Tables of vectors that are looked up by index."""

from __future__ import annotations

from typing import Any, Self

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_int, as_shape, as_tensor
from fusile.nn import init
from fusile.nn._checks import positions
from fusile.nn._module import Module
from fusile.nn._parameter import Parameter, blank
from fusile.nn._wrapper import shown

__all__ = ["Embedding", "embedding", "one_hot"]


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Labels as int64 rows with a single 1. By default the largest label is the last class."""
    labels, count = as_tensor("one_hot", tensor), as_int("one_hot", num_classes, "num_classes")
    if count < -1 or (count == -1 and not labels.size):
        message = f"labels of shape {labels.shape} need a number of classes, got {count}"
        raise error(ValueError, "one_hot", message)
    classes = fs.arange(int(labels.max()) + 1 if count == -1 else count)
    labels = fs.take(classes, positions("one_hot", labels, len(classes)))  # checks them under `jit`
    return (labels[..., None] == classes).long()


def _table(op: str, weight: Tensor) -> Tensor:
    weight = as_tensor(op, weight)
    if weight.ndim != 2:
        raise error(ValueError, op, f"the table must be a matrix, got shape {weight.shape}")
    return weight


def _padding_row(op: str, padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    if not -rows <= (row := as_int(op, padding_idx, "padding_idx")) < rows:
        raise error(ValueError, op, f"padding_idx {row} is out of range for {rows} rows")
    return row % rows


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` at the indices `input`. The row `padding_idx` gets no gradient.

    Rows that are read and are longer than `max_norm` are first shortened in place. The gradient
    is dense whatever `sparse` says.
    """
    op = "embedding"
    weight = _table(op, weight)
    index, padding = positions(op, input, len(weight)), _padding_row(op, padding_idx, len(weight))
    if max_norm is not None:
        with fs.no_grad():
            rows = weight[index]
            norms = fs.linalg.vector_norm(rows, axis=-1, keepdims=True, ord=norm_type)
            weight[index] = fs.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    rows = fs.take(weight, index, 0)
    if scale_grad_by_freq:
        counts = fs.index_add(fs.zeros(len(weight), dtype=fs.int64), 0, index, 1)
        fixed = fs.stop_gradient(rows)
        rows = fixed + (rows - fixed) / counts[index][..., None]
    if padding is not None:
        rows = fs.where(index[..., None] == padding, fs.stop_gradient(rows), rows)
    return rows


class Embedding(Module):
    """A table of `num_embeddings` learned vectors. The other settings are those of `embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shape = as_shape("Embedding", (num_embeddings, embedding_dim))
        self.num_embeddings, self.embedding_dim = shape
        self.padding_idx = _padding_row("Embedding", padding_idx, shape[0])
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight: Parameter = blank(shape, device, dtype)
            self.reset_parameters()
        elif tuple(_weight.shape) == shape:
            self.weight = Parameter(_weight, requires_grad=False)
        else:
            message = f"expected a table of shape {shape}, got {_weight.shape}"
            raise error(ValueError, "Embedding", message)
        self.weight.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """A layer with a copy of the matrix `embeddings`, which it learns unless `freeze`."""
        table = _table("from_pretrained", embeddings)
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(table.shape[0], table.shape[1], *settings, _weight=table, _freeze=freeze)

    def reset_parameters(self) -> None:
        """Draw the vectors from a standard normal distribution, apart from zeros for padding."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        settings = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return embedding(input, self.weight, *settings)

    def extra_repr(self) -> str:
        given = [
            shown(self, x) for x in ("padding_idx", "max_norm") if getattr(self, x) is not None
        ]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *given])
