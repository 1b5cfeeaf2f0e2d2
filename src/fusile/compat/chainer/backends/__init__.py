"""Where arrays live.

_device  what all devices share, and the CPU
cuda     CuPy's arrays and kernels
intel64  iDeep, which is never available
"""

from fusile.compat.chainer.backends import cuda, intel64

__all__ = ["cuda", "intel64"]
