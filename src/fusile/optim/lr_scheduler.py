"""Schedules for the learning rate, with PyTorch's names, defaults and `state_dict` keys."""

from fusile.optim._scheduler import ChainedScheduler, LRScheduler, ReduceLROnPlateau, SequentialLR
from fusile.optim._schedules import (
    ConstantLR,
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    OneCycleLR,
    PolynomialLR,
    StepLR,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

# So that pickles do not depend on the layout of the package.
for _name in __all__:
    globals()[_name].__module__ = __name__
