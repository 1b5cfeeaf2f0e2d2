"""Layers in the style of Lua's Torch: they work on Tensors, and `backward` is called by hand.

_modules   the base class and the containers
_layers    the layers
_criteria  the losses
"""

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
