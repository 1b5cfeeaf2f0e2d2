"""`torch.utils`.

data        datasets and the loader
model_zoo   published checkpoints
backcompat  switches that programs of 0.2 set
"""

from fusile.compat.torch.utils import backcompat, data, model_zoo

__all__ = ["backcompat", "data", "model_zoo"]
