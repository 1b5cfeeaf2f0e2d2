"""`data_parallel` runs a module that was written for several devices."""

from fusile.compat.torch.nn.parallel.data_parallel import DataParallel, data_parallel

__all__ = ["DataParallel", "data_parallel"]
