"""`data` has datasets and the loader, and `model_zoo` finds published checkpoints."""

from fusile.compat.torch.utils import data, model_zoo

__all__ = ["data", "model_zoo"]
