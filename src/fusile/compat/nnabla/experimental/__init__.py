"""`nnabla.experimental`.

parametric_function_classes  layers as objects that hold their parameters as attributes
mixed_precision_training     an updater that scales the loss
"""

import sys

from fusile.compat._common import paths
from fusile.compat.nnabla.experimental import parametric_function_classes

_FILES = "affine", "batch_normalization", "convolution", "deconvolution", "embed", "module"
paths.provide(
    sys.modules[__name__],
    parametric_function_classes,
    *[f"parametric_function_class.{name}" for name in _FILES],
)
