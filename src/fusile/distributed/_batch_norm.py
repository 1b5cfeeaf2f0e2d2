"""Batch norm with the statistics of the whole batch, across ranks."""

from __future__ import annotations

from typing import Any

import fusile as fs
from fusile import Tensor, nn
from fusile.distributed._collectives import all_gather
from fusile.distributed._job import size
from fusile.nn._batch_norm import _BatchNorm, _track
from fusile.nn._checks import narrowed, widened
from fusile.nn._normalising import per_channel, with_channels

_OP = "SyncBatchNorm"


class SyncBatchNorm(_BatchNorm):
    """Batch norm of `(N, C, ...)` as if one process had every rank's examples.

    In training it is a collective. Ranks may have different numbers of examples, or none.
    """

    def _checked(self, input: Tensor) -> Tensor:
        return with_channels(_OP, input)

    def _normalise(self, input: Tensor, mean: Any, variance: Any, momentum: Any) -> Tensor:
        if not self.training or size() == 1:
            return super()._normalise(input, mean, variance, momentum)
        x = widened(input)
        count, seen_mean, seen_variance = _moments(x)
        _track(mean, seen_mean, 1, momentum)
        _track(variance, seen_variance * count / fs.maximum(count - 1, 1), 1, momentum)
        scale = fs.rsqrt(seen_variance + self.eps)
        if self.weight is not None:
            scale = scale * widened(per_channel(_OP, "weight", self.weight, x))
        y = (x - seen_mean) * scale
        if self.bias is not None:
            y = y + widened(per_channel(_OP, "bias", self.bias, x))
        return narrowed(y, input)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module) -> nn.Module:
        """Replace each batch norm in `module`, keeping its tensors. Use what is returned."""
        if isinstance(module, _BatchNorm) and not isinstance(module, cls):
            synced = cls.__new__(cls)
            vars(synced).update(vars(module))
            return synced
        for name, child in module._modules.items():
            if child is not None:
                module.add_module(name, cls.convert_sync_batchnorm(child))
        return module


def _moments(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The count, the mean and the variance. Sums of raw squares would cancel."""
    axes, own = (0, *range(2, x.ndim)), x.size // max(x.shape[1], 1)
    mean = fs.sum(x, axes, keepdims=True) / max(own, 1)
    spread = fs.sum((x - mean) ** 2, axes, keepdims=True)
    gathered = all_gather(fs.stack([fs.full_like(mean, own), mean, spread], 1))
    counts, means, spreads = fs.unstack(gathered, axis=1)
    count = fs.maximum(fs.sum(counts, 0, keepdims=True), 1)
    mean = fs.sum(counts * means, 0, keepdims=True) / count
    return count, mean, fs.sum(spreads + counts * (means - mean) ** 2, 0, keepdims=True) / count
