"""Layers and losses, with PyTorch's names, defaults and `state_dict` keys."""

from fusile.nn import functional
from fusile.nn._activations import ReLU
from fusile.nn._containers import Sequential
from fusile.nn._linear import Linear
from fusile.nn._module import Module
from fusile.nn._parameter import Parameter

__all__ = ["Linear", "Module", "Parameter", "ReLU", "Sequential", "functional"]

# So that pickles do not depend on the layout of the package.
for _name in __all__:
    if _name[0].isupper():
        globals()[_name].__module__ = __name__
