"""Optimizers, with PyTorch's names, defaults and `state_dict` layout."""

from fusile.optim._adam import Adam
from fusile.optim._optimizer import Optimizer
from fusile.optim._sgd import SGD

__all__ = ["SGD", "Adam", "Optimizer"]

# So that pickles do not depend on the layout of the package.
for _class in (Adam, Optimizer, SGD):
    _class.__module__ = __name__
