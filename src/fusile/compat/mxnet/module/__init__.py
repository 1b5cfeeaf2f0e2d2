"""A symbol with its parameters and an optimizer.

base_module        the loops that fit, score and predict
module             one symbol
executor_group     its executors, one for each context
bucketing_module   a symbol for each length of input, with shared parameters
"""

from fusile.compat.mxnet.module.base_module import BaseModule
from fusile.compat.mxnet.module.bucketing_module import BucketingModule
from fusile.compat.mxnet.module.module import Module

__all__ = ["BaseModule", "BucketingModule", "Module"]
