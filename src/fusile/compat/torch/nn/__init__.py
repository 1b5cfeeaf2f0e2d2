"""Layers, losses and the modules that hold them.

_module, _hooks, _containers          `Module`, and the modules that hold others
_layers, _convolutions, _recurrent    the layers
functional, _losses                   the same as functions
init, utils                           initialisers, clipping, weight norm and packed sequences
parallel                              `DataParallel`
"""

# ruff: noqa: F401

import sys
from collections.abc import Callable
from typing import Any

from fusile.compat._common import missing, paths
from fusile.compat.torch._values import Parameter
from fusile.compat.torch.nn import functional, init, parallel, utils
from fusile.compat.torch.nn._containers import (
    Container,
    ModuleList,
    ParameterList,
    Sequential,
)
from fusile.compat.torch.nn._convolutions import RANKED, _BatchNorm, _ConvNd, _InstanceNorm
from fusile.compat.torch.nn._layers import (
    SIMPLE,
    Bilinear,
    Embedding,
    EmbeddingBag,
    Linear,
    PReLU,
    _Loss,
    _pair,
    _quadruple,
    _single,
    _triple,
    _WeightedLoss,
)
from fusile.compat.torch.nn._module import Module
from fusile.compat.torch.nn._recurrent import (
    GRU,
    LSTM,
    RNN,
    GRUCell,
    LSTMCell,
    RNNBase,
    RNNCell,
    RNNCellBase,
)
from fusile.compat.torch.nn.parallel import DataParallel

globals().update(SIMPLE | RANKED)
__getattr__: Callable[[str], Any] = missing.names_of(__name__)

_MODULES = (
    "module container linear conv batchnorm instancenorm activation dropout pooling padding "
    "pixelshuffle upsampling distance sparse rnn loss utils"
)
paths.provide(
    sys.modules[__name__],
    sys.modules[__name__],
    "parameter",
    *[f"modules.{name}" for name in _MODULES.split()],
)
