"""The switches of the NumPy interface."""

import os

from fusile.compat.mxnet._interfaces import is_np_array, is_np_shape, reset_np, set_np, use_np
from fusile.compat.mxnet.context import num_gpus as get_gpu_count

__all__ = [
    "get_gpu_count",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "reset_np",
    "set_np",
    "use_np",
]


def makedirs(d: str) -> None:
    os.makedirs(os.path.expanduser(d), exist_ok=True)
