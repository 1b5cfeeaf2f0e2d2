"""Optimizers.

_base     the base class: rates, decays and step counts for each parameter
_rules    the optimizers, each a formula
_updater  keeps an optimizer's state, and saves it
"""

import sys

from fusile.compat._common import paths
from fusile.compat.mxnet.optimizer._base import Optimizer, create, register
from fusile.compat.mxnet.optimizer._rules import (
    DCASGD,
    FTML,
    LAMB,
    NAG,
    SGD,
    SGLD,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    Nadam,
    RMSProp,
    Signum,
    ccSGD,
)
from fusile.compat.mxnet.optimizer._updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]

paths.provide(sys.modules[__name__], sys.modules[__name__], "optimizer")
