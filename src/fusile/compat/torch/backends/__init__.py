"""`cudnn` has switches that programs set."""

from fusile.compat.torch.backends import cudnn

__all__ = ["cudnn"]
