"""`nn` has layers in the style of Lua's Torch."""

from fusile.compat.torch.legacy import nn

__all__ = ["nn"]
