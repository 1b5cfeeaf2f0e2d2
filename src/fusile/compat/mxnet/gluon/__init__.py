"""Networks as trees of blocks.

parameter  a parameter, and dictionaries of them
block      blocks, which run on arrays or as traced graphs
trainer    applies an optimizer to parameters
nn, rnn, loss, data, utils, contrib and model_zoo are the libraries.
"""

from fusile.compat.mxnet.gluon import contrib, data, loss, model_zoo, nn, rnn, utils
from fusile.compat.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from fusile.compat.mxnet.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)
from fusile.compat.mxnet.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "rnn",
    "tensor_types",
    "utils",
]
