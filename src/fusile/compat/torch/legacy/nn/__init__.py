"""Layers in the style of Lua's Torch: they work on Tensors, and `backward` is called by hand.

_modules   the base class and the containers
_layers    the layers
_criteria  the losses
"""

import sys

from fusile.compat._common import paths
from fusile.compat.torch.legacy.nn._criteria import CRITERIA, Criterion
from fusile.compat.torch.legacy.nn._layers import LAYERS
from fusile.compat.torch.legacy.nn._modules import (
    ConcatTable,
    Container,
    Module,
    ParallelTable,
    Sequential,
)

globals().update(LAYERS | CRITERIA)
__all__ = ["ConcatTable", "Container", "Criterion", "Module", "ParallelTable", "Sequential"]
__all__ += [*LAYERS, *CRITERIA]

# The original has a module for each class, which the class hides.
for _name in __all__:
    sys.modules[f"{__name__}.{_name}"] = paths.showing(sys.modules[__name__], f"{__name__}.{_name}")
